//! Between containers, their pods and the host's processes.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use cri_api::rpc::Rpc;
use cri_api::v1::{self, ContainerState};
use cri_api::{ContainerId, Context, Error, ErrorKind, Result, SandboxId};
use futures::{StreamExt, TryStreamExt};

use crate::client::Client;
use crate::host::{Host, file_error, unblock};
use crate::types::{Container, PodIdentity};

const CONCURRENT_INSPECTIONS: usize = 8;
/// Far deeper than any real process tree. It ends the walk if reused PIDs make the parents form a
/// cycle.
const MAX_ANCESTORS: usize = 1024;

/// # Processes and pods
impl Client {
    /// The host PID of a running container's first process.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let root = format!("/proc/{}/root", cri.container_pid("4f2a").await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `FailedPrecondition` if the container does not run, and `Unimplemented` if the runtime's
    /// verbose status holds no PID.
    pub async fn container_pid(&self, id: impl Into<ContainerId>) -> Result<u32> {
        let id = id.into();
        let request =
            v1::ContainerStatusRequest::new().with_container_id(id.as_str()).with_verbose(true);
        let reply = self.raw().container_status(&Context::new(), request).await?;
        self.check(Rpc::ContainerStatus, || {
            match reply.status.ok_or_else(|| crate::types::missing("status"))?.state {
                ContainerState::Running => pid_in(&reply.info),
                // Some runtimes go on reporting the PID, which by now may be another process's.
                state => Err(Error::failed_precondition(format!(
                    "container {id} is not running but {state:?}"
                ))),
            }
        })
    }

    /// The host PID of the process that holds a ready sandbox's namespaces.
    ///
    /// # Errors
    ///
    /// `FailedPrecondition` if the sandbox is not ready, and `Unimplemented` if the runtime has no
    /// such process or does not tell.
    pub async fn sandbox_pid(&self, id: impl Into<SandboxId>) -> Result<u32> {
        let id = id.into();
        let request =
            v1::PodSandboxStatusRequest::new().with_pod_sandbox_id(id.as_str()).with_verbose(true);
        let reply = self.raw().pod_sandbox_status(&Context::new(), request).await?;
        self.check(Rpc::PodSandboxStatus, || {
            match reply.status.ok_or_else(|| crate::types::missing("status"))?.state {
                v1::PodSandboxState::Ready => pid_in(&reply.info),
                _ => Err(Error::failed_precondition(format!("sandbox {id} is not ready"))),
            }
        })
    }

    /// The pod of a container, from its sandbox's metadata, or `NotFound`.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let pod = cri.container_pod("4f2a").await?;
    /// println!("{} in {}", pod.name, pod.namespace);
    /// # Ok(()) }
    /// ```
    pub async fn container_pod(&self, id: impl Into<ContainerId>) -> Result<PodIdentity> {
        let id = id.into();
        let container = self.find_container(&id).await?;
        let absent = || {
            self.annotate(
                Rpc::ListContainers,
                Error::not_found(format!("no container {:?}", id.as_str())),
            )
        };
        Ok(self.sandbox_status(container.ok_or_else(absent)?.sandbox_id).await?.pod)
    }

    /// The container that a host process is in, or `None` if it is in none of this runtime's.
    ///
    /// This reads the container's id from the process's cgroup. Failing that, as with a runtime that
    /// makes no cgroups, it looks for a running container's first process among the process's
    /// ancestors, which takes one call per container. It needs Linux, and the host's `/proc`.
    /// For many lookups, use the `ProcessIndex` of the crate `cri-node`, which makes no calls.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// match cri.container_of_pid(4711).await? {
    ///     Some(container) => println!("{} of {:?}", container.name, container.pod()),
    ///     None => println!("a process of the host"),
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `NotFound` if there is no such process.
    pub async fn container_of_pid(&self, pid: u32) -> Result<Option<Container>> {
        let host = self.host().clone();
        let (cgroups, ancestors) = unblock(move || {
            Ok::<_, Error>((read_proc(&host, pid, "cgroup")?, ancestors(&host, pid)))
        })
        .await??;
        for id in ids_in_cgroups(&cgroups) {
            if let Some(container) = self.find_container(&id.into()).await? {
                return Ok(Some(container));
            }
        }
        let mut by_pid: HashMap<u32, Container> =
            futures::stream::iter(self.containers().running().await?)
                .map(|container| async move {
                    match self.container_pid(&container.id).await {
                        Ok(pid) => Ok(Some((pid, container))),
                        Err(error) => match error.kind() {
                            ErrorKind::NotFound
                            | ErrorKind::FailedPrecondition
                            | ErrorKind::Unimplemented => Ok(None),
                            _ => Err(error),
                        },
                    }
                })
                .buffer_unordered(CONCURRENT_INSPECTIONS)
                .try_filter_map(|found| std::future::ready(Ok(found)))
                .try_collect()
                .await?;
        Ok(ancestors.iter().find_map(|pid| by_pid.remove(pid)))
    }

