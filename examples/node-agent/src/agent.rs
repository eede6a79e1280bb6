//! The composition: a runtime, a PLEG, sources and managers around one sync loop.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cri_api::PodUid;
use cri_client::Client;
use futures::StreamExt;
use futures::future::{OptionFuture, join_all};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use syncloop_core::{Backoff, Manager, SyncLoop};

use crate::console::Console;
use crate::host::OWNER_LABEL;
use crate::lifecycle::purge;
use crate::manifests::Manifests;
use crate::monitor::Monitor;
use crate::node::Node;
use crate::probes::Probes;
use crate::spec::{PodExt, given, text};
use crate::{Lifecycle, Options, Root, cluster, gc, images, logs, status, volumes, wakes};

/// At shutdown the loop gives pods half of this to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an interrupted agent waits for whoever reads its output.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// Runs the program: until `shutdown`, or with `--once` until every pod has ended.
pub async fn run(options: Options, shutdown: impl Future<Output = ()> + Clone) -> Result<()> {
    let has_source = options.manifests.is_some() || options.cluster.kubeconfig.is_some();
    ensure!(has_source, "there is nothing to run: give --manifests or --kubeconfig (see --help)");
    let root = Root::open(&options)?;
    let monitor = OptionFuture::from(options.health_port.map(Monitor::bind)).await.transpose()?;
    let mut embedded = None;
    let client = match &options.runtime_endpoint {
        Some(endpoint) => {
            let images = options.image_endpoint.as_ref().unwrap_or(endpoint);
            Client::builder(endpoint.clone()).image_endpoint(images.clone()).connect().await?
        }
        None => {
            let runtime = process_shim::open(&root.path.join("runtime")).await?;
            Client::from_service(embedded.insert(runtime).clone())
        }
    };
    let console = Console::new(std::io::stdout());
    let mut agent = Agent::new(&options, &root, client, console.clone()).await?;
    if let Some(monitor) = monitor {
        agent.pods = monitor.attach(agent.pods);
    }
    let outcome = agent.run(shutdown.clone()).await;
    if let Some(runtime) = embedded {
        // This catches a sandbox whose creation the shutdown cut short.
        runtime.remove_all().await?;
    }
    tokio::select! {
        () = console.flush() => {}
        () = async { shutdown.await; tokio::time::sleep(LAST_FLUSH).await } => {}
    }
    outcome
}

/// An agent that is ready to run. More sources and managers can be added to its loop.
#[derive(Debug)]
pub struct Agent {
    /// The node.
    pub node: Arc<Node>,
    /// The loop of pods.
    pub pods: SyncLoop<Lifecycle>,
    lifecycle: Lifecycle,
    foreground: bool,
}

impl Agent {
    /// Sets up an agent on any runtime, and reads its manifests.
    pub async fn new(
        options: &Options,
        root: &Root,
        client: Client,
        console: Console,
    ) -> Result<Self> {
        let node = Arc::new(Node::new(options, &root.path, client, console).await?);
        let own_pods = pleg::Options::new().label(OWNER_LABEL, &node.host.owner);
        let runtime = every(5, &node, |node| async move { node.check_runtime().await });
        let max_log = options.container_log_max_size;
        let image_policy = images::gc::Policy {
            threshold: options.image_gc_threshold,
            min_idle: Duration::from_secs(options.image_gc_min_age),
        };
        let refresh = every(30, &node, |node| async move { volumes::refresh_all(&node).await });

        let mut pods = SyncLoop::<Lifecycle>::new()
            .name("pods")
            // Starting a whole burst at once is no faster, and leaves the heap fragmented.
            .max_syncs(8)
            .slow_after(Duration::from_secs(2))
            .trigger(node.pleg.subscribe(own_pods).pod_uids())
            .gate("pleg", node.pleg.watch_health().map(|health| health.is_healthy()))
            .backoff(Backoff::new(Duration::from_secs(1), Duration::from_secs(15)))
            .terminate_on_shutdown(options.is_foreground())
            .shutdown_timeout(SHUTDOWN_TIMEOUT);
        let (probes, prober) = Probes::new(node.clone(), pods.handle());
        let lifecycle = Lifecycle { node: node.clone(), probes, pods: pods.handle() };
        pods = pods
            .manager("runtime", runtime.timeout(Duration::from_secs(30)).gating())
            .manager("status", node.status_files.clone().manager())
            .manager("probes", prober)
            .manager("heap", Manager::periodic(Duration::from_secs(10), trim_heap))
            .manager("volumes", refresh.wake_on(wakes(node.volumes_stale.clone())))
            .manager(
                "container-gc",
                every(30, &node, |node| async move { gc::collect(&node).await }),
            )
            .manager(
                "image-gc",
                every(300, &node, move |node| async move {
                    images::gc::collect(&node, image_policy).await
                }),
            )
            .manager(
                "logs",
                every(10, &node, move |node| async move { logs::rotate_all(&node, max_log).await }),
            );

        if let Some(path) = &options.manifests {
            let manifests = Manifests::open(path, node.clone(), pods.feed("manifests")).await?;
            if !options.once {
                pods = pods.manager("manifest-watch", manifests.watch());
            }
        }
        let pods = cluster::join(pods, &options.cluster, &node.host, node.client.clone()).await?;
        Ok(Self { node, pods, lifecycle, foreground: options.is_foreground() })
    }

