//! The node's own API, which the API server calls for `kubectl logs`, `exec`, `attach` and
//! `port-forward`.

mod access;
mod logs;
mod request;
mod streams;
mod tls;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pod_runtime::Host;
use pod_runtime::spec::PodExt;
use syncloop_core::Manager;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use self::access::{Access, Caller};
use self::request::{Action, Query, Refusal, Relay, Route, container_status};
use super::pods::Pods;
use crate::serve::{self, GREETING_TIMEOUT, Reply};
use crate::util::lock;

pub(super) const DEFAULT_PORT: u16 = 10250;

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
