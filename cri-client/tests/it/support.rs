//! A server that sends whatever a test scripts, and a runtime made from a closure.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{BufMut, Bytes};
use cri_api::rpc::{Request, Response, Rpc};
use cri_api::{Context, ImageService, Message, Result, RuntimeService, async_trait, v1};
use cri_client::{Builder, Client};
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Notify;
use tokio::task::{JoinHandle, JoinSet};

/// What the server does next in a call.
#[derive(Clone)]
pub enum Step {
    Data(Bytes),
    Status(u32, &'static str),
    /// A status with details that are not base64.
    BadDetails(u32),
    /// Ends the stream with no trailers.
    End,
    Reset(h2::Reason),
    /// Answers with this HTTP status and no gRPC.
    Http(u16),
    /// Closes the whole connection.
    Disconnect,
    Until(Arc<Notify>),
    /// Does nothing until the client cancels.
    Hang,
}

pub const OK: Step = Step::Status(0, "");
pub const UNIMPLEMENTED: Step = Step::Status(12, "unknown method");

pub fn framed(message: &[u8]) -> Step {
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.put_slice(message);
    Step::Data(frame.into())
}

pub fn message(message: impl Message) -> Step {
    framed(&message.to_bytes())
}

pub fn reply(reply: impl Message) -> Vec<Step> {
    vec![message(reply), OK]
}

pub fn version() -> v1::VersionResponse {
    v1::VersionResponse::new()
        .with_version("0.1.0")
        .with_runtime_name("scripted")
        .with_runtime_version("1.0")
        .with_runtime_api_version("v1")
}

pub fn container_status(state: v1::ContainerState) -> v1::ContainerStatus {
    v1::ContainerStatus::new()
        .with_id("c")
        .with_metadata(v1::ContainerMetadata::new().with_name("app"))
        .with_state(state)
        .with_created_at(1)
        .with_image("busybox")
        .with_image_ref("sha256:1")
}

/// A call as the server saw it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub request: Request,
    pub authority: String,
    pub headers: HeaderMap,
    pub timeout: Option<Duration>,
    pub cancelled: bool,
}

/// Gets the RPC, and how many calls of it came before.
type Script = Arc<dyn Fn(Option<Rpc>, usize) -> Vec<Step> + Send + Sync>;
type Log = Arc<Mutex<Vec<Seen>>>;

pub struct Scripted {
    pub socket: PathBuf,
    script: Script,
    seen: Log,
    task: JoinHandle<()>,
    _dir: Option<tempfile::TempDir>,
}

impl Scripted {
    pub fn start(script: impl Fn(Option<Rpc>, usize) -> Vec<Step> + Send + Sync + 'static) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut server = Self::start_at(&dir.path().join("cri.sock"), script);
        server._dir = Some(dir);
        server
    }

    pub fn start_at(
        socket: &Path,
        script: impl Fn(Option<Rpc>, usize) -> Vec<Step> + Send + Sync + 'static,
    ) -> Self {
        let script: Script = Arc::new(script);
        let seen = Log::default();
        std::fs::create_dir_all(socket.parent().unwrap()).unwrap();
        Self {
            task: listen(socket, &script, &seen),
            socket: socket.into(),
            script,
            seen,
            _dir: None,
        }
    }

    /// Answers `Version` properly, and everything else with these steps.
    pub fn answering(steps: Vec<Step>) -> Self {
        Self::start(
            move |rpc, _| if rpc == Some(Rpc::Version) { reply(version()) } else { steps.clone() },
        )
    }

    pub fn builder(&self) -> Builder {
        Client::builder(&self.socket)
    }

    pub fn client(&self) -> Client {
        self.builder().connect_lazy().unwrap()
    }

