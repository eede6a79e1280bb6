//! AppArmor and SELinux.

use std::path::Path;

use cri_api::v1::{
    ContainerConfig, LinuxContainerSecurityContext, PodSandboxConfig, ProfileType, SecurityProfile,
};
use cri_api::{Error, Result};
use rustix::fs::{XattrFlags, setxattr};
use rustix::io::Errno;

use crate::error::Cannot;
use crate::host::{DEFAULT_APPARMOR_PROFILE, Host};

/// Relabelling one of these would lock the node's own services out.
const SYSTEM_FOLDERS: [&str; 18] = [
    "/", "/bin", "/boot", "/dev", "/etc", "/home", "/lib", "/lib64", "/opt", "/proc", "/root",
    "/run", "/sbin", "/sys", "/tmp", "/var", "/var/lib", "/var/log",
];

/// A choice of seccomp or AppArmor profile.
#[derive(Clone, Copy)]
pub enum Profile<'a> {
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

pub fn apparmor_profile<'a>(
    security: &'a LinuxContainerSecurityContext,
    host: &Host,
) -> Result<Option<&'a str>> {
    #[expect(deprecated, reason = "old clients still send it")]
    let profile = Profile::of(security.apparmor.as_ref(), &security.apparmor_profile)?;
    match profile {
        Some(Profile::Unconfined) => Ok(None),
        None | Some(Profile::Default) if security.privileged => Ok(None),
        None => Ok(host.default_apparmor_profile.then_some(DEFAULT_APPARMOR_PROFILE)),
        Some(Profile::Default) if host.default_apparmor_profile => {
            Ok(Some(DEFAULT_APPARMOR_PROFILE))
        }
        Some(Profile::Local(name)) if host.apparmor => Ok(Some(name)),
        Some(_) => Err(Error::failed_precondition(
            "an AppArmor profile was asked for, but this node cannot apply it",
        )),
    }
}

/// A container's SELinux labels.
#[derive(Clone, Debug)]
pub struct Labels {
    pub process: String,
    pub files: String,
}

impl Labels {
    /// From the container's options, or else the pod's. With neither there are no labels.
    pub fn new(
        config: &ContainerConfig,
        pod: &PodSandboxConfig,
        host: &Host,
    ) -> Result<Option<Self>> {
        let security = config.linux().security_context();
        let choices =
            [security.selinux_options(), pod.linux().security_context().selinux_options()];
        let mut choices = choices.into_iter().map(|it| [&it.user, &it.role, &it.r#type, &it.level]);
        let Some(parts) = choices.find(|parts| parts.iter().any(|part| !part.is_empty())) else {
            return Ok(None);
        };
        if security.privileged {
            return Ok(None);
        }
        if !host.selinux {
            return Err(Error::failed_precondition(
                "SELinux options were given, but this node has no SELinux",
            ));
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
        let (user, level) = (or(0, "system_u"), or(3, "s0"));
        Ok(Some(Self {
            process: format!("{user}:{}:{}:{level}", or(1, "system_r"), or(2, "container_t")),
            files: format!("{user}:object_r:container_file_t:{level}"),
        }))
    }
}

/// Gives `path` and everything below it the SELinux `label`.
pub fn relabel(path: &Path, label: &str) -> Result<()> {
    let path = path.canonicalize().cannot_at("relabel", path)?;
    if SYSTEM_FOLDERS.iter().any(|folder| path == Path::new(folder)) || path.starts_with("/usr") {
        return Err(Error::invalid_argument(format!(
            "{} belongs to the node and is not relabelled",
            path.display()
        )));
    }
    let labelled = cri_fs::walk(&path, |entry| {
        match setxattr(entry.path(), "security.selinux", label.as_bytes(), XattrFlags::empty()) {
            // Such a file system takes its label from its mount options.
            Err(Errno::NOTSUP) => Ok(()),
            labelled => Ok(labelled?),
        }
    });
    labelled.cannot_at("relabel", &path)
}
