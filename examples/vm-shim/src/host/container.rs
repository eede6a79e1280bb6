//! A container: its files on the node, and its counterpart in the guest.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use cri_api::v1::{
    ContainerConfig, ContainerState, LinuxContainerResources, LinuxContainerUser, Mount,
    PodSandboxConfig, ProfileType, Signal,
};
use cri_api::{Error, Result, async_trait, reasons};
use cri_images::{ImageStore, Overlay};
use cri_server_kit::backend::{Adopted, Container, ContainerInfo, Exit, Process, Spawned};
use cri_server_kit::oci;
use cri_server_kit::pod_files::PodFiles;
use examples_common::unblock;
use serde::{Deserialize, Serialize};
use vm_shim::setup;

use crate::link::{checked_id, shorten};
use crate::machine::{self, Machine};
use crate::share::{self, Access};
use crate::{config, log, streams};

/// The timeout for `StopContainer` in the guest. It never expires, because the kit on the host
/// times the grace period and then sends `SIGKILL`.
const ENDLESS_GRACE: Duration = Duration::from_secs(365 * 24 * 60 * 60);
/// Where an image volume is mounted until the share has its own mount of it.
const IMAGE_MOUNT: &str = "image";

#[derive(Deserialize, Serialize)]
struct Saved {
    guest_id: String,
    /// The host directories that the container writes to: its writable layer and its `VOLUME`s.
    written: Vec<PathBuf>,
}

/// The counterpart of a host container in the guest's runtime.
#[derive(Clone)]
pub struct GuestContainer {
    pub machine: Arc<Machine>,
    pub guest_id: String,
    pub written: Vec<PathBuf>,
}

impl GuestContainer {
    pub fn of(container: &Container) -> Result<Self> {
        let saved = container.saved()?.ok_or_else(|| Error::internal("the guest never had it"))?;
        let Saved { guest_id, written } = saved;
        Ok(Self { machine: Machine::of(container.sandbox())?, guest_id, written })
    }
}

pub async fn create(images: &ImageStore, container: &Container) -> Result<ContainerInfo> {
    let machine = Machine::of(container.sandbox())?;
    let rootfs = images.mount(container.id(), container.image_id()).await?;
    let volumes_dir = container.dir().join("volumes");
    tokio::fs::create_dir(&volumes_dir).await?;
    let sharing = Sharing { machine: machine.clone(), container: container.clone(), images };

    let read_only = container.config().linux().security_context().readonly_rootfs;
    let setup = setup::Container {
        user: rootfs.config.user,
        volumes: rootfs.config.volumes,
        volumes_dir: sharing.add(&volumes_dir, Access::Writable).await?,
    };
    let mut config = config::container(container)
        .with_image(sharing.add(&rootfs.path, Access::new(read_only)).await?.as_str())
        .with_annotations(setup::to_annotations(&setup)?);
    let pod_files = PodFiles::new(container.sandbox().dir()).mounts(container.config());
    for mount in pod_files.iter().chain(&container.config().mounts) {
        config.mounts.push(sharing.mount(mount).await?);
    }
    sharing.translate_security(&mut config).await?;

    let Machine { link, saved, .. } = &*machine;
    let pod = saved.guest_id.as_str();
    let created =
        link.call(|cri| cri.create_container(pod, config, PodSandboxConfig::new())).await?;
    let guest_id = checked_id(&created)?;
    container.save(&Saved { guest_id, written: vec![rootfs.writable_layer, volumes_dir] }).await?;
    let user = link.call(|cri| cri.container_status(created)).await?.user.unwrap_or_default();
    let user = LinuxContainerUser::new()
        .with_uid(user.linux().uid)
        .with_gid(user.linux().gid)
        .with_supplemental_groups(user.linux().supplemental_groups.clone());
    Ok(ContainerInfo::new().with_user(user))
}

