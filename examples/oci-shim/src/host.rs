//! What this node can do, found out once at start-up.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use cri_api::{Error, Result};
use cri_server_kit::cgroup::{Hierarchy, lowest_oom_score_adj};
use rustix::thread::{CapabilitySet, capability_is_in_bounding_set};

/// The name in `apparmor.profile`.
pub const DEFAULT_APPARMOR_PROFILE: &str = "oci-shim-default";

#[derive(Clone, Debug)]
pub struct Host {
    pub kernel: (u32, u32),
    pub cgroup_v2: bool,
    pub systemd_cgroup: bool,
    pub hugetlb: bool,
    pub swap_accounting: bool,
    pub apparmor: bool,
    pub default_apparmor_profile: bool,
    pub selinux: bool,
    /// The most that a container can be given.
    pub capabilities: CapabilitySet,
    pub lowest_oom_score: i64,
}

impl Host {
    pub fn probe(systemd_cgroup: bool) -> Self {
        let text = |path: &str| fs::read_to_string(path).unwrap_or_default();
        let exists = |path: &str| Path::new(path).exists();
        let cgroup_v2 = Hierarchy::detect().is_unified();
        let capabilities: CapabilitySet =
            (CapabilitySet::all().iter_names().map(|(_, capability)| capability))
                .filter(|capability| capability_is_in_bounding_set(*capability).unwrap_or(false))
                .collect();
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let mut numbers =
            release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
        let apparmor = text("/sys/module/apparmor/parameters/enabled").starts_with('Y')
            && exists("/sys/kernel/security/apparmor");
        Self {
            kernel: (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)),
            cgroup_v2,
            systemd_cgroup,
            hugetlb: exists("/sys/fs/cgroup/hugetlb")
                || text("/sys/fs/cgroup/cgroup.controllers").contains("hugetlb"),
            // On v2 the runtimes themselves cope with a missing swap controller.
            swap_accounting: cgroup_v2
                || exists("/sys/fs/cgroup/memory/memory.memsw.limit_in_bytes"),
            apparmor,
            default_apparmor_profile: apparmor
                && load_apparmor_profile()
                    .inspect_err(|error| tracing::warn!(%error, "no default AppArmor profile"))
                    .is_ok(),
            selinux: exists("/sys/fs/selinux/enforce"),
            capabilities,
            lowest_oom_score: lowest_oom_score_adj(),
        }
    }

    /// The OCI `cgroupsPath` of container `id` in a pod whose cgroup is `parent`.
    pub fn cgroup_of(&self, parent: &str, id: &str) -> Result<String> {
        let last = parent.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let name = match (self.systemd_cgroup, parent) {
            (true, "") => format!("system.slice:oci-shim:{id}"),
            (true, _) if last.ends_with(".slice") => format!("{last}:oci-shim:{id}"),
            (true, _) => {
                return Err(Error::invalid_argument(format!(
                    "the cgroup parent {parent:?} is not a slice, but the cgroup driver is systemd"
                )));
            }
            (false, "") => format!("/k8s.io/{id}"),
            (false, _) => Path::new("/").join(parent).join(id).to_string_lossy().into_owned(),
        };
        cri_server_kit::cgroup::expand(&name)?;
        Ok(name)
    }

    /// A current node with cgroup v2 and systemd.
    #[cfg(test)]
    pub fn typical() -> Self {
        Self {
            kernel: (6, 8),
            cgroup_v2: true,
            systemd_cgroup: true,
            hugetlb: true,
            swap_accounting: true,
            apparmor: false,
            default_apparmor_profile: false,
            selinux: false,
            capabilities: CapabilitySet::all(),
            lowest_oom_score: -1000,
        }
    }
}

fn load_apparmor_profile() -> std::io::Result<()> {
    let mut parser = Command::new("apparmor_parser")
        .args(["--replace", "--skip-cache"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()?;
    let written = parser
        .stdin
        .take()
        .map_or(Ok(()), |mut stdin| stdin.write_all(include_bytes!("apparmor.profile")));
    let ended = parser.wait_with_output()?;
    if ended.status.success() {
        return written;
    }
    let said = String::from_utf8_lossy(&ended.stderr);
    Err(std::io::Error::other(format!("apparmor_parser ended with {}: {said}", ended.status)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroup_names_follow_the_driver() {
        let systemd = Host::typical();
        assert_eq!(
            systemd.cgroup_of("/k.slice/k-pod1.slice", "c").unwrap(),
            "k-pod1.slice:oci-shim:c"
        );
        assert_eq!(systemd.cgroup_of("", "c").unwrap(), "system.slice:oci-shim:c");
        assert!(
            systemd.cgroup_of("/kubepods/pod1", "c").unwrap_err().message().contains("not a slice")
        );
        let cgroupfs = Host { systemd_cgroup: false, ..systemd };
        assert_eq!(cgroupfs.cgroup_of("kubepods/pod1/", "c").unwrap(), "/kubepods/pod1/c");
        assert!(cgroupfs.cgroup_of("/kubepods/../..", "c").is_err());
    }
}
