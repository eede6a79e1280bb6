//! The connection to Docker, and the calls that sandboxes and containers share.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bollard::models::{ContainerCreateBody, ContainerInspectResponse, ContainerState, SystemInfo};
use bollard::query_parameters::{
    CreateContainerOptions, KillContainerOptions, ListContainersOptions, RemoveContainerOptions,
};
use bollard::{API_DEFAULT_VERSION, ClientVersion, Docker};
use cri_api::{Endpoint, Error, ErrorKind, Result};
use examples_common::lock;
use tokio::sync::OnceCell;

use crate::error::{OrFail, optional, retryable};
use crate::waiters::Waiters;

/// Its value is the shim's root directory, so that several shims can share one Docker.
const OWNER_LABEL: &str = "docker-shim.owner";
/// The version of the way in which sandboxes and containers are laid out in Docker.
const FORMAT_LABEL: &str = "docker-shim.format";
const FORMAT: &str = "1";
const NAME_PREFIX: &str = "cri-";
/// Docker 25, the first that can make a read-only mount recursive or not as asked.
const OLDEST_API: ClientVersion = ClientVersion { major_version: 1, minor_version: 44 };
const CALL_TIMEOUT_SECONDS: u64 = 120;
const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
/// A container is inspected this often even with no event, since Docker may drop events when it is
/// overloaded.
const RECHECK: Duration = Duration::from_secs(30);

pub struct Engine {
    pub socket: Endpoint,
    pub waiters: Waiters,
    owner: String,
    session: Mutex<Option<Arc<Session>>>,
}

/// What is known of one run of the Docker daemon. It is negotiated again after a restart, which may
/// be an upgrade.
pub struct Session {
    pub api: Docker,
    pub info: SystemInfo,
    /// The directory of images and writable layers, once it has been looked for.
    pub layer_dir: OnceCell<PathBuf>,
}

/// The Docker name of a sandbox or container. Deriving it leaves the shim no state to keep.
pub fn docker_name(id: &str) -> String {
    format!("{NAME_PREFIX}{id}")
}

impl Engine {
    pub fn new(socket: Endpoint, root: &Path) -> Self {
        let owner = root.to_string_lossy().into_owned();
        Self { socket, waiters: Waiters::default(), owner, session: Mutex::default() }
    }

    pub async fn session(&self) -> Result<Arc<Session>> {
        if let Some(session) = lock(&self.session).clone() {
            return Ok(session);
        }
        let session = Arc::new(probe(self.negotiate()).await?);
        *lock(&self.session) = Some(session.clone());
        Ok(session)
    }

    pub async fn api(&self) -> Result<Docker> {
        Ok(self.session().await?.api.clone())
    }

    pub fn end_session(&self) {
        *lock(&self.session) = None;
    }

    async fn negotiate(&self) -> Result<Session> {
        let what = format!("cannot reach Docker at {}", self.socket);
        let unreachable = |error| Error::caused_by(ErrorKind::Unavailable, &what, error);
        let path = self.socket.path().to_string_lossy();
        let api = Docker::connect_with_unix(&path, CALL_TIMEOUT_SECONDS, API_DEFAULT_VERSION);
        let api = api.map_err(unreachable)?.negotiate_version().await.map_err(unreachable)?;
        let version = api.client_version();
        if version < OLDEST_API {
            let message = format!("Docker's API is {version}; {OLDEST_API} or later is needed");
            return Err(Error::unavailable(message));
        }
        // bollard leaves the version out of its URLs, which asks for the daemon's newest.
        let api = api.with_request_modifier(move |mut request| {
            if let Some(uri) = versioned(request.uri(), &version) {
                *request.uri_mut() = uri;
            }
            request
        });
        Ok(Session {
            info: api.info().await.map_err(unreachable)?,
            api,
            layer_dir: OnceCell::new(),
        })
    }

    pub async fn ping(&self) -> Result<()> {
        let api = self.api().await?;
        probe(async { api.ping().await.map(drop).or_fail("cannot reach Docker") }).await
    }

    /// Matches this shim's containers in lists and events.
    pub fn own_filter(&self) -> HashMap<String, Vec<String>> {
        HashMap::from([("label".into(), vec![format!("{OWNER_LABEL}={}", self.owner)])])
    }

    /// The sandbox and container ids that Docker has a container of this shim's for.
    pub async fn own_ids(&self) -> Result<Vec<String>> {
        let filters = Some(self.own_filter());
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let listed = self.api().await?.list_containers(Some(options)).await;
        let names = listed.or_fail("cannot list containers")?.into_iter().flat_map(|it| it.names);
        let id = |name: String| Some(name.strip_prefix('/')?.strip_prefix(NAME_PREFIX)?.into());
        Ok(names.flatten().filter_map(id).collect())
    }

    /// Whether a container that is not this shim's, even a stopped one, was made from the image.
    pub async fn others_use(&self, image_id: &str) -> Result<bool> {
        let filters = Some(HashMap::from([("ancestor".into(), vec![image_id.into()])]));
        let options = ListContainersOptions { all: true, filters, ..Default::default() };
        let listed = self.api().await?.list_containers(Some(options)).await;
        let mut users = listed.or_fail("cannot list containers")?.into_iter();
        Ok(users.any(|it| it.labels.unwrap_or_default().get(OWNER_LABEL) != Some(&self.owner)))
    }

