//! Runs a command in a container. The shim gets the process's own pipes, so no byte is copied here.

use std::os::fd::OwnedFd;

use cri_api::Result;
use rustix::process::{Signal, kill_process, kill_process_group};
use serde_json::Value;

use super::channel::Channel;
use super::launch::{Launched, Streams, Wiring, to_pid};
use super::protocol::Launch;
use super::server::{Server, reply};
use crate::error::{Cannot, unblock};

/// Fewer, larger reads for a command with much to say. The kernel allocates only what is used.
const STDOUT_CAPACITY: usize = 1 << 20;

pub async fn start(
    server: &Server,
    launch: &Launch,
    command: Vec<String>,
    stdin: bool,
    tty: bool,
) -> Result<Launched> {
    let call = server.call(&launch.runtime).await?;
    let (spec, file) = (launch.bundle.join("config.json"), call.file("process.json"));
    let destination = file.clone();
    unblock(move || {
        let text = std::fs::read(&spec).cannot_at("read", &spec)?;
        let mut process =
            serde_json::from_slice::<Value>(&text).cannot_at("parse", &spec)?["process"].take();
        process["args"] = command.into();
        process["terminal"] = tty.into();
        if tty {
            crate::spec::default_term(&mut process);
        }
        std::fs::write(&destination, process.to_string()).cannot_at("write", &destination)
    })
    .await?;
    let verb = ["exec".as_ref(), "--process".as_ref(), file.as_os_str()];
    call.launch(&verb, &launch.id, Wiring { tty, stdin, outlives_reader: false }).await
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
    reply(channel, Ok(pid), fds).await;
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
    reply(channel, Ok(code.ok()), Vec::new()).await;
}
