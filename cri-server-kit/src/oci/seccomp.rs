//! A container's seccomp profile, and the default one.

use cri_api::v1::LinuxContainerSecurityContext;
use cri_api::{Error, Result};
use oci_spec::runtime::{
    Arch, Capabilities, Capability, LinuxSeccomp, LinuxSeccompAction as Action,
    LinuxSeccompArgBuilder, LinuxSeccompOperator as Operator, LinuxSyscall,
};

use super::capabilities::{Granted, every_capability};
use super::error::build_error;
use super::lsm::Profile;
use super::seccomp_file;

const ALLOWED: &str = include_str!("seccomp-allowed.txt");
const NEW_NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;
/// The allowed arguments of `personality(2)`: `PER_LINUX`, `PER_LINUX32`, `UNAME26`, the last two
/// together, and 0xffffffff, which only reads. Flags that weaken ASLR are not among them.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x2_0000, 0x2_0008, u32::MAX];
/// `AF_ALG` exposes the kernel's crypto code, and a vsock reaches the hypervisor whatever the
/// network namespace.
const DENIED_SOCKET_FAMILIES: [i32; 2] = [libc::AF_ALG, libc::AF_VSOCK];
/// Linux's `AF_MCTP`, the highest address family.
const LAST_SOCKET_FAMILY: i32 = 45;

pub(super) fn profile(
    security: &LinuxContainerSecurityContext,
    capabilities: &Capabilities,
) -> Result<Option<LinuxSeccomp>> {
    #[expect(deprecated, reason = "old clients still send it")]
    let profile = Profile::of(security.seccomp.as_ref(), &security.seccomp_profile_path)?;
    match profile.filter(|_| !security.privileged) {
        None | Some(Profile::Unconfined) => Ok(None),
        Some(Profile::Default) => default_profile(capabilities).map(Some),
        Some(Profile::Local(path)) => match seccomp_file::read(path.as_ref()) {
            Ok(profile) => Ok(Some(profile)),
            Err(why) => Err(Error::invalid_argument(format!("seccomp profile {path:?}: {why}"))),
        },
    }
}

/// What `RuntimeDefault` stands for, for a backend whose engine makes the rest of the spec. The
/// container's capabilities widen it.
///
/// # Errors
///
/// `InvalidArgument` if a capability is unknown.
pub fn default_seccomp_profile(security: &LinuxContainerSecurityContext) -> Result<LinuxSeccomp> {
    default_profile(&Granted::new(security, &every_capability())?.all)
}

fn default_profile(capabilities: &Capabilities) -> Result<LinuxSeccomp> {
    let mut rules = vec![
        rule(&allowed(capabilities), Action::ScmpActAllow),
        allow_if("socket", 0, Operator::ScmpCmpLt, libc::AF_ALG.cast_unsigned())?,
    ];
    // The families from `AF_ALG` up are allowed one by one. Seccomp compares all 64 bits and the
    // kernel reads only the low 32, so a "greater than" rule would pass a denied family with a high
    // bit set.
    for family in libc::AF_ALG..=LAST_SOCKET_FAMILY {
        if !DENIED_SOCKET_FAMILIES.contains(&family) {
            rules.push(allow_if("socket", 0, Operator::ScmpCmpEq, family.cast_unsigned())?);
        }
    }
    for personality in PERSONALITIES {
        rules.push(allow_if("personality", 0, Operator::ScmpCmpEq, personality)?);
    }
    if !capabilities.contains(&Capability::SysAdmin) {
        let flags = usize::from(cfg!(target_arch = "s390x"));
        let mask = NEW_NAMESPACES.cast_unsigned();
        rules.push(allow_if("clone", flags, Operator::ScmpCmpMaskedEq, mask)?);
        // `clone3` takes its flags in a struct, which seccomp cannot inspect. It fails with
        // `ENOSYS`, so that C libraries fall back to `clone`.
        let mut clone3 = rule(&["clone3"], Action::ScmpActErrno);
        clone3.set_errno_ret(Some(libc::ENOSYS.cast_unsigned()));
        rules.push(clone3);
    }
    let architectures = match std::env::consts::ARCH {
        "x86_64" => vec![Arch::ScmpArchX86_64, Arch::ScmpArchX86],
        "aarch64" => vec![Arch::ScmpArchAarch64, Arch::ScmpArchArm],
        _ => Vec::new(),
    };
    let mut profile = LinuxSeccomp::default();
    profile
        .set_default_action(Action::ScmpActErrno)
        .set_architectures(Some(architectures))
        .set_syscalls(Some(rules));
    Ok(profile)
}

fn rule(names: &[&str], action: Action) -> LinuxSyscall {
    let mut rule = LinuxSyscall::default();
    rule.set_names(names.iter().map(|name| (*name).to_owned()).collect()).set_action(action);
    rule
}

fn allow_if(name: &str, argument: usize, operator: Operator, value: u32) -> Result<LinuxSyscall> {
    let condition = LinuxSeccompArgBuilder::default().index(argument).op(operator);
    let condition = condition.value(value).value_two(0u64).build().map_err(build_error)?;
    let mut rule = rule(&[name], Action::ScmpActAllow);
    rule.set_args(Some(vec![condition]));
    Ok(rule)
}

fn allowed(capabilities: &Capabilities) -> Vec<&'static str> {
    let mut names = Vec::new();
    for line in ALLOWED.lines().filter(|line| !line.starts_with('#')) {
        let (needed, calls) = line.split_once(':').unwrap_or(("", line));
        if needed.is_empty()
            || needed.parse().is_ok_and(|needed: Capability| capabilities.contains(&needed))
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
    fn every_socket_family_is_allowed_but_crypto_and_vsock() {
        let profile = default_profile(&Capabilities::new()).unwrap();
        let rules = profile.syscalls().iter().flatten().filter(|rule| *rule.names() == ["socket"]);
        let conditions: Vec<_> = rules.flat_map(|rule| rule.args().clone().unwrap()).collect();
        let is_allowed = |family: u64| {
            conditions.iter().any(|it| match it.op() {
                Operator::ScmpCmpLt => family < it.value(),
                _ => family == it.value(),
            })
        };
        assert_eq!(Vec::from_iter((0..=45).filter(|family| !is_allowed(*family))), [38, 40]);
        assert!(!is_allowed((1 << 32) + 38));
    }

    #[test]
    fn dangerous_calls_need_their_capability_or_are_never_allowed() {
        for (needed, _) in ALLOWED
            .lines()
            .filter(|line| !line.starts_with('#'))
            .filter_map(|line| line.split_once(':'))
        {
            assert!(needed.parse::<Capability>().is_ok(), "{needed}");
        }
        let plain = allowed(&Capabilities::new());
        let full = allowed(&crate::oci::Host::typical().capabilities);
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
