//! The wiring: a runtime, the flags' settings and the sources, around one `PodRuntime`.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cri_client::Client;
use futures::FutureExt;
use k8s_openapi::api::core::v1::PodStatus;
use pod_runtime::PodRuntime;
use pod_runtime::manager::DeviceManager;
use pod_runtime::spec::{ParsedPod, PodExt, Role, container_statuses, given, text};
use syncloop_core::Manager;

use crate::cluster;
use crate::console::{Console, Echo};
use crate::manifests::{Manifests, Rules};
use crate::metrics::Metrics;
use crate::monitor;
use crate::options::Options;
use crate::root::Root;

/// Where device plugins and CSI drivers look for the node's sockets.
const KUBELET_DIR: &str = "/var/lib/kubelet";
/// At shutdown the loop gives pods half of this to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an interrupted agent waits for whoever reads its output.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// Runs the program: until `shutdown`, or with `--once` until every pod has ended.
pub async fn run(options: Options, shutdown: impl Future<Output = ()> + Clone) -> Result<()> {
    let options = options.with_config_file()?;
    let has_source = options.manifests.is_some() || options.cluster.kubeconfig.is_some();
    ensure!(has_source, "there is nothing to run: give --manifests or --kubeconfig (see --help)");
    let families =
        [true, false].map(|v4| options.node_ip.iter().filter(|ip| ip.is_ipv4() == v4).count());
    ensure!(families.iter().all(|count| *count < 2), "--node-ip takes one address of each family");
    let root = Root::open(&options)?;
    let mut embedded = None;
    let client = match &options.runtime_endpoint {
        Some(endpoint) => {
            let images = options.image_endpoint.as_ref().unwrap_or(endpoint);
            Client::builder(endpoint.clone()).image_endpoint(images.clone()).connect().await?
        }
        None if !options.is_embedded() => find_runtime().await?,
        None => {
            let runtime = process_shim::open(&root.state.path().join("runtime")).await?;
            Client::from_service(embedded.insert(runtime).clone())
        }
    };
    let console = Console::new(std::io::stdout());
    let agent = Agent::new(&options, &root, client, console.clone()).await?;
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

/// Whoever can bind a pod to this node could run anything on it as a plain process, past Pod Security
/// admission. So in a cluster, a runtime with no isolation is never picked unasked.
async fn find_runtime() -> Result<Client> {
    const ADVICE: &str =
        "give --runtime-endpoint, or --process-runtime to run pods with no isolation";
    let client =
        Client::discover().await.with_context(|| format!("no runtime was found; {ADVICE}"))?;
    let isolates = client.version().await?.runtime_name != process_shim::RUNTIME_NAME;
    ensure!(isolates, "the runtime that was found runs plain processes; {ADVICE}");
    Ok(client)
}

/// An agent that is ready to run. More sources and managers can be added to its loop.
#[derive(Debug)]
pub struct Agent {
    /// What runs the pods.
    pub runtime: PodRuntime,
    once: bool,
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
        let foreground = options.is_foreground();
        let node_api = options.cluster.node_api(options.file.general.as_ref());
        let metrics = Metrics::new(options.health_port.is_some() || node_api.is_some())?;
        let mut runtime = pod_runtime(options, root, client, &console).await?;
        let pods = runtime.pods().clone();
        let rules = Rules { host: pods.host().clone(), validate: Arc::new(runtime.validator()) };
        let mut sync_loop = runtime
            .sync_loop
            .terminate_on_shutdown(foreground)
            .shutdown_timeout(SHUTDOWN_TIMEOUT)
            .manager("heap", Manager::periodic(Duration::from_secs(10), trim_heap))
            .manager("metrics", metrics.upkeep());
        if let Some(port) = options.health_port {
            let server = monitor::listen(port, pods.clone(), metrics.clone()).await?;
            sync_loop = sync_loop.manager("health-endpoint", server);
        }
        if let Some(path) = &options.manifests {
            let feed = sync_loop.feed("manifests");
            let manifests =
                Manifests::open(path, rules, pods.clone(), feed, console, options.once).await?;
            if !options.once {
                sync_loop = sync_loop.manager("manifest-watch", manifests.watch());
            }
        }
        runtime.sync_loop =
            cluster::join(sync_loop, &options.cluster, &pods, node_api, metrics).await?;
        Ok(Self { runtime, once: options.once, foreground })
    }

    /// Runs until `shutdown`, or with `--once` until every pod has ended.
    ///
    /// Dropping the future stops nothing in the runtime, like a kill of the process.
    pub async fn run(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        let Self { runtime, once, foreground } = self;
        let pods = runtime.pods().clone();
        let shutdown = shutdown.shared();
        let mut interrupted = false;
        let end = async {
            tokio::select! {
                () = shutdown.clone() => interrupted = true,
                _ = pods.workers().all_finished(), if once => {}
            }
        };
        let stopped = runtime.run(end).await;
        if !foreground {
            return Ok(());
        }
        tokio::select! {
            () = stopped.output_delivered() => {}
            () = shutdown.then(|()| tokio::time::sleep(LAST_FLUSH)) => {}
        }
        let mut failures: Vec<_> =
            pods.list().iter().filter_map(|(pod, status)| failure(pod, status)).collect();
        let removal = tokio::time::timeout(SHUTDOWN_TIMEOUT * 3, stopped.remove_all()).await;
        removal.context("cannot remove the pods: the runtime did not answer")??;
        if once && interrupted {
            bail!("interrupted before every pod had ended");
        }
        failures.sort();
        ensure!(!once || failures.is_empty(), "{}", failures.join("; "));
        Ok(())
    }
}