/// Gives a machine the files of one container.
struct Sharing<'a> {
    machine: Arc<Machine>,
    container: Container,
    images: &'a ImageStore,
}

impl Sharing<'_> {
    async fn add(&self, source: &Path, access: Access) -> Result<String> {
        let machine = self.machine.clone();
        let id = self.container.id().clone();
        let source = source.to_owned();
        unblock(move || machine.share.add(&id, &source, access)).await
    }

    /// Shares a mount's source with the machine, and returns the mount with the guest's path for
    /// it.
    async fn mount(&self, asked: &Mount) -> Result<Mount> {
        let source = Path::new(&asked.host_path);
        let is_image = !asked.image().image.is_empty();
        let in_guest = if is_image {
            self.add_image(asked).await?
        } else if source.is_absolute() {
            // The kubelet leaves it to the runtime to create a hostPath volume that has no type.
            if !tokio::fs::try_exists(source).await? {
                tokio::fs::create_dir_all(source).await?;
            }
            let recursive = asked.recursive_read_only.then_some(Access::RecursivelyReadOnly);
            self.add(source, recursive.unwrap_or(Access::new(asked.readonly))).await?
        } else {
            return Err(Error::invalid_argument(format!(
                "the host path {source:?} is not absolute"
            )));
        };
        Ok(Mount::new()
            .with_container_path(&asked.container_path)
            .with_host_path(in_guest)
            .with_readonly(asked.readonly || is_image)
            .with_mount_options(asked.mount_options.clone()))
    }

    async fn add_image(&self, asked: &Mount) -> Result<String> {
        let layers = self.images.lease(self.container.id(), &asked.image().image).await?.lower_dirs;
        let machine = self.machine.clone();
        let container = self.container.clone();
        let sub_path = asked.image_sub_path.clone();
        unblock(move || {
            let point = container.dir().join(IMAGE_MOUNT);
            fs::create_dir_all(&point)?;
            Overlay::new(&layers).mount(&point)?;
            let source = oci::resolve_in(&point, &sub_path).map_err(|error: io::Error| {
                Error::invalid_argument(format!("the image's sub path {sub_path:?}: {error}"))
            })?;
            let in_guest = machine.share.add(container.id(), &source, Access::ReadOnly)?;
            share::unmount(&point)?;
            Ok(in_guest)
        })
        .await
    }

    /// Replaces the path of a `Localhost` seccomp profile and the id of the PID namespace's target
    /// container with the guest's path and id.
    async fn translate_security(&self, config: &mut ContainerConfig) -> Result<()> {
        let security =
            config.linux.get_or_insert_default().security_context.get_or_insert_default();
        let profile = security.seccomp.as_mut();
        if let Some(profile) = profile.filter(|it| it.profile_type == ProfileType::Localhost) {
            let file = profile.localhost_ref.as_str();
            let file = Path::new(file.strip_prefix("localhost/").unwrap_or(file));
            if !file.is_absolute() || !tokio::fs::metadata(file).await.is_ok_and(|it| it.is_file())
            {
                return Err(Error::invalid_argument(format!(
                    "there is no seccomp profile {file:?}"
                )));
            }
            profile.localhost_ref = self.add(file, Access::ReadOnly).await?;
        }
        if let Some(target) = self.container.pid_target() {
            security.namespace_options.get_or_insert_default().target_id =
                GuestContainer::of(&target)?.guest_id;
        }
        Ok(())
    }
}

pub async fn start(container: &Container) -> Result<Spawned> {
    let guest = GuestContainer::of(container)?;
    guest.machine.link.call(|cri| cri.start_container(guest.guest_id.as_str())).await?;
    Ok(Spawned::new(Running { guest, container: container.clone(), logged: None }))
}

