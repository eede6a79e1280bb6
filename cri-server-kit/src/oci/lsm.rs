//! AppArmor and SELinux.

use std::path::Path;

use cri_api::v1::{
    ContainerConfig, LinuxContainerSecurityContext, PodSandboxConfig, ProfileType, SecurityProfile,
};
use cri_api::{Error, Result};
use rustix::fs::{XattrFlags, setxattr};
use rustix::io::Errno;

use super::error::cannot;
use super::host::Host;

/// Relabelling one of these would lock the node's own services out.
const SYSTEM_DIRS: [&str; 18] = [
    "/", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib64", "/opt", "/proc", "/root",
    "/run", "/sbin", "/sys", "/tmp", "/var", "/var/lib", "/var/log",
];

/// A choice of seccomp or AppArmor profile.
#[derive(Clone, Copy)]
pub(super) enum Profile<'a> {
    Unconfined,
    Default,
    Local(&'a str),
}

impl<'a> Profile<'a> {
    /// Reads the typed field, or else the string that it replaced.
    pub fn of(typed: Option<&'a SecurityProfile>, legacy: &'a str) -> Result<Option<Self>> {
        let unknown = |what: &dyn std::fmt::Debug| {
            Error::invalid_argument(format!("unknown security profile {what:?}"))
        };
        Ok(Some(match (typed, legacy) {
            (Some(profile), _) => match (profile.profile_type, profile.localhost_ref.as_str()) {
                (ProfileType::Unconfined, "") => Self::Unconfined,
                (ProfileType::RuntimeDefault, "") => Self::Default,
                (ProfileType::Localhost, name) if !name.is_empty() => {
                    Self::Local(name.strip_prefix("localhost/").unwrap_or(name))
                }
                _ => return Err(unknown(profile)),
            },
            (None, "") => return Ok(None),
            (None, "unconfined") => Self::Unconfined,
            (None, "runtime/default" | "docker/default") => Self::Default,
            (None, other) => {
                Self::Local(other.strip_prefix("localhost/").ok_or_else(|| unknown(&other))?)
            }
        }))
    }
}

pub(super) fn apparmor_profile<'a>(
    security: &'a LinuxContainerSecurityContext,
    host: &'a Host,
) -> Result<Option<&'a str>> {
    #[expect(deprecated, reason = "old clients still send it")]
    let profile = Profile::of(security.apparmor.as_ref(), &security.apparmor_profile)?;
    match profile {
        Some(Profile::Unconfined) => Ok(None),
        None | Some(Profile::Default) if security.privileged => Ok(None),
        None => Ok(host.default_apparmor_profile.as_deref()),
        Some(Profile::Default) if host.default_apparmor_profile.is_some() => {
            Ok(host.default_apparmor_profile.as_deref())
        }
        Some(Profile::Local(name)) if let Some(list) = &host.apparmor_profiles => {
            require_loaded(name, list).map(|()| Some(name))
        }
        Some(_) => Err(Error::failed_precondition(
            "an AppArmor profile was asked for, but this node cannot apply it",
        )),
    }
}

/// Checks that an AppArmor profile is loaded. The OCI runtime would notice only at the start, but
/// the CRI expects `CreateContainer` to fail.
fn require_loaded(name: &str, list: &Path) -> Result<()> {
    let list = std::fs::read(list).map_err(|error| {
        Error::failed_precondition(format!("cannot list the AppArmor profiles: {error}"))
    })?;
    // Each line is `NAME (MODE)`.
    let is_it = |line: &str| line.rsplit_once(" (").is_some_and(|(loaded, _)| loaded == name);
    if String::from_utf8_lossy(&list).lines().any(is_it) {
        return Ok(());
    }
    Err(Error::failed_precondition(format!("the AppArmor profile {name:?} is not loaded")))
}

/// A container's SELinux labels.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SelinuxLabels {
    /// The label of its processes.
    pub process: String,
    /// The label of its files. Mount the root file system with this as its `context`.
    pub files: String,
}

impl SelinuxLabels {
    /// From the container's options, or else the pod's.
    ///
    /// There are none without options, for a privileged container, or on a node without SELinux:
    /// charts such as Cilium's set options whatever the node.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if the options do not make a label.
    pub fn of(
        host: &Host,
        pod: &PodSandboxConfig,
        config: &ContainerConfig,
    ) -> Result<Option<Self>> {
        let security = config.linux().security_context();
        let choices =
            [security.selinux_options(), pod.linux().security_context().selinux_options()];
        let mut choices = choices.into_iter().map(|it| [&it.user, &it.role, &it.r#type, &it.level]);
        let Some(parts) = choices.find(|parts| parts.iter().any(|part| !part.is_empty())) else {
            return Ok(None);
        };
        if security.privileged || !host.selinux {
            return Ok(None);
        }
        let plain = |part: &str, also: &str| {
            part.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c) || also.contains(c))
        };
        if !parts[..3].iter().all(|part| plain(part, "")) || !plain(parts[3], ":,") {
            return Err(Error::invalid_argument(format!("{parts:?} is not an SELinux label")));
        }
        let or = |index: usize, default| {
            if parts[index].is_empty() { default } else { parts[index].as_str() }
        };
        let user = or(0, "system_u");
        let level = or(3, "s0");
        Ok(Some(Self {
            process: format!("{user}:{}:{}:{level}", or(1, "system_r"), or(2, "container_t")),
            files: format!("{user}:object_r:container_file_t:{level}"),
        }))
    }
}

/// Gives `path` and everything below it the SELinux `label`.
pub(super) fn relabel(path: &Path, label: &str) -> Result<()> {
    let path = path.canonicalize().map_err(cannot("relabel", path))?;
    if SYSTEM_DIRS.iter().any(|dir| path == Path::new(dir)) || path.starts_with("/usr") {
        return Err(Error::invalid_argument(format!(
            "{} belongs to the node and is not relabelled",
            path.display()
        )));
    }
    let labelled = cri_fs::walk(&path, |entry| {
        match setxattr(entry.path(), "security.selinux", label.as_bytes(), XattrFlags::empty()) {
            // The file system has no per-file labels, and takes one from its mount options.
            Err(Errno::NOTSUP) => Ok(()),
            labelled => Ok(labelled?),
        }
    });
    labelled.map_err(cannot("relabel", &path))
}