async fn pod_runtime(
    options: &Options,
    root: &Root,
    client: Client,
    console: &Console,
) -> Result<PodRuntime> {
    let version = client.version().await.context("cannot reach the runtime")?;
    let logs = options.pod_logs_dir.as_ref().map(std::path::absolute).transpose()?;
    let isolates = version.runtime_name != process_shim::RUNTIME_NAME;
    // A batch run may share the machine with a kubelet, whose cgroups it must leave as they are.
    let manages_node = isolates && client.endpoint().is_some() && !options.once;
    let image_min_age = Duration::from_secs(options.image_gc_min_age.unwrap_or(120));
    let mut builder = PodRuntime::builder(client, root.state.clone())
        .fail_fast(options.once)
        .allowed_unsafe_sysctls(options.allowed_unsafe_sysctls.clone())
        .max_log_size(options.container_log_max_size.unwrap_or(10 << 20))
        .image_gc(options.image_gc_threshold.unwrap_or(85), image_min_age)
        .host(|host| {
            if options.is_embedded() {
                host.ip = Ipv4Addr::LOCALHOST.into();
                host.logs = host.root.join("logs");
            }
            host.name = options.node_name.as_ref().unwrap_or(&host.name).clone();
            host.ip = options.node_ip.first().copied().unwrap_or(host.ip);
            host.secondary_ip = options.node_ip.get(1).copied();
            host.logs = logs.unwrap_or(host.logs.clone());
            host.capacity.pods = options.max_pods.unwrap_or(host.capacity.pods);
            host.cluster_dns = options.cluster_dns.clone();
            host.isolates = isolates;
            if let Some(file) = &options.file.general {
                // The kubelet keeps its links here wherever the logs are.
                host.log_links = host.isolates.then(|| "/var/log/containers".into());
                host.resolv_conf.clone_from(&file.resolv_conf);
                if !file.cluster_domain.is_empty() {
                    host.cluster_domain.clone_from(&file.cluster_domain);
                }
            }
        });
    if manages_node {
        let removes_images = options.image_gc_threshold != Some(100);
        builder = options.file.resources.apply(builder, removes_images.then_some(image_min_age))?;
    }
    // Only an agent that stands in the kubelet's place takes over the kubelet's sockets.
    if options.config.is_some() && !options.is_embedded() {
        builder = builder.manager(DeviceManager::new(KUBELET_DIR));
    }
    if options.is_foreground() {
        builder = builder.status_sink(Echo(console.clone()));
    }
    Ok(builder.build().await?)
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

/// Why a pod did not succeed.
fn failure(pod: &ParsedPod, status: &PodStatus) -> Option<String> {
    if text(&status.phase) == "Succeeded" {
        return None;
    }
    let of_pod = given(&status.reason).map(|reason| format!("{reason}: {}", text(&status.message)));
    let sidecars: Vec<_> = pod.members().into_iter().filter(|m| m.role == Role::Sidecar).collect();
    let of_container = container_statuses(status).find_map(|container| {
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
