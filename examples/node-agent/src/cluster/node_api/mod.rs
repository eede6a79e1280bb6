//! The node's own API, which the API server calls for `kubectl logs`, `exec`, `attach` and
//! `port-forward`.

mod access;
mod logs;
mod streams;
mod tls;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use cri_api::ErrorKind;
use futures::future::BoxFuture;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use k8s_openapi::api::core::v1::ContainerStatus;
use syncloop_core::Manager;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::access::{Access, Caller};
use super::pods::{Pods, Tracked};
use crate::host::Host;
use crate::lock;
use crate::serve::{self, GREETING_TIMEOUT, Reply};
use crate::spec::{PodExt, list};

pub(super) const DEFAULT_PORT: u16 = 10250;

/// Carries an upgraded connection's bytes until either end closes.
type Relay = BoxFuture<'static, Result<()>>;

/// A request that is not served, and what to tell its caller.
#[derive(Debug, PartialEq)]
struct Refusal(StatusCode, String);

impl Refusal {
    fn bad_request(message: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, message.into())
    }

    fn not_found(message: impl Into<String>) -> Self {
        Self(StatusCode::NOT_FOUND, message.into())
    }
}

impl From<cri_api::Error> for Refusal {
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
enum Action {
    Logs,
    Exec,
    Attach,
    PortForward,
}

#[derive(Debug, PartialEq)]
struct Route<'a> {
    action: Action,
    namespace: &'a str,
    pod: &'a str,
    uid: Option<&'a str>,
    /// Empty for a port-forward.
    container: &'a str,
}

