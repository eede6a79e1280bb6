//! Security contexts. A container's settings override its pod's.

use anyhow::{Result, bail};
use cri_api::v1::{
    Capability, LinuxContainerSecurityContext, LinuxSandboxSecurityContext, NamespaceMode,
    NamespaceOption, ProfileType, SeLinuxOption, SecurityProfile, SupplementalGroupsPolicy,
};
use cri_client::Image;
use k8s_openapi::api::core::v1::{PodSecurityContext, SELinuxOptions};

use crate::host::Host;
use crate::spec::{ParsedPod, PodContainer, PodExt, list, text};

/// Kubernetes' `defaultMaskedPaths`, for `procMount: Default`.
const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
/// Kubernetes' `defaultReadonlyPaths`.
const READONLY_PATHS: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

pub(super) fn sandbox(pod: &ParsedPod) -> LinuxSandboxSecurityContext {
    let shared = pod.spec().security_context.clone().unwrap_or_default();
    let privileged = pod.containers().iter().any(|container| {
        container.spec.security_context.as_ref().is_some_and(|own| own.privileged == Some(true))
    });
    let mut context = LinuxSandboxSecurityContext::new()
        .with_namespace_options(namespaces(pod))
        .with_privileged(privileged)
        .with_supplemental_groups(groups(&shared))
        .with_supplemental_groups_policy(groups_policy(&shared))
        .with_seccomp(profile("RuntimeDefault", String::new()));
    context.run_as_user = shared.run_as_user.map(Into::into);
    // Runtimes refuse a group without a user. A container can take its user from its image, but the
    // sandbox cannot.
    context.run_as_group = shared.run_as_user.and(shared.run_as_group).map(Into::into);
    context.selinux_options = shared.se_linux_options.as_ref().map(selinux);
    context
}

pub(super) fn container(
    host: &Host,
    pod: &ParsedPod,
    container: &PodContainer<'_>,
    image: &Image,
    target: Option<&str>,
) -> Result<LinuxContainerSecurityContext> {
    let shared = pod.spec().security_context.clone().unwrap_or_default();
    let own = container.spec.security_context.clone().unwrap_or_default();
    let mut namespaces = namespaces(pod);
    if let Some(target) = target {
        namespaces = namespaces.with_pid(NamespaceMode::Target).with_target_id(target);
    }
    let mut context = LinuxContainerSecurityContext::new()
        .with_namespace_options(namespaces)
        .with_privileged(own.privileged == Some(true))
        .with_readonly_rootfs(own.read_only_root_filesystem == Some(true))
        .with_no_new_privs(own.allow_privilege_escalation == Some(false))
        .with_supplemental_groups(groups(&shared))
        .with_supplemental_groups_policy(groups_policy(&shared));
    if text(&own.proc_mount) != "Unmasked" {
        context = context.with_masked_paths(MASKED_PATHS).with_readonly_paths(READONLY_PATHS);
    }

    let user = own.run_as_user.or(shared.run_as_user);
    if own.run_as_non_root.or(shared.run_as_non_root) == Some(true) {
        require_non_root(user, image)?;
    }
    match (user.or(image.uid), &image.username) {
        (None, Some(name)) => context.run_as_username.clone_from(name),
        (uid, _) => context.run_as_user = Some(uid.unwrap_or(0).into()),
    }
    context.run_as_group = own.run_as_group.or(shared.run_as_group).map(Into::into);

    context.capabilities = own.capabilities.map(|capabilities| {
        Capability::new()
            .with_add_capabilities(capabilities.add.unwrap_or_default())
            .with_drop_capabilities(capabilities.drop.unwrap_or_default())
    });
    context.selinux_options =
        own.se_linux_options.or(shared.se_linux_options).as_ref().map(selinux);
    let seccomp = own.seccomp_profile.or(shared.seccomp_profile).unwrap_or_default();
    let file = host.root.join("seccomp").join(text(&seccomp.localhost_profile));
    let is_default = seccomp.type_.is_empty() && host.seccomp_default;
    let kind = if is_default { "RuntimeDefault" } else { &seccomp.type_ };
    context.seccomp = Some(profile(kind, file.to_string_lossy().into()));
    let apparmor = own.app_armor_profile.or(shared.app_armor_profile);
    context.apparmor = apparmor.map(|a| profile(&a.type_, a.localhost_profile.unwrap_or_default()));
    Ok(context)
}

/// The kubelet's `verifyRunAsNonRoot`.
fn require_non_root(user: Option<i64>, image: &Image) -> Result<()> {
    match (user, image.uid, &image.username) {
        (Some(0), ..) => bail!("runAsNonRoot is set, but runAsUser is 0"),
        (Some(_), ..) | (None, Some(1..), _) => Ok(()),
        (None, None, Some(name)) => {
            bail!("runAsNonRoot is set, but the image's user {name:?} is not a number")
        }
        _ => bail!("runAsNonRoot is set, but the image runs as root"),
    }
}

fn namespaces(pod: &ParsedPod) -> NamespaceOption {
    let spec = pod.spec();
    let node_if = |flag: Option<bool>, otherwise| match flag {
        Some(true) => NamespaceMode::Node,
        _ => otherwise,
    };
    let own_pids = match spec.share_process_namespace {
        Some(true) => NamespaceMode::Pod,
        _ => NamespaceMode::Container,
    };
    NamespaceOption::new()
        .with_network(node_if(spec.host_network, NamespaceMode::Pod))
        .with_ipc(node_if(spec.host_ipc, NamespaceMode::Pod))
        .with_pid(node_if(spec.host_pid, own_pids))
}

fn groups(shared: &PodSecurityContext) -> Vec<i64> {
    shared.fs_group.iter().chain(list(&shared.supplemental_groups)).copied().collect()
}

fn groups_policy(shared: &PodSecurityContext) -> SupplementalGroupsPolicy {
    match text(&shared.supplemental_groups_policy) {
        "Strict" => SupplementalGroupsPolicy::Strict,
        _ => SupplementalGroupsPolicy::Merge,
    }
}

fn profile(kind: &str, local: String) -> SecurityProfile {
    let profile = SecurityProfile::new();
    match kind {
        "RuntimeDefault" => profile.with_profile_type(ProfileType::RuntimeDefault),
        "Localhost" => profile.with_profile_type(ProfileType::Localhost).with_localhost_ref(local),
        _ => profile.with_profile_type(ProfileType::Unconfined),
    }
}

fn selinux(options: &SELinuxOptions) -> SeLinuxOption {
    SeLinuxOption::new()
        .with_user(text(&options.user))
        .with_role(text(&options.role))
        .with_type(text(&options.type_))
        .with_level(text(&options.level))
}
