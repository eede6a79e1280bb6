//! Containers: a bundle is made at creation, and the keeper runs it at the start.

use std::path::{Path, PathBuf};

use cri_api::v1::{
    ContainerConfig, ContainerState, LinuxContainerResources, LinuxContainerUser, Mount,
    MountPropagation, NamespaceMode,
};
use cri_api::{Error, Result};
use cri_images::LeasedImage;
use cri_server_kit::backend::{Adopted, Container, Exit, Sandbox, Spawned};

use crate::backend::{Handler, Oci};
use crate::bundle::{Bundle, View, resolve_in};
use crate::error::unblock;
use crate::keeper::Launch;
use crate::sandbox::{Sharing, namespaces};
use crate::spec::{self, Labels, Plan};
use crate::user::Accounts;

/// What to make a bundle of.
pub struct Recipe {
    pub id: String,
    pub config: ContainerConfig,
    pub image: LeasedImage,
    pub command: Vec<String>,
    pub env: Vec<(String, Vec<u8>)>,
    pub working_dir: String,
    /// Each with the layers of its image, if it is an image volume.
    pub mounts: Vec<(Mount, Option<Vec<PathBuf>>)>,
    /// The process whose PID namespace to join.
    pub target: Option<u32>,
}

impl Oci {
    pub fn bundle(&self, id: &str) -> Bundle {
        Bundle::new(&self.root, id)
    }

    pub async fn create(&self, container: &Container) -> Result<LinuxContainerUser> {
        let (id, config, sandbox) = (container.id(), container.config(), container.sandbox());
        let mut mounts = Vec::new();
        for mount in
            self.pod(sandbox).files().mounts(config).into_iter().chain(config.mounts.clone())
        {
            let layers = match mount.image().image.as_str() {
                "" => None,
                _ if !mount.host_path.is_empty()
                    || mount.propagation != MountPropagation::Private =>
                {
                    return Err(Error::invalid_argument(
                        "an image volume has neither a host path nor propagation",
                    ));
                }
                image => Some(self.images.lease(id, image).await?.lower_dirs),
            };
            mounts.push((mount, layers));
        }
        let recipe = Recipe {
            id: id.to_string(),
            config: config.clone(),
            image: self.images.lease(id, container.image_id()).await?,
            command: container.command(),
            env: container.env(),
            working_dir: container.working_dir().unwrap_or_default().into(),
            mounts,
            target: target_of(container)?,
        };
        self.prepare(sandbox, recipe).await
    }

    pub async fn prepare(&self, sandbox: &Sandbox, recipe: Recipe) -> Result<LinuxContainerUser> {
        let (host, features) = (self.host.clone(), self.handler(sandbox)?.features.clone());
        let (pod, bundle, sandbox) = (self.pod(sandbox), self.bundle(&recipe.id), sandbox.clone());
        unblock(move || {
            let Recipe { id, config, image, command, env, working_dir, mounts, target } = recipe;
            let security = config.linux().security_context();
            let (labels, userns) =
                (Labels::new(&config, sandbox.config(), &host)?, pod.namespace("user"));
            let users = Sharing::of(sandbox.config())?.users;
            let view = View {
                users: users.map(|users| (users, userns.as_path())),
                selinux_label: labels.as_ref().map(|labels| labels.files.as_str()),
            };
            let rootfs = bundle.create(&image.lower_dirs, view)?;
            let user = Accounts::read(&rootfs)?.resolve(security, &image.config.user)?;
            let mut mounts = mount_image_volumes(&bundle, mounts, view)?;
            if security.readonly_rootfs {
                keep_writable(&bundle, &rootfs, &image.config.volumes, &mut mounts)?;
            }
            let target_pid_namespace =
                target.map(|pid| pin_pid_namespace(&bundle, pid)).transpose()?;
            let plan = Plan {
                id: &id,
                host: &host,
                features: &features,
                pod: &pod,
                pod_config: sandbox.config(),
                config: &config,
                command,
                env,
                working_dir: &working_dir,
                user: &user,
                rootfs: &rootfs,
                mounts,
                target_pid_namespace,
                labels: labels.as_ref(),
            };
            bundle.write("config.json", &plan.spec()?)?;
            if let Some(label) = view.selinux_label {
                let asked = plan
                    .mounts
                    .iter()
                    .filter(|mount| mount.selinux_relabel)
                    .map(|mount| mount.host_path.as_str().into());
                asked
                    .chain(Some(pod.shm()).filter(|shm| shm.exists()))
                    .try_for_each(|path| spec::relabel(&path, label))?;
            }
            Ok(user)
        })
        .await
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
            runtime: self.handler(sandbox)?.runtime.clone(),
            cgroup: self.host.cgroup_of(&sandbox.config().linux().cgroup_parent, id)?,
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
        let was_stray = self.delete_stray(id).await?;
        match adopted {
            Adopted::Created if was_stray || !unblock(move || Ok(bundle.is_mounted())).await? => {
                Ok(Adopted::Exited(Exit::unknown()))
            }
            adopted => Ok(adopted),
        }
    }