    pub async fn create(&self, id: &str, mut body: ContainerCreateBody) -> Result<()> {
        let ours = [(OWNER_LABEL.into(), self.owner.clone()), (FORMAT_LABEL.into(), FORMAT.into())];
        body.labels.get_or_insert_default().extend(ours);
        let options = CreateContainerOptions { name: Some(docker_name(id)), ..Default::default() };
        let created = self.api().await?.create_container(Some(options), body).await;
        for warning in created.or_fail("Docker cannot create the container")?.warnings {
            tracing::warn!(id, warning, "Docker changed a setting");
        }
        Ok(())
    }

    /// Returns the state just after the start, which may already be the end.
    pub async fn start(&self, id: &str) -> Result<ContainerState> {
        let name = self.find(id).await?;
        let started = self.api().await?.start_container(&name, None).await;
        started.or_fail("Docker cannot start the container")?;
        self.state(id).await?.ok_or_else(gone)
    }

    /// `None` if Docker has no such container, or has one without this shim's label.
    async fn inspect(&self, id: &str) -> Result<Option<ContainerInspectResponse>> {
        let found = self.api().await?.inspect_container(&docker_name(id), None).await;
        let Some(found) = optional(found.or_fail("cannot inspect the container"))? else {
            return Ok(None);
        };
        let labels = found.config.as_ref().and_then(|config| config.labels.as_ref());
        Ok(labels.map_or(Ok(false), |labels| self.owns(labels))?.then_some(found))
    }

    /// Fails for a container that a newer shim made, so that nothing is done to it.
    fn owns(&self, labels: &HashMap<String, String>) -> Result<bool> {
        match labels.get(FORMAT_LABEL) {
            _ if labels.get(OWNER_LABEL) != Some(&self.owner) => Ok(false),
            Some(format) if format != FORMAT => Err(Error::failed_precondition(format!(
                "the container has format version {format}, and this shim knows only {FORMAT}"
            ))),
            _ => Ok(true),
        }
    }

    /// Docker's own id for one of this shim's containers. Whatever changes a container uses it.
    pub async fn find(&self, id: &str) -> Result<String> {
        self.inspect(id).await?.and_then(|found| found.id).ok_or_else(gone)
    }

    pub async fn state(&self, id: &str) -> Result<Option<ContainerState>> {
        Ok(self.inspect(id).await?.and_then(|found| found.state))
    }

    /// Waits until the container is not running. Every failure is worth another try.
    pub async fn ended(&self, id: &str) -> Result<Option<ContainerState>> {
        let waiter = self.waiters.register(&docker_name(id));
        loop {
            let notified = waiter.notified();
            let state = self.state(id).await.map_err(retryable)?;
            if !is_running(state.as_ref()) {
                return Ok(state);
            }
            let _ = tokio::time::timeout(RECHECK, notified).await;
        }
    }

    /// Succeeds if the container has already ended or gone.
    pub async fn kill(&self, id: &str, signal: i32) -> Result<()> {
        let Some(name) = optional(self.find(id).await)? else { return Ok(()) };
        let options = KillContainerOptions { signal: signal.to_string() };
        match self.api().await?.kill_container(&name, Some(options)).await {
            Ok(()) => Ok(()),
            Err(_) if !is_running(self.state(id).await?.as_ref()) => Ok(()),
            failure => failure.or_fail("cannot signal the container"),
        }
    }

    /// Kills it if need be, and takes its anonymous volumes with it.
    pub async fn remove(&self, id: &str) -> Result<()> {
        let Some(name) = optional(self.find(id).await)? else { return Ok(()) };
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let removed = self.api().await?.remove_container(&name, Some(options)).await;
        optional(removed.or_fail("cannot remove the container")).map(drop)
    }
}

pub fn is_running(state: Option<&ContainerState>) -> bool {
    state.is_some_and(|state| state.running == Some(true))
}

pub fn pid(state: &ContainerState) -> Option<u32> {
    u32::try_from(state.pid?).ok().filter(|pid| *pid > 0)
}

fn gone() -> Error {
    Error::not_found("Docker no longer has the container")
}

async fn probe<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PROBE_TIMEOUT, call).await;
    answer.unwrap_or_else(|_| Err(Error::unavailable("Docker does not answer")))
}

fn versioned(uri: &http::Uri, version: &ClientVersion) -> Option<http::Uri> {
    let prefix = format!("/v{version}");
    let path = uri.path_and_query()?.as_str();
    let path = format!("{prefix}{}", path.strip_prefix(&prefix).unwrap_or(path));
    let mut parts = uri.clone().into_parts();
    parts.path_and_query = Some(path.parse().ok()?);
    http::Uri::from_parts(parts).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_negotiated_version_is_in_each_url_once() {
        for given in ["unix://ab/events?since=1", "unix://ab/v1.44/events?since=1"] {
            let uri = versioned(&given.parse().unwrap(), &OLDEST_API).unwrap();
            assert_eq!(uri, "unix://ab/v1.44/events?since=1");
        }
    }

    #[test]
    fn version_one_keeps_its_names_and_a_newer_container_is_refused() {
        assert_eq!(docker_name("1f2e"), "cri-1f2e");
        let engine = Engine::new("/nonexistent.sock".parse().unwrap(), "/var/lib/a".as_ref());
        let owns = |owner: &str, format: &str| {
            let labels = [("docker-shim.owner", owner), ("docker-shim.format", format)];
            engine.owns(&labels.map(|(key, value)| (key.into(), value.into())).into())
        };
        assert!(owns("/var/lib/a", "1").unwrap() && !owns("/var/lib/b", "2").unwrap());
        assert!(owns("/var/lib/a", "2").unwrap_err().message().contains("version 2"));
    }
}