pub async fn adopt(container: &Container) -> Result<Adopted> {
    if Machine::of(container.sandbox()).is_err() {
        machine::kill(container.sandbox()).await?;
        return Ok(Adopted::Exited(machine_ended()));
    }
    let guest = GuestContainer::of(container)?;
    let link = &guest.machine.link;
    let id = guest.guest_id.as_str();
    if container.state() == ContainerState::Created {
        // The previous shim may have left a `StartContainer` in progress. The guest runs an update
        // only after that call, so an empty update waits for it. The update fails if the container
        // has exited since, which the status then shows.
        let _ = link
            .call(|cri| cri.update_container_resources(id, LinuxContainerResources::new()))
            .await;
        if link.call(|cri| cri.container_status(id)).await?.state == ContainerState::Created {
            return Ok(Adopted::Created);
        }
    }
    // Even if it has exited, the end of its log is still to be copied.
    let logged = container.last_logged().await;
    Ok(Adopted::Running(Spawned::new(Running { guest, container: container.clone(), logged })))
}

pub async fn remove(images: &ImageStore, container: &Container) -> Result<()> {
    if let Ok(GuestContainer { machine, guest_id, .. }) = GuestContainer::of(container)
        && let Err(error) = machine.link.call(|cri| cri.remove_container(guest_id.as_str())).await
        && !machine.link.is_closed()
    {
        return Err(error);
    }
    let owner = container.clone();
    unblock(move || {
        // If the machine is gone, nothing reads the share, and stopping the sandbox unmounts it
        // all.
        if let Ok(machine) = Machine::of(owner.sandbox()) {
            machine.share.release(owner.id())?;
        }
        Ok(share::unmount(&owner.dir().join(IMAGE_MOUNT))?)
    })
    .await?;
    images.release(container.id()).await
}

struct Running {
    guest: GuestContainer,
    container: Container,
    /// The time of the last record that an earlier shim wrote to the log.
    logged: Option<SystemTime>,
}

impl Running {
    async fn follow(&self) -> Result<Exit> {
        let link = &self.guest.machine.link;
        let id = self.guest.guest_id.as_str();
        log::copy(link, id, &self.container, self.logged.unwrap_or(SystemTime::UNIX_EPOCH)).await?;
        let status = link.call(|cri| cri.wait_for_exit(id)).await?;
        let now = SystemTime::now();
        Ok(status
            .exit_code
            .map_or_else(Exit::unknown, Exit::code)
            .with_oom_killed(status.reason == reasons::OOM_KILLED)
            .with_finished_at(status.finished_at.unwrap_or(now).min(now))
            .with_message(shorten(&status.message)))
    }
}

#[async_trait]
impl Process for Running {
    async fn wait(&self) -> Result<Exit> {
        let error = match self.follow().await {
            Ok(exit) => return Ok(exit),
            Err(error) => error,
        };
        // The guest has died or sent an invalid reply. The container is about to be reported as
        // exited, and only killing the machine guarantees that it no longer runs.
        tracing::warn!(container = %self.container.id(), %error, "ending its machine");
        self.guest.machine.kill().await?;
        Ok(machine_ended())
    }

    /// The CRI has no call that sends a signal. The kit asks only for the container's stop signal
    /// or `SIGKILL`, and `StopContainer` sends either, depending on its timeout.
    async fn signal(&self, signal: Signal) -> Result<()> {
        let GuestContainer { machine, guest_id, .. } = self.guest.clone();
        let grace = if signal == Signal::Sigkill { Duration::ZERO } else { ENDLESS_GRACE };
        let stop = async move {
            let stopped =
                machine.link.call(|cri| cri.stop_container(guest_id.as_str(), grace)).await;
            if machine.link.is_closed() { Ok(()) } else { stopped }
        };
        if signal == Signal::Sigkill {
            return stop.await;
        }
        // The call lasts until the container exits. If it fails, `SIGKILL` follows in time.
        tokio::spawn(stop);
        Ok(())
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        streams::resize_attached(&self.container, columns, rows).await
    }
}

fn machine_ended() -> Exit {
    Exit::from(Signal::Sigkill).with_message("the pod's machine has ended")
}
