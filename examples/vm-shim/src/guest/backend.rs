//! The kit's hooks inside the machine. The pod's network, UTS and IPC namespaces are the machine's
//! own, and its images are directories that the host shares.

use std::collections::HashMap;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io, process, thread};

use cri_api::v1::{
    ContainerState, ContainerStats, NamespaceMode, RuntimeFeatures, UpdateContainerResourcesRequest,
};
use cri_api::{Error, Result, async_trait};
use cri_images::Overlay;
use cri_server_kit::backend::{
    Connection, Container, ContainerInfo, ExecSpec, ImageDefaults, ImageInfo, RuntimeInfo, Sandbox,
    SandboxInfo, Spawned, Stats,
};
use cri_server_kit::cgroup::Hierarchy;
use cri_server_kit::oci::{self, Host, Runtime, SpecBuilder, Sysctl};
use cri_server_kit::{Backend, netns};
use examples_common::{lock, unblock};
use rustix::mount::{UnmountFlags, unmount};
use rustix::time::{ClockId, Timespec, clock_settime};
use vm_shim::setup;

use crate::spool::Spool;
use crate::terminal::resizable;
use crate::{boot, netlink};

const NAME: &str = "vm-guest";
const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub struct Crun {
    host: Host,
    crun: Runtime,
    spools: Mutex<HashMap<String, Arc<Spool>>>,
}

impl Crun {
    pub async fn new() -> Result<Self> {
        let host = Host::detect(NAME).await?;
        let crun = Runtime::find("/bin/crun", "/run/crun", &host)?;
        Ok(Self { host, crun, spools: Mutex::default() })
    }

    pub fn spool(&self, container: &str) -> Option<Arc<Spool>> {
        lock(&self.spools).get(container).cloned()
    }

    /// The cgroup that crun runs the container in. crun removes it when the container exits, so it
    /// is nested in `outer_cgroup`, which stays and tells the kit whether there was an OOM kill.
    fn cgroup(&self, container: &Container) -> Result<String> {
        Ok(self.outer_cgroup(container)? + "/container")
    }

    fn outer_cgroup(&self, container: &Container) -> Result<String> {
        self.host.cgroups_path(container.sandbox().config(), container.id())
    }
}

#[async_trait]
impl Backend for Crun {
    fn info(&self) -> RuntimeInfo {
        let features = RuntimeFeatures::new().with_mount_options(true);
        RuntimeInfo::new(NAME, env!("CARGO_PKG_VERSION"))
            .with_streaming(true)
            .with_features(features)
    }

    async fn find_image(&self, rootfs: &str) -> Result<Option<ImageInfo>> {
        Ok(Some(ImageInfo::new(rootfs, 0)))
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        let sandbox = sandbox.clone();
        unblock(move || set_up_pod(&sandbox)).await?;
        Ok(SandboxInfo::new())
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        let config = container.config();
        let setup: setup::Container = setup::from_annotations(&config.annotations)?;
        let pod = container.sandbox();
        let image = ImageDefaults::new().with_user(setup.user);
        let mut spec = SpecBuilder::new(&self.host, container.id(), pod.config(), config, &image)
            .pod_namespaces(pod.dir())
            .pod_shm("/dev/shm")
            .image_volumes(setup.volumes, setup.volumes_dir);
        if let Some(pid) = container.pid_target().and_then(|target| target.pid()) {
            spec = spec.target_pid_namespace(format!("/proc/{pid}/ns/pid"));
        }
        let owner = container.clone();
        let mut spec = spec.build(unblock(move || Ok(mount_rootfs(&owner)?)).await?).await?;
        if let Some(linux) = spec.linux_mut() {
            linux.set_cgroups_path(Some(self.cgroup(container)?.into()));
        }
        // crun 1.8 treats an `oom_score_adj` of 0 as unset. The container would then inherit this
        // program's -1000 and be immune to the OOM killer, so it gets 1 instead.
        if let Some(process) = spec.process_mut() {
            process.set_oom_score_adj(process.oom_score_adj().filter(|it| *it != 0).or(Some(1)));
        }
        oci::write_spec(&container.dir(), &spec).await?;
        Ok(ContainerInfo::new().with_user(oci::user_of(&spec)))
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        let mut spawned = self.crun.run(&self.host, container, &container.dir()).await?;
        lock(&self.spools).insert(container.id().to_string(), Spool::tee(&mut spawned.stdio));
        Ok(resizable(spawned))
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        self.crun.delete(container.id()).await?;
        lock(&self.spools).remove(container.id().as_str());
        let cgroup = Hierarchy::detect().cgroup(&self.outer_cgroup(container)?)?;
        let setup: setup::Container = setup::from_annotations(&container.config().annotations)?;
        // The kernel automounts each shared directory as a virtiofs submount on first use. While it
        // stays mounted, the host cannot free the files that the container wrote.
        let shared = [container.image_id().as_str(), &setup.volumes_dir].map(PathBuf::from);
        let overlay = container.dir().join("rootfs");
        unblock(move || {
            for point in shared.into_iter().chain([overlay]) {
                // It fails if nothing is mounted there.
                let _ = unmount(point, UnmountFlags::DETACH);
            }
            cgroup.kill_and_remove(std::time::Duration::from_secs(1))
        })
        .await
    }

