//! Runs a command in a container. The shim gets the process's own pipes, so no byte is copied here.

use std::os::fd::OwnedFd;

use cri_api::Result;
use cri_server_kit::backend::ExecSpec;
use cri_server_kit::oci;
use rustix::process::{Signal, kill_process, kill_process_group};

use super::channel::Channel;
use super::launch::{Launched, Launcher, StdioOptions, Streams, to_pid};
use super::protocol::Launch;

/// A larger pipe allows fewer, larger reads of a command with much output. The kernel allocates
/// only what is used.
const STDOUT_CAPACITY: usize = 1 << 20;

pub async fn start(launcher: &Launcher, launch: &Launch, exec: &ExecSpec) -> Result<Launched> {
    let process = oci::exec_process(&oci::read_spec(&launch.bundle).await?, exec)?;
    let stdio = StdioOptions { tty: exec.tty, stdin: exec.stdin, outlives_reader: false };
    launcher.exec(launch, &process, stdio).await
}

/// Hands the streams over and reports the exit. Kills the process if the shim hangs up first.
pub async fn supervise(channel: &mut Channel, launched: Launched) {
    let Launched { pid, mut code, streams, .. } = launched;
    let fds: Vec<OwnedFd> = match streams {
        Streams::Terminal(master) => vec![master],
        Streams::Pipes { stdout, stderr, stdin } => {
            let _ = rustix::pipe::fcntl_setpipe_size(&stdout, STDOUT_CAPACITY);
            [stdout, stderr].into_iter().chain(stdin).collect()
        }
    };
    channel.reply(Ok(pid), &fds).await;
    drop(fds);
    let code = tokio::select! {
        biased;
        code = &mut code => code,
        () = channel.closed() => {
            if let Ok(pid) = to_pid(pid) {
                // The runtime made it the leader of a session, so the group holds its children.
                let _ = kill_process_group(pid, Signal::KILL);
                let _ = kill_process(pid, Signal::KILL);
            }
            code.await
        }
    };
    channel.reply(Ok(code.ok()), &[]).await;
}
