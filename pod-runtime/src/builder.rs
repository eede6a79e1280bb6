//! Assembles the pod handler, the plugins and the background tasks around one sync loop.

use std::any::Any;
use std::convert::Infallible;
use std::fmt;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::{PodUid, Runtime};
use cri_client::Client;
use futures::{Stream, StreamExt};
use pleg::Pleg;
use syncloop_core::{Backoff, Manager, SyncLoop, Update};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::act::Starter;
use crate::admit::{Ledger, Support};
use crate::desired::DesiredPod;
use crate::error::Error;
use crate::handler::{Cleanup, History, PodHandler};
use crate::host::Host;
use crate::images::{self, CredentialProvider, Images};
use crate::manager::{CgroupSettings, Fit, Qos, ResourceManager, UserNamespaces};
use crate::observe::Inspector;
use crate::observer::Observer;
use crate::pods::{Pods, SharedState, Startup};
use crate::probes::Probes;
use crate::record::Record;
use crate::sink::StatusSink;
use crate::spec::{FieldError, ParsedPod, SysctlPattern};
use crate::status_files::StatusFiles;
use crate::stored::StateDir;
use crate::tasks::volume_refresh::Refresher;
use crate::tasks::{container_gc, log_rotation, runtime_check};
use crate::util::{lock, wakes};
use crate::volume::{EmptyDir, HostPath, ImageVolume, Projected, VolumePlugin, Volumes};

/// Runs Kubernetes Pods on a CRI runtime.
///
/// Make one with [`builder`](Self::builder), add one or more [sources](Self::source) of pods, and
/// [`run`](Self::run) it. The [crate's page](crate) has an example.
pub struct PodRuntime {
    /// The loop of pods, to add sources and tasks to, or to tune.
    pub sync_loop: SyncLoop<PodHandler>,
    handler: PodHandler,
    pods: Pods,
    state: StateDir,
}

impl PodRuntime {
    /// `cri` is a [`Client`], or anything else that implements the two service traits.
    pub fn builder(cri: impl Runtime + 'static, state: StateDir) -> Builder {
        let client = (&cri as &dyn Any).downcast_ref::<Client>().cloned();
        let mut volumes: Vec<Arc<dyn VolumePlugin>> = vec![Arc::new(EmptyDir), Arc::new(HostPath)];
        volumes.extend(Projected::ALL.map(|kind| Arc::new(kind) as _));
        volumes.push(Arc::new(ImageVolume));
        Builder {
            client: client.unwrap_or_else(|| Client::from_service(cri)),
            host: Host::new(state.path()),
            state,
            support: Support {
                volumes,
                managers: vec![
                    Arc::new(Fit),
                    Arc::new(Qos::without_tree()),
                    Arc::new(UserNamespaces::default()),
                ],
                unsafe_sysctls: Vec::new(),
            },
            sinks: Vec::new(),
            log_limits: log_rotation::Limits { size: 10 << 20, files: 5 },
            providers: Vec::new(),
            image_gc: images::gc::Policy { threshold: 85, min_idle: Duration::from_secs(120) },
            fail_fast: false,
        }
    }

    /// The handle that sees and steers the pods.
    pub fn pods(&self) -> &Pods {
        &self.pods
    }

    /// A function that lists what is invalid in a pod, or beyond this node's plugins and managers.
    /// A source can refuse a bad file with it, and keep the pod that it had.
    pub fn validator(&self) -> impl Fn(&ParsedPod) -> Vec<FieldError> + Send + Sync + use<> {
        let support = self.handler.starter.support.clone();
        move |pod| support.problems(pod)
    }

    /// Adds a source of pods. Each item is everything that it wants to run.
    ///
    /// A pod that a later item leaves out is stopped and removed. No orphan is removed until every
    /// source has sent its first item. To send single changes, use the sources and feeds of
    /// [`sync_loop`](Self::sync_loop).
    #[must_use]
    pub fn source(
        mut self,
        name: &str,
        sets: impl Stream<Item = Vec<DesiredPod>> + Send + 'static,
    ) -> Self {
        let keyed = |pod: DesiredPod| -> (PodUid, _) { (pod.uid(), pod) };
        let updates = sets.map(move |pods| Update::set(pods.into_iter().map(keyed)));
        self.sync_loop = self.sync_loop.source(name, updates);
        self
    }

