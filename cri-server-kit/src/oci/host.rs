//! What this node can do, found out once at start-up.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cri_api::v1::{CgroupDriver, PodSandboxConfig};
use cri_api::{Error, Result};
use oci_spec::runtime::Capabilities;
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};

use crate::cgroup::{self, Hierarchy, lowest_oom_score_adj};
use crate::util::unblock;

/// Where CDI specs are, the later directory winning: `DefaultSpecDirs` in CDI's own library.
const CDI_DIRS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

/// The facts about a node that decide a container's spec.
#[derive(Clone, Debug)]
pub struct Host {
    pub(super) runtime_name: String,
    pub(super) cgroup_v2: bool,
    pub(super) systemd_cgroup: bool,
    /// The flags of the node's cgroup2 mount that are global to the node. A privileged container's
    /// mount must repeat them, or it would clear them.
    pub(super) cgroup_mount_options: Vec<&'static str>,
    pub(super) hugetlb: bool,
    pub(super) swap_accounting: bool,
    /// The kernel's list of loaded profiles, on a node with AppArmor.
    pub(super) apparmor_profiles: Option<PathBuf>,
    pub(super) default_apparmor_profile: Option<String>,
    pub(super) selinux: bool,
    /// The runtime's own bounding set, which is the most that a container can be given.
    pub(super) capabilities: Capabilities,
    pub(super) lowest_oom_score_adj: i64,
    pub(super) nofile_limit: Option<(u64, u64)>,
    pub(super) cdi_dirs: Vec<PathBuf>,
}

impl Host {
    /// Looks at the node. If it has AppArmor, this loads the default profile as
    /// `RUNTIME_NAME-default`. The name also starts those of the containers' systemd scopes.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` unless the name is made of letters, digits, `-` and `_`.
    pub async fn detect(runtime_name: &str) -> Result<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if runtime_name.is_empty() || !runtime_name.chars().all(plain) {
            return Err(Error::invalid_argument(format!(
                "the runtime name {runtime_name:?} is not made of letters, digits, '-' and '_'"
            )));
        }
        let runtime_name = runtime_name.to_owned();
        unblock(move || Ok(Self::probe(runtime_name))).await
    }

    /// Chooses who makes cgroups. By default it is systemd, if that runs the node.
    #[must_use]
    pub fn with_cgroup_driver(mut self, driver: CgroupDriver) -> Self {
        self.systemd_cgroup = driver == CgroupDriver::Systemd;
        self
    }

    /// Sets the containers' limits on open files. By default they inherit the runtime's, so a
    /// runtime that raises its own passes the original ones here.
    #[must_use]
    pub fn with_nofile_limit(mut self, soft: u64, hard: u64) -> Self {
        self.nofile_limit = Some((soft, hard));
        self
    }

    /// Sets where CDI specs are looked for, a later directory overriding an earlier one. By default
    /// they are `/etc/cdi` and `/var/run/cdi`.
    #[must_use]
    pub fn with_cdi_dirs(mut self, dirs: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.cdi_dirs = dirs.into_iter().map(Into::into).collect();
        self
    }

    /// The answer for [`Backend::cgroup_driver`](crate::Backend::cgroup_driver).
    pub fn cgroup_driver(&self) -> CgroupDriver {
        if self.systemd_cgroup { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs }
    }

    /// The OCI `cgroupsPath` of container `id` in `pod`, which [`Hierarchy::cgroup`] also takes.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the pod's cgroup parent does not suit the cgroup driver.
    pub fn cgroups_path(&self, pod: &PodSandboxConfig, id: &str) -> Result<String> {
        let parent = pod.linux().cgroup_parent.as_str();
        let last = parent.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let prefix = &self.runtime_name;
        let name = match (self.systemd_cgroup, parent) {
            (true, "") => format!("system.slice:{prefix}:{id}"),
            (true, _) if last.ends_with(".slice") => format!("{last}:{prefix}:{id}"),
            (true, _) => {
                return Err(Error::invalid_argument(format!(
                    "the cgroup parent {parent:?} is not a slice, but the cgroup driver is systemd"
                )));
            }
            (false, "") => format!("/k8s.io/{id}"),
            (false, _) => Path::new("/").join(parent).join(id).to_string_lossy().into_owned(),
        };
        cgroup::expand(&name)?;
        Ok(name)
    }

    fn probe(runtime_name: String) -> Self {
        let text =
            |path: &str| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let exists = |path: &str| Path::new(path).exists();
        let cgroup_v2 = Hierarchy::detect().is_unified();
        let capabilities = (CapabilitySet::all().iter_names())
            .filter(|(_, capability)| capability_is_in_bounding_set(*capability).unwrap_or(false))
            .filter_map(|(name, _)| name.parse().ok())
            .collect();
        let apparmor = text("/sys/module/apparmor/parameters/enabled").starts_with('Y')
            && exists("/sys/kernel/security/apparmor");
        let default_apparmor_profile = apparmor.then(|| format!("{runtime_name}-default"));
        let default_apparmor_profile = default_apparmor_profile.filter(|name| {
            let loaded = load_apparmor_profile(name);
            loaded
                .inspect_err(|error| tracing::warn!(%error, "no default AppArmor profile"))
                .is_ok()
        });
        Self {
            runtime_name,
            cgroup_v2,
            systemd_cgroup: exists("/run/systemd/system"),
            cgroup_mount_options: shared_cgroup_options(&text("/proc/self/mounts")),
            hugetlb: exists("/sys/fs/cgroup/hugetlb")
                || text("/sys/fs/cgroup/cgroup.controllers").contains("hugetlb"),
            // On v2 the OCI runtimes themselves skip a swap limit that the kernel does not support.
            swap_accounting: cgroup_v2
                || exists("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes"),
            apparmor_profiles: apparmor.then(|| "/sys/kernel/security/apparmor/profiles".into()),
            default_apparmor_profile,
            selinux: exists("/sys/fs/selinux/enforce"),
            capabilities,
            lowest_oom_score_adj: lowest_oom_score_adj(),
            nofile_limit: None,
            cdi_dirs: CDI_DIRS.map(PathBuf::from).into(),
        }
    }

    /// A current node with cgroup v2 and systemd.
    #[cfg(test)]
    pub(super) fn typical() -> Self {
        Self {
            runtime_name: "shim".into(),
            cgroup_v2: true,
            systemd_cgroup: true,
            cgroup_mount_options: vec!["nsdelegate"],
            hugetlb: true,
            swap_accounting: true,
            apparmor_profiles: None,
            default_apparmor_profile: None,
            selinux: false,
            capabilities: super::capabilities::every_capability(),
            lowest_oom_score_adj: -1000,
            nofile_limit: None,
            cdi_dirs: Vec::new(),
        }
    }
}

