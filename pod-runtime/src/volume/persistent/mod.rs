//! The plugin for volumes whose data lives outside the pod.

mod in_tree;
mod last_known;
mod migration;
mod node_mounts;
mod takeover;

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail};
use cri_api::{PodUid, async_trait};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Volume;
use syncloop_core::Phase;

use self::node_mounts::NodeMounts;
use super::claim::{self, Bound};
#[cfg(feature = "csi")]
use super::csi::Csi;
use super::host_path::HostPath;
use super::ownership::Ownership;
use super::plugin::{Mounted, SetUp, TearDown, VolumePlugin};
use crate::error::BoxError;
use crate::pods::{Pods, Startup};
use crate::spec::PodExt;
use crate::util::{lock, unblock};
use crate::volume_usage::{Space, VolumeMeter, VolumeUsage};

const MEASURE_TIMEOUT: Duration = Duration::from_secs(3);

/// Serves claims, generic ephemeral volumes, `nfs` and, with the feature `csi`, CSI drivers.
///
/// A claim may be bound to a `csi`, `local`, `hostPath` or `nfs` volume. The in-tree kinds that
/// Kubernetes has migrated go to their CSI driver. A pod with any other old kind is admitted, and
/// waits with an Event that says what to use.
///
/// ```no_run
/// # fn add(builder: pod_runtime::Builder) -> pod_runtime::Builder {
/// builder.volume(pod_runtime::volume::PersistentVolumes::new())
/// # }
/// ```
#[derive(Default)]
pub struct PersistentVolumes {
    #[cfg(feature = "csi")]
    pub(super) csi: Option<Csi>,
    node_mounts: NodeMounts,
    pods: OnceLock<Pods>,
    /// By pod, and by the volume's name there.
    served: Mutex<HashMap<String, BTreeMap<String, Served>>>,
}

/// A volume that has been set up.
#[derive(Clone)]
struct Served {
    claim: Option<String>,
    usage_source: UsageSource,
}

/// How a volume is measured.
#[derive(Clone)]
enum UsageSource {
    None,
    /// With `statvfs` on this path. The mutex is held during the call, so that a dead NFS server
    /// blocks one thread and no more.
    FileSystem(PathBuf, Arc<tokio::sync::Mutex<()>>),
    /// By the driver that has published it at this path.
    #[cfg(feature = "csi")]
    Csi(PathBuf),
}

impl PersistentVolumes {
    /// The value for the CSINode's annotation `storage.alpha.kubernetes.io/migrated-plugins`, which
    /// has the controller attach in-tree volumes through their CSI drivers.
    pub const MIGRATED_PLUGINS: &str = migration::PLUGINS;

    /// A plugin that takes no CSI drivers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also takes the CSI drivers that register in `plugins_registry`, in the state directory. Most
    /// drivers are deployed for the state directory `/var/lib/kubelet`.
    ///
    /// The agent should publish the drivers, labels and volumes in use that
    /// [`Pods::node_status`] then gives.
    #[cfg(feature = "csi")]
    #[must_use]
    pub fn with_csi(self) -> Self {
        Self { csi: Some(Csi::default()), ..self }
    }

    async fn serve(&self, request: SetUp<'_>) -> Result<Mounted> {
        let SetUp { context, volume, .. } = request;
        let uid = context.pod.uid();
        let is_first = lock(&self.served).get(uid).is_none_or(|it| !it.contains_key(&volume.name));
        let claim = claim::claim_name(&**context.pod, volume);
        let (mounted, usage_source) =
            match self.serve_kind(request, claim.as_deref(), is_first).await {
                Ok((mounted, usage_source)) if is_first => {
                    last_known::save(request, &mounted).await?;
                    (mounted, usage_source)
                }
                Err(error) if is_first => {
                    (last_known::find(request).await.ok_or(error)?, UsageSource::None)
                }
                refreshed => refreshed?,
            };
        let served = Served { claim, usage_source };
        lock(&self.served).entry(uid.into()).or_default().insert(volume.name.clone(), served);
        Ok(mounted)
    }

    async fn serve_kind(
        &self,
        request: SetUp<'_>,
        claim: Option<&str>,
        is_first: bool,
    ) -> Result<(Mounted, UsageSource)> {
        let SetUp { context, volume, .. } = request;
        if let Some(name) = claim {
            let serve = async {
                let mut bound = Bound::find(context, volume, name).await?;
                migration::translate(&mut bound)?;
                if is_first {
                    bound.check_node_affinity(context).await?;
                }
                self.serve_bound(request, &bound).await
            };
            serve.await.with_context(|| format!("claim {name:?}"))
        } else if let Some(source) = &volume.nfs {
            Ok(with_statvfs(self.node_mounts.nfs(request, source, None).await?))
        } else if let Some(source) = &volume.csi {
            self.serve_csi(request, &source.driver, None).await
        } else if let Some(advice) = in_tree::advice(volume) {
            bail!(advice)
        } else {
            self.serve_bound(request, &migration::inline(volume, context.pod.namespace())?).await
        }
    }