    async fn update_container(
        &self,
        container: &Container,
        request: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        if container.state() == ContainerState::Running {
            return self.crun.update(&self.host, container, request.linux()).await;
        }
        let mut spec = oci::read_spec(&container.dir()).await?;
        let mut limits = oci::resources(&self.host, request.linux())?;
        if let Some(linux) = spec.linux_mut() {
            limits.set_devices(linux.resources().as_ref().and_then(|old| old.devices().clone()));
            linux.set_resources(Some(limits));
        }
        oci::write_spec(&container.dir(), &spec).await
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        self.crun.exec(container, spec).await.map(resizable)
    }

    async fn dial(&self, _: &Sandbox, port: u16) -> Result<Box<dyn Connection>> {
        Ok(Box::new(netns::connect(None, port).await?))
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }
}

#[async_trait]
impl Stats for Crun {
    async fn container_stats(&self, container: &Container) -> Result<ContainerStats> {
        let name = self.cgroup(container)?;
        unblock(move || {
            let cgroup = Hierarchy::detect().cgroup(&name)?;
            Ok(ContainerStats::new().with_cpu(cgroup.cpu()?).with_memory(cgroup.memory()?))
        })
        .await
    }
}

fn set_up_pod(sandbox: &Sandbox) -> Result<()> {
    let config = sandbox.config();
    let setup::Pod { now, interface } = setup::from_annotations(&config.annotations)?;
    let now = Timespec { tv_sec: now / NANOS_PER_SECOND, tv_nsec: now % NANOS_PER_SECOND };
    clock_settime(ClockId::Realtime, now).map_err(io::Error::from)?;
    rustix::system::sethostname(config.hostname.as_bytes()).map_err(io::Error::from)?;
    netlink::configure(&interface).map_err(|it| Error::from(it).context("setting up eth0"))?;
    for Sysctl { file, value, .. } in Sysctl::of(config)? {
        fs::write(&file, &value).map_err(|error| {
            Error::invalid_argument(format!("cannot set {} to {value:?}: {error}", file.display()))
        })?;
    }
    let pin = |pid, kind| symlink(format!("/proc/{pid}/ns/{kind}"), sandbox.dir().join(kind));
    ["net", "uts", "ipc"].into_iter().try_for_each(|kind| pin(process::id(), kind))?;
    if sandbox.namespaces().pid == NamespaceMode::Pod {
        pin(start_pause()?, "pid")?;
    }
    Ok(())
}

/// Starts the first process of a PID namespace for the containers to share, and returns its id.
fn start_pause() -> io::Result<u32> {
    let (started, pid) = std::sync::mpsc::channel();
    thread::spawn(move || -> io::Result<()> {
        #[allow(deprecated, reason = "it is unsound only with `FILES`")]
        rustix::thread::unshare(rustix::thread::UnshareFlags::NEWPID)?;
        let mut pause = process::Command::new("/init").arg("-P").spawn()?;
        let _ = started.send(pause.id());
        pause.wait()?;
        // Once the pause process has exited, no container can join its PID namespace. Exiting ends
        // the machine, so that the kubelet creates a new sandbox.
        process::exit(1)
    });
    pid.recv().map_err(|_| io::Error::other("cannot start the pause process"))
}

/// Returns the path of the container's root file system. The host refuses every write to a
/// read-only one, but crun has to create mount points in it, so that gets an overlay in memory.
fn mount_rootfs(container: &Container) -> io::Result<PathBuf> {
    let shared = Path::new(container.image_id().as_str()).to_owned();
    // Opening the directory triggers its automount, which overlayfs does not do for its layers.
    fs::read_dir(&shared)?;
    if !container.config().linux().security_context().readonly_rootfs {
        return Ok(shared);
    }
    boot::load_modules("overlay")?;
    let [rootfs, upper, work] = ["rootfs", "upper", "work"].map(|name| container.dir().join(name));
    [&rootfs, &upper, &work].into_iter().try_for_each(fs::create_dir)?;
    Overlay::new(&[shared]).writable(&upper, &work).mount(&rootfs)?;
    Ok(rootfs)
}
