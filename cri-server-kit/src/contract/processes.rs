//! Checks that run shell scripts.

use cri_api::log::{Record, Stream};
use cri_api::v1::*;
use cri_api::{Error, ErrorKind, reasons};
use tokio::time::{Duration, Instant};

use super::probe::{Pod, Probe, Stop, Verdict, optional, refused};
use crate::util::unblock_io;

checks! {
    exit_codes: "An exit is noticed, with its code and the reason Completed or Error",
    failed_start: "A container that cannot start is exited, with a code other than 0",
    stop_signal: "Stop sends SIGTERM and returns when the container exits",
    stop_grace: "Stop kills a container once its grace period is over",
    reads_during_stop: "Lists, status and a second stop do not wait behind a grace period",
    log_records: "All output is in the log, as CRI records",
    reopen_log: "After ReopenContainerLog the file exists again and gets the output",
    exec_sync: "ExecSync gives both outputs and the exit code, in the container's environment",
    exec_timeout: "ExecSync ends with DeadlineExceeded at its timeout",
}

const HOUR: i64 = 3600;
const LOOP: &str = "echo ready; while :; do sleep 1 & wait; done";

async fn run_script(probe: &Probe<'_>, pod: &Pod, name: &str, script: &str) -> Verdict<String> {
    let config = probe.container_config(pod, name).with_command(["sh", "-c", script]);
    let id = probe.create_with(pod, config.with_envs([("CONTRACT", "kept")])).await?;
    probe.start(&id).await?;
    Ok(id)
}

async fn pod_with_shell(probe: &Probe<'_>) -> Verdict<Pod> {
    probe.needs_shell()?;
    Ok(probe.pod("pod").await?)
}

async fn until_exited(probe: &Probe<'_>, id: &str) -> Verdict<ContainerStatus> {
    let exited = || async {
        Ok(Some(probe.status(id).await?).filter(|s| s.state == ContainerState::Exited))
    };
    probe.until("the container to be reported as exited", exited).await
}

async fn on_disk<T: Send + 'static>(
    path: &str,
    work: fn(String) -> std::io::Result<T>,
) -> Verdict<T> {
    let owned = path.to_owned();
    let outcome = unblock_io(move || work(owned)).await;
    outcome.map_err(|error| Stop::Failed(format!("the log {path:?}: {error}")))
}

/// Waits until the log holds `text`, and returns all of it.
async fn until_logged(probe: &Probe<'_>, id: &str, text: &str) -> Verdict<Vec<u8>> {
    let path = probe.status(id).await?.log_path;
    let logged = || async {
        let log = on_disk(&path, std::fs::read).await?;
        Ok(String::from_utf8_lossy(&log).contains(text).then_some(log))
    };
    probe.until(&format!("{text:?} in the log"), logged).await
}

async fn exit_codes(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    for (code, reason) in [(0, reasons::COMPLETED), (42, reasons::ERROR)] {
        let id = run_script(probe, &pod, &format!("exit-{code}"), &format!("exit {code}")).await?;
        let status = until_exited(probe, &id).await?;
        ensure_eq!("the end", (status.exit_code, status.reason.as_str()), (code, reason));
    }
    Ok(())
}

async fn failed_start(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let config = probe.container_config(&pod, "app").with_command(["/no/such/program"]);
    // A runtime may notice at create, at start, or only when the process exits.
    let Ok(id) = probe.create_with(&pod, config).await else {
        return Ok(probe.create(&pod, "app").await.map(drop)?);
    };
    let status = match probe.start(&id).await {
        Ok(()) => until_exited(probe, &id).await?,
        Err(_) => probe.status(&id).await?,
    };
    ensure_eq!("the state", status.state, ContainerState::Exited);
    ensure!(status.exit_code != 0, "the exit code is 0");
    ensure!(status.finished_at > 0, "finished_at is not set");
    Ok(())
}

async fn stop_signal(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let id = run_script(probe, &pod, "app", &format!("trap 'exit 7' TERM; {LOOP}")).await?;
    until_logged(probe, &id, "ready").await?;
    probe.stop(&id, HOUR).await?;
    let status = probe.status(&id).await?;
    ensure_eq!("the end", (status.state, status.exit_code), (ContainerState::Exited, 7));
    Ok(())
}

