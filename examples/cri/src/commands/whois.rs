//! `cri whois`.

use std::path::Path;

use anyhow::{Context, Result};
use cri_client::Client;
use cri_node::ProcessIndex;
use pleg::Pleg;
use serde_json::json;

use crate::output::Output;

#[derive(Debug, clap::Args)]
#[command(after_help = "The exit status is 1 if the process is in none of the runtime's pods.")]
pub struct Args {
    /// The process's id on the host
    pid: u32,
}

pub async fn run(cri: &Client, Args { pid }: Args, out: Output) -> Result<i32> {
    let index = ProcessIndex::start(cri, &Pleg::spawn(cri.clone())).await?;
    let owner = index.by_pid(pid);
    // Read after the lookup, so that a process that has just ended is not called the host's.
    let comm = cri.host_root().unwrap_or(Path::new("/")).join(format!("proc/{pid}/comm"));
    let command = std::fs::read(comm).with_context(|| format!("there is no process {pid}"))?;
    let command = String::from_utf8_lossy(command.strip_suffix(b"\n").unwrap_or(&command));
    let container = owner.as_ref().and_then(|owner| owner.container.as_ref());

    if out.json {
        out.objects([json!({
            "pid": pid,
            "command": command,
            "pod": owner.as_ref().map(|owner| &*owner.pod),
            "sandbox_id": owner.as_ref().map(|owner| &owner.sandbox_id),
            "container": container.map(|it| json!({ "id": it.id, "name": it.name(), "attempt": it.attempt() })),
        })])?;
    } else if let Some(owner) = &owner {
        out.line(format_args!("process    {pid} ({command})"))?;
        out.line(format_args!("pod        {} ({})", owner.pod, owner.pod.uid))?;
        match container {
            Some(it) => out.line(format_args!("container  {} ({})", it.name(), it.id.short()))?,
            None => out.line(format_args!("sandbox    {}", owner.sandbox_id.short()))?,
        }
    } else {
        out.line(format_args!("process {pid} ({command}) is in none of this runtime's pods"))?;
    }
    Ok(i32::from(owner.is_none()))
}