    /// Runs until `shutdown`, or with `--once` until every pod has ended.
    ///
    /// Dropping the future stops nothing in the runtime, like a kill of the process.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let Self { node, pods, lifecycle, foreground } = self;
        if node.once {
            node.check_runtime().await?;
        }
        let all_finished = pods.handle().all_finished();
        let mut interrupted = false;
        let end = async {
            tokio::select! {
                () = shutdown => interrupted = true,
                _ = all_finished, if node.once => {}
            }
        };
        if let Err(error) = pods.run(lifecycle, end).await {
            tracing::warn!("{error}");
        }
        if !foreground {
            return Ok(node.status_files.clone().flush().await?);
        }
        let mut failures: Vec<_> =
            node.pods().iter().filter_map(|(pod, s)| failure(pod, s)).collect();
        let removal = tokio::time::timeout(SHUTDOWN_TIMEOUT * 3, remove_everything(&node)).await;
        removal
            .context("the runtime did not answer")
            .flatten()
            .context("cannot remove the pods")?;
        if node.once && interrupted {
            bail!("interrupted before every pod had ended");
        }
        failures.sort();
        ensure!(!node.once || failures.is_empty(), "{}", failures.join("; "));
        Ok(())
    }
}

/// A manager that runs `pass` every so many seconds.
fn every<F>(
    seconds: u64,
    node: &Arc<Node>,
    pass: impl Fn(Arc<Node>) -> F + Send + 'static,
) -> Manager
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let node = node.clone();
    Manager::periodic(Duration::from_secs(seconds), move || pass(node.clone()))
}

/// A burst of pods leaves freed pages between live ones, which glibc keeps unless it is asked.
#[allow(unsafe_code)]
async fn trim_heap() -> Result<()> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions, and releases only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
    Ok(())
}

/// Removes the pods that had finished, and any that did not stop in time.
async fn remove_everything(node: &Node) -> Result<()> {
    node.pleg.cache().fresh_snapshot().await?;
    let mut uids: BTreeSet<PodUid> = node.status_files.unclaimed().into_iter().collect();
    uids.extend(node.records().iter().map(|record| record.uid.clone()));
    uids.extend(node.cached_pods().iter().map(|pod| pod.uid().clone()));
    join_all(uids.iter().map(|uid| purge(node, uid))).await.into_iter().collect()
}

/// Why a pod did not succeed.
fn failure(pod: &Pod, status: &PodStatus) -> Option<String> {
    if text(&status.phase) == "Succeeded" {
        return None;
    }
    let of_pod = given(&status.reason).map(|reason| format!("{reason}: {}", text(&status.message)));
    let sidecars: Vec<_> =
        pod.members().into_iter().filter(|m| m.role == crate::spec::Role::Sidecar).collect();
    let of_container = status::containers(status).find_map(|container| {
        let end = container.state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        if sidecars.iter().any(|sidecar| sidecar.name() == container.name) {
            return None;
        }
        let (name, code, reason) = (&container.name, end.exit_code, text(&end.reason));
        let message = given(&end.message).map(|text| format!(": {text}")).unwrap_or_default();
        Some(format!("container {name} exited with code {code} ({reason}){message}"))
    });
    let why = of_pod.or(of_container).unwrap_or_else(|| "its sandbox stopped".into());
    Some(format!("pod {} failed: {why}", pod.full_name()))
}
