//! The checks on a config that hold for every backend.

use std::path::{Component, Path, PathBuf};

use cri_api::v1::{
    ContainerConfig, CreateContainerRequest, Mount, MountPropagation, PodSandboxConfig, Signal,
};
use cri_api::{Error, Result};

use crate::backend::info::RuntimeInfo;

fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid_argument(problem.to_owned())) }
}

pub(super) fn handler(runtime: &RuntimeInfo, handler: &str) -> Result<()> {
    let names = runtime.handlers.iter().map(|known| known.name.as_str());
    let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
    if handler.is_empty() || names.contains(&handler) {
        return Ok(());
    }
    let problem =
        format!("unknown runtime handler {handler:?}: there is the default and {names:?}");
    Err(Error::invalid_argument(problem))
}

pub(super) fn sandbox(config: &PodSandboxConfig) -> Result<()> {
    let metadata = config.metadata();
    require(!metadata.name.is_empty(), "the sandbox config has no metadata.name")?;
    require(!metadata.namespace.is_empty(), "the sandbox config has no metadata.namespace")?;
    require(!metadata.uid.is_empty(), "the sandbox config has no metadata.uid")?;
    let logs = &config.log_directory;
    require(logs.is_empty() || logs.starts_with('/'), "log_directory must be an absolute path")?;
    let security = config.linux().security_context();
    require(
        security.run_as_group.is_none() || security.run_as_user.is_some(),
        "the sandbox has run_as_group but no run_as_user",
    )
}

pub(super) fn container(
    runtime: &RuntimeInfo,
    sandbox: &PodSandboxConfig,
    config: &ContainerConfig,
) -> Result<()> {
    require(!config.metadata().name.is_empty(), "the container config has no metadata.name")?;
    require(!config.image().image.is_empty(), "the container config names no image")?;
    log_path(sandbox, config)?;
    require(
        !matches!(config.stop_signal, Signal::Unrecognized(_)),
        "stop_signal is not a signal that this runtime knows",
    )?;
    let security = config.linux().security_context();
    let has_user = security.run_as_user.is_some() || !security.run_as_username.is_empty();
    require(
        security.run_as_group.is_none() || has_user,
        "the container has run_as_group but neither run_as_user nor run_as_username",
    )?;
    config.mounts.iter().try_for_each(|each| {
        mount(runtime, each)
            .map_err(|error| error.context(format!("mount {:?}", each.container_path)))
    })
}

/// `kubectl debug --profile=sysadmin` adds a privileged container to a pod that started without
/// one. The kubelet keeps the sandbox, and says "privileged" only in the config that it sends
/// along.
pub(super) fn privilege(
    sandbox: &PodSandboxConfig,
    request: &CreateContainerRequest,
) -> Result<()> {
    let configs = [sandbox, request.sandbox_config()];
    let allowed = configs.iter().any(|config| config.linux().security_context().privileged);
    require(
        allowed || !request.config().linux().security_context().privileged,
        "a privileged container needs a privileged sandbox",
    )
}

fn mount(runtime: &RuntimeInfo, mount: &Mount) -> Result<()> {
    // A backend that does not know the field would mount the volume without its restrictions.
    require(
        mount.mount_options.is_empty() || runtime.features.mount_options,
        "this runtime does not apply mount_options",
    )?;
    // Other options, such as `rw` or `rshared`, could override the mount's `readonly` and
    // `propagation`.
    require(
        mount.mount_options.iter().all(|it| matches!(it.as_str(), "noexec" | "nodev" | "nosuid")),
        "mount_options can hold only noexec, nodev and nosuid",
    )?;
    require(
        mount.image().image.is_empty() || mount.host_path.is_empty(),
        "image and host_path exclude each other",
    )?;
    let private = mount.propagation == MountPropagation::Private;
    require(
        !mount.recursive_read_only || (mount.readonly && private),
        "recursive_read_only needs readonly and private propagation",
    )
}

/// The kubelet deletes `<log path>*` with the container, so it must name a file in the log
/// directory.
pub(super) fn log_path(
    sandbox: &PodSandboxConfig,
    config: &ContainerConfig,
) -> Result<Option<PathBuf>> {
    if sandbox.log_directory.is_empty() || config.log_path.is_empty() {
        return Ok(None);
    }
    let mut inside = PathBuf::new();
    for component in Path::new(&config.log_path).components() {
        require(component != Component::ParentDir, "log_path must not contain \"..\"")?;
        if let Component::Normal(name) = component {
            inside.push(name);
        }
    }
    require(inside.file_name().is_some(), "log_path must name a file")?;
    Ok(Some(Path::new(&sandbox.log_directory).join(inside)))
}

#[cfg(test)]
mod tests {
    use cri_api::v1::RuntimeFeatures;

    use super::*;

    #[test]
    fn mount_options_need_the_feature_and_can_only_restrict() {
        let plain = RuntimeInfo::new("test", "1");
        let able = plain.clone().with_features(RuntimeFeatures::new().with_mount_options(true));
        let restricted = Mount::new().with_mount_options(["noexec", "nodev", "nosuid"]);
        assert!(mount(&plain, &restricted).is_err());
        mount(&able, &restricted).unwrap();
        for bad in ["rw", "exec", "noexec,rw", ""] {
            assert!(mount(&able, &Mount::new().with_mount_options([bad])).is_err(), "{bad}");
        }
    }
}
