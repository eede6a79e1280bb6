//! The wiring: a runtime, the flags' settings and the sources, around one `PodRuntime`.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cri_client::Client;
use futures::FutureExt;
use k8s_openapi::api::core::v1::PodStatus;
use pod_runtime::manager::{DeviceManager, NodeAffinity};
use pod_runtime::spec::{ParsedPod, PodExt, Role, container_statuses};
use pod_runtime::static_pods::{SOURCE_ANNOTATION, StaticPods};
use pod_runtime::volume::PersistentVolumes;
use pod_runtime::{Builder, PodRuntime};
use sd_notify::NotifyState;

use crate::cluster;
use crate::console::{Console, Echo};
use crate::kubelet_config::providers;
use crate::manifests::{Manifests, Reporting, Rules};
use crate::metrics::Metrics;
use crate::options::Options;
use crate::root::{KUBELET_DIR, Root};
use crate::{monitor, systemd};

/// At shutdown the loop gives pods half of this to stop.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an interrupted agent waits for whoever reads its output.
const LAST_FLUSH: Duration = Duration::from_secs(1);

/// Runs the program: until `shutdown`, or with `--once` until every pod has ended.
pub async fn run(options: Options, shutdown: impl Future<Output = ()> + Clone) -> Result<()> {
    let options = options.with_config_file()?;
    let has_source = options.manifests.is_some()
        || options.static_pod_path().is_some()
        || options.cluster.kubeconfig.is_some();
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
    if root.is_kubelets && options.cluster.kubeconfig.is_none() {
        refuse_to_strand_a_cluster(&client, root.state.path()).await?;
    }
    let console = Console::new(std::io::stdout());
    let agent = Agent::new(&options, &root, client, console.clone()).await?;
    systemd::notify(NotifyState::Ready);
    let outcome =
        agent.run(shutdown.clone().inspect(|()| systemd::notify(NotifyState::Stopping))).await;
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

/// Finds the node's runtime, and refuses one with no isolation. On such a runtime, whoever can bind
/// a pod to this node could run anything as a plain process, bypassing Pod Security admission. So
/// in a cluster it is used only if a flag names it.
async fn find_runtime() -> Result<Client> {
    const ADVICE: &str =
        "give --runtime-endpoint, or --process-runtime to run pods with no isolation";
    let client =
        Client::discover().await.with_context(|| format!("no runtime was found; {ADVICE}"))?;
    let isolates = client.version().await?.runtime_name != process_shim::RUNTIME_NAME;
    ensure!(isolates, "the runtime that was found runs plain processes; {ADVICE}");
    Ok(client)
}

/// Refuses to start without `--kubeconfig` on a node that has a cluster's pods. No source would
/// list them, so they would be removed as orphans.
async fn refuse_to_strand_a_cluster(client: &Client, root: &Path) -> Result<()> {
    let copies = root.join("cluster");
    let mut files = std::fs::read_dir(&copies).into_iter().flatten().flatten();
    ensure!(
        !files.any(|file| file.file_name().as_encoded_bytes().starts_with(b"pod-")),
        "this node has pods of a cluster; give --kubeconfig, or delete {} to have them removed",
        copies.display()
    );
    for sandbox in client.sandboxes().await? {
        ensure!(
            sandbox.annotations.get(SOURCE_ANNOTATION).is_none_or(|source| source != "api"),
            "the kubelet has left the pod {} of a cluster; give --kubeconfig",
            sandbox.pod.name
        );
    }
    Ok(())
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
        let affinity = NodeAffinity::new();
        let mut runtime = pod_runtime(options, root, client, &console, &affinity).await?;
        let pods = runtime.pods().clone();
        let mut rules = Rules {
            host: pods.host().clone(),
            validate: Arc::new(runtime.validator()),
            static_pods: None,
        };
        let mut sync_loop = runtime
            .sync_loop
            .terminate_on_shutdown(foreground)
            .shutdown_timeout(SHUTDOWN_TIMEOUT)
            .manager("metrics", metrics.upkeep());
        if let Some(port) = options.health_port {
            let file = options.file.general.as_ref();
            let ip = file.map_or(Ipv4Addr::LOCALHOST.into(), |file| file.healthz_bind_address);
            let server =
                monitor::listen((ip, port).into(), pods.clone(), metrics.clone(), file.is_some())
                    .await?;
            sync_loop = sync_loop.manager("health-endpoint", server);
        }
        if let Some(watchdog) = systemd::watchdog(pods.clone()) {
            sync_loop = sync_loop.manager("watchdog", watchdog);
        }
        let path = options.manifests.as_deref().or(options.static_pod_path());
        // First, so that of two pods that arrive together the static one is admitted first.
        let source = path.map(|path| (path, sync_loop.feed("manifests")));
        let join = cluster::Join {
            options: &options.cluster,
            config: &options.file,
            node_ips: &options.node_ip,
            affinity,
            node_api,
            metrics,
        };
        runtime.sync_loop = sync_loop;
        let (mut runtime, cluster) = cluster::join(runtime, join).await?;
        let mut sync_loop = runtime.sync_loop;
        let mut reporting = Reporting { sink: Arc::new(console), on_names: None };
        if let Some(cluster) = cluster.filter(|_| options.is_kubelet()) {
            match options.static_pod_path() {
                Some(_) => {
                    reporting.sink = cluster.mirror_pod_sink();
                    reporting.on_names =
                        Some(Box::new(move |names| cluster.set_static_pods(names)));
                }
                None => cluster.set_static_pods(Some(Default::default())),
            }
        }
        if let Some((path, feed)) = source {
            if options.static_pod_path().is_some() {
                rules.static_pods = Some(Mutex::new(StaticPods::open(&pods).await?));
            }
            let manifests =
                Manifests::open(path, rules, pods, feed, reporting, options.once).await?;
            if !options.once {
                sync_loop = sync_loop.manager("manifest-watch", manifests.watch());
            }
        }
        runtime.sync_loop = sync_loop;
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
    affinity: &NodeAffinity,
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
            // The kubelet prefers the address that the node's name resolves to. Do the same when
            // taking over from one, so that the node's address does not change.
            let named = || options.is_kubelet().then(|| host.resolve_name()).flatten();
            host.ip = options.node_ip.first().copied().or_else(named).unwrap_or(host.ip);
            host.secondary_ip = options.node_ip.get(1).copied();
            host.logs = logs.unwrap_or(host.logs.clone());
            host.capacity.pods = options.max_pods.unwrap_or(host.capacity.pods);
            host.cluster_dns = options.cluster_dns.clone();
            host.isolates = isolates;
            host.replaces_kubelet = root.is_kubelets;
            if let Some(file) = &options.file.general {
                // The kubelet keeps its links here wherever the logs are.
                host.log_links = host.isolates.then(|| "/var/log/containers".into());
                host.seccomp_default = file.seccomp_default;
                if file.pods_per_core > 0 {
                    let cores = usize::try_from(host.capacity.cpu_millis / 1000).unwrap_or(1);
                    host.capacity.pods =
                        host.capacity.pods.min(cores.saturating_mul(file.pods_per_core));
                }
                host.resolv_conf.clone_from(&file.resolv_conf);
                if !file.cluster_domain.is_empty() {
                    host.cluster_domain.clone_from(&file.cluster_domain);
                }
            }
        });
    if let Some(file) = &options.file.general {
        builder = builder.max_log_files(file.container_log_max_files);
    }
    if let (Some(config), Some(bin_dir)) =
        (&options.image_credential_provider_config, &options.image_credential_provider_bin_dir)
    {
        let providers =
            providers::read(config, bin_dir).context("--image-credential-provider-config")?;
        builder = providers.into_iter().fold(builder, Builder::credential_provider);
    }
    if options.cluster.kubeconfig.is_some() {
        builder = builder.manager(affinity.clone());
    }
    if manages_node {
        let removes_images = options.image_gc_threshold != Some(100);
        builder = options.file.resources.apply(builder, removes_images.then_some(image_min_age))?;
    }
    // Only an agent that stands in the kubelet's place takes over the kubelet's sockets.
    if options.is_kubelet() && !options.is_embedded() {
        builder = builder.manager(DeviceManager::new(KUBELET_DIR));
    }
    if version.runtime_name != process_shim::RUNTIME_NAME {
        let volumes = PersistentVolumes::new();
        let in_cluster = options.cluster.kubeconfig.is_some();
        builder = builder.volume(if in_cluster { volumes.with_csi() } else { volumes });
    }
    if options.is_foreground() {
        builder = builder.status_sink(Echo(console.clone()));
    }
    Ok(builder.build().await?)
}