    async fn serve_bound(
        &self,
        request: SetUp<'_>,
        bound: &Bound,
    ) -> Result<(Mounted, UsageSource)> {
        let read_only = claim::is_read_only(request.volume);
        let (mut mounted, usage_source) = if let Some(source) = &bound.spec.csi {
            self.serve_csi(request, &source.driver, Some(bound)).await?
        } else if let Some(source) = &bound.spec.local {
            let ownership = Ownership::of(&request).filter(|_| !read_only);
            let mounted = self.node_mounts.local(request, bound, source, ownership).await?;
            if bound.is_block() { (mounted, UsageSource::None) } else { with_statvfs(mounted) }
        } else if let Some(source) = &bound.spec.nfs {
            with_statvfs(self.node_mounts.nfs(request, source, Some(bound)).await?)
        } else if bound.spec.host_path.is_some() {
            let volume = &Volume { host_path: bound.spec.host_path.clone(), ..Volume::default() };
            let mounted = HostPath.set_up(SetUp { volume, ..request }).await;
            (mounted.map_err(Error::from_boxed)?, UsageSource::None)
        } else {
            let advice = in_tree::advice(&bound.spec);
            bail!(advice.unwrap_or_else(|| "its volume is of an unknown kind".into()));
        };
        mounted.bound_to = Some(bound.name.clone());
        mounted.read_only |= read_only;
        mounted.relabel &= !mounted.read_only;
        Ok((mounted, usage_source))
    }

    #[cfg_attr(not(feature = "csi"), allow(unused_variables))]
    async fn serve_csi(
        &self,
        request: SetUp<'_>,
        driver: &str,
        bound: Option<&Bound>,
    ) -> Result<(Mounted, UsageSource)> {
        #[cfg(feature = "csi")]
        if let Some(csi) = &self.csi {
            let mounted = csi.set_up(request, bound).await?;
            let usage_source = UsageSource::Csi(mounted.path.clone());
            return Ok((mounted, usage_source));
        }
        bail!("it needs the CSI driver {driver:?}, and this agent takes no CSI drivers")
    }

    /// Completes once the pod is being cleaned up.
    ///
    /// The sync of a deleted pod is cancelled, but a background refresh of its volumes is not, and
    /// teardown waits for that. So `set_up` races against this, and does not wait for a hung driver
    /// or server.
    async fn pod_has_stopped(&self, uid: PodUid) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let worker = self.pods.get().and_then(|pods| pods.workers().worker(&uid));
            if worker.is_some_and(|worker| worker.phase() == Phase::CleaningUp) {
                return;
            }
        }
    }

    /// The bytes and the inodes.
    async fn read(&self, usage_source: UsageSource) -> Option<(Option<Space>, Option<Space>)> {
        match usage_source {
            UsageSource::None => None,
            UsageSource::FileSystem(path, mutex) => {
                let guard = mutex.try_lock_owned().ok()?;
                let fs = unblock(move || {
                    let _guard = guard;
                    rustix::fs::statvfs(path)
                });
                let fs = fs.await.ok()?;
                let space = |total: u64, free: u64, available: u64, unit: u64| Space {
                    total: total.saturating_mul(unit),
                    used: total.saturating_sub(free).saturating_mul(unit),
                    available: available.saturating_mul(unit),
                };
                let bytes = space(fs.f_blocks, fs.f_bfree, fs.f_bavail, fs.f_frsize);
                Some((Some(bytes), Some(space(fs.f_files, fs.f_ffree, fs.f_ffree, 1))))
            }
            #[cfg(feature = "csi")]
            UsageSource::Csi(path) => self.csi.as_ref()?.measure(&path).await,
        }
    }
}

fn with_statvfs(mounted: Mounted) -> (Mounted, UsageSource) {
    let usage_source = UsageSource::FileSystem(mounted.path.clone(), Arc::default());
    (mounted, usage_source)
}

#[async_trait]
impl VolumePlugin for PersistentVolumes {
    fn name(&self) -> &str {
        "persistentVolumeClaim"
    }

    fn handles(&self, volume: &Volume) -> bool {
        volume.persistent_volume_claim.is_some()
            || volume.ephemeral.is_some()
            || volume.csi.is_some()
            || volume.nfs.is_some()
            || migration::applies_to(volume)
            || in_tree::advice(volume).is_some()
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        self.pods.get_or_init(|| startup.pods().clone());
        startup.add_volume_meter(&self);
        let root = startup.pods().host().root.clone();
        unblock(move || takeover::unmount_local_devices(&root)).await;
        #[cfg(feature = "csi")]
        if let Some(csi) = &self.csi {
            csi.start(startup).await?;
        }
        Ok(())
    }

    async fn set_up(&self, request: SetUp<'_>) -> Result<Mounted, BoxError> {
        let mounted = tokio::select! {
            mounted = self.serve(request) => mounted,
            () = self.pod_has_stopped(request.context.pod.uid().into()) => {
                Err(anyhow!("the pod has stopped"))
            }
        };
        Ok(mounted?)
    }

    async fn tear_down(&self, request: TearDown<'_>) -> Result<(), BoxError> {
        lock(&self.served).remove(request.uid);
        if let Some(pods) = self.pods.get() {
            takeover::unmap_devices(&pods.host().root, request.uid).await?;
        }
        #[cfg(feature = "csi")]
        if let Some(csi) = &self.csi {
            csi.tear_down(request.uid).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl VolumeMeter for PersistentVolumes {
    async fn measure(&self, uid: &str) -> Vec<VolumeUsage> {
        let served = lock(&self.served).get(uid).cloned().unwrap_or_default();
        let mut readings = Vec::new();
        for (name, Served { claim, usage_source }) in served {
            readings.push(async move {
                let reading = tokio::time::timeout(MEASURE_TIMEOUT, self.read(usage_source)).await;
                let (bytes, inodes) = reading.ok().flatten().unwrap_or_default();
                VolumeUsage { name, claim, bytes, inodes }
            });
        }
        join_all(readings).await
    }
}

impl fmt::Debug for PersistentVolumes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PersistentVolumes").finish_non_exhaustive()
    }
}
