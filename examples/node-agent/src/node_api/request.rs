//! Parses a request's path and query, and finds the container that it names.

use anyhow::Result;
use cri_api::ErrorKind;
use futures::future::BoxFuture;
use http::StatusCode;
use k8s_openapi::api::core::v1::ContainerStatus;
use pod_runtime::cluster::ClusterPod;

/// Carries an upgraded connection's bytes until either end closes.
pub(super) type Relay = BoxFuture<'static, Result<()>>;

/// The status and the text of an error response.
#[derive(Debug, PartialEq)]
pub(super) struct HttpError(pub StatusCode, pub String);

impl HttpError {
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }
}

impl From<cri_api::Error> for HttpError {
    fn from(error: cri_api::Error) -> Self {
        let status = match error.kind() {
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::InvalidArgument | ErrorKind::FailedPrecondition => StatusCode::BAD_REQUEST,
            ErrorKind::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            ErrorKind::Unimplemented => StatusCode::NOT_IMPLEMENTED,
            ErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.message().into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Action {
    Logs,
    Exec,
    Attach,
    PortForward,
}

#[derive(Debug, PartialEq)]
pub(super) struct Route<'a> {
    pub action: Action,
    pub namespace: &'a str,
    pub pod: &'a str,
    pub uid: Option<&'a str>,
    /// Empty for a port-forward.
    pub container: &'a str,
}

impl<'a> Route<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let parts: Vec<_> = path.split('/').collect();
        let ["", action, namespace, pod, ref rest @ ..] = parts[..] else { return None };
        let action = match action {
            "containerLogs" => Action::Logs,
            "exec" => Action::Exec,
            "attach" => Action::Attach,
            "portForward" => Action::PortForward,
            _ => return None,
        };
        let (uid, container) = match (action, rest) {
            (Action::PortForward, []) => (None, ""),
            (Action::PortForward, &[uid]) => (Some(uid), ""),
            (_, &[container]) => (None, container),
            (Action::Exec | Action::Attach, &[uid, container]) => (Some(uid), container),
            _ => return None,
        };
        Some(Self { action, namespace, pod, uid, container })
    }
}

pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    pub fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn flag(&self, name: &'static str) -> bool {
        self.all(name).next().is_some_and(|it| it != "0" && !it.eq_ignore_ascii_case("false"))
    }

    pub fn values<T: std::str::FromStr>(&self, name: &'static str) -> Result<Vec<T>, HttpError> {
        let parse = |value: &str| {
            value.parse().map_err(|_| HttpError::bad_request(format!("{name} cannot be {value:?}")))
        };
        self.all(name).flat_map(|values| values.split(',')).map(parse).collect()
    }

    pub fn value<T: std::str::FromStr>(&self, name: &'static str) -> Result<Option<T>, HttpError> {
        Ok(self.values(name)?.into_iter().next())
    }
}

pub(super) fn container_status<'a>(
    pod: &'a ClusterPod,
    name: &str,
) -> Result<&'a ContainerStatus, HttpError> {
    if pod.pod.containers().iter().all(|container| container.name() != name) {
        return Err(HttpError::not_found(format!("the pod has no container {name:?}")));
    }
    // Until its first sync after a restart of the agent, the API server's copy is the newest.
    let status = pod.status.as_deref().or(pod.pod.status.as_ref());
    let lists = status.into_iter().flat_map(|status| {
        [
            &status.container_statuses,
            &status.init_container_statuses,
            &status.ephemeral_container_statuses,
        ]
    });
    let found = lists.flatten().flatten().find(|status| status.name == name);
    found.ok_or_else(|| HttpError::bad_request(format!("container {name:?} is waiting to start")))
}

/// Checks that the container belongs to the pod. The id may come from a status in the API server,
/// which others can write, and must not lead into another pod's container.
pub(super) async fn confirm_owner(
    runtime: &cri_client::Client,
    uid: &str,
    id: &str,
) -> Result<(), HttpError> {
    let owner = runtime.container_status(id).await?.pod();
    match owner.is_some_and(|owner| owner.uid.as_str() == uid) {
        true => Ok(()),
        false => Err(HttpError::not_found(format!("the pod has no container with the id {id:?}"))),
    }
}

/// The runtime's id within a status's `runtime://id`.
pub(super) fn bare_id(id: &Option<String>) -> Option<&str> {
    id.as_deref()?.split_once("://").map(|(_, id)| id).filter(|id| !id.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_with_and_without_a_uid() {
        let read = |path| Route::parse(path).map(|it| (it.action, it.pod, it.uid, it.container));
        assert_eq!(read("/containerLogs/ns/web/app"), Some((Action::Logs, "web", None, "app")));
        assert_eq!(read("/exec/ns/web/u1/app"), Some((Action::Exec, "web", Some("u1"), "app")));
        assert_eq!(read("/attach/ns/web/app"), Some((Action::Attach, "web", None, "app")));
        assert_eq!(
            read("/portForward/ns/web/u1"),
            Some((Action::PortForward, "web", Some("u1"), ""))
        );
        for path in ["/", "*", "/exec/ns/web", "/containerLogs/ns/web/u1/app", "/run/ns/web/app"] {
            assert_eq!(read(path), None, "{path}");
        }
    }

    #[tokio::test]
    async fn a_status_cannot_lead_to_a_container_of_another_pod() {
        let fake = cri_server_kit::fake::FakeRuntime::new();
        let id = fake.add_container(&fake.add_pod("web").await, "app").await;
        let runtime = cri_client::Client::from_service(fake);
        assert_eq!(confirm_owner(&runtime, "web-uid", &id).await, Ok(()));
        let error = confirm_owner(&runtime, "other-uid", &id).await.unwrap_err();
        assert_eq!(error.0, StatusCode::NOT_FOUND);
    }

    #[test]
    fn queries_keep_arguments_whole_and_name_bad_values() {
        let query =
            Query::parse("command=sh&command=a%2Cb+%26&command=&tty=1&input=false&port=80,x");
        assert_eq!(query.all("command").collect::<Vec<_>>(), ["sh", "a,b &", ""]);
        assert!(query.flag("tty") && !query.flag("input") && !query.flag("error"));
        assert_eq!(
            query.values::<u16>("port"),
            Err(HttpError::bad_request("port cannot be \"x\""))
        );
    }
}
