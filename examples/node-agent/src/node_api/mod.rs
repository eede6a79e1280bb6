//! The node's own API, which the API server calls for `kubectl logs`, `exec`, `attach` and
//! `port-forward`, and monitoring tools for the reports.

mod access;
mod logs;
mod reports;
mod request;
mod settings;
mod streams;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use examples_common::lock;
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pod_runtime::cluster::Cluster;
use pod_runtime::spec::PodExt;
use pod_runtime::{Host, Pods};
use syncloop_core::Manager;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use self::access::{Access, Caller, Permission};
use self::reports::Report;
pub(super) use self::reports::Reports;
use self::request::{Action, HttpError, Query, Relay, Route, container_status};
pub(crate) use self::settings::Settings;
use crate::serve::{self, HANDSHAKE_TIMEOUT, Reply};

pub(super) struct NodeApi {
    settings: Settings,
    access: Access,
    cluster: Cluster,
    runtime: cri_client::Client,
    reports: Reports,
}

impl NodeApi {
    pub fn new(cluster: Cluster, pods: &Pods, reports: Reports, settings: Settings) -> Self {
        let access = Access::new(cluster.clone(), &pods.host().name, settings.policy.clone());
        Self { settings, access, cluster, runtime: pods.client().clone(), reports }
    }

    /// Binds the port, has the Node announce it, and returns the manager that serves it.
    pub async fn listen(self, host: &Host) -> Result<Manager> {
        let listener =
            bind(self.settings.address.unwrap_or(host.ip), self.settings.port, host).await?;
        let address = listener.local_addr()?;
        tracing::info!("serving the node API on https://{address}");
        self.cluster.set_kubelet_port(address.port());
        let api = Arc::new(self);
        Ok(serve::accept(listener, move |tcp| api.clone().serve(tcp)))
    }

    async fn serve(self: Arc<Self>, tcp: TcpStream) -> Result<()> {
        let connection = timeout(HANDSHAKE_TIMEOUT, self.cluster.accept_tls(tcp)).await??;
        let caller = connection.client_certificate.as_deref().map(Caller::of).transpose()?;
        let relay = Mutex::new(None);
        let api = &*self;
        let caller = caller.as_ref();
        let slot = &relay;
        serve::http(connection.stream, move |request| async move {
            let reply = match api.answer(caller, request).await {
                Ok((reply, relay)) => {
                    *lock(slot) = relay;
                    reply
                }
                Err(HttpError(status, message)) => serve::text(status, message),
            };
            let code = reply.status().as_u16().to_string();
            metrics::counter!("node_agent_node_api_requests_total", "code" => code).increment(1);
            reply
        })
        .await?;
        // The relay runs in the connection's own task, so that it counts against the connection
        // limit and ends when the server stops.
        let relay = lock(&relay).take();
        match relay {
            Some(relay) => relay.await,
            None => Ok(()),
        }
    }

    async fn answer(
        &self,
        certified: Option<&Caller>,
        request: Request<Incoming>,
    ) -> Result<(Reply, Option<Relay>), HttpError> {
        let uri = request.uri().clone();
        let query = Query::parse(uri.query().unwrap_or_default());
        let caller = &self.access.authenticate(certified, request.headers()).await?;
        if let Some(report) = Report::at(uri.path()).filter(|_| request.method() == Method::GET) {
            self.access.check_any(caller, report.subresources()).await?;
            return Ok((self.reports.serve(report, &query).await?, None));
        }
        let route = Route::parse(uri.path()).ok_or(HttpError::not_found("no such path"))?;
        if !self.settings.debugging_handlers {
            let message = "enableDebuggingHandlers is false on this node".into();
            return Err(HttpError(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        // A WebSocket upgrade is a GET. It still needs `create`, or the permission to read logs
        // would be enough to run commands.
        let verb = match (route.action, request.method()) {
            (Action::Logs, &Method::GET) => "get",
            (Action::Exec | Action::Attach | Action::PortForward, &Method::GET | &Method::POST) => {
                "create"
            }
            (_, method) => {
                return Err(HttpError(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("{method} is not served"),
                ));
            }
        };
        self.access.check(caller, Permission { verb, subresource: "proxy" }).await?;

        let pod = self.cluster.find_pod(route.namespace, route.pod);
        let pod = pod.filter(|pod| route.uid.is_none_or(|uid| uid == pod.pod.uid()));
        let missing = || HttpError::not_found(format!("pod {:?} is not on this node", route.pod));
        let pod = pod.ok_or_else(missing)?;
        if route.action == Action::Logs {
            let status = container_status(&pod, route.container)?;
            return Ok((logs::serve(&self.runtime, pod.pod.uid(), status, &query).await?, None));
        }
        tracing::debug!(user = caller.user, ?route, "opening a stream");
        streams::open(&self.runtime, &route, &pod, &query, request).await
    }
}

/// The kubelet is written in Go, where `0.0.0.0` listens on IPv6 as well. So on a node with an IPv6
/// address, it does here too.
async fn bind(ip: IpAddr, port: u16, host: &Host) -> Result<TcpListener> {
    let takes_both = ip == Ipv4Addr::UNSPECIFIED && host.ips().iter().any(IpAddr::is_ipv6);
    let address = SocketAddr::new(if takes_both { Ipv6Addr::UNSPECIFIED.into() } else { ip }, port);
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve the node API on {address}"))
}
