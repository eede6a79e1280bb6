//! `kubectl exec`, `attach` and `port-forward`.
//!
//! The runtime gives a URL for each. The caller's upgrade is repeated there and the bytes are then
//! passed through, so the two ends agree on SPDY or WebSocket between themselves.

use std::io;

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use cri_api::Context;
use cri_api::v1::{AttachRequest, ExecRequest, PortForwardRequest};
use futures::FutureExt;
use http::header::{CONNECTION, HOST, UPGRADE};
use http::{Request, StatusCode, Uri};
use http_body_util::{BodyExt, Empty, Full, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use pod_runtime::cluster::ClusterPod;
use pod_runtime::spec::PodExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::request::{
    Action, HttpError, Query, Relay, Route, bare_id, confirm_owner, container_status,
};
use crate::serve::{HANDSHAKE_TIMEOUT, Reply};

/// The most that is read of the runtime's response when it declines an upgrade.
const MAX_ERROR_BYTES: usize = 64 << 10;

pub(super) async fn open(
    runtime: &cri_client::Client,
    route: &Route<'_>,
    pod: &ClusterPod,
    query: &Query,
    request: Request<Incoming>,
) -> Result<(Reply, Option<Relay>), HttpError> {
    if !request.headers().contains_key(UPGRADE) {
        return Err(HttpError::bad_request("this needs an upgrade to SPDY/3.1 or WebSocket"));
    }
    let url = stream_url(runtime, route, pod, query).await?;
    let upgraded = timeout(HANDSHAKE_TIMEOUT, upgrade(&url, request)).await;
    // The URL is a credential, so it stays out of the message.
    upgraded.map_err(anyhow::Error::from).flatten().map_err(|error| {
        HttpError(
            StatusCode::BAD_GATEWAY,
            format!("cannot reach the runtime's streaming server: {error:#}"),
        )
    })
}

async fn stream_url(
    runtime: &cri_client::Client,
    route: &Route<'_>,
    pod: &ClusterPod,
    query: &Query,
) -> Result<String, HttpError> {
    let cx = Context::new().with_timeout(HANDSHAKE_TIMEOUT);
    if route.action == Action::PortForward {
        let ports = query.values::<u16>("port")?.into_iter().map(i32::from);
        let sandboxes = runtime.sandboxes().ready().pod_uid(pod.pod.uid()).await?;
        let sandbox = sandboxes.into_iter().max_by_key(|sandbox| sandbox.attempt);
        let sandbox = sandbox.ok_or(HttpError::bad_request("the pod is not running"))?;
        let request = PortForwardRequest::new().with_pod_sandbox_id(sandbox.id).with_port(ports);
        return Ok(runtime.raw().port_forward(&cx, request).await?.url);
    }
    let status = container_status(pod, route.container)?;
    let is_running = status.state.as_ref().is_some_and(|state| state.running.is_some());
    let stopped = || HttpError::bad_request(format!("container {:?} is not running", status.name));
    let id = bare_id(&status.container_id).filter(|_| is_running).ok_or_else(stopped)?;
    confirm_owner(runtime, pod.pod.uid(), id).await?;
    let stdin = query.flag("input");
    let stdout = query.flag("output");
    let tty = query.flag("tty");
    // With a terminal, stderr is merged into stdout, and the CRI forbids asking for both.
    let stderr = query.flag("error") && !tty;
    if route.action == Action::Attach {
        let request = AttachRequest::new().with_container_id(id).with_tty(tty);
        let request = request.with_stdin(stdin).with_stdout(stdout).with_stderr(stderr);
        return Ok(runtime.raw().attach(&cx, request).await?.url);
    }
    let request =
        ExecRequest::new().with_container_id(id).with_cmd(query.all("command")).with_tty(tty);
    let request = request.with_stdin(stdin).with_stdout(stdout).with_stderr(stderr);
    Ok(runtime.raw().exec(&cx, request).await?.url)
}

async fn upgrade(url: &str, mut request: Request<Incoming>) -> Result<(Reply, Option<Relay>)> {
    // Some runtimes leave the scheme out.
    let url: Uri = if url.starts_with("//") { format!("http:{url}").parse() } else { url.parse() }?;
    ensure!(url.scheme_str() == Some("http"), "only plain HTTP is supported");
    let authority = url.authority().context("its URL has no host")?;
    let host = authority.host().trim_matches(['[', ']']);
    let tcp = TcpStream::connect((host, authority.port_u16().unwrap_or(80))).await?;
    tcp.set_nodelay(true)?;

    let path = url.path_and_query().map_or("/", |path| path.as_str());
    let mut forward =
        Request::builder().method(request.method()).uri(path).header(HOST, authority.as_str());
    for (name, value) in request.headers() {
        let negotiates =
            ["sec-websocket-", "x-stream-"].iter().any(|it| name.as_str().starts_with(it));
        if negotiates || name == CONNECTION || name == UPGRADE {
            forward = forward.header(name, value);
        }
    }
    let forward = forward.body(Empty::<Bytes>::new())?;
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(tcp)).await?;
    let exchange = async move {
        let mut response = sender.send_request(forward).await?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let (head, body) = response.into_parts();
            let body = Limited::new(body, MAX_ERROR_BYTES).collect().await;
            let body = Full::new(body.map_err(anyhow::Error::from_boxed)?.to_bytes());
            return Ok((
                Reply::from_parts(head, body.map_err(io::Error::other).boxed_unsync()),
                None,
            ));
        }
        let mut runtime = TokioIo::new(hyper::upgrade::on(&mut response).await?);
        let caller = hyper::upgrade::on(&mut request);
        let relay = async move {
            tokio::io::copy_bidirectional(&mut TokioIo::new(caller.await?), &mut runtime).await?;
            Ok(())
        };
        Ok((response.map(|_| Default::default()), Some(relay.boxed())))
    };
    tokio::join!(exchange, connection.with_upgrades()).0
}