async fn stop_grace(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let id = run_script(probe, &pod, "app", &format!("trap '' TERM; {LOOP}")).await?;
    until_logged(probe, &id, "ready").await?;
    let start = Instant::now();
    probe.stop(&id, 1).await?;
    let waited = start.elapsed();
    ensure!(waited >= Duration::from_millis(900), "a grace period of 1 s ended after {waited:?}");
    let status = probe.status(&id).await?;
    ensure_eq!("the end", (status.state, status.exit_code), (ContainerState::Exited, 137));
    Ok(())
}

async fn reads_during_stop(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let id = run_script(probe, &pod, "app", &format!("trap 'echo asked' TERM; {LOOP}")).await?;
    until_logged(probe, &id, "ready").await?;
    let patient_stop = async { Ok(probe.stop(&id, HOUR).await?) };
    let meanwhile = async {
        until_logged(probe, &id, "asked").await?;
        probe.pods(PodSandboxFilter::new()).await?;
        probe.containers(ContainerFilter::new()).await?;
        probe.pod_status(&pod.id).await?;
        ensure_eq!("the state", probe.status(&id).await?.state, ContainerState::Running);
        Ok(probe.stop(&id, 0).await?)
    };
    futures::future::try_join(patient_stop, meanwhile).await.map(drop)
}

async fn log_records(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let script = "x=0123456789; for i in 1 2 3 4 5 6 7 8 9 10 11 12; do x=$x$x; done; \
        echo $x; echo; echo ' out '; echo err >&2";
    let id = run_script(probe, &pod, "app", script).await?;
    until_exited(probe, &id).await?;
    until_logged(probe, &id, "err\n").await?;
    let log = until_logged(probe, &id, " out \n").await?;

    let mut stdout = Vec::new();
    let mut stderr = Vec::new();
    for line in log.split_inclusive(|&byte| byte == b'\n') {
        let record = Record::parse(line.strip_suffix(b"\n").unwrap_or(line));
        let record = record.map_err(|e| Stop::Failed(format!("a log line is no record: {e}")))?;
        let output = if record.stream == Stream::Stdout { &mut stdout } else { &mut stderr };
        output.extend_from_slice(record.content);
        output.extend((!record.partial).then_some(b'\n'));
    }
    let expected = format!("{}\n\n out \n", "0123456789".repeat(4096));
    ensure!(stdout == expected.as_bytes(), "the stdout records do not add up to the output");
    ensure_eq!("stderr", String::from_utf8_lossy(&stderr), "err\n");
    Ok(())
}

async fn reopen_log(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let script = "while :; do echo tick; sleep 0.1 || sleep 1; done";
    let id = run_script(probe, &pod, "app", script).await?;
    until_logged(probe, &id, "tick").await?;
    let path = probe.status(&id).await?.log_path;
    on_disk(&path, |path| std::fs::rename(&path, format!("{path}.1"))).await?;
    probe.call_ignoring_reply(ReopenContainerLogRequest::new().with_container_id(&id)).await?;
    until_logged(probe, &id, "tick").await.map(drop)
}

async fn exec(
    probe: &Probe<'_>,
    id: &str,
    cmd: &[&str],
    timeout: i64,
) -> Result<ExecSyncResponse, Error> {
    let request = ExecSyncRequest::new().with_container_id(id).with_timeout(timeout);
    probe.call(request.with_cmd(cmd.to_vec())).await
}

async fn exec_sync(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let id = run_script(probe, &pod, "app", LOOP).await?;
    let command = ["sh", "-c", "echo $CONTRACT; echo err >&2; exit 3"];
    let reply = optional(exec(probe, &id, &command, 0).await)?;
    ensure_eq!("stdout", String::from_utf8_lossy(&reply.stdout), "kept\n");
    ensure_eq!("stderr", String::from_utf8_lossy(&reply.stderr), "err\n");
    ensure_eq!("the exit code", reply.exit_code, 3);
    probe.stop(&id, 0).await?;
    refused("ExecSync in an exited container", exec(probe, &id, &command, 0).await).map(drop)
}

async fn exec_timeout(probe: &Probe<'_>) -> Verdict {
    let pod = pod_with_shell(probe).await?;
    let id = probe.running(&pod, "app").await?;
    let outcome = match exec(probe, &id, &["sleep", "3600"], 1).await {
        Err(error) if error.is_unimplemented() => return optional(Err(error)),
        outcome => outcome,
    };
    ensure_eq!("the error", refused("ExecSync past its timeout", outcome)?, ErrorKind::TimedOut);
    Ok(())
}