fn shared_cgroup_options(mounts: &str) -> Vec<&'static str> {
    let line = mounts.lines().find_map(|line| line.split_once(" /sys/fs/cgroup cgroup2 "));
    let options = line.map_or("", |(_, options)| options);
    let is_set = |wanted: &&str| options.split([',', ' ']).any(|option| option == *wanted);
    ["nsdelegate", "memory_recursiveprot"].into_iter().filter(is_set).collect()
}

fn load_apparmor_profile(name: &str) -> io::Result<()> {
    let profile = include_str!("apparmor.profile").replace("@NAME@", name);
    let mut parser = Command::new("apparmor_parser")
        .args(["--replace", "--skip-cache"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let written = parser.stdin.take().map_or(Ok(()), |mut it| it.write_all(profile.as_bytes()));
    let ended = parser.wait_with_output()?;
    if ended.status.success() {
        return written;
    }
    let message = String::from_utf8_lossy(&ended.stderr);
    Err(io::Error::other(format!("apparmor_parser ended with {}: {message}", ended.status)))
}

#[cfg(test)]
mod tests {
    use cri_api::v1::LinuxPodSandboxConfig;

    use super::*;

    #[test]
    fn cgroup_names_follow_the_driver() {
        let name = |host: &Host, parent: &str| {
            let linux = LinuxPodSandboxConfig::new().with_cgroup_parent(parent);
            host.cgroups_path(&PodSandboxConfig::new().with_linux(linux), "c")
        };
        let systemd = Host::typical();
        assert_eq!(name(&systemd, "/k.slice/k-pod1.slice").unwrap(), "k-pod1.slice:shim:c");
        assert_eq!(name(&systemd, "").unwrap(), "system.slice:shim:c");
        assert!(name(&systemd, "/kubepods/pod1").unwrap_err().message().contains("not a slice"));
        let cgroupfs = systemd.with_cgroup_driver(CgroupDriver::Cgroupfs);
        assert_eq!(name(&cgroupfs, "kubepods/pod1/").unwrap(), "/kubepods/pod1/c");
        assert!(name(&cgroupfs, "/kubepods/../..").is_err());
    }

    #[test]
    fn the_nodes_cgroup_options_are_noted() {
        let mounts = "a /sys sysfs rw 0 0\nb /sys/fs/cgroup cgroup2 rw,memory_recursiveprot 0 0\n";
        assert_eq!(shared_cgroup_options(mounts), ["memory_recursiveprot"]);
    }
}