    /// Runs until `shutdown`. Pods keep running then, for the next agent to adopt.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future stops nothing in the runtime, like a kill of the process.
    pub async fn run(self, shutdown: impl Future) -> Stopped {
        let stopped = Stopped {
            cleanup: self.handler.cleanup.clone(),
            followers: self.handler.observer.followers.clone(),
            _state: self.state,
        };
        if let Err(error) = self.sync_loop.run(self.handler, shutdown).await {
            tracing::warn!("{error}");
        }
        if let Err(error) = stopped.cleanup.files.clone().flush().await {
            tracing::warn!(%error, "cannot write the last statuses");
        }
        stopped.followers.close();
        stopped
    }
}

/// A [`PodRuntime`] that has been shut down. To leave its pods running, drop this.
pub struct Stopped {
    cleanup: Arc<Cleanup>,
    followers: TaskTracker,
    _state: StateDir,
}

impl Stopped {
    /// Waits until the containers have ended and the sinks have taken all their output.
    pub async fn output_delivered(&self) {
        self.followers.wait().await;
    }

    /// Kills whatever still runs, and removes every pod with its volumes and logs.
    ///
    /// # Errors
    ///
    /// The runtime or a plugin failed to remove something.
    pub async fn remove_all(&self) -> Result<(), Error> {
        self.cleanup.purge_all().await.map_err(Error::step("remove the pods"))
    }
}

/// The settings and plugins of a [`PodRuntime`].
///
/// The defaults run pods with their limits, probes and hooks, and with `emptyDir`, `hostPath`,
/// `image` and the projected kinds of volume. An agent that has the node to itself adds the rest:
///
/// ```no_run
/// use pod_runtime::manager::{CgroupSettings, EvictionManager, EvictionSettings};
/// use pod_runtime::spec::Quantity;
/// use pod_runtime::volume::PersistentVolumes;
/// use pod_runtime::{BoxError, PodRuntime, StateDir};
///
/// async fn build() -> Result<PodRuntime, BoxError> {
///     let mut cgroups = CgroupSettings::default();
///     cgroups.reserved.set("memory", Quantity::from_units(512 << 20));
///
///     let client = pod_runtime::cri_client::Client::discover().await?;
///     let runtime = PodRuntime::builder(client, StateDir::open("/var/lib/my-agent")?)
///         .host(|host| host.capacity.pods = 110)
///         .cgroups(cgroups)
///         .manager(EvictionManager::new(EvictionSettings::default()))
///         .volume(PersistentVolumes::new())
///         .build()
///         .await?;
///     Ok(runtime)
/// }
/// ```
#[must_use = "nothing runs until `build` and `run` are called"]
pub struct Builder {
    client: Client,
    state: StateDir,
    host: Host,
    support: Support,
    sinks: Vec<Arc<dyn StatusSink>>,
    log_limits: log_rotation::Limits,
    providers: Vec<CredentialProvider>,
    image_gc: images::gc::Policy,
    fail_fast: bool,
}

impl Builder {
    /// Changes the node's description, which starts as [`Host::new`] finds it.
    pub fn host(mut self, change: impl FnOnce(&mut Host)) -> Self {
        change(&mut self.host);
        self
    }

    /// Adds a volume plugin. It takes precedence over the built-in ones and those added before it.
    pub fn volume(mut self, plugin: impl VolumePlugin + 'static) -> Self {
        self.support.volumes.push(Arc::new(plugin));
        self
    }

    /// Adds a resource manager. It is called after the built-in ones and those added before it.
    pub fn manager(mut self, manager: impl ResourceManager + 'static) -> Self {
        self.support.managers.push(Arc::new(manager));
        self
    }

    /// Puts the pods in the kubelet's `kubepods` tree, and reserves resources for the rest of the
    /// node. By default containers are limited, and the runtime chooses their cgroups.
    pub fn cgroups(mut self, settings: CgroupSettings) -> Self {
        let mut managers = self.support.managers.iter_mut();
        if let Some(qos) = managers.find(|manager| manager.name() == Qos::NAME) {
            *qos = Arc::new(Qos::new(settings));
        }
        self
    }

