//! Containers: a bundle is made at creation, and the keeper runs it at the start.

use std::path::{Path, PathBuf};

use cri_api::v1::{
    ContainerConfig, ContainerState, LinuxContainerResources, LinuxContainerUser, Mount,
    MountPropagation, NamespaceMode,
};
use cri_api::{Error, Result};
use cri_images::{ImageStore, LeasedImage};
use cri_server_kit::backend::{Adopted, Container, Exit, ImageDefaults, Sandbox, Spawned};
use cri_server_kit::oci::{self, Host, PodNamespaces, SelinuxLabels, SpecBuilder};
use examples_common::unblock;

use crate::bundle::{Bundle, LayerOptions};
use crate::handlers::Handlers;
use crate::keeper::{Keeper, Launch};
use crate::pod::{Pod, namespaces};

pub struct Containers {
    pub root: PathBuf,
    pub host: Host,
    pub handlers: Handlers,
    pub images: ImageStore,
    pub keeper: Keeper,
}

/// What `Containers::prepare` needs to make a bundle.
pub struct BundleInput<'a> {
    pub id: &'a str,
    pub config: &'a ContainerConfig,
    pub image: LeasedImage,
    pub defaults: &'a ImageDefaults,
    /// Those of the pod's files that the container gets.
    pub pod_files: Vec<Mount>,
    /// The process whose PID namespace to join.
    pub target: Option<u32>,
}

impl Containers {
    pub fn bundle(&self, id: &str) -> Bundle {
        Bundle::new(&self.root, id)
    }

    pub fn pod(&self, sandbox: &Sandbox) -> Pod {
        Pod::new(&self.root, sandbox.id())
    }

    pub async fn create(&self, container: &Container) -> Result<LinuxContainerUser> {
        let input = BundleInput {
            id: container.id(),
            config: container.config(),
            image: self.images.lease(container.id(), container.image_id()).await?,
            defaults: container.image_defaults(),
            pod_files: self.pod(container.sandbox()).files().mounts(container.config()),
            target: target_of(container)?,
        };
        self.prepare(container.sandbox(), input).await
    }

    pub async fn prepare(
        &self,
        sandbox: &Sandbox,
        input: BundleInput<'_>,
    ) -> Result<LinuxContainerUser> {
        let BundleInput { id, config, image, defaults, pod_files, target } = input;
        let pod = self.pod(sandbox);
        let bundle = self.bundle(id);
        let mut spec = SpecBuilder::new(&self.host, id, sandbox.config(), config, defaults)
            .features(self.handlers.of(sandbox)?.features.clone())
            .pod_namespaces(pod.dir())
            .pod_shm(pod.shm())
            .mounts(pod_files)
            .image_volumes(&image.config.volumes, bundle.volumes());

        let image_mounts = self.lease_image_mounts(id, config).await?;
        let labels = SelinuxLabels::of(&self.host, sandbox.config(), config)?;
        let users = PodNamespaces::of(sandbox.config())?.user;
        let new = bundle.clone();
        let (rootfs, spec) = unblock(move || {
            let userns = pod.namespace("user");
            let options = LayerOptions {
                users: users.map(|users| (users, userns.as_path())),
                selinux_label: labels.as_ref().map(|labels| labels.files.as_str()),
            };
            let rootfs = new.create(&image.lower_dirs, options)?;
            for (index, (mount, image)) in image_mounts.iter().enumerate() {
                let volume =
                    new.mount_volume(&format!("volume-{index}"), &image.lower_dirs, options)?;
                spec = spec.mounts([bind_image(mount, &volume)?]);
            }
            if let Some(pid) = target {
                spec = spec.target_pid_namespace(pin_pid_namespace(&new, pid)?);
            }
            Ok((rootfs, spec))
        })
        .await?;

        let spec = spec.build(rootfs).await?;
        oci::write_spec(bundle.dir(), &spec).await?;
        Ok(oci::user_of(&spec))
    }

