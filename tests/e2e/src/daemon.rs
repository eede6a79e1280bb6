//! Starting, killing and restarting the long-running programs of a lab.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::command::released_program;
use crate::{SCRATCH, eventually, have, program, run};

/// The releases of containerd that the lab has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Containerd {
    /// 1.6, which has no event stream.
    V1_6,
    /// 1.7.
    V1_7,
    /// 2.x.
    V2,
}

/// A program that runs until it is stopped or the lab ends. Its output goes to
/// `/run/lab/<name>.log`, whose end is shown when a test fails.
#[derive(Debug)]
pub struct Daemon {
    name: String,
    /// One of ours, or `None` for a peer that the `lab` script starts.
    program: Option<PathBuf>,
    args: Vec<String>,
    socket: Option<String>,
    pid: u32,
}

impl Daemon {
    /// Starts containerd on its default socket.
    pub async fn containerd(release: Containerd) -> Self {
        let release = match release {
            Containerd::V1_6 => "1.6",
            Containerd::V1_7 => "1.7",
            Containerd::V2 => "2",
        };
        Self::peer("containerd", &[release], Some("/run/containerd/containerd.sock")).await
    }

    /// Starts CRI-O on its default socket. Gives `None`, and reports a skip, if it is not installed.
    pub async fn crio(flags: &[&str]) -> Option<Self> {
        (have("crio") && have("pinns")).then_some(())?;
        Some(Self::peer("crio", flags, Some("/run/crio/crio.sock")).await)
    }

    /// Starts Docker Engine and cri-dockerd. Gives `None`, and reports a skip, if that is not installed.
    pub async fn cri_dockerd() -> Option<Self> {
        have("cri-dockerd").then_some(())?;
        Some(Self::peer("cri-dockerd", &[], Some("/run/cri-dockerd.sock")).await)
    }

    /// Starts the registry at [`PRIVATE_REGISTRY`](crate::PRIVATE_REGISTRY).
    pub async fn private_registry() -> Self {
        Self::peer("private-registry", &[], None).await
    }

    /// Starts Docker Engine on its default socket.
    pub async fn docker() -> Self {
        Self::peer("docker", &[], Some("/run/docker.sock")).await
    }

    /// Starts etcd and the API server. There is no scheduler, so pods must name their node.
    pub async fn apiserver() -> Self {
        Self::peer("apiserver", &[], None).await
    }

    /// Starts the kubelet on the runtime at `socket`, joined to the API server if that is up.
    pub async fn kubelet(socket: &str, flags: &[&str]) -> Self {
        Self::peer("kubelet", &[&[socket], flags].concat(), None).await
    }

    /// Starts one of our shims with `--listen` and `--root`, and waits for its socket.
    pub async fn shim(name: &str, flags: &[&str]) -> Self {
        let root = format!("{SCRATCH}/{name}");
        Self::server(name, &[&["--root", &root], flags].concat()).await
    }

    /// Starts one of our programs with `--listen /run/<name>.sock`, and waits for that socket.
    pub async fn server(name: &str, flags: &[&str]) -> Self {
        let socket = format!("/run/{name}.sock");
        let args = [&["--listen", &socket], flags].concat();
        Self::launch(name, Some(program(name)), &args, Some(&socket)).await
    }

    /// Starts one of our programs, and waits for nothing.
    pub async fn start(name: &str, args: &[&str]) -> Self {
        Self::launch(&name.replace('/', "-"), Some(program(name)), args, None).await
    }

    /// As [`shim`](Self::shim), with the released program.
    pub async fn released_shim(name: &str, flags: &[&str]) -> Self {
        let root = format!("{SCRATCH}/{name}");
        let socket = format!("/run/{name}.sock");
        let args = [&["--listen", &socket, "--root", &root], flags].concat();
        Self::launch(name, Some(released_program(name)), &args, Some(&socket)).await
    }