    /// Adds a sink for the statuses and events of every pod.
    pub fn status_sink(mut self, sink: impl StatusSink + 'static) -> Self {
        self.sinks.push(Arc::new(sink));
        self
    }

    /// Lets pods set these sysctls as well as the safe ones: the kubelet's `allowedUnsafeSysctls`.
    pub fn allowed_unsafe_sysctls(
        mut self,
        patterns: impl IntoIterator<Item = SysctlPattern>,
    ) -> Self {
        self.support.unsafe_sysctls.extend(patterns);
        self
    }

    /// The size at which a container's log is rotated: the kubelet's `containerLogMaxSize`.
    /// Default: 10 MiB.
    pub fn max_log_size(mut self, bytes: u64) -> Self {
        self.log_limits.size = bytes;
        self
    }

    /// How many log files one run of a container may have, at least two: the kubelet's
    /// `containerLogMaxFiles`. Default: five.
    pub fn max_log_files(mut self, count: usize) -> Self {
        self.log_limits.files = count.max(2);
        self
    }

    /// Adds a plugin that is asked for a registry's credentials. They are tried after the pod's
    /// own.
    pub fn credential_provider(mut self, provider: CredentialProvider) -> Self {
        self.providers.push(provider);
        self
    }

    /// The disk use in percent from which unused images are removed, and how long one is kept after
    /// a pod asked for it: the kubelet's `imageGCHighThresholdPercent` and `imageMinimumGCAge`.
    /// Default: 85, and two minutes.
    pub fn image_gc(mut self, threshold: u8, min_idle: Duration) -> Self {
        self.image_gc = images::gc::Policy { threshold, min_idle };
        self
    }

    /// Whether a pod fails at the first thing that goes wrong, for batch runs. By default it waits
    /// and tries again.
    pub fn fail_fast(mut self, fail_fast: bool) -> Self {
        self.fail_fast = fail_fast;
        self
    }

    /// Reads the stored state, and starts the managers and volume plugins.
    ///
    /// # Errors
    ///
    /// The runtime does not answer, the state is unreadable or a newer release's, or a plugin
    /// fails.
    pub async fn build(mut self) -> Result<PodRuntime, Error> {
        self.host.runtime = self.client.version().await?.runtime_name;
        let shared = Arc::<SharedState>::default();
        // `Builder::host` may have put in a clone of another runtime's host, which shares its
        // parts.
        self.host.node_status = Default::default();
        let Self {
            client,
            state,
            host,
            support,
            mut sinks,
            log_limits,
            providers,
            image_gc,
            fail_fast,
        } = self;
        let network_fault = watch::Sender::new(None);
        if fail_fast {
            runtime_check::check(&client, &network_fault).await.map_err(Error::step("run pods"))?;
        }
        let inspector = Inspector::new(Pleg::spawn(client.clone()), &host);
        let mut sync_loop = SyncLoop::new()
            .name("pods")
            // Starting more pods at once is no faster, and leaves the heap fragmented.
            .max_syncs(8)
            .slow_after(Duration::from_secs(2))
            .backoff(Backoff::new(Duration::from_secs(1), Duration::from_secs(15)))
            .trigger(inspector.changes())
            .gate("pleg", inspector.pleg().watch_health().map(|health| health.is_healthy()));
        let files = Arc::new(StatusFiles::open(&host.root).await?);
        sinks.push(files.clone());
        let pods = Pods {
            images: Arc::new(Images::open(&host.root, providers).await?),
            host: Arc::new(host),
            client,
            inspector,
            workers: sync_loop.handle(),
            records: Arc::default(),
            shared,
        };
        let plugins = start_plugins(&support, &pods).await?;
        files.inherit(plugins.recovered);

        let support = Arc::new(support);
        let volumes = Arc::new(Volumes::new(support.volumes.clone()));
        let (probes, prober) = Probes::new(pods.client.clone(), pods.workers.clone());
        let Pods { host, client, inspector, workers, records, images, shared } = pods.clone();
        let handler = PodHandler {
            history: History {
                host: host.clone(),
                files: files.clone(),
                records: records.clone(),
                sinks,
            },
            ledger: Ledger {
                support: support.clone(),
                node_status: host.node_status.clone(),
                workers: workers.clone(),
                isolates: host.isolates,
                fail_fast,
                entries: Default::default(),
            },
            observer: Observer {
                client: client.clone(),
                inspector: inspector.clone(),
                probes,
                followers: TaskTracker::new(),
            },
            starter: Starter { client: client.clone(), images, support: support.clone() },
            volumes: volumes.clone(),
            cleanup: Arc::new(Cleanup {
                host,
                client,
                inspector,
                workers,
                records,
                files: files.clone(),
                volumes: volumes.clone(),
                managers: support.managers.clone(),
                shared,
            }),
            network_fault: network_fault.subscribe(),
            fail_fast,
        };

        let runtime = every(5, &pods, move |pods| {
            let network_fault = network_fault.clone();
            async move { runtime_check::check(&pods.client, &network_fault).await }
        });
        let container_gc = every(30, &pods, async |pods: Pods| {
            container_gc::collect(&pods.client, &pods.inspector, &pods.host).await
        });
        // The kubelet's `ImageGCPeriod`.
        let image_gc = every(300, &pods, move |pods| async move {
            images::gc::collect(&pods.images, &pods.client, image_gc, pods.host.replaces_kubelet)
                .await
        });
        // The kubelet's `containerLogMonitorInterval`.
        let logs = every(10, &pods, move |pods| async move {
            log_rotation::rotate_all(&pods.client, &pods.inspector, &pods.host, log_limits).await
        });
        let [all_volumes, stale_volumes] = refresh_volumes(&pods, volumes);
        sync_loop = sync_loop
            .manager("runtime", runtime.timeout(Duration::from_secs(30)).gating())
            .manager("status", files.manager())
            .manager("probes", prober)
            .manager("volumes", all_volumes)
            .manager("stale-volumes", stale_volumes)
            .manager("container-gc", container_gc)
            .manager("image-gc", image_gc)
            .manager("logs", logs);
        for (name, task) in plugins.tasks {
            sync_loop = sync_loop.manager(&name, task);
        }
        Ok(PodRuntime { sync_loop, handler, pods, state })
    }
}

