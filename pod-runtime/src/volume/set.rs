//! Every pod's volumes, each handed to its plugin.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use cri_api::PodUid;
use k8s_openapi::api::core::v1::Volume;
use tokio::time::timeout;

use super::mount;
use super::plugin::{Mounted, SetUp, TearDown, VolumePlugin};
use crate::context::PodContext;
use crate::host::Host;
use crate::spec::{PodExt, list};
use crate::util::{lock, unblock};

/// About the kubelet's `podAttachAndMountTimeout`.
const SET_UP_TIMEOUT: Duration = Duration::from_secs(120);

/// A pod's volumes that have been set up, by name.
pub(crate) type Ready = BTreeMap<String, Mounted>;

/// Locked while the volumes change on disk. `None` once they are being torn down.
type Slot = Arc<tokio::sync::Mutex<Option<Ready>>>;

pub(crate) struct Volumes {
    plugins: Vec<Arc<dyn VolumePlugin>>,
    pods: Mutex<HashMap<PodUid, Slot>>,
}

impl Volumes {
    pub(crate) fn new(plugins: Vec<Arc<dyn VolumePlugin>>) -> Self {
        Self { plugins, pods: Mutex::default() }
    }

    /// Notes an admitted pod, so that its volumes are refreshed even if it starts nothing.
    pub(crate) fn track(&self, uid: &str) -> Slot {
        let new = || Arc::new(Some(Ready::new()).into());
        lock(&self.pods).entry(uid.into()).or_insert_with(new).clone()
    }

    /// Sets up the volumes that containers use and that are not there yet.
    pub(crate) async fn set_up(&self, context: PodContext<'_>) -> Result<Ready> {
        let slot = self.track(context.pod.uid());
        let mut ready = slot.lock().await;
        let ready = ready.as_mut().context("the pod's volumes are being removed")?;
        self.update(context, ready, false).await?;
        Ok(ready.clone())
    }

    /// Brings a tracked pod's volumes up to date, unless its worker is busy with them.
    pub(crate) async fn refresh(&self, context: PodContext<'_>) -> Result<()> {
        let slot = lock(&self.pods).get(context.pod.uid()).cloned();
        let Some(mut slot) = slot.and_then(|slot| slot.try_lock_owned().ok()) else {
            return Ok(());
        };
        let Some(ready) = &mut *slot else { return Ok(()) };
        self.update(context, ready, true).await
    }

    /// A failure does not hold up the other volumes, or a deleted ConfigMap would let the pod's
    /// token expire.
    async fn update(
        &self,
        context: PodContext<'_>,
        ready: &mut Ready,
        refresh: bool,
    ) -> Result<()> {
        let mut used = BTreeSet::new();
        for container in context.pod.containers() {
            used.extend(list(&container.spec.volume_mounts).iter().map(|mount| &mount.name));
            used.extend(list(&container.spec.volume_devices).iter().map(|device| &device.name));
        }
        let mut outcome = Ok(());
        for volume in list(&context.pod.spec().volumes).iter().filter(|it| used.contains(&it.name))
        {
            if ready.get(&volume.name).is_none_or(|mounted| refresh && mounted.refresh) {
                match self.set_up_one(context, volume).await {
                    Ok(mounted) => _ = ready.insert(volume.name.clone(), mounted),
                    Err(error) => {
                        outcome =
                            outcome.and(Err(error.context(format!("volume {:?}", volume.name))))
                    }
                }
            }
        }
        outcome
    }

    async fn set_up_one(&self, context: PodContext<'_>, volume: &Volume) -> Result<Mounted> {
        let plugin = self.plugins.iter().rfind(|plugin| plugin.handles(volume));
        let plugin = plugin.context("its kind is not supported")?;
        let dir = &context.host.pod_dir(context.pod.uid()).join("volumes").join(&volume.name);
        let mounted = timeout(SET_UP_TIMEOUT, plugin.set_up(SetUp { context, volume, dir })).await;
        mounted
            .with_context(|| format!("{} did not answer", plugin.name()))?
            .map_err(Error::from_boxed)
    }

    /// Tears a pod's volumes down and deletes all of its files.
    pub(crate) async fn tear_down(&self, host: &Host, uid: &str) -> Result<()> {
        let slot = lock(&self.pods).remove(uid);
        if let Some(slot) = slot {
            *slot.lock().await = None;
        }
        let pod_dir = host.pod_dir(uid);
        // A pinned sub-path keeps its volume busy.
        let pins = pod_dir.join("volume-subpaths");
        unblock(move || mount::unmount_below(&pins)).await?;
        for plugin in &self.plugins {
            let done = plugin.tear_down(TearDown { uid, pod_dir: &pod_dir }).await;
            done.map_err(Error::from_boxed)
                .with_context(|| format!("tearing down {}", plugin.name()))?;
        }
        let remove =
            move || mount::unmount_below(&pod_dir).and_then(|()| cri_fs::remove_all(&pod_dir));
        Ok(unblock(remove).await?)
    }
}
