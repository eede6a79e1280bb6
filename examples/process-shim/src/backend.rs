//! The backend: each container and each exec is a process group on the host.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use cri_api::v1::{ContainerStats, CpuUsage, MemoryUsage, PullImageRequest, Signal};
use cri_api::{Error, ImageId, Result, async_trait};
use cri_server_kit::backend::*;
use rustix::process::{self as os, Pid};
use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, unix::pipe};

/// The name that `Version` reports.
pub const RUNTIME_NAME: &str = "process-shim";

/// The only image: the host's own files.
pub const IMAGE: &str = "host";

/// Runs containers as host processes.
#[derive(Debug)]
pub struct ProcessBackend;

#[async_trait]
impl Backend for ProcessBackend {
    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new(RUNTIME_NAME, env!("CARGO_PKG_VERSION")).with_streaming(true)
    }

    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        let name = &request.image().image;
        self.find_image(name).await?.map(|image| image.id).ok_or_else(|| {
            Error::not_found(format!(
                "cannot run image {name:?}: {RUNTIME_NAME} runs unconfined host processes, \
                 and only for the image {IMAGE:?}"
            ))
        })
    }

    async fn find_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        Ok((name.strip_suffix(":latest").unwrap_or(name) == IMAGE).then(host_image))
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        Ok(vec![host_image()])
    }

    async fn run_sandbox(&self, _: &Sandbox) -> Result<SandboxInfo> {
        // Pods share the host's network, so this is where probes will find them.
        Ok(SandboxInfo::new().with_ips([Ipv4Addr::LOCALHOST.into()]))
    }

    async fn adopt_sandbox(&self, _: &Sandbox) -> Result<bool> {
        Ok(true)
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        if !container.config().linux().security_context().run_as_username.is_empty() {
            return Err(Error::invalid_argument("users must be given by number, not by name"));
        }
        Ok(ContainerInfo::new())
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        let on_fifos = cfg!(target_os = "linux") && !container.config().tty;
        let mut options = SpawnOptions::for_container(container);
        let mut fifos = Stdio::new();
        if on_fifos {
            options = options
                .with_output(new_fifo(container, ".stdout")?, new_fifo(container, ".stderr")?);
            fifos = read_fifos(container)?;
        }
        let mut spawned =
            Spawned::from_command(command(container, &container.command())?, options)?;
        if on_fifos {
            spawned.stdio.stdout = fifos.stdout;
            spawned.stdio.stderr = fifos.stderr;
        }
        let mut leader = Leader::of(spawned.process.pid().unwrap_or_default().cast_signed());
        leader.holder = hold_fifos(container, leader.pid).map(|pid| Box::new(Leader::of(pid)));
        container.save(&leader).await.inspect_err(|_| leader.kill_group())?;
        Ok(spawned)
    }

    async fn adopt_container(&self, container: &Container) -> Result<Adopted> {
        let Some(leader) = Leader::saved(container)? else { return Ok(Adopted::Created) };
        if leader.group().is_none() {
            return Ok(Adopted::Exited(Exit::unknown()));
        }
        let stdio = if container.config().tty { Stdio::new() } else { read_fifos(container)? };
        Ok(Adopted::Running(Spawned::new(leader).with_stdio(stdio)))
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        if let Some(leader) = Leader::saved(container)?.filter(|leader| leader.group().is_some()) {
            leader.kill_group();
        }
        Ok(())
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        let options = SpawnOptions::for_exec(container, spec);
        Spawned::from_command(command(container, &spec.command)?, options)
    }

    async fn dial(&self, _: &Sandbox, port: u16) -> Result<Box<dyn Connection>> {
        Ok(Box::new(TcpStream::connect(("localhost", port)).await?))
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }
}

#[async_trait]
impl Stats for ProcessBackend {
    async fn container_stats(&self, container: &Container) -> Result<ContainerStats> {
        let Some(stat) = container.pid().and_then(proc_stat) else { return Ok(Default::default()) };
        let field = |number: usize| stat.get(number).and_then(|it| it.parse().ok()).unwrap_or(0);
        let ticks: u64 = CPU_TICKS.map(field).sum();
        let cpu = ticks * (1_000_000_000 / rustix::param::clock_ticks_per_second());
        let memory = field(RESIDENT_PAGES) * rustix::param::page_size() as u64;
        Ok(ContainerStats::new()
            .with_cpu(CpuUsage::new().with_usage_core_nano_seconds(cpu))
            .with_memory(MemoryUsage::new().with_working_set_bytes(memory).with_rss_bytes(memory)))
    }
}

fn host_image() -> ImageInfo {
    let path = std::env::var("PATH").unwrap_or_else(|_| "/usr/bin:/bin".to_owned());
    let defaults = ImageDefaults::new().with_env([format!("PATH={path}")]);
    let defaults = defaults.with_user(os::geteuid().as_raw().to_string());
    let image = ImageInfo::new(IMAGE, 0).with_repo_tags([format!("{IMAGE}:latest")]);
    image.with_pinned(true).with_defaults(defaults)
}

