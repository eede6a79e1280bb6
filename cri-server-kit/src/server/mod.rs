//! Serves any implementation of the CRI traits on a Unix socket.
//!
//! ```
//! use cri_server_kit::Server;
//!
//! async fn run(runtime: impl cri_api::Runtime + 'static) -> cri_api::Result<()> {
//!     let server = Server::new(runtime).bind("unix:///run/my-runtime.sock").await?;
//!     server.serve(std::future::pending()).await
//! }
//! ```

mod authority;
mod call;
mod connection;
mod layer;
#[cfg(feature = "reflection")]
mod reflection;
mod socket;
#[cfg(feature = "systemd")]
mod systemd;
mod telemetry;
mod wire;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cri_api::rpc::{Response, Service};
use cri_api::{Endpoint, Error, ImageService, Result, Runtime, RuntimeService};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

pub use self::layer::{Call, Next};
use self::socket::{Access, Socket};

/// What the kubelet and containerd allow in either direction.
const DEFAULT_MAX_MESSAGE_SIZE: usize = 16 << 20;
/// Keeps the count within what a semaphore and an HTTP/2 setting can hold.
const HIGHEST_CALL_LIMIT: usize = 1 << 24;

#[derive(Clone, Copy, Debug)]
struct Limits {
    request_size: usize,
    response_size: usize,
    concurrent_calls: usize,
}

/// A CRI server that is not listening yet. Set its options, then [`bind`](Self::bind) it.
///
/// Each call runs in a task of its own, with the client's deadline and credentials in its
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
    #[cfg(feature = "reflection")]
    reflection: bool,
    #[cfg(feature = "systemd")]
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
            #[cfg(feature = "reflection")]
            reflection: false,
            #[cfg(feature = "systemd")]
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

    /// Answers gRPC reflection, so that tools such as grpcurl need no `.proto` file.
    #[cfg(feature = "reflection")]
    pub fn reflection(mut self) -> Self {
        self.reflection = true;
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

    /// Creates the socket and any missing parent folders. Clients can connect from then on, and
    /// are answered once [`BoundServer::serve`] runs. A socket left by a dead server is replaced.
    ///
    /// # Errors
    ///
    /// `AlreadyExists` if a server is listening on the path or the path is not a socket;
    /// `InvalidArgument` for a bad endpoint; another kind if the socket cannot be made.
    pub async fn bind(
        self,
        endpoint: impl TryInto<Endpoint, Error: Into<Error>>,
    ) -> Result<BoundServer> {
        let endpoint = endpoint.try_into().map_err(Into::into)?;
        let image_endpoint =
            self.image_endpoint.transpose()?.filter(|e| e.path() != endpoint.path());
        let opener = Opener {
            access: self.access,
            #[cfg(feature = "systemd")]
            systemd: self.systemd,
        };
        let socket = opener.open(endpoint).await?;
        let image_socket = match image_endpoint {
            Some(endpoint) => Some(opener.open(endpoint).await?),
            None => None,
        };
        let shared = Shared {
            service: self.layers.into_iter().rev().fold(self.service, |inner, wrap| wrap(inner)),
            limits: self.limits,
            call_slots: Semaphore::new(self.limits.concurrent_calls),
            stopping: CancellationToken::new(),
            #[cfg(feature = "reflection")]
            reflection: self.reflection.then(reflection::Reflection::new).transpose()?,
        };
        Ok(BoundServer {
            socket,
            image_socket,
            shared: Arc::new(shared),
            shutdown_grace: self.shutdown_grace,
            #[cfg(feature = "systemd")]
            systemd: self.systemd,
        })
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

#[derive(Clone, Copy)]
struct Opener {
    access: Access,
    #[cfg(feature = "systemd")]
    systemd: bool,
}

impl Opener {
    async fn open(self, endpoint: Endpoint) -> Result<Socket> {
        let open = move || {
            #[cfg(feature = "systemd")]
            if self.systemd
                && let Some(listener) = systemd::take_listener(endpoint.path())
            {
                return Socket::inherit(endpoint, listener);
            }
            Socket::bind(endpoint, self.access)
        };
        tokio::task::spawn_blocking(open)
            .await
            .map_err(|error| Error::internal(format!("binding was interrupted: {error}")))?
    }
}

/// What all connections of one server have in common.
struct Shared {
    service: Next,
    limits: Limits,
    call_slots: Semaphore,
    stopping: CancellationToken,
    #[cfg(feature = "reflection")]
    reflection: Option<reflection::Reflection>,
}

/// A [`Server`] that holds its socket. Dropping it removes the socket.
#[must_use = "clients are not answered until the server is served"]
pub struct BoundServer {
    socket: Socket,
    image_socket: Option<Socket>,
    shared: Arc<Shared>,
    shutdown_grace: Duration,
    #[cfg(feature = "systemd")]
    systemd: bool,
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
        #[cfg(feature = "systemd")]
        self.notify("READY=1");

        let mut connections = JoinSet::new();
        let outcome = tokio::select! {
            error = self.accept_into(&mut connections) => Err(error),
            () = shutdown => Ok(()),
        };

        #[cfg(feature = "systemd")]
        self.notify("STOPPING=1");
        drop((self.socket, self.image_socket));
        self.shared.stopping.cancel();
        let drained = async { while connections.join_next().await.is_some() {} };
        if tokio::time::timeout(self.shutdown_grace, drained).await.is_err() {
            tracing::warn!(grace = ?self.shutdown_grace, "abandoning calls that outlasted shutdown");
            connections.shutdown().await;
        }
        outcome
    }

    async fn accept_into(&self, connections: &mut JoinSet<()>) -> Error {
        let runtime_only = self.image_socket.as_ref().map(|_| Service::Runtime);
        loop {
            let accept_image_client = async {
                match &self.image_socket {
                    Some(socket) => socket.accept().await,
                    None => std::future::pending().await,
                }
            };
            let (accepted, only) = tokio::select! {
                accepted = self.socket.accept() => (accepted, runtime_only),
                accepted = accept_image_client => (accepted, Some(Service::Image)),
                Some(_) = connections.join_next() => continue,
            };
            match accepted {
                Ok(stream) => {
                    connections.spawn(connection::serve(stream, only, self.shared.clone()))
                }
                Err(error) => return error,
            };
        }
    }

    #[cfg(feature = "systemd")]
    fn notify(&self, state: &str) {
        if self.systemd {
            systemd::notify(state);
        }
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
