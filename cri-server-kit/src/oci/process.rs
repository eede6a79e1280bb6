//! The `process` of a container, and of a command that is run in one.

use std::path::Path;

use cri_api::v1::{ContainerConfig, LinuxContainerUser, PodSandboxConfig};
use cri_api::{Error, Result};
use oci_spec::runtime::{PosixRlimit, PosixRlimitBuilder, PosixRlimitType, Process, Spec, User};

use super::error::build_error;
use super::host::Host;
use super::lsm::apparmor_profile;
use crate::backend::{ExecSpec, ImageDefaults};

/// containerd's `defaultUnixEnv`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_OOM_SCORE_ADJ: i64 = 1000;

/// All but the capabilities and the SELinux label.
pub(super) fn process(
    host: &Host,
    pod: &PodSandboxConfig,
    config: &ContainerConfig,
    image: &ImageDefaults,
    user: &User,
) -> Result<Process> {
    let security = config.linux().security_context();
    let oom_score_adj = config.linux().resources().oom_score_adj;
    let oom_score_adj = oom_score_adj.clamp(host.lowest_oom_score_adj, MAX_OOM_SCORE_ADJ);
    let mut process = Process::default();
    process
        .set_user(user.clone())
        .set_args(Some(image.command_of(config)))
        .set_env(Some(environment(image.env_of(pod, config))?))
        .set_cwd(Path::new("/").join(image.working_dir_of(config).unwrap_or_default()))
        .set_rlimits(host.nofile_limit.map(nofile_limit).transpose()?.map(|limit| vec![limit]))
        .set_no_new_privileges(Some(security.no_new_privs))
        .set_oom_score_adj(oom_score_adj.try_into().ok())
        .set_apparmor_profile(apparmor_profile(security, host)?.map(Into::into));
    set_terminal(&mut process, config.tty);
    Ok(process)
}

/// The process that runs `exec` in the container of `spec`, with that container's user, environment
/// and confinement: what `runc exec --process` takes.
///
/// # Errors
///
/// `InvalidArgument` if the spec has no process.
pub fn exec_process(spec: &Spec, exec: &ExecSpec) -> Result<Process> {
    let process = spec.process().clone();
    let mut process = process.ok_or_else(|| Error::invalid_argument("the spec has no process"))?;
    process.set_args(Some(exec.command.clone()));
    set_terminal(&mut process, exec.tty);
    Ok(process)
}

/// The user and groups that `spec` runs as, for [`ContainerInfo`](crate::backend::ContainerInfo).
pub fn user_of(spec: &Spec) -> LinuxContainerUser {
    let Some(user) = spec.process().as_ref().map(Process::user) else {
        return LinuxContainerUser::new();
    };
    let groups = user.additional_gids().iter().flatten().map(|gid| i64::from(*gid));
    LinuxContainerUser::new()
        .with_uid(i64::from(user.uid()))
        .with_gid(i64::from(user.gid()))
        .with_supplemental_groups(groups)
}

/// A process on a terminal gets a `TERM`, unless it has one.
fn set_terminal(process: &mut Process, tty: bool) {
    process.set_terminal(Some(tty));
    let env = process.env_mut().get_or_insert_default();
    if tty && !env.iter().any(|entry| entry.starts_with("TERM=")) {
        env.push("TERM=xterm".into());
    }
}

fn environment(variables: Vec<(String, Vec<u8>)>) -> Result<Vec<String>> {
    let has_path = variables.iter().any(|(name, _)| name == "PATH");
    let mut entries = Vec::from_iter((!has_path).then(|| format!("PATH={DEFAULT_PATH}")));
    for (name, value) in variables {
        let refuse =
            |why| Err(Error::invalid_argument(format!("the environment variable {name:?} {why}")));
        if name.is_empty() || name.contains(['=', '\0']) {
            return refuse("has a name that is empty or holds = or NUL");
        }
        match str::from_utf8(&value) {
            Ok(value) if value.contains('\0') => return refuse("has a NUL byte in its value"),
            Ok(value) => entries.push(format!("{name}={value}")),
            // An OCI spec is JSON and cannot hold these bytes. A lossy conversion would hand the
            // container a wrong key or password.
            Err(_) => return refuse("is not UTF-8, which an OCI spec cannot hold; use a volume"),
        }
    }
    Ok(entries)
}

fn nofile_limit((soft, hard): (u64, u64)) -> Result<PosixRlimit> {
    let limit = PosixRlimitBuilder::default().typ(PosixRlimitType::RlimitNofile);
    limit.soft(soft).hard(hard).build().map_err(build_error)
}
