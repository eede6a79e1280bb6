//! Sysctls: their names, their namespaces, and which a pod may set.

use std::str::FromStr;

/// The kubelet's `safeSysctls`, which are namespaced and cannot starve other pods.
const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
/// How the names of the IPC namespace's sysctls begin.
const IPC: [&str; 4] = ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."];

/// An entry of the kubelet's `allowedUnsafeSysctls`: a name such as `net.core.somaxconn`, or the
/// start of some, such as `kernel.msg*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SysctlPattern(String);

/// The pattern is malformed, or covers sysctls that would change the whole node.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a sysctl under net., kernel.shm, kernel.msg, kernel.sem or fs.mqueue.")]
pub struct ParseSysctlPatternError(());

impl FromStr for SysctlPattern {
    type Err = ParseSysctlPatternError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let example = text.strip_suffix('*').map_or(text.into(), |start| format!("{start}x"));
        let is_valid = is_name(&example) && shared_by(&dotted(text)).is_some();
        is_valid.then(|| Self(dotted(text))).ok_or(ParseSysctlPatternError(()))
    }
}

pub(crate) fn is_allowed(name: &str, allowed: &[SysctlPattern]) -> bool {
    let name = dotted(name);
    let covers = |SysctlPattern(pattern): &SysctlPattern| {
        pattern.strip_suffix('*').map_or(*pattern == name, |start| name.starts_with(start))
    };
    SAFE.contains(&name.as_str()) || allowed.iter().any(covers)
}

/// The field with which a pod shares this sysctl's namespace with the node. `name` is [`dotted`].
pub(super) fn shared_by(name: &str) -> Option<&'static str> {
    let is_ipc = IPC.iter().any(|start| name.starts_with(start));
    name.starts_with("net.").then_some("hostNetwork").or(is_ipc.then_some("hostIPC"))
}

pub(super) fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-_".contains(c);
    let is_segment = |part: &str| !part.is_empty() && part.chars().all(is_allowed);
    text.len() <= 253 && text.split(['.', '/']).all(is_segment)
}

/// The kubelet's `NormalizeName`. The first separator tells the notation, and the other character
/// stands for a dot in a segment, as in the interface name `eth0.100`.
pub(crate) fn dotted(name: &str) -> String {
    if name.matches(['.', '/']).next() != Some("/") {
        return name.into();
    }
    name.split('/').map(|segment| segment.replace('.', "/")).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_namespaced_sysctls_can_be_allowed() {
        for pattern in ["*", "kernel.*", "kernel.panic", "vm.*", "net*", "net.*.x", "net..x", ""] {
            assert!(pattern.parse::<SysctlPattern>().is_err(), "{pattern}");
        }
        let allowed = ["kernel.msg*", "net/core/somaxconn"].map(|text| text.parse().unwrap());
        for (name, expected) in [
            ("net/ipv4/tcp_rmem", true),
            ("kernel/msgmax", true),
            ("net.core.somaxconn", true),
            ("net.core.somaxconn2", false),
            ("kernel.shmmax", false),
        ] {
            assert_eq!(is_allowed(name, &allowed), expected, "{name}");
        }
    }

    #[test]
    fn an_interface_keeps_the_dot_in_its_name() {
        for name in ["net/ipv4/conf/eth0.1/forwarding", "net.ipv4.conf.eth0/1.forwarding"] {
            assert_eq!(dotted(name), "net.ipv4.conf.eth0/1.forwarding");
        }
    }
}