    /// The config's mounts that name an image, each with that image.
    async fn lease_image_mounts(
        &self,
        id: &str,
        config: &ContainerConfig,
    ) -> Result<Vec<(Mount, LeasedImage)>> {
        let mut leased = Vec::new();
        for mount in config.mounts.iter().filter(|mount| !mount.image().image.is_empty()) {
            if mount.propagation != MountPropagation::Private {
                return Err(Error::invalid_argument("an image volume has no propagation"));
            }
            leased.push((mount.clone(), self.images.lease(id, &mount.image().image).await?));
        }
        Ok(leased)
    }

    pub async fn launch(
        &self,
        sandbox: &Sandbox,
        id: &str,
        config: &ContainerConfig,
        log: Option<&Path>,
    ) -> Result<Spawned> {
        let launch = Launch {
            id: id.into(),
            bundle: self.bundle(id).dir().into(),
            runtime: self.handlers.runtime_for(sandbox, config)?.clone(),
            cgroup: self.host.cgroups_path(sandbox.config(), id)?,
            log: log.map(Path::to_owned),
            tty: config.tty,
            stdin: config.stdin,
            stdin_once: config.stdin_once,
        };
        self.keeper.start(launch).await
    }

    pub async fn adopt(&self, id: &str) -> Result<Adopted> {
        let bundle = self.bundle(id);
        let adopted = self.keeper.adopt(bundle.dir()).await?;
        if matches!(adopted, Adopted::Running(_)) {
            return Ok(adopted);
        }
        let was_stray = self.handlers.delete_stray(id).await?;
        match adopted {
            Adopted::Created if was_stray || !unblock(move || Ok(bundle.is_mounted())).await? => {
                Ok(Adopted::Exited(Exit::unknown()))
            }
            adopted => Ok(adopted),
        }
    }

    pub async fn update(
        &self,
        container: &Container,
        limits: &LinuxContainerResources,
    ) -> Result<()> {
        if container.state() == ContainerState::Running {
            let runtime = Keeper::runtime_of(self.bundle(container.id()).dir()).await?;
            return runtime.update(&self.host, container, limits).await;
        }
        let bundle = self.bundle(container.id());
        let mut spec = oci::read_spec(bundle.dir()).await?;
        let resources =
            spec.linux_mut().get_or_insert_default().resources_mut().get_or_insert_default();
        let device_rules = resources.devices_mut().take();
        *resources = oci::resources(&self.host, limits)?;
        resources.set_devices(device_rules);
        oci::write_spec(bundle.dir(), &spec).await
    }

    /// Undoes however much of a container exists.
    pub async fn destroy(&self, id: &str) -> Result<()> {
        let bundle = self.bundle(id);
        self.keeper.release(bundle.dir()).await?;
        self.handlers.delete_stray(id).await?;
        unblock(move || bundle.remove()).await?;
        self.images.release(id).await
    }
}

fn target_of(container: &Container) -> Result<Option<u32>> {
    if container.config().linux().security_context().namespace_options().pid
        != NamespaceMode::Target
    {
        return Ok(None);
    }
    let pid = container.pid_target().and_then(|target| target.pid());
    pid.map(Some).ok_or_else(|| Error::failed_precondition("the target container is not running"))
}

/// Pins the target's PID namespace with a bind mount. By the time this container starts, the
/// target's pid could belong to another process.
fn pin_pid_namespace(bundle: &Bundle, pid: u32) -> Result<PathBuf> {
    let pin = bundle.mount_point("pid")?;
    namespaces::pin(format!("/proc/{pid}/ns/pid").as_ref(), &pin)?;
    Ok(pin)
}

/// The read-only bind mount that stands for `mount`, whose image is mounted at `volume`.
fn bind_image(mount: &Mount, volume: &Path) -> Result<Mount> {
    let source = oci::resolve_in(volume, &mount.image_sub_path).map_err(|error| {
        Error::invalid_argument(format!(
            "the image volume has no {:?}: {error}",
            mount.image_sub_path
        ))
    })?;
    Ok(Mount::new()
        .with_container_path(&mount.container_path)
        .with_host_path(source.to_string_lossy())
        .with_mount_options(&mount.mount_options)
        .with_readonly(true))
}
