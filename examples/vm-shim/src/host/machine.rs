//! A pod's machine: booting it, finding it again after a restart, and ending it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use cri_api::v1::{LinuxContainerResources, PodSandboxConfig};
use cri_api::{Error, ErrorKind, Result};
use cri_server_kit::backend::{Sandbox, SandboxInfo};
use cri_server_kit::cgroup::{Cgroup, Hierarchy};
use cri_server_kit::cni::Cni;
use cri_server_kit::netns;
use cri_server_kit::oci::Host;
use cri_server_kit::pod_files::PodFiles;
use examples_common::{if_present, unblock};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;
use tokio::time::timeout;

use crate::link::{Link, checked_id};
use crate::qemu::{Console, Launched, Place, Qemu};
use crate::share::Share;
use crate::size::Size;
use crate::{config, network};

/// Half of the kubelet's default timeout for `RunPodSandbox`, which is 4 minutes (twice
/// `runtimeRequestTimeout`).
const BOOT_TIMEOUT: Duration = Duration::from_secs(120);
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// The file with the name of the machine's cgroup. It is kept apart from the sandbox's record, so
/// that the machine can be killed even if the record is damaged.
const CGROUP_FILE: &str = "cgroup";

/// A machine that has booted.
pub struct Machine {
    pub link: Link,
    pub share: Share,
    pub cgroup: Cgroup,
    pub saved: Saved,
    /// Empty for a machine that was adopted.
    console: Console,
}

/// What the next shim needs to adopt a machine.
#[derive(Deserialize, Serialize)]
pub struct Saved {
    version: u8,
    /// The guest's id of the sandbox.
    pub guest_id: String,
    pub size: Size,
    virtiofsd_pid: u32,
}

impl Machine {
    pub fn of(sandbox: &Sandbox) -> Result<Arc<Self>> {
        sandbox.local().ok_or_else(|| Error::failed_precondition("the pod's machine has ended"))
    }

    /// Returns when the machine has died or hung, and makes sure that it is gone.
    pub async fn wait(&self) -> Result<()> {
        let cause = tokio::select! {
            () = self.link.closed() => "the machine ended or stopped answering",
            _ = self.virtiofsd_exit() => "the machine's file server ended",
        };
        self.kill().await?;
        Err(Error::internal(format!("{cause}; its console: \"{}\"", self.console.tail())))
    }

    pub async fn kill(&self) -> Result<()> {
        let killed = kill_processes(self.cgroup.clone()).await;
        self.link.close();
        killed
    }

    /// Completes when virtiofsd exits. The guest would then hang at its next file access but still
    /// answer pings, so the link does not detect it.
    async fn virtiofsd_exit(&self) -> Result<()> {
        let pid = self.saved.virtiofsd_pid;
        let Some(process) = Pid::from_raw(pid.cast_signed()) else { return Ok(()) };
        let pidfd = pidfd_open(process, PidfdFlags::NONBLOCK).map_err(std::io::Error::from)?;
        // The pid may have been reused while no shim ran, so it counts only if it is in the cgroup.
        let cgroup = self.cgroup.clone();
        if unblock(move || cgroup.process_ids()).await?.contains(&pid) {
            pipe::Receiver::from_owned_fd_unchecked(pidfd)?.readable().await?;
        }
        Ok(())
    }
}

/// What all machines have in common.
pub struct Machines {
    pub qemu: Qemu,
    pub cni: Cni,
    pub host: Host,
    pub default_memory: u32,
    pub hang_timeout: Duration,
}