async fn start_plugins(support: &Support, pods: &Pods) -> Result<Startup, Error> {
    let mut startup = Startup { pods: pods.clone(), tasks: Vec::new(), recovered: Vec::new() };
    for manager in &support.managers {
        let started = manager.clone().start(&mut startup).await;
        started.map_err(Error::step(format!("start the manager {}", manager.name())))?;
    }
    for plugin in &support.volumes {
        let started = plugin.clone().start(&mut startup).await;
        started.map_err(Error::step(format!("start the volume plugin {}", plugin.name())))?;
    }
    Ok(startup)
}

/// Refreshes every pod's volumes now and then, and those of single pods on request.
fn refresh_volumes(pods: &Pods, volumes: Arc<Volumes>) -> [Manager; 2] {
    let refresher = Arc::new(Mutex::new(Refresher::new(volumes)));
    let manager = |period, pick: fn(&Pods) -> Vec<Arc<Record>>| {
        let pods = pods.clone();
        let refresher = refresher.clone();
        Manager::periodic(period, move || {
            pick(&pods).into_iter().for_each(|record| lock(&refresher).start(record));
            ready(Ok::<_, Infallible>(()))
        })
    };
    let all = manager(Duration::from_secs(30), |pods| pods.records.all());
    let stale = manager(Duration::from_secs(3600), |pods| {
        let uids = std::mem::take(&mut *lock(&pods.shared.stale_pods));
        uids.iter().filter_map(|uid| pods.records.get(uid)).collect()
    });
    [
        all.wake_on(wakes(pods.shared.volumes_stale.clone())),
        stale.wake_on(wakes(pods.shared.pods_stale.clone())),
    ]
}

/// A task that runs `pass` every so many seconds.
fn every<F>(seconds: u64, pods: &Pods, pass: impl Fn(Pods) -> F + Send + 'static) -> Manager
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let pods = pods.clone();
    Manager::periodic(Duration::from_secs(seconds), move || pass(pods.clone()))
}

impl fmt::Debug for PodRuntime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodRuntime").field("sync_loop", &self.sync_loop).finish_non_exhaustive()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("host", &self.host).finish_non_exhaustive()
    }
}

impl fmt::Debug for Stopped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stopped").finish_non_exhaustive()
    }
}
