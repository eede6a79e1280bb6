//! `Server`, driven by a bare HTTP/2 client that shares no code with it.

mod calls;
mod grpc;
mod lifecycle;
mod sockets;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use cri_api::grpc::tonic::{Code, Status};
use cri_api::rpc::{Encoded, Request, Response, Rpc};
use cri_api::v1::*;
use cri_api::{
    Context, ImageService, Message, ResponseStream, Result, RuntimeService, async_trait,
};
use cri_server_kit::Server;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinHandle;

/// A runtime whose `Version` does what its request says.
#[derive(Clone)]
struct Puppet {
    /// Gets a permit for each call that starts to wait.
    waiting: Arc<Semaphore>,
    /// Each permit lets one waiting call finish.
    go: Arc<Semaphore>,
    /// Gets a permit for each waiting call or event stream that ends or is dropped.
    ended: Arc<Semaphore>,
}

struct Ended(Arc<Semaphore>);

impl Drop for Ended {
    fn drop(&mut self) {
        self.0.add_permits(1);
    }
}

impl Puppet {
    fn new() -> Self {
        let signal = || Arc::new(Semaphore::new(0));
        Self { waiting: signal(), go: signal(), ended: signal() }
    }
}

#[async_trait]
impl RuntimeService for Puppet {
    async fn version(&self, cx: &Context, request: VersionRequest) -> Result<VersionResponse> {
        let answer = match request.version.as_str() {
            "panic" => panic!("secret"),
            "fail" => return Err(cri_api::Error::not_found("é 100%\n".repeat(10_000))),
            "peer" => format!("{:?}", cx.peer().map(|peer| (peer.uid, peer.gid, peer.pid))),
            "metadata" => format!("{:?} {cx:?}", cx.incoming_metadata().get_bytes("token-bin")),
            "deadline" => {
                let left = cx.deadline().map(|deadline| deadline - std::time::Instant::now());
                format!("{:?}", left.map(|left| left.as_secs().div_ceil(3600)))
            }
            "wait" => {
                let _ended = Ended(self.ended.clone());
                self.waiting.add_permits(1);
                take(&self.go, 1).await;
                "waited".into()
            }
            _ => request.version,
        };
        Ok(VersionResponse::new().with_version(answer))
    }

    fn encoded_reply(&self, _: &Context, request: &Request) -> Option<Encoded> {
        let wanted = matches!(request, Request::Version(it) if it.version == "shortcut");
        wanted.then(|| Encoded::Unary(VersionResponse::new().with_version("taken").to_bytes()))
    }

    /// One event, then silence.
    async fn get_container_events(
        &self,
        _: &Context,
        _: GetEventsRequest,
    ) -> Result<ResponseStream<ContainerEventResponse>> {
        let ended = Ended(self.ended.clone());
        let event = ContainerEventResponse::new().with_container_id("x".repeat(100_000));
        let events = futures::stream::iter([Ok(event)]).chain(futures::stream::pending());
        Ok(Box::pin(events.inspect(move |_| _ = &ended)))
    }

    /// One batch, then a panic.
    async fn stream_containers(
        &self,
        _: &Context,
        _: StreamContainersRequest,
    ) -> Result<ResponseStream<StreamContainersResponse>> {
        let batch = |n| if n == 0 { Ok(StreamContainersResponse::new()) } else { panic!("secret") };
        let numbers =
            futures::stream::iter(0..2).then(|n| tokio::task::yield_now().map(move |()| n));
        Ok(Box::pin(numbers.map(batch)))
    }

    /// Batches of 100 kB without end, each of which adds a permit to `waiting`.
    async fn stream_pod_sandboxes(
        &self,
        _: &Context,
        _: StreamPodSandboxesRequest,
    ) -> Result<ResponseStream<StreamPodSandboxesResponse>> {
        let ended = Ended(self.ended.clone());
        let made = self.waiting.clone();
        Ok(Box::pin(futures::stream::repeat_with(move || {
            let _held = &ended;
            made.add_permits(1);
            let sandbox = PodSandbox::new().with_id("x".repeat(100_000));
            Ok(StreamPodSandboxesResponse::new().with_pod_sandboxes([sandbox]))
        })))
    }

    /// Echoes a newer RPC twice.
    async fn runtime_fallback(&self, _: &Context, request: Request) -> Result<Response> {
        let Request::Unrecognized(raw) = request else {
            return Err(cri_api::Error::unimplemented("not here"));
        };
        let echo = [Ok(Bytes::from(raw.path().to_owned())), Ok(raw.body().clone())];
        Ok(Response::Unrecognized(Box::pin(futures::stream::iter(echo))))
    }
}

