//! The node's own API, which the API server calls for `kubectl logs`, `exec`, `attach` and
//! `port-forward`, and monitoring tools for the reports.

mod access;
mod logs;
mod reports;
mod request;
mod rotation;
mod settings;
mod streams;
mod tls;
mod verifier;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use http::{Method, Request, StatusCode};
use hyper::body::Incoming;
use pod_runtime::Host;
use pod_runtime::spec::PodExt;
use syncloop_core::Manager;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use self::access::{Access, Caller, Right};
use self::reports::Report;
pub(super) use self::reports::Reports;
use self::request::{Action, Query, Refusal, Relay, Route, container_status};
pub(crate) use self::settings::Settings;
use self::tls::Tls;
use super::mirrors::Mirrors;
use super::node_view::NodeView;
use super::pods::Pods;
use crate::serve::{self, GREETING_TIMEOUT, Reply};
use crate::util::{lock, unblock};

pub(super) struct NodeApi {
    settings: Settings,
    access: Access,
    pods: Arc<Pods>,
    mirrors: Arc<Mirrors>,
    runtime: cri_client::Client,
    reports: Reports,
}

impl NodeApi {
    pub fn new(
        client: kube::Client,
        running: &pod_runtime::Pods,
        pods: Arc<Pods>,
        mirrors: Arc<Mirrors>,
        reports: Reports,
        settings: Settings,
    ) -> Self {
        Self {
            access: Access::new(client, &running.host().name, settings.policy.clone()),
            settings,
            pods,
            runtime: running.client().clone(),
            mirrors,
            reports,
        }
    }

    /// Returns the port, and the managers that serve it and keep its certificates.
    pub async fn listen(
        self,
        host: &Host,
        cert_dir: PathBuf,
        client: &kube::Client,
        node: &Arc<NodeView>,
    ) -> Result<(u16, Vec<(&'static str, Manager)>)> {
        let settings = self.settings.clone();
        let own_host = host.clone();
        let tls = Arc::new(unblock(move || Tls::open(settings, own_host, cert_dir)).await?);
        let listener =
            bind(self.settings.address.unwrap_or(host.ip), self.settings.port, host).await?;
        let address = listener.local_addr()?;
        tracing::info!("serving the node API on https://{address}");
        let mut managers = vec![("node-api-files", tls.clone().reload_manager())];
        if self.settings.bootstraps {
            managers.push((
                "serving-certificate",
                rotation::manager(tls.clone(), client.clone(), node.clone()),
            ));
        }
        let api = Arc::new(self);
        managers.push((
            "node-api",
            serve::accept(listener, move |tcp| api.clone().serve(tls.clone(), tcp)),
        ));
        Ok((address.port(), managers))
    }

    async fn serve(self: Arc<Self>, tls: Arc<Tls>, tcp: TcpStream) -> Result<()> {
        let tls = tls.acceptor().context("there is no certificate")?;
        let connection = timeout(GREETING_TIMEOUT, tls.accept(tcp)).await??;
        let chain = connection.get_ref().1.peer_certificates().unwrap_or_default();
        let caller = chain.first().map(|certificate| Caller::of(certificate)).transpose()?;
        let relay = Mutex::new(None);
        let (api, caller, slot) = (&*self, caller.as_ref(), &relay);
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
        certified: Option<&Caller>,
        request: Request<Incoming>,
    ) -> Result<(Reply, Option<Relay>), Refusal> {
        let uri = request.uri().clone();
        let query = Query::parse(uri.query().unwrap_or_default());
        let caller = &self.access.identify(certified, request.headers()).await?;
        if let Some(report) = Report::at(uri.path()).filter(|_| request.method() == Method::GET) {
            self.access.check_any(caller, report.subresources()).await?;
            return Ok((self.reports.serve(report, &query).await?, None));
        }
        let route = Route::parse(uri.path()).ok_or(Refusal::not_found("no such path"))?;
        if !self.settings.debugging_handlers {
            let message = "enableDebuggingHandlers is false on this node".into();
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, message));
        }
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
        self.access.check(caller, Right { verb, subresource: "proxy" }).await?;

        let pod = self.pods.find(route.namespace, route.pod);
        let pod = pod.or_else(|| self.mirrors.find(route.namespace, route.pod));
        let pod = pod.filter(|pod| route.uid.is_none_or(|uid| uid == pod.desired.pod.uid()));
        let missing = || Refusal::not_found(format!("pod {:?} is not on this node", route.pod));
        let pod = pod.ok_or_else(missing)?;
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

/// In Go, `0.0.0.0` means every address of both families.
async fn bind(ip: IpAddr, port: u16, host: &Host) -> Result<TcpListener> {
    let takes_both = ip == Ipv4Addr::UNSPECIFIED && host.ips().iter().any(IpAddr::is_ipv6);
    let address = SocketAddr::new(if takes_both { Ipv6Addr::UNSPECIFIED.into() } else { ip }, port);
    TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve the node API on {address}"))
}
