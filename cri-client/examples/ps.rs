//! Lists the node's containers: `ps [-a]`. It reads `CONTAINER_RUNTIME_ENDPOINT`, or finds the runtime.

use std::collections::HashMap;
use std::error::Error;
use std::io::Write;
use std::process::ExitCode;
use std::time::SystemTime;

use cri_client::Client;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match arguments.as_slice() {
        [] => list(false).await,
        [flag] if flag == "-a" => list(true).await,
        _ => Err("usage: ps [-a]".into()),
    };
    result.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn list(all: bool) -> Result<(), Box<dyn Error>> {
    let cri = Client::discover().await?;
    let mut containers = if all { cri.containers() } else { cri.containers().running() }.await?;
    containers.sort_by_key(|container| std::cmp::Reverse(container.created_at));
    // Only the kubelet labels a container with its pod, but every sandbox names it.
    let sandboxes = cri.sandboxes().await?.into_iter();
    let pods: HashMap<_, _> = sandboxes.map(|sandbox| (sandbox.id, sandbox.pod)).collect();

    let mut out = std::io::stdout();
    writeln!(
        out,
        "{:13}  {:8}  {:>4}  {:>7}  {:24}  POD",
        "CONTAINER", "STATE", "AGE", "PID", "NAME"
    )?;
    for container in containers {
        let pid = cri.container_pid(&container.id).await.map_or("-".into(), |pid| pid.to_string());
        let pod = pods.get(&container.sandbox_id).map_or("-".into(), |pod| pod.to_string());
        let state = format!("{:?}", container.state);
        let age = age(container.created_at);
        // Whoever made the pod chose these names, and they may hold terminal escape sequences.
        let [name, pod] = [container.name, pod].map(|text| text.escape_debug().to_string());
        writeln!(
            out,
            "{:13}  {state:8}  {age:>4}  {pid:>7}  {name:24}  {pod}",
            container.id.short()
        )?;
    }
    Ok(())
}

fn age(since: SystemTime) -> String {
    match since.elapsed().unwrap_or_default().as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7_200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3_600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