    /// As [`start`](Self::start), with the released program.
    pub async fn released(name: &str, args: &[&str]) -> Self {
        Self::launch(name, Some(released_program(name)), args, None).await
    }

    /// Starts today's program with the same arguments, after the released one has been stopped.
    pub async fn upgrade(&mut self) {
        self.program = Some(program(&self.name));
        self.start_again().await;
    }

    async fn peer(name: &str, args: &[&str], socket: Option<&str>) -> Self {
        Self::launch(name, None, &[&[name], args].concat(), socket).await
    }

    async fn launch(
        name: &str,
        program: Option<PathBuf>,
        args: &[&str],
        socket: Option<&str>,
    ) -> Self {
        crate::assert_in_lab();
        let args = args.iter().map(|&arg| arg.to_owned()).collect();
        let socket = socket.map(Into::into);
        let mut daemon = Self { name: name.into(), program, args, socket, pid: 0 };
        daemon.start_again().await;
        daemon
    }

    /// Starts it as before, after [`kill`](Self::kill) or [`terminate`](Self::terminate).
    pub async fn start_again(&mut self) {
        self.pid = match &self.program {
            Some(program) => self.spawn(program),
            None => self.start_through_lab().await,
        };
        let Some(socket) = &self.socket else { return };
        eventually(&format!("{} to listen", self.name), async || {
            assert!(self.is_running(), "{} ended:\n{}", self.name, self.log());
            tokio::net::UnixStream::connect(socket).await
        })
        .await;
    }

    /// Starts one of our programs as before, and does not wait for its socket.
    pub fn start_in_background(&mut self) {
        self.pid = self.spawn(self.program.as_ref().expect("it is one of ours"));
    }

    #[expect(clippy::zombie_processes, reason = "stop() reaps it by pid")]
    fn spawn(&self, program: &Path) -> u32 {
        let log = File::options().create(true).append(true).open(self.file("log")).unwrap();
        let mut command = Command::new(program);
        command.args(&self.args).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        let child = command.spawn().unwrap();
        child.id()
    }

    async fn start_through_lab(&self) -> u32 {
        let args: Vec<_> = self.args.iter().map(String::as_str).collect();
        let outcome = run("lab", &args, b"").await;
        assert!(outcome.success(), "{}", outcome.stderr);
        fs::read_to_string(self.file("pid")).unwrap().trim().parse().unwrap()
    }

    /// Sends SIGKILL and waits for the end.
    pub async fn kill(&self) {
        self.stop(Signal::KILL).await;
    }

    /// Sends SIGTERM and waits for the end. Gives the exit code of a program of ours.
    pub async fn terminate(&self) -> Option<i32> {
        self.stop(Signal::TERM).await
    }

    /// Kills it and starts it again.
    pub async fn crash_and_restart(&mut self) {
        self.kill().await;
        self.start_again().await;
    }

    async fn stop(&self, signal: Signal) -> Option<i32> {
        let pid = Pid::from_raw(self.pid.cast_signed()).expect("it was started");
        kill_process(pid, signal).expect("it is running");
        eventually(&format!("{} to end", self.name), async || {
            match waitpid(Some(pid), WaitOptions::NOHANG) {
                Ok(reaped) => reaped.map(|(_, status)| status.exit_status()),
                // A peer is a child of the lab's init, which reaps it.
                Err(_) => (!Path::new(&format!("/proc/{}", self.pid)).exists()).then_some(None),
            }
        })
        .await
    }

    /// Whether its process is alive.
    pub fn is_running(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/status", self.pid))
            .is_ok_and(|status| !status.contains("State:\tZ"))
    }

    /// The name of its program.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The path of its socket.
    pub fn socket(&self) -> &str {
        self.socket.as_deref().expect("it has a socket")
    }

    /// All its output so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.file("log")).unwrap_or_default()).into_owned()
    }

    fn file(&self, extension: &str) -> String {
        format!("/run/lab/{}.{extension}", self.name)
    }
}
