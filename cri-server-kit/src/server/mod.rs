//! Serves any implementation of the CRI traits, on a Unix socket or on connections of your own.
//!
//! ```
//! use cri_server_kit::Server;
//!
//! async fn run(runtime: impl cri_api::Runtime + 'static) -> cri_api::Result<()> {
//!     let server = Server::new(runtime).bind("unix:///run/my-runtime.sock").await?;
//!     server.serve(std::future::pending()).await
//! }
//! ```

mod accept;
mod authority;
mod call;
mod connection;
pub mod grpc;
mod layer;
mod route;
mod services;
mod shared;
mod socket;
#[cfg(feature = "systemd")]
mod systemd;
mod telemetry;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use cri_api::rpc::{Response, Service};
use cri_api::{Endpoint, Error, ImageService, Result, Runtime, RuntimeService};
use futures::{Stream, StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

pub use self::layer::{Call, Next};
use self::services::Services;
use self::shared::{Limits, Shared};
use self::socket::{Access, Socket};

/// The kubelet's `maxMsgSize` and containerd's `DefaultMaxRecvMsgSize`.
const DEFAULT_MAX_MESSAGE_SIZE: usize = 16 << 20;
/// Keeps the count within what a semaphore and an HTTP/2 setting can hold.
const HIGHEST_CALL_LIMIT: usize = 1 << 24;

/// A CRI server that is not listening yet. Set its options, then [`bind`](Self::bind) it.
///
/// Each call runs in a task of its own, with the client's deadline, credentials and metadata in its
/// [`Context`](cri_api::Context). The handler's future is dropped when the client cancels or the
/// deadline passes, and a handler that panics fails only its own call.
#[must_use = "a server does nothing until it is bound and served"]
pub struct Server {
    service: Next,
    layers: Vec<Box<dyn FnOnce(Next) -> Next + Send>>,
    image_endpoint: Option<Result<Endpoint>>,
    access: Access,
    limits: Limits,
    shutdown_grace: Duration,
    services: Services,
    systemd: bool,
}

impl Server {
    /// Serves both services of `runtime`.
    pub fn new(runtime: impl Runtime + 'static) -> Self {
        let runtime = Arc::new(runtime);
        Self::with_service(Next::new(runtime.clone(), runtime))
    }

    /// Serves two separate implementations as one runtime.
    pub fn from_services(
        runtime: impl RuntimeService + 'static,
        images: impl ImageService + 'static,
    ) -> Self {
        Self::with_service(Next::new(Arc::new(runtime), Arc::new(images)))
    }

    fn with_service(service: Next) -> Self {
        Self {
            service,
            layers: Vec::new(),
            image_endpoint: None,
            access: Access { mode: 0o600, group: None },
            limits: Limits {
                request_size: DEFAULT_MAX_MESSAGE_SIZE,
                response_size: DEFAULT_MAX_MESSAGE_SIZE,
                concurrent_calls: 4096,
            },
            shutdown_grace: Duration::from_secs(10),
            services: Services::default(),
            systemd: false,
        }
    }

    /// Moves the image service to a socket of its own. By default one socket serves both.
    pub fn image_endpoint(mut self, endpoint: impl TryInto<Endpoint, Error: Into<Error>>) -> Self {
        self.image_endpoint = Some(endpoint.try_into().map_err(Into::into));
        self
    }

    /// Sets the socket's permission bits. The default is `0o600`, because whoever can connect to
    /// a runtime can run anything with its privileges.
    pub fn socket_mode(mut self, mode: u32) -> Self {
        self.access.mode = mode;
        self
    }

    /// Gives the socket to a group, for use with a mode such as `0o660`.
    pub fn socket_group(mut self, gid: u32) -> Self {
        self.access.group = Some(gid);
        self
    }

    /// Refuses larger requests with `ResourceExhausted`, without reading them. Default: 16 MiB.
    pub fn max_request_size(mut self, bytes: usize) -> Self {
        self.limits.request_size = bytes;
        self
    }

    /// Answers `ResourceExhausted` in place of a larger reply. In a stream the limit applies to
    /// each message. Default: 16 MiB, the most that the kubelet accepts.
    pub fn max_response_size(mut self, bytes: usize) -> Self {
        self.limits.response_size = bytes;
        self
    }

    /// Refuses a call with `ResourceExhausted` while this many, open streams included, are in
    /// progress over all connections. Default: 4096.
    pub fn max_concurrent_calls(mut self, calls: usize) -> Self {
        self.limits.concurrent_calls = calls.min(HIGHEST_CALL_LIMIT);
        self
    }

    /// Sets how long calls in progress may take to finish at shutdown. Default: 10 s.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Wraps both services in a tower layer, which sees each decoded [`Call`] and its reply.
    ///
    /// The layer added first is outermost. A [`cri_api::Error`] reaches the client unchanged;
    /// tower's timeout becomes `TimedOut`, its load shedding `ResourceExhausted`, and any other
    /// error `Internal`.
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: tower::Layer<Next> + Send + 'static,
        L::Service: tower::Service<Call, Response = Response> + Clone + Send + Sync + 'static,
        <L::Service as tower::Service<Call>>::Error: Into<Box<dyn std::error::Error + Send + Sync>>,
        <L::Service as tower::Service<Call>>::Future: Send + 'static,
    {
        self.layers.push(Box::new(move |inner| Next::erase(layer.layer(inner))));
        self
    }

    /// Works with systemd when started by it, and changes nothing otherwise.
    ///
    /// An inherited socket whose path is the endpoint's is used as it is and left in place at
    /// shutdown. `READY=1` and `STOPPING=1` go to `NOTIFY_SOCKET`. Binding removes `LISTEN_FDS` and
    /// `LISTEN_PID` from the environment, so bind before starting threads that call C's `getenv`.
    #[cfg(feature = "systemd")]
    pub fn systemd(mut self) -> Self {
        self.systemd = true;
        self
    }

    /// Creates the socket and any missing parent directories. Clients can connect from then on, and
    /// are answered once [`BoundServer::serve`] runs. A socket left by a dead server is replaced.
    ///
    /// # Errors
    ///
    /// `AlreadyExists` if a server is listening on the path or the path is not a socket;
    /// `InvalidArgument` for a bad endpoint or a service added twice; another kind if the socket
    /// cannot be made.
    pub async fn bind(
        mut self,
        endpoint: impl TryInto<Endpoint, Error: Into<Error>>,
    ) -> Result<BoundServer> {
        let endpoint = endpoint.try_into().map_err(Into::into)?;
        let image_endpoint =
            self.image_endpoint.take().transpose()?.filter(|e| e.path() != endpoint.path());
        let access = self.access;
        let shared = self.build().await?;
        let socket = Socket::open(endpoint, access, shared.systemd).await?;
        let image_socket = match image_endpoint {
            Some(endpoint) => Some(Socket::open(endpoint, access, shared.systemd).await?),
            None => None,
        };
        Ok(BoundServer { socket, image_socket, shared })
    }

    /// Serves the connections that `incoming` yields, in place of a socket: TCP, TLS, vsock or a
    /// serial port. Whoever gets a connection through controls the runtime.
    ///
    /// An error from `incoming`, such as a failed handshake, is logged and passed over. Serving
    /// ends [with `shutdown`](BoundServer::serve), or when `incoming` and all its connections have
    /// ended. Calls have a [peer](cri_api::Context::peer) if the connection is tokio's
    /// `UnixStream`.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if an [image endpoint](Self::image_endpoint) is set or a service added
    /// twice.
    pub async fn serve_with_incoming<Io>(
        self,
        incoming: impl Stream<Item = io::Result<Io>>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<()>
    where
        Io: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        if self.image_endpoint.is_some() {
            return Err(Error::invalid_argument("an image endpoint needs `Server::bind`"));
        }
        let accepted = incoming.filter_map(|accepted| async move {
            match accepted {
                Ok(io) => return Some(Ok((io, None))),
                Err(error) => socket::back_off(error).await,
            }
            None
        });
        accept::serve(self.build().await?, accepted, shutdown).await
    }

    async fn build(self) -> Result<Arc<Shared>> {
        let added = self.services.by_name().await?;
        Ok(Arc::new(Shared {
            service: self.layers.into_iter().rev().fold(self.service, |inner, wrap| wrap(inner)),
            added,
            limits: self.limits,
            call_slots: Arc::new(Semaphore::new(self.limits.concurrent_calls)),
            stopping: CancellationToken::new(),
            shutdown_grace: self.shutdown_grace,
            systemd: self.systemd,
        }))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server")
            .field("image_endpoint", &self.image_endpoint)
            .field("access", &self.access)
            .field("limits", &self.limits)
            .field("shutdown_grace", &self.shutdown_grace)
            .finish_non_exhaustive()
    }
}

/// A [`Server`] that holds its socket. Dropping it removes the socket.
#[must_use = "clients are not answered until the server is served"]
pub struct BoundServer {
    socket: Socket,
    image_socket: Option<Socket>,
    shared: Arc<Shared>,
}

impl BoundServer {
    /// Where the runtime service listens.
    pub fn endpoint(&self) -> &Endpoint {
        self.socket.endpoint()
    }

    /// Where the image service listens.
    pub fn image_endpoint(&self) -> &Endpoint {
        self.image_socket.as_ref().unwrap_or(&self.socket).endpoint()
    }

    /// Answers calls until `shutdown` completes.
    ///
    /// Then the socket is removed, event streams end with `Unavailable`, and other calls have the
    /// [grace period](Server::shutdown_grace) to finish. Dropping this future instead cuts every
    /// connection and drops every handler at once.
    ///
    /// # Errors
    ///
    /// Fails, after the same orderly shutdown, if the socket can no longer accept connections.
    /// Running out of descriptors is not such a failure: accepting resumes when some are free.
    pub async fn serve(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        tracing::info!(endpoint = %self.endpoint(), "serving the CRI");
        let runtime_only = self.image_socket.as_ref().map(|_| Service::Runtime);
        let images = self.image_socket.map(|socket| socket.incoming(Some(Service::Image)));
        let incoming =
            stream::select_all(images.into_iter().chain([self.socket.incoming(runtime_only)]));
        accept::serve(self.shared, incoming, shutdown).await
    }
}

impl fmt::Debug for BoundServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoundServer")
            .field("endpoint", self.endpoint())
            .field("image_endpoint", self.image_endpoint())
            .finish_non_exhaustive()
    }
}