    /// Kills a container that an OCI runtime still has although the keeper does not run it, which
    /// happens when its record is lost or damaged. Returns whether there was one.
    async fn delete_stray(&self, id: &str) -> Result<bool> {
        for Handler { runtime, .. } in self.handlers.values() {
            if runtime.knows(id).await {
                return runtime.delete(id).await.map(|()| true);
            }
        }
        Ok(false)
    }

    pub async fn update(
        &self,
        container: &Container,
        limits: &LinuxContainerResources,
    ) -> Result<()> {
        if container.state() == ContainerState::Running {
            let Err(error) = self.apply(container, limits).await else { return Ok(()) };
            // The runtime writes one controller after another, and may not undo those before a failure.
            if let Err(error) = self.apply(container, &undoing(limits, container.resources())).await
            {
                tracing::warn!(container = %container.id(), %error, "cannot restore the resources");
            }
            return Err(error);
        }
        let (bundle, mut resources) =
            (self.bundle(container.id()), spec::resources(limits, &self.host)?);
        unblock(move || {
            let mut spec = bundle.read_spec()?;
            resources["devices"] = spec["linux"]["resources"]["devices"].take();
            spec["linux"]["resources"] = resources;
            bundle.write("config.json", &spec).map(drop)
        })
        .await
    }

    async fn apply(&self, container: &Container, limits: &LinuxContainerResources) -> Result<()> {
        let (bundle, resources) =
            (self.bundle(container.id()), spec::resources(limits, &self.host)?);
        let file = unblock(move || bundle.write("resources.json", &resources)).await?;
        self.handler(container.sandbox())?.runtime.update(container.id(), &file).await
    }

    /// Undoes however much of a container exists.
    pub async fn destroy(&self, id: &str) -> Result<()> {
        let bundle = self.bundle(id);
        self.keeper.release(bundle.dir()).await?;
        self.delete_stray(id).await?;
        unblock(move || bundle.remove()).await?;
        self.images.release(id).await
    }
}

/// `old`, with "none" spelled out for each limit that only `new` sets: zero would leave it in force.
fn undoing(
    new: &LinuxContainerResources,
    mut old: LinuxContainerResources,
) -> LinuxContainerResources {
    for (old, new, none) in [
        (&mut old.memory_limit_in_bytes, new.memory_limit_in_bytes, -1),
        (&mut old.cpu_quota, new.cpu_quota, -1),
        (&mut old.cpu_shares, new.cpu_shares, 1024),
    ] {
        if *old == 0 && new != 0 {
            *old = none;
        }
    }
    old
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

/// By the time of the start, the pid could be another process's.
fn pin_pid_namespace(bundle: &Bundle, pid: u32) -> Result<PathBuf> {
    let pin = bundle.mount_point("pid")?;
    namespaces::pin(format!("/proc/{pid}/ns/pid").as_ref(), &pin)?;
    Ok(pin)
}

/// Turns each image volume into a read-only bind mount.
fn mount_image_volumes(
    bundle: &Bundle,
    mounts: Vec<(Mount, Option<Vec<PathBuf>>)>,
    view: View<'_>,
) -> Result<Vec<Mount>> {
    let resolve = |(index, (mount, layers)): (usize, (Mount, Option<Vec<PathBuf>>))| {
        let Some(layers) = layers else { return Ok(mount) };
        let volume = bundle.mount_volume(&format!("volume-{index}"), &layers, view)?;
        let source = resolve_in(&volume, &mount.image_sub_path).map_err(|error| {
            Error::invalid_argument(format!(
                "the image volume has no {:?}: {error}",
                mount.image_sub_path
            ))
        })?;
        Ok(Mount::new()
            .with_container_path(mount.container_path)
            .with_host_path(source.to_string_lossy())
            .with_readonly(true))
    };
    mounts.into_iter().enumerate().map(resolve).collect()
}

/// An image's `VOLUME` folders stay writable under a read-only root, by being mounted on themselves.
fn keep_writable(
    bundle: &Bundle,
    rootfs: &Path,
    volumes: &[String],
    mounts: &mut Vec<Mount>,
) -> Result<()> {
    for (index, volume) in volumes.iter().enumerate() {
        let covered = mounts
            .iter()
            .any(|mount| Path::new("/").join(volume).starts_with(&mount.container_path));
        if !covered
            && let Ok(source) = resolve_in(rootfs, volume)
            && source != rootfs
            && source.is_dir()
        {
            // By the time that the OCI runtime looked up `source`, another mount could cover it and
            // hold a link to anywhere on the node.
            let source = bundle.bind(&format!("writable-{index}"), &source)?;
            mounts.push(
                Mount::new().with_container_path(volume).with_host_path(source.to_string_lossy()),
            );
        }
    }
    Ok(())
}