impl<'a> Route<'a> {
    fn parse(path: &'a str) -> Option<Self> {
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

struct Query(Vec<(String, String)>);

impl Query {
    fn parse(query: &str) -> Self {
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    fn all(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn flag(&self, name: &'static str) -> bool {
        self.all(name).next().is_some_and(|it| it != "0" && !it.eq_ignore_ascii_case("false"))
    }

    fn values<T: std::str::FromStr>(&self, name: &'static str) -> Result<Vec<T>, Refusal> {
        let parse = |value: &str| {
            value.parse().map_err(|_| Refusal::bad_request(format!("{name} cannot be {value:?}")))
        };
        self.all(name).flat_map(|values| values.split(',')).map(parse).collect()
    }

    fn value<T: std::str::FromStr>(&self, name: &'static str) -> Result<Option<T>, Refusal> {
        Ok(self.values(name)?.into_iter().next())
    }
}

pub(super) struct NodeApi {
    access: Access,
    pods: Arc<Pods>,
    runtime: cri_client::Client,
}

impl NodeApi {
    pub fn new(
        client: kube::Client,
        host: &Host,
        pods: Arc<Pods>,
        runtime: cri_client::Client,
    ) -> Self {
        Self { access: Access::new(client, &host.name), pods, runtime }
    }

    /// Returns the port, and the manager that serves it.
    pub async fn listen(
        self,
        address: SocketAddr,
        client_ca: &Path,
        host: &Host,
    ) -> Result<(u16, Manager)> {
        let tls = tls::acceptor(client_ca, host)?;
        let listener = TcpListener::bind(address).await;
        let listener =
            listener.with_context(|| format!("cannot serve the node API on {address}"))?;
        let (api, address) = (Arc::new(self), listener.local_addr()?);
        tracing::info!("serving the node API on https://{address}");
        Ok((
            address.port(),
            serve::accept(listener, move |tcp| api.clone().serve(tls.clone(), tcp)),
        ))
    }

    async fn serve(self: Arc<Self>, tls: TlsAcceptor, tcp: TcpStream) -> Result<()> {
        let connection = timeout(GREETING_TIMEOUT, tls.accept(tcp)).await??;
        let chain = connection.get_ref().1.peer_certificates().unwrap_or_default();
        let caller = Caller::of(chain.first().context("the caller sent no certificate")?)?;
        let relay = Mutex::new(None);
        let (api, caller, slot) = (&*self, &caller, &relay);
        serve::http(connection, move |request| async move {
            let reply = match api.answer(caller, request).await {
                Ok((reply, relay)) => {
                    *lock(slot) = relay;
                    reply
                }
                Err(Refusal(status, message)) => serve::text(status, message),
            };
            let code = reply.status().as_u16().to_string();
            metrics::counter!("node_agent_node_api_requests_total", "code" => code).increment(1);
            reply
        })
        .await?;
        // The relay runs in the connection's task, so it counts as that connection and ends with it.
        let relay = lock(&relay).take();
        match relay {
            Some(relay) => relay.await,
            None => Ok(()),
        }
    }

    async fn answer(
        &self,
        caller: &Caller,
        request: Request<Incoming>,
    ) -> Result<(Reply, Option<Relay>), Refusal> {
        let uri = request.uri().clone();
        let route = Route::parse(uri.path()).ok_or(Refusal::not_found("no such path"))?;
        // A WebSocket comes as a GET, but the right to read must not be enough to run commands.
        let verb = match (route.action, request.method()) {
            (Action::Logs, &Method::GET) => "get",
            (Action::Exec | Action::Attach | Action::PortForward, &Method::GET | &Method::POST) => {
                "create"
            }
            (_, method) => {
                return Err(Refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("{method} is not served"),
                ));
            }
        };
        self.access.check(caller, verb).await?;

        let pod = self.pods.find(route.namespace, route.pod);
        let pod = pod.filter(|pod| route.uid.is_none_or(|uid| uid == pod.desired.pod.uid()));
        let missing = || Refusal::not_found(format!("pod {:?} is not on this node", route.pod));
        let (pod, query) =
            (pod.ok_or_else(missing)?, Query::parse(uri.query().unwrap_or_default()));
        if route.action == Action::Logs {
            let status = container_status(&pod, route.container)?;
            return Ok((
                logs::serve(&self.runtime, pod.desired.pod.uid(), status, &query).await?,
                None,
            ));
        }
        tracing::debug!(user = caller.user, ?route, "opening a stream");
        streams::open(&self.runtime, &route, &pod, &query, request).await
    }
}

fn container_status<'a>(pod: &'a Tracked, name: &str) -> Result<&'a ContainerStatus, Refusal> {
    if pod.desired.pod.members().iter().all(|member| member.name() != name) {
        return Err(Refusal::not_found(format!("the pod has no container {name:?}")));
    }
    // Until its first sync after a restart of the agent, the API server's copy is the newest.
    let status = pod.status.as_deref().or(pod.desired.pod.status.as_ref());
    let lists = status.into_iter().flat_map(|status| {
        [
            &status.container_statuses,
            &status.init_container_statuses,
            &status.ephemeral_container_statuses,
        ]
    });
    let found = lists.flat_map(list).find(|status| status.name == name);
    found.ok_or_else(|| Refusal::bad_request(format!("container {name:?} is waiting to start")))
}

/// A status can come from the API server, where others may write it, so its ids are not trusted.
async fn confirm_owner(runtime: &cri_client::Client, uid: &str, id: &str) -> Result<(), Refusal> {
    let owner = runtime.container_status(id).await?.pod();
    match owner.is_some_and(|owner| owner.uid.as_str() == uid) {
        true => Ok(()),
        false => Err(Refusal::not_found(format!("the pod has no container with the id {id:?}"))),
    }
}

/// The runtime's id within a status's `runtime://id`.
fn bare_id(id: &Option<String>) -> Option<&str> {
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
        let refusal = confirm_owner(&runtime, "other-uid", &id).await.unwrap_err();
        assert_eq!(refusal.0, StatusCode::NOT_FOUND);
    }

    #[test]
    fn queries_keep_arguments_whole_and_name_bad_values() {
        let query =
            Query::parse("command=sh&command=a%2Cb+%26&command=&tty=1&input=false&port=80,x");
        assert_eq!(query.all("command").collect::<Vec<_>>(), ["sh", "a,b &", ""]);
        assert!(query.flag("tty") && !query.flag("input") && !query.flag("error"));
        assert_eq!(query.values::<u16>("port"), Err(Refusal::bad_request("port cannot be \"x\"")));
    }
}