#[async_trait]
impl ImageService for Puppet {
    async fn list_images(&self, _: &Context, _: ListImagesRequest) -> Result<ListImagesResponse> {
        Ok(ListImagesResponse::new())
    }
}

async fn take(signal: &Semaphore, count: u32) {
    soon(signal.acquire_many(count)).await.unwrap().forget();
}

/// Turns a hang into a failure.
async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), work).await.expect("it hung")
}

struct Running {
    puppet: Puppet,
    path: PathBuf,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
    _dir: tempfile::TempDir,
}

async fn start(configure: impl FnOnce(Server) -> Server) -> Running {
    let (puppet, dir) = (Puppet::new(), tempfile::tempdir().unwrap());
    let path = dir.path().join("cri.sock");
    let server = configure(Server::new(puppet.clone())).bind(&path).await.unwrap();
    let (stop, stopped) = oneshot::channel();
    let task = tokio::spawn(server.serve(async { _ = stopped.await }));
    Running { puppet, path, stop, task, _dir: dir }
}

#[derive(Clone)]
struct Client(h2::client::SendRequest<Bytes>);

struct Pending {
    response: h2::client::ResponseFuture,
    request: h2::SendStream<Bytes>,
}

impl Client {
    async fn connect(path: &Path) -> Self {
        Self::over(tokio::net::UnixStream::connect(path).await.unwrap()).await
    }

    async fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let handshake = h2::client::Builder::new()
            .initial_connection_window_size(4 << 20)
            .max_header_list_size(16 << 10)
            .handshake(stream);
        let (client, connection) = handshake.await.unwrap();
        tokio::spawn(connection);
        Self(client)
    }

    async fn open(&self, path: &str, headers: &[(&str, &str)]) -> Pending {
        let mut request = http::Request::post(format!("http://localhost{path}"));
        for (name, value) in [("content-type", "application/grpc")].iter().chain(headers) {
            request = request.header(*name, *value);
        }
        let mut client = self.0.clone().ready().await.unwrap();
        let (response, request) = client.send_request(request.body(()).unwrap(), false).unwrap();
        Pending { response, request }
    }

    async fn send(&self, path: &str, headers: &[(&str, &str)], message: &[u8]) -> Pending {
        let mut pending = self.open(path, headers).await;
        // A server that refuses early may have closed the stream already.
        let _ = pending.request.send_data(framed(message), true);
        pending
    }

    async fn begin_version(&self, order: &str, headers: &[(&str, &str)]) -> Pending {
        let request = VersionRequest::new().with_version(order);
        self.send(Rpc::Version.path(), headers, &request.to_bytes()).await
    }

    async fn version(&self, order: &str) -> Result<String, Status> {
        self.begin_version(order, &[]).await.version().await
    }

    async fn code(&self, path: &str) -> Code {
        self.send(path, &[], &[]).await.finish().await.1.code()
    }
}

impl Pending {
    async fn version(self) -> Result<String, Status> {
        match self.finish().await {
            (messages, status) if status.code() == Code::Ok => {
                assert_eq!(messages.len(), 1);
                Ok(VersionResponse::from_bytes(&messages[0]).unwrap().version)
            }
            (_, status) => Err(status),
        }
    }

    async fn finish(self) -> (Vec<Bytes>, Status) {
        read_reply(soon(self.response).await.unwrap()).await
    }
}

async fn read_reply(response: http::Response<h2::RecvStream>) -> (Vec<Bytes>, Status) {
    let (head, mut body) = response.into_parts();
    if let Some(status) = Status::from_header_map(&head.headers) {
        return (Vec::new(), status);
    }
    let mut data = BytesMut::new();
    while let Some(chunk) = soon(body.data()).await {
        let chunk = chunk.unwrap();
        body.flow_control().release_capacity(chunk.len()).unwrap();
        data.extend_from_slice(&chunk);
    }
    let mut messages = Vec::new();
    while !data.is_empty() {
        assert_eq!(data.get_u8(), 0);
        let len = data.get_u32() as usize;
        messages.push(data.split_to(len).freeze());
    }
    (messages, Status::from_header_map(&body.trailers().await.unwrap().unwrap()).unwrap())
}

fn framed(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}