    async fn find_container(&self, id: &ContainerId) -> Result<Option<Container>> {
        // An empty filter would match every container.
        if id.is_empty() {
            return Ok(None);
        }
        let mut found = self.containers().id(id).await?;
        found.retain(|container| container.id.starts_with(id.as_str()));
        if found.len() > 1 {
            return Err(Error::invalid_argument(format!(
                "{} containers have an id that starts with {id}",
                found.len()
            )));
        }
        Ok(found.pop())
    }
}

/// containerd, CRI-O and cri-dockerd put a JSON object with `pid` under the key `info`. Early
/// versions of CRI-O had a key `pid` instead.
fn pid_in(info: &BTreeMap<String, String>) -> Result<u32> {
    #[derive(serde::Deserialize)]
    struct Verbose {
        pid: Option<u32>,
    }
    let nested = info.get("info").map(|json| serde_json::from_str::<Verbose>(json)).transpose();
    // The parser's own message could quote the JSON, which holds the container's environment.
    let nested = nested.map_err(|_| {
        Error::new(ErrorKind::MalformedReply, "`info` is not JSON with a numeric `pid`")
    })?;
    nested
        .and_then(|verbose| verbose.pid)
        .or_else(|| info.get("pid")?.trim_matches('"').parse().ok())
        .filter(|&pid| pid != 0)
        .ok_or_else(|| Error::unimplemented("the runtime's verbose status holds no PID"))
}

fn read_proc(host: &Host, pid: u32, file: &str) -> Result<String> {
    let path = host.resolve(&Path::new("/proc").join(pid.to_string()).join(file));
    let bytes = std::fs::read(&path).map_err(|error| file_error(&path, error))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A process and its ancestors, nearest first.
fn ancestors(host: &Host, pid: u32) -> Vec<u32> {
    let parent = |&pid: &u32| {
        // proc_pid_stat(5): `pid (comm) state ppid ...`. `comm` can hold spaces and parentheses.
        let stat = read_proc(host, pid, "stat").ok()?;
        stat.rsplit_once(')')?
            .1
            .split_whitespace()
            .nth(1)?
            .parse()
            .ok()
            .filter(|&parent| parent != 0)
    };
    std::iter::successors(Some(pid), parent).take(MAX_ANCESTORS).collect()
}

/// The container ids in `/proc/<pid>/cgroup`. The outermost comes first, because a container can
/// create a child cgroup and name it after another container.
fn ids_in_cgroups(cgroups: &str) -> Vec<&str> {
    // CRI-O puts conmon in `crio-conmon-<id>.scope`, which is not part of the container.
    let names =
        cgroups.lines().flat_map(|line| line.split('/')).filter(|name| !name.contains("conmon"));
    let mut ids = Vec::new();
    for id in names.flat_map(|name| name.split(['-', ':', '.'])) {
        if id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) && !ids.contains(&id) {
            ids.push(id);
        }
    }
    ids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pids_are_found_in_each_runtimes_layout() {
        let pid = |key: &str, value: &str| {
            pid_in(&[(key.into(), value.into())].into()).map_err(|error| error.kind())
        };
        let containerd =
            r#"{"sandboxID":"s","pid":41,"removing":false,"config":{"linux":{"pid":1}}}"#;
        let crio = r#"{"sandboxID":"s","pid":42,"runtimeSpec":{"process":{}},"privileged":false}"#;
        assert_eq!(pid("info", containerd), Ok(41));
        assert_eq!(pid("info", crio), Ok(42));
        assert_eq!(pid("info", r#"{"sandboxID":"s","pid":43}"#), Ok(43));
        assert_eq!(pid("pid", "44"), Ok(44));
        assert_eq!(pid("info", r#"{"pid":0}"#), Err(ErrorKind::Unimplemented));
        assert_eq!(pid("other", "{}"), Err(ErrorKind::Unimplemented));
        assert_eq!(pid("info", r#"{"pid":-1}"#), Err(ErrorKind::MalformedReply));
    }

    #[test]
    fn ids_are_found_under_each_cgroup_driver() {
        let a = "a".repeat(64);
        let b = "b".repeat(64);
        for cgroups in [
            format!(
                "4:memory:/kubepods/burstable/pod1-2/{a}\n3:cpu:/kubepods/burstable/pod1-2/{a}\n"
            ),
            format!("0::/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{a}.scope\n"),
            format!("0::/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{a}\n"),
            format!("0::/kubepods.slice/crio-{a}.scope/container\n"),
            format!("0::/../../kubepods.slice/docker-{a}.scope\n"),
        ] {
            assert_eq!(ids_in_cgroups(&cgroups), [&a], "{cgroups}");
        }
        assert_eq!(ids_in_cgroups(&format!("0::/docker/{a}/kubepods/{b}")), [&a, &b]);
        assert!(
            ids_in_cgroups(&format!("0::/kubepods.slice/crio-conmon-{a}.scope\n1:cpu:/init.scope"))
                .is_empty()
        );
    }
}
