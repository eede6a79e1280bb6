//! A pod's kernel parameters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cri_api::v1::PodSandboxConfig;
use cri_api::{Error, Result};

use super::namespaces::PodNamespaces;

/// A kernel parameter that a backend sets from inside a pod's namespaces.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sysctl {
    /// Its file in `/proc/sys`.
    pub file: PathBuf,
    /// What to write there.
    pub value: String,
    /// Whether it belongs to the IPC namespace, where only the root of the pod's user namespace may
    /// set it.
    pub of_ipc: bool,
}

impl Sysctl {
    /// Those that a pod asks for, and the defaults of a pod with its own network.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for a parameter that would change the node, and as for [`PodNamespaces::of`].
    pub fn of(config: &PodSandboxConfig) -> Result<Vec<Self>> {
        let pod = PodNamespaces::of(config)?;
        let mut wanted = BTreeMap::new();
        // In its own network namespace a pod may bind low ports and ping with no privilege, as under
        // containerd's `enable_unprivileged_ports` and `enable_unprivileged_icmp`.
        if pod.network {
            wanted.insert("net/ipv4/ip_unprivileged_port_start".to_owned(), "0".to_owned());
            if pod.user.is_none() {
                wanted.insert("net/ipv4/ping_group_range".to_owned(), format!("0 {}", i32::MAX));
            }
        }
        wanted.extend(
            config.linux().sysctls.iter().map(|(name, value)| (to_path(name), value.clone())),
        );
        let check = |(path, value): (String, String)| {
            let of_ipc = ["kernel/shm", "kernel/msg", "kernel/sem", "fs/mqueue/"]
                .iter()
                .any(|start| path.starts_with(start));
            let of_network = path.starts_with("net/") || path == "kernel/domainname";
            let well_formed = path.split('/').all(|part| !["", ".", ".."].contains(&part));
            if !(well_formed && (of_ipc && pod.ipc || of_network && pod.network)) {
                return Err(Error::invalid_argument(format!(
                    "the sysctl {path} is not in a namespace of this pod"
                )));
            }
            Ok(Self { file: Path::new("/proc/sys").join(path), value, of_ipc })
        };
        wanted.into_iter().map(check).collect()
    }
}

/// Turns a sysctl's name into its path under `/proc/sys`. The first `.` or `/` says which is the
/// separator. In a dotted name, `/` stands for a dot within a part, as in the interface `eth0.100`.
fn to_path(name: &str) -> String {
    if name.chars().find(|c| "./".contains(*c)) == Some('/') {
        return name.into();
    }
    name.split('.').map(|part| part.replace('/', ".")).collect::<Vec<_>>().join("/")
}

#[cfg(test)]
mod tests {
    use cri_api::v1::{
        LinuxPodSandboxConfig, LinuxSandboxSecurityContext, NamespaceMode, NamespaceOption,
    };

    use super::*;

    fn accepted(name: &str, network: bool, ipc: bool) -> bool {
        let mode = |own| if own { NamespaceMode::Pod } else { NamespaceMode::Node };
        let namespaces = NamespaceOption::new().with_network(mode(network)).with_ipc(mode(ipc));
        let linux = LinuxPodSandboxConfig::new().with_sysctls([(name, "1")]).with_security_context(
            LinuxSandboxSecurityContext::new().with_namespace_options(namespaces),
        );
        Sysctl::of(&PodSandboxConfig::new().with_linux(linux)).is_ok()
    }

    #[test]
    fn only_the_pods_own_parameters_are_accepted() {
        assert!(accepted("net.core.somaxconn", true, false));
        assert!(!accepted("net.core.somaxconn", false, true));
        assert!(accepted("fs.mqueue.msg_max", false, true));
        assert!(!accepted("kernel.shmmax", true, false));
        for name in [
            "vm.swappiness",
            "kernel.core_pattern",
            "net/../vm/swappiness",
            "net.//.vm.swappiness",
            "/net/a",
        ] {
            assert!(!accepted(name, true, true), "{name}");
        }
    }

    #[test]
    fn both_separators_work() {
        assert_eq!(to_path("net.ipv4.conf.eth0/7.rp_filter"), "net/ipv4/conf/eth0.7/rp_filter");
        assert_eq!(to_path("net/ipv4/conf/eth0.7/rp_filter"), "net/ipv4/conf/eth0.7/rp_filter");
    }
}