impl Machines {
    pub fn size(&self, resources: &LinuxContainerResources) -> Size {
        let node_cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u64);
        Size::of(resources, self.default_memory, node_cpus)
    }

    pub async fn boot(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        let dir = &sandbox.dir();
        let name = self.cgroup_name(sandbox)?;
        tokio::fs::write(dir.join(CGROUP_FILE), &name).await?;
        let cgroup = Hierarchy::detect().cgroup(&name)?;
        let share = Share::of(sandbox);
        let share = unblock(move || Ok(share.create().map(|()| share)?)).await?;
        let netns = &network::namespace(sandbox);
        network::create(netns).await?;

        let size = self.size(&sandbox.resources());
        let Launched { mut qemu, virtiofsd_pid, console } =
            self.qemu.launch(&Place { dir, netns, cgroup: &cgroup }, size).await?;
        let mut info = SandboxInfo::new();
        info.pid = qemu.id();
        let (ips, link, guest_id) = tokio::select! {
            booted = timeout(BOOT_TIMEOUT, self.set_up_guest(sandbox)) => booted.unwrap_or_else(|_| {
                Err(Error::new(ErrorKind::TimedOut, format!("no boot within {BOOT_TIMEOUT:?}")))
            }),
            status = qemu.wait() => Err(Error::internal(format!("QEMU ended with {}", status?))),
        }
        .map_err(|error| match console.tail().as_str() {
            "" => error,
            tail => Error::new(error.kind(), format!("{}; the console: \"{tail}\"", error.message())),
        })?;

        let saved = Saved { version: vm_shim::VERSION, guest_id, size, virtiofsd_pid };
        sandbox.save(&saved).await?;
        sandbox.set_local(Machine { link, share, cgroup, saved, console });
        Ok(info.with_ips(ips))
    }

    /// CNI does its work while the guest boots.
    async fn set_up_guest(&self, sandbox: &Sandbox) -> Result<(Vec<IpAddr>, Link, String)> {
        let dir = sandbox.dir();
        let files = PodFiles::new(&dir);
        let ((ips, interface), (), link) = tokio::try_join!(
            network::attach(&self.cni, sandbox),
            files.write(sandbox.config()),
            Link::connect(&dir, self.hang_timeout),
        )?;
        let config = config::sandbox(sandbox, interface)?;
        let guest_id = checked_id(&link.call(|cri| cri.run_sandbox(config, "")).await?)?;
        Ok((ips, link, guest_id))
    }

    /// The machine goes below the pod's cgroup, so that the pod's limits bind it. But if the
    /// RuntimeClass has no overhead, a memory limit leaves no room for QEMU and the guest's kernel.
    /// The machine then goes beside the pods, bound only by its own size.
    fn cgroup_name(&self, sandbox: &Sandbox) -> Result<String> {
        let has_room = sandbox.resources().memory_limit_in_bytes <= 0
            || sandbox.overhead().memory_limit_in_bytes > 0;
        let no_parent = PodSandboxConfig::new();
        self.host.cgroups_path(if has_room { sandbox.config() } else { &no_parent }, sandbox.id())
    }

    /// Reconnects to a machine. One that cannot be adopted is killed, with its containers.
    pub async fn adopt(&self, sandbox: &Sandbox) -> Result<()> {
        let adopt = async {
            let saved = sandbox.saved::<Saved>()?.filter(|it| it.version == vm_shim::VERSION);
            let saved = saved.ok_or_else(|| Error::internal("its record has another version"))?;
            let cgroup =
                cgroup_of(sandbox).await?.ok_or_else(|| Error::internal("it has no cgroup"))?;
            let members = cgroup.clone();
            if !unblock(move || members.process_ids())
                .await?
                .iter()
                .any(|pid| Some(*pid) == sandbox.pid())
            {
                return Err(Error::internal("the machine has ended"));
            }
            let link =
                timeout(self.hang_timeout, Link::connect(&sandbox.dir(), self.hang_timeout)).await;
            let link = link.map_err(|_| Error::internal("the machine does not answer"))??;
            let share = Share::of(sandbox);
            sandbox.set_local(Machine { link, share, cgroup, saved, console: Console::default() });
            Ok(())
        };
        let adopted = adopt.await;
        if adopted.is_err() {
            kill(sandbox).await?;
        }
        adopted
    }

    /// Undoes [`boot`](Self::boot), however far that came.
    pub async fn stop(&self, sandbox: &Sandbox) -> Result<()> {
        kill(sandbox).await?;
        let share = Share::of(sandbox);
        unblock(move || Ok(share.remove()?)).await?;
        self.cni.del(sandbox.id()).await?;
        netns::remove(&network::namespace(sandbox)).await
    }
}

/// Kills a sandbox's machine, whether or not it has booted or been adopted.
pub async fn kill(sandbox: &Sandbox) -> Result<()> {
    if let Ok(machine) = Machine::of(sandbox) {
        return machine.kill().await;
    }
    match cgroup_of(sandbox).await? {
        Some(cgroup) => kill_processes(cgroup).await,
        None => Ok(()),
    }
}

async fn kill_processes(cgroup: Cgroup) -> Result<()> {
    unblock(move || cgroup.kill_and_remove(KILL_TIMEOUT)).await
}

async fn cgroup_of(sandbox: &Sandbox) -> Result<Option<Cgroup>> {
    let name = if_present(tokio::fs::read_to_string(sandbox.dir().join(CGROUP_FILE)).await)?;
    // A truncated file would name an ancestor cgroup, whose other processes must not be killed.
    let name = name.filter(|name| name.ends_with(sandbox.id().as_str()));
    name.map(|name| Hierarchy::detect().cgroup(&name)).transpose()
}
