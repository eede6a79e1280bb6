//! Gives each pod with `hostUsers: false` a range of the node's user and group ids.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use cri_api::async_trait;
use cri_api::v1::{ContainerConfig, IdMapping, NamespaceMode, PodSandboxConfig, UserNamespace};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::resource_manager::ResourceManager;
use crate::context::PodContext;
use crate::error::BoxError;
use crate::pods::{Pods, Startup};
use crate::spec::{PodContainer, PodExt};
use crate::stored::{self, VERSION};
use crate::util::unblock;

/// The kubelet's `userNsUnitLength`.
const IDS_PER_POD: u32 = 1 << 16;

#[derive(Default)]
pub(crate) struct UserNamespaces {
    pods: OnceLock<Pods>,
    /// Locked until a change is on disk.
    saved: Mutex<Saved>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Saved {
    /// The first id of each pod's range, by the pod's UID.
    pods: BTreeMap<String, u32>,
}

#[async_trait]
impl ResourceManager for UserNamespaces {
    fn name(&self) -> &str {
        "user-namespaces"
    }

    async fn start(self: Arc<Self>, startup: &mut Startup) -> Result<(), BoxError> {
        let file = file(self.pods.get_or_init(|| startup.pods().clone()));
        let saved: Saved = unblock(move || stored::read(&file, VERSION)).await?.unwrap_or_default();
        saved.pods.keys().for_each(|uid| startup.add_recovered_pod(uid.as_str().into()));
        *self.saved.lock().await = saved;
        Ok(())
    }

    async fn configure_sandbox(
        &self,
        context: PodContext<'_>,
        config: &mut PodSandboxConfig,
    ) -> Result<(), BoxError> {
        let Some(namespace) = self.namespace(context).await? else { return Ok(()) };
        let security =
            config.linux.get_or_insert_default().security_context.get_or_insert_default();
        security.namespace_options.get_or_insert_default().userns_options = Some(namespace);
        Ok(())
    }

    async fn configure_container(
        &self,
        context: PodContext<'_>,
        _: &PodContainer<'_>,
        config: &mut ContainerConfig,
    ) -> Result<(), BoxError> {
        let Some(namespace) = self.namespace(context).await? else { return Ok(()) };
        // With ID-mapped mounts, files keep the owners that they have on the node, whichever range
        // the pod gets.
        for mount in &mut config.mounts {
            mount.uid_mappings.clone_from(&namespace.uids);
            mount.gid_mappings.clone_from(&namespace.gids);
        }
        let security =
            config.linux.get_or_insert_default().security_context.get_or_insert_default();
        security.namespace_options.get_or_insert_default().userns_options = Some(namespace);
        Ok(())
    }

    async fn release(&self, uid: &str) -> Result<(), BoxError> {
        let mut saved = self.saved.lock().await;
        if saved.pods.contains_key(uid) {
            let mut next = saved.clone();
            next.pods.remove(uid);
            *saved = self.save(next).await?;
        }
        Ok(())
    }
}

impl UserNamespaces {
    async fn namespace(&self, context: PodContext<'_>) -> Result<Option<UserNamespace>> {
        if context.pod.spec().host_users != Some(false) {
            return Ok(None);
        }
        let first = self.first_id(context).await?;
        let range = || [IdMapping::new().with_host_id(first).with_length(IDS_PER_POD)];
        let namespace = UserNamespace::new().with_mode(NamespaceMode::Pod);
        Ok(Some(namespace.with_uids(range()).with_gids(range())))
    }

    async fn first_id(&self, context: PodContext<'_>) -> Result<u32> {
        let uid = context.pod.uid();
        if let Some(first) = self.saved.lock().await.pods.get(uid) {
            return Ok(*first);
        }
        let pods = self.pods.get().context("the manager has not been started")?;
        // A runtime that does not know of user namespaces would run the pod as the node's own root.
        let is_supported = context.runtime_features(pods.client()).await?.user_namespaces;
        ensure!(is_supported, "hostUsers: the runtime does not support user namespaces");
        // A kubelet or another agent may have given out ranges on this runtime too.
        let running = pods.pleg().cache().fresh_snapshot().await?;
        let mut in_runtime = BTreeMap::new();
        for (pod, sandbox) in running.iter().filter_map(|pod| Some((pod, pod.sandboxes.first()?))) {
            let namespace = &sandbox.status.linux().namespaces().options().userns_options;
            if let Some(range) = namespace.as_ref().and_then(|it| it.uids.first()) {
                in_runtime.insert(pod.uid().as_str(), range.host_id);
            }
        }
        let subuid = tokio::fs::read_to_string("/etc/subuid").await.unwrap_or_default();

        let mut saved = self.saved.lock().await;
        let taken = saved.pods.values().chain(in_runtime.values()).copied().collect();
        let first = in_runtime.get(uid).copied().or_else(|| first_free(pool(&subuid), &taken));
        let first = first.context("hostUsers: every range of ids is taken")?;
        let mut next = saved.clone();
        next.pods.insert(uid.into(), first);
        *saved = self.save(next).await?;
        Ok(first)
    }

    async fn save(&self, saved: Saved) -> Result<Saved> {
        let file = file(self.pods.get().context("the manager has not been started")?);
        Ok(unblock(move || stored::write(&file, VERSION, &saved).map(|()| saved)).await?)
    }
}

fn file(pods: &Pods) -> PathBuf {
    pods.host().root.join("user-namespaces.json")
}

/// As with the kubelet: the ids of the user `kubelet` in `/etc/subuid`, or else all above the
/// node's own.
fn pool(subuid: &str) -> Range<u32> {
    let own = subuid.lines().find_map(|line| {
        let (first, count) = line.trim().strip_prefix("kubelet:")?.split_once(':')?;
        let first: u32 = first.parse().ok()?;
        Some(first.max(IDS_PER_POD)..first.saturating_add(count.parse().ok()?))
    });
    own.unwrap_or(IDS_PER_POD..u32::MAX)
}

fn first_free(pool: Range<u32>, taken: &BTreeSet<u32>) -> Option<u32> {
    let starts = (pool.start..=pool.end.checked_sub(IDS_PER_POD)?).step_by(IDS_PER_POD as usize);
    let is_free =
        |first: &u32| taken.range(first - (IDS_PER_POD - 1)..first + IDS_PER_POD).next().is_none();
    starts.into_iter().find(is_free)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_never_overlap_each_other_or_the_nodes_ids() {
        let two = "someone:100000:65536\r\nkubelet:655360:131072\r\n";
        for (subuid, taken, expected) in [
            ("", &[][..], Some(65_536)),
            ("", &[65_536, 196_608], Some(131_072)),
            ("", &[100_000], Some(196_608)),
            ("kubelet:0:131072", &[], Some(65_536)),
            (two, &[655_360], Some(720_896)),
            (two, &[655_360, 720_896], None),
        ] {
            let taken = taken.iter().copied().collect();
            assert_eq!(first_free(pool(subuid), &taken), expected, "{subuid} {taken:?}");
        }
    }
}