    pub fn channel(&self) -> tonic::transport::Channel {
        let url = format!("unix://{}", self.socket.display());
        tonic::transport::Endpoint::try_from(url).unwrap().connect_lazy()
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    pub fn calls(&self) -> Vec<Rpc> {
        self.seen().iter().filter_map(|seen| seen.request.rpc()).collect()
    }

    /// Cuts every connection and leaves the socket file behind, as a crash does.
    pub async fn crash(&mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }

    pub fn restart(&mut self) {
        std::fs::remove_file(&self.socket).unwrap();
        self.task = listen(&self.socket, &self.script, &self.seen);
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn listen(socket: &Path, script: &Script, seen: &Log) -> JoinHandle<()> {
    let listener = UnixListener::bind(socket).unwrap();
    let script = script.clone();
    let seen = seen.clone();
    tokio::spawn(async move {
        let mut connections = futures::stream::FuturesUnordered::new();
        loop {
            tokio::select! {
                Ok((stream, _)) = listener.accept() => connections.push(serve(stream, script.clone(), seen.clone())),
                Some(()) = futures::StreamExt::next(&mut connections) => {}
            }
        }
    })
}

async fn serve(stream: UnixStream, script: Script, seen: Log) {
    let Ok(mut connection) = h2::server::handshake(stream).await else { return };
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            call = connection.accept() => match call {
                Some(Ok((request, respond))) => drop(calls.spawn(answer(request, respond, script.clone(), seen.clone()))),
                _ => return,
            },
            Some(Ok(Some(Step::Disconnect))) = calls.join_next() => return,
        }
    }
}

fn parse_timeout(header: &HeaderValue) -> Duration {
    let (count, unit) = header.to_str().unwrap().split_at(header.len() - 1);
    let nanos =
        [("n", 1), ("u", 1_000), ("m", 1_000_000), ("S", 1_000_000_000), ("M", 60_000_000_000)]
            .iter()
            .find(|(name, _)| *name == unit)
            .unwrap()
            .1;
    Duration::from_nanos(count.parse::<u64>().unwrap() * nanos)
}

async fn answer(
    request: http::Request<h2::RecvStream>,
    mut respond: SendResponse<Bytes>,
    script: Script,
    seen: Log,
) -> Option<Step> {
    let (head, mut body) = request.into_parts();
    let mut frame = Vec::new();
    while let Some(data) = body.data().await {
        frame.extend(data.ok()?);
    }
    let request = Request::decode(head.uri.path(), frame.split_off(5).into()).unwrap();
    let rpc = request.rpc();
    let (index, earlier) = {
        let mut seen = seen.lock().unwrap();
        let earlier = seen.iter().filter(|seen| seen.request.rpc() == rpc).count();
        let authority = head.uri.authority()?.to_string();
        let timeout = head.headers.get("grpc-timeout");
        seen.push(Seen {
            request,
            authority,
            headers: head.headers.clone(),
            timeout: timeout.map(parse_timeout),
            cancelled: false,
        });
        (seen.len() - 1, earlier)
    };
    let headers =
        || http::Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    // Like a Go server, it sends no headers until it has something to say.
    let mut stream = None;
    for step in script(rpc, earlier) {
        if matches!(step, Step::Data(_) | Step::End) && stream.is_none() {
            stream = Some(respond.send_response(headers(), false).ok()?);
        }
        match (step, &mut stream) {
            (Step::Data(data), stream) => stream.as_mut()?.send_data(data, false).ok()?,
            (Step::End, stream) => stream.as_mut()?.send_data(Bytes::new(), true).ok()?,
            (step @ (Step::Status(..) | Step::BadDetails(_)), stream) => {
                let mut status = HeaderMap::new();
                let (code, name, text) = match step {
                    Step::Status(code, text) => (code, "grpc-message", text),
                    Step::BadDetails(code) => (code, "grpc-status-details-bin", "!"),
                    _ => unreachable!(),
                };
                status.insert("grpc-status", code.into());
                status.insert(name, HeaderValue::from_static(text));
                match stream {
                    Some(stream) => stream.send_trailers(status).ok()?,
                    None => {
                        let mut response = headers();
                        response.headers_mut().extend(status);
                        respond.send_response(response, true).ok()?;
                    }
                }
            }
            (Step::Reset(reason), _) => {
                // Lets the data go out first.
                tokio::time::sleep(Duration::from_millis(10)).await;
                respond.send_reset(reason);
            }
            (Step::Http(code), _) => {
                respond
                    .send_response(http::Response::builder().status(code).body(()).unwrap(), true)
                    .ok()?;
            }
            (Step::Disconnect, _) => {
                tokio::time::sleep(Duration::from_millis(10)).await;
                // The handles must not reset the stream before the connection is gone.
                std::mem::forget((respond, stream));
                return Some(Step::Disconnect);
            }
            (Step::Until(signal), _) => signal.notified().await,
            (Step::Hang, stream) => {
                let reason = std::future::poll_fn(|cx| match stream {
                    Some(stream) => stream.poll_reset(cx),
                    None => respond.poll_reset(cx),
                });
                let cancelled = reason.await.ok()? == h2::Reason::CANCEL;
                seen.lock().unwrap()[index].cancelled = cancelled;
            }
        }
    }
    None
}

/// A runtime in this process. A closure that returns `None` hangs the call.
pub struct Stub<F>(pub F);

impl<F: Fn(Request) -> Option<Result<Response>> + Send + Sync + 'static> Stub<F> {
    pub fn client(answer: F) -> Client {
        Client::from_service(Self(answer))
    }
}

#[async_trait]
impl<F: Fn(Request) -> Option<Result<Response>> + Send + Sync> RuntimeService for Stub<F> {
    async fn runtime_fallback(&self, _: &Context, request: Request) -> Result<Response> {
        let Some(result) = self.0(request) else { return std::future::pending().await };
        result
    }
}

#[async_trait]
impl<F: Fn(Request) -> Option<Result<Response>> + Send + Sync> ImageService for Stub<F> {
    async fn image_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        self.runtime_fallback(cx, request).await
    }
}

/// Fails a test that would otherwise hang.
pub async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it never happened")
}

pub async fn until(mut condition: impl FnMut() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}