fn command(container: &Container, words: &[String]) -> Result<Command> {
    let mut command = Command::new(&words[0]);
    let env = container.env().into_iter().map(|(name, value)| (name, OsString::from_vec(value)));
    command.args(&words[1..]).env_clear().envs(env);
    command.current_dir(container.working_dir().map_or_else(|| container.dir(), Into::into));

    let security = container.config().linux().security_context();
    let id = |id| u32::try_from(id).map_err(|_| Error::invalid_argument(format!("bad id {id}")));
    if let Some(user) = &security.run_as_user {
        command.uid(id(user.value)?);
    }
    if let Some(group) = &security.run_as_group {
        command.gid(id(group.value)?);
    }
    Ok(command)
}

/// A named pipe outlives the shim. The container gets it open for reading too, so that writing
/// while the shim is away waits for it instead of raising `SIGPIPE`.
fn new_fifo(container: &Container, name: &str) -> std::io::Result<File> {
    let path = container.dir().join(name);
    let _ = fs::remove_file(&path); // From a start that the shim did not survive.
    #[cfg(target_os = "linux")]
    rustix::fs::mkfifoat(rustix::fs::CWD, &path, 0o600.into())?;
    File::options().read(true).write(true).open(path)
}

fn read_fifos(container: &Container) -> std::io::Result<Stdio> {
    let open = |name| pipe::OpenOptions::new().open_receiver(container.dir().join(name));
    Ok(Stdio::new().with_stdout(open(".stdout")?).with_stderr(open(".stderr")?))
}

/// A FIFO's buffered data is lost when its last descriptor closes. So a `sleep` process joins the
/// container's group and holds both FIFOs open, in case the container exits while the shim is down.
fn hold_fifos(container: &Container, group: i32) -> Option<i32> {
    let open = |name| {
        let receiver = pipe::OpenOptions::new().open_receiver(container.dir().join(name));
        receiver.and_then(pipe::Receiver::into_nonblocking_fd).ok()
    };
    let mut sleeper = tokio::process::Command::new("sleep");
    sleeper.arg(i32::MAX.to_string()).current_dir("/").process_group(group);
    sleeper.stdin(open(".stdout")?).stdout(open(".stderr")?).stderr(std::process::Stdio::null());
    Some(sleeper.spawn().ok()?.id()?.cast_signed())
}

/// An adopted container. It was the child of an earlier shim, so this one cannot learn its exit
/// code, and polls for its end.
#[async_trait]
impl Process for Leader {
    async fn wait(&self) -> Result<Exit> {
        while self.alive().is_some() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        self.kill_group();
        Ok(Exit::unknown())
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        let number = signal.to_os().and_then(os::Signal::from_named_raw);
        let number =
            number.ok_or_else(|| Error::invalid_argument(format!("cannot send {signal:?}")))?;
        match self.alive().map(|id| os::kill_process(id, number)) {
            None | Some(Ok(()) | Err(rustix::io::Errno::SRCH)) => Ok(()),
            Some(Err(error)) => Err(std::io::Error::from(error).into()),
        }
    }

    fn pid(&self) -> Option<u32> {
        Some(self.pid.cast_unsigned())
    }
}

/// The container's first process, as it is saved in the record. Pids are reused, so `birth` holds
/// its boot id and start time.
#[derive(Serialize, Deserialize)]
struct Leader {
    version: u32,
    pid: i32,
    birth: Option<String>,
    /// The process that holds the pipes.
    holder: Option<Box<Leader>>,
}

impl Leader {
    const VERSION: u32 = 1;

    fn of(pid: i32) -> Self {
        Self { version: Self::VERSION, pid, birth: start_time(pid), holder: None }
    }

    /// Reads the version first, as a newer shim's state need not have this shape.
    fn saved(container: &Container) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match container.saved()? {
            Some(Versioned { version }) if version != Self::VERSION => {
                Err(Error::failed_precondition(format!(
                    "its saved state has version {version}, which needs a newer {RUNTIME_NAME}"
                )))
            }
            _ => container.saved(),
        }
    }

    /// The id of its process group, if the leader or the holder is alive. Only then is the id sure
    /// not to have been reused.
    fn group(&self) -> Option<Pid> {
        let held = || self.holder.as_ref()?.alive().and(Pid::from_raw(self.pid));
        self.alive().or_else(held)
    }

    fn kill_group(&self) {
        // This fails, harmlessly, if the group is empty.
        let _ = Pid::from_raw(self.pid).map(|id| os::kill_process_group(id, os::Signal::KILL));
    }

    fn alive(&self) -> Option<Pid> {
        Pid::from_raw(self.pid)
            .filter(|_| self.birth.is_some() && start_time(self.pid) == self.birth)
    }
}

fn start_time(pid: i32) -> Option<String> {
    let stat = proc_stat(pid as u32).filter(|stat| stat.get(STATE).is_some_and(|it| it != "Z"))?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(format!("{}/{}", boot.trim(), stat.get(START_TIME)?))
}

// Indexes into `proc_stat`: the field numbers of `proc_pid_stat(5)`, less 3.
const STATE: usize = 0;
const CPU_TICKS: std::ops::Range<usize> = 11..15;
const START_TIME: usize = 19;
const RESIDENT_PAGES: usize = 21;

/// The fields of `/proc/<pid>/stat` that follow the name. Only Linux has them.
fn proc_stat(pid: u32) -> Option<Vec<String>> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    Some(stat.rsplit_once(')')?.1.split_whitespace().map(str::to_owned).collect())
}
