//! Seccomp profiles: the default one, and those in files on the node.

use std::path::Path;

use cri_api::v1::LinuxContainerSecurityContext;
use cri_api::{Error, Result};
use rustix::thread::CapabilitySet;
use serde_json::{Value, json};

use super::capabilities::Granted;
use super::lsm::Profile;

const ALLOWED: &str = include_str!("seccomp-allowed.txt");
const NEW_NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;
/// Linux, 32-bit, an old version string, both, and the query. Not the switches that weaken ASLR.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x2_0000, 0x2_0008, u32::MAX];
/// `AF_ALG` exposes the kernel's crypto code, and a vsock reaches the hypervisor whatever the
/// network namespace.
const DENIED_SOCKET_FAMILIES: [i32; 2] = [libc::AF_ALG, libc::AF_VSOCK];
const LAST_SOCKET_FAMILY: i32 = 45;

pub fn profile(
    security: &LinuxContainerSecurityContext,
    capabilities: &Granted,
) -> Result<Option<Value>> {
    #[expect(deprecated, reason = "old clients still send it")]
    let profile = Profile::of(security.seccomp.as_ref(), &security.seccomp_profile_path)?;
    match profile.filter(|_| !security.privileged) {
        None | Some(Profile::Unconfined) => Ok(None),
        Some(Profile::Default) => Ok(Some(default_profile(capabilities.all))),
        Some(Profile::Local(path)) => match read_profile(path.as_ref()) {
            Ok(profile) => Ok(Some(profile)),
            Err(why) => Err(Error::invalid_argument(format!("seccomp profile {path:?}: {why}"))),
        },
    }
}

fn read_profile(path: &Path) -> Result<Value, String> {
    if !path.is_absolute() || !path.is_file() {
        return Err("it is not the absolute path of a file".into());
    }
    let text = std::fs::read(path).map_err(|error| error.to_string())?;
    let profile: Value = serde_json::from_slice(&text).map_err(|error| error.to_string())?;
    if profile["defaultAction"].as_str().is_none_or(str::is_empty) {
        return Err("it has no defaultAction".into());
    }
    // The OCI runtime would skip these keys, and so allow more than the profile means to.
    let conditional = |rule: &Value| {
        ["includes", "excludes"]
            .iter()
            .any(|key| rule[key].as_object().is_some_and(|it| !it.is_empty()))
    };
    if profile["syscalls"].as_array().is_some_and(|rules| rules.iter().any(conditional)) {
        return Err("Docker's `includes` and `excludes` are not part of the OCI format".into());
    }
    Ok(profile)
}

fn default_profile(capabilities: CapabilitySet) -> Value {
    let allow_if = |name: &str, index: u8, test: &str, value: u32| {
        let condition = json!({"index": index, "op": test, "value": value, "valueTwo": 0});
        json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [condition]})
    };
    let mut rules = vec![
        json!({"names": allowed(capabilities), "action": "SCMP_ACT_ALLOW"}),
        allow_if("socket", 0, "SCMP_CMP_LT", libc::AF_ALG.cast_unsigned()),
    ];
    // One by one, since the kernel ignores the upper bits that a "greater than" would let through.
    let later_families = (libc::AF_ALG..=LAST_SOCKET_FAMILY)
        .filter(|family| !DENIED_SOCKET_FAMILIES.contains(family))
        .map(|family| ("socket", family.cast_unsigned()));
    let exact = later_families.chain(PERSONALITIES.map(|value| ("personality", value)));
    rules.extend(exact.map(|(name, value)| allow_if(name, 0, "SCMP_CMP_EQ", value)));
    if !capabilities.contains(CapabilitySet::SYS_ADMIN) {
        let flags = u8::from(cfg!(target_arch = "s390x"));
        rules.push(allow_if("clone", flags, "SCMP_CMP_MASKED_EQ", NEW_NAMESPACES.cast_unsigned()));
        // Its flags are out of a filter's sight. On ENOSYS, C libraries fall back to `clone`.
        rules.push(
            json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": libc::ENOSYS}),
        );
    }
    let architectures: &[&str] = match std::env::consts::ARCH {
        "x86_64" => &["SCMP_ARCH_X86_64", "SCMP_ARCH_X86"],
        "aarch64" => &["SCMP_ARCH_AARCH64", "SCMP_ARCH_ARM"],
        _ => &[],
    };
    json!({"defaultAction": "SCMP_ACT_ERRNO", "architectures": architectures, "syscalls": rules})
}

fn allowed(capabilities: CapabilitySet) -> Vec<&'static str> {
    let mut names = Vec::new();
    for line in ALLOWED.lines().filter(|line| !line.starts_with('#')) {
        let (needed, calls) = line.split_once(':').unwrap_or(("", line));
        if needed.is_empty()
            || CapabilitySet::from_name(needed).is_some_and(|needed| capabilities.contains(needed))
        {
            names.extend(calls.split_whitespace());
        }
    }
    names.sort_unstable();
    names.dedup();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dangerous_calls_need_their_capability_or_are_never_allowed() {
        for (needed, _) in ALLOWED
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_once(':'))
        {
            assert!(CapabilitySet::from_name(needed).is_some(), "{needed}");
        }
        let (plain, full) = (allowed(CapabilitySet::empty()), allowed(CapabilitySet::all()));
        assert!(plain.contains(&"openat"));
        for call in
            ["mount", "unshare", "setns", "bpf", "clone", "init_module", "open_by_handle_at"]
        {
            assert!(!plain.contains(&call) && full.contains(&call), "{call}");
        }
        for call in
            ["keyctl", "io_uring_setup", "userfaultfd", "kexec_load", "socket", "personality"]
        {
            assert!(!full.contains(&call), "{call}");
        }
    }
}