/// Why a pod did not succeed.
fn failure(pod: &ParsedPod, status: &PodStatus) -> Option<String> {
    if status.phase.as_deref() == Some("Succeeded") {
        return None;
    }
    let message = status.message.as_deref().unwrap_or_default();
    let reason = status.reason.as_deref().filter(|it| !it.is_empty());
    let of_pod = reason.map(|reason| format!("{reason}: {message}"));
    let sidecars: Vec<_> =
        pod.containers().into_iter().filter(|it| it.role == Role::Sidecar).collect();
    let of_container = container_statuses(status).find_map(|container| {
        let end = container.state.as_ref()?.terminated.as_ref().filter(|end| end.exit_code != 0)?;
        if sidecars.iter().any(|sidecar| sidecar.name() == container.name) {
            return None;
        }
        let name = &container.name;
        let code = end.exit_code;
        let reason = end.reason.as_deref().unwrap_or_default();
        let message = end.message.as_deref().filter(|it| !it.is_empty());
        let message = message.map(|text| format!(": {text}")).unwrap_or_default();
        Some(format!("container {name} exited with code {code} ({reason}){message}"))
    });
    let why = of_pod.or(of_container).unwrap_or_else(|| "its sandbox stopped".into());
    Some(format!("pod {} failed: {why}", pod.full_name()))
}
