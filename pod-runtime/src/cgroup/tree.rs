//! The names of the cgroups under `kubepods`, and changes to them under either driver.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cri_server_kit::cgroup::Cgroup;

use super::files::Files;
use super::limits::Limits;
use super::systemd;
use crate::spec::QosClass;
use crate::util::{fingerprint, unblock};

const MOUNT: &str = "/sys/fs/cgroup";
/// The longest UID that is used as it is. A cgroup's whole name can have 255 bytes.
const MAX_UID_BYTES: usize = 128;

/// Cgroups are named by their path from the root of the hierarchy, which is what runtimes take.
#[derive(Clone, Debug)]
pub(crate) struct Tree {
    files: Files,
    systemd: bool,
    /// The parts of the name of `kubepods`.
    top: Vec<String>,
}

impl Tree {
    /// The tree below the cgroup `root`. This blocks.
    pub(crate) fn new(root: &str, systemd: bool) -> Self {
        let last = root.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let parts = last.strip_suffix(".slice").map_or(root.split('/'), |slice| slice.split('-'));
        let top = parts.filter(|part| !part.is_empty()).chain(["kubepods"]).map(Into::into);
        Self { files: Files::at(Path::new(MOUNT)), systemd, top: top.collect() }
    }

    fn is_unified(&self) -> bool {
        self.files.unified
    }

    /// The cgroup of all pods.
    pub(crate) fn top(&self) -> String {
        self.class(QosClass::Guaranteed)
    }

    pub(crate) fn class(&self, class: QosClass) -> String {
        self.path(class, None)
    }

    pub(crate) fn pod(&self, class: QosClass, uid: &str) -> String {
        // A manifest can set any UID. One with a dot is hashed, because runtimes treat a name that
        // ends in `.slice` as a systemd slice.
        let is_plain = uid.len() <= MAX_UID_BYTES && !uid.contains('.');
        let uid = if is_plain { uid.into() } else { fingerprint(uid.as_bytes()) };
        self.path(class, Some(&format!("pod{uid}")))
    }

    fn path(&self, class: QosClass, pod: Option<&str>) -> String {
        let class = match class {
            QosClass::Guaranteed => None,
            QosClass::Burstable => Some("burstable"),
            QosClass::BestEffort => Some("besteffort"),
        };
        let parts = self.top.iter().map(String::as_str).chain(class).chain(pod);
        if !self.systemd {
            return parts.flat_map(|part| ["/", part]).collect();
        }
        // The kubelet's `ToSystemd`: a dash in a slice's name separates it from its parent's.
        let parts = Vec::from_iter(parts.map(|part| part.replace('-', "_")));
        (1..=parts.len()).map(|depth| format!("/{}.slice", parts[..depth].join("-"))).collect()
    }

    /// The cgroup, to read stats from. This blocks.
    pub(crate) fn cgroup(&self, cgroup: &str) -> Option<Cgroup> {
        self.files.hierarchy().cgroup(cgroup).ok()
    }

    /// The path of one of a cgroup's files.
    pub(crate) fn file(&self, cgroup: &str, name: &str) -> PathBuf {
        self.files.file(cgroup, name)
    }

    /// The CPU quota and memory limit in force, or `None` if there is no such cgroup.
    pub(crate) async fn limits(&self, cgroup: &str) -> Option<Limits> {
        self.on_files(cgroup, |files, cgroup| files.exists(cgroup).then(|| files.limits(cgroup)))
            .await
    }

    pub(crate) async fn create(&self, cgroup: &str, limits: &Limits) -> Result<()> {
        if let Some(slice) = self.unit(cgroup) {
            systemd::set(slice, limits, self.is_unified()).await?;
            systemd::start(slice).await?;
        }
        let limits = limits.clone();
        self.on_files(cgroup, move |files, cgroup| {
            files.create(cgroup)?;
            files.set(cgroup, &limits)
        })
        .await
    }

    pub(crate) async fn set(&self, cgroup: &str, limits: &Limits) -> Result<()> {
        ensure!(self.limits(cgroup).await.is_some(), "there is no cgroup {cgroup}");
        if let Some(unit) = self.unit(cgroup) {
            systemd::set(unit, limits, self.is_unified()).await?;
        }
        let limits = limits.clone();
        self.on_files(cgroup, move |files, cgroup| files.set(cgroup, &limits)).await
    }

    /// Fails while a process is in the cgroup. The process is not killed, because it may be another
    /// agent's.
    pub(crate) async fn remove(&self, cgroup: &str) -> Result<()> {
        if let Some(slice) = self.unit(cgroup) {
            let tasks = |files: &Files, cgroup: &str| {
                let tasks = files.hierarchy().cgroup(cgroup).ok().and_then(|it| it.processes());
                files.exists(cgroup).then(|| tasks.map_or(0, |it| it.process_count().value))
            };
            if let Some(tasks) = self.on_files(cgroup, tasks).await {
                ensure!(tasks == 0, "{slice} still has {tasks} tasks");
                systemd::remove(slice).await?;
            }
        }
        self.on_files(cgroup, Files::remove).await
    }

    fn unit<'a>(&self, cgroup: &'a str) -> Option<&'a str> {
        let is_unit = |name: &&str| name.ends_with(".slice") || name.ends_with(".service");
        cgroup.rsplit('/').next().filter(|_| self.systemd).filter(is_unit)
    }

    async fn on_files<T: Send + 'static>(
        &self,
        cgroup: &str,
        work: impl FnOnce(&Files, &str) -> T + Send + 'static,
    ) -> T {
        let files = self.files.clone();
        let cgroup = cgroup.to_owned();
        unblock(move || work(&files, &cgroup)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_the_kubelets() {
        use QosClass::{BestEffort, Burstable, Guaranteed};
        for (root, systemd, class, expected) in [
            ("", false, Guaranteed, "/kubepods/poda-b"),
            ("/x/y/", false, BestEffort, "/x/y/kubepods/besteffort/poda-b"),
            ("/", true, Guaranteed, "/kubepods.slice/kubepods-poda_b.slice"),
            ("/x", true, Guaranteed, "/x.slice/x-kubepods.slice/x-kubepods-poda_b.slice"),
            ("/x.slice", true, Guaranteed, "/x.slice/x-kubepods.slice/x-kubepods-poda_b.slice"),
            (
                "",
                true,
                Burstable,
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-poda_b.slice",
            ),
        ] {
            assert_eq!(Tree::new(root, systemd).pod(class, "a-b"), expected);
        }
        for odd in ["a.slice", &"a".repeat(253)] {
            assert_eq!(Tree::new("", false).pod(Guaranteed, odd).len(), "/kubepods/pod".len() + 32);
        }
    }
}
