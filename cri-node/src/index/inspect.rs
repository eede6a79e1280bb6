//! Finding the first process of a container or sandbox that has started.

use std::time::{Duration, SystemTime};

use cri_client::cri_api::time::from_nanos;
use cri_client::{Client, Error, ErrorKind, Result};
use pleg::Subject;

use super::host::{Host, Process, ids_in};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How far a process's start may be from the times that its runtime reports.
const START_TOLERANCE: Duration = Duration::from_secs(5);

/// What `/proc` said about a container's first process. The process was still alive after all of it
/// had been read.
#[derive(Clone, Debug)]
pub(super) struct FirstProcess {
    pub process: Process,
    pub started_at: SystemTime,
    pub seen_at: SystemTime,
    /// The container's own cgroup in each hierarchy. Empty if the runtime makes none.
    pub cgroups: Vec<String>,
    /// `None` if it is the host's.
    pub network_namespace: Option<u64>,
}

/// Gives `None` if there is no process to be found, and an error if it is worth asking again.
pub(super) async fn inspect(
    client: &Client,
    host: &Host,
    subject: &Subject,
) -> Result<Option<FirstProcess>> {
    let Some(pid) = first_pid(client, subject).await? else { return Ok(None) };
    let host = host.clone();
    let id = subject.id().to_owned();
    let first_process = tokio::task::spawn_blocking(move || read_proc(&host, pid, &id)).await;
    let first_process = first_process
        .map_err(|error| Error::caused_by(ErrorKind::Internal, "reading /proc", error))?;
    let Some(first_process) = first_process else { return Ok(None) };
    // The PID may have passed to another process since the runtime looked, or be one of another PID
    // namespace. A cgroup named after the container rules out both. Without one, the process must
    // have started when the container did, and the runtime must still report it.
    let is_verified = !first_process.cgroups.is_empty()
        || (started_with(subject, first_process.started_at)
            && first_pid(client, subject).await? == Some(pid));
    Ok(is_verified.then_some(first_process))
}

async fn first_pid(client: &Client, subject: &Subject) -> Result<Option<u32>> {
    let client = client.with_timeout(CALL_TIMEOUT);
    let pid = match subject {
        Subject::Sandbox(sandbox) => client.sandbox_pid(&sandbox.id).await,
        _ => client.container_pid(subject.id()).await,
    };
    pid.map(Some).or_else(|error| match error.kind() {
        ErrorKind::NotFound
        | ErrorKind::FailedPrecondition
        | ErrorKind::Unimplemented
        | ErrorKind::MalformedReply => Ok(None),
        _ => Err(error),
    })
}

fn read_proc(host: &Host, pid: u32, id: &str) -> Option<FirstProcess> {
    let (process, _) = host.process(pid)?;
    let seen_at = SystemTime::now();
    let paths = host.cgroups(pid)?;
    let own = paths.iter().filter_map(|path| ids_in(path).find(|(word, _)| *word == id));
    let mut cgroups: Vec<String> = own.map(|(_, cgroup)| cgroup.into()).collect();
    cgroups.sort();
    cgroups.dedup();
    let network_namespace =
        host.network_namespace(pid).filter(|&own| Some(own) != host.network_namespace(1));
    let started_at = process.started_at()?;
    host.is_alive(process).then_some(FirstProcess {
        process,
        started_at,
        seen_at,
        cgroups,
        network_namespace,
    })
}

fn started_with(subject: &Subject, process_start: SystemTime) -> bool {
    let (created_at, started_at) = match subject {
        Subject::Container(container) => (container.status.created_at, container.status.started_at),
        Subject::Sandbox(sandbox) => (sandbox.status.created_at, sandbox.status.created_at),
        _ => return false,
    };
    from_nanos(created_at).is_some_and(|created| process_start + START_TOLERANCE >= created)
        && from_nanos(started_at).is_some_and(|started| process_start <= started + START_TOLERANCE)
}
