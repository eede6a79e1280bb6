//! Options, and making a [`Client`] from them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use cri_api::{Endpoint, Error, Metadata, Result, Runtime};
use tower::{BoxError, Layer, Service};

use crate::call::{Call, Reply};
use crate::client::{Client, Shared};
use crate::host::Host;
use crate::layer::{Layers, Next};
use crate::socket::{Route, Socket, SocketOptions};
use crate::transport::Transport;

/// # Connecting
impl Client {
    /// Connects to a socket path or `unix://` URL with the default options.
    ///
    /// ```no_run
    /// # async fn example() -> cri_client::Result<()> {
    /// let cri = cri_client::Client::connect("/run/containerd/containerd.sock").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// See [`Builder::connect`].
    pub async fn connect(endpoint: impl TryInto<Endpoint, Error: Into<Error>>) -> Result<Self> {
        Self::builder(endpoint).connect().await
    }

    /// Returns a builder, for a client with options.
    ///
    /// ```no_run
    /// # async fn example() -> cri_client::Result<()> {
    /// let builder = cri_client::Client::builder("/host/run/crio/crio.sock");
    /// let cri = builder.host_root("/host").connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder(endpoint: impl TryInto<Endpoint, Error: Into<Error>>) -> Builder {
        Builder::new(Target::Socket(endpoint.try_into().map_err(Into::into)))
    }

    /// Wraps a runtime in this process, such as a shim, a fake or an `Arc<dyn Runtime>`.
    ///
    /// Deadlines, checks, logs, events and helpers work as they do over a socket.
    pub fn from_service(service: impl Runtime + 'static) -> Self {
        Builder::in_process(Arc::new(service))
    }
}

pub(crate) enum Target {
    Socket(Result<Endpoint>),
    Route(Route),
    Service(Arc<dyn Runtime>),
}

/// The options of a [`Client`]. Start from [`Client::builder`] or [`Discovery::find`](crate::Discovery::find).
#[must_use = "a builder does nothing until it connects"]
pub struct Builder {
    runtime: Target,
    image: Option<Result<Endpoint>>,
    request_timeout: Duration,
    connect_timeout: Duration,
    socket: SocketOptions,
    host: Host,
    layers: Layers,
    metadata: Metadata,
}

impl Builder {
    /// Like [`Client::from_service`], with options. Those that concern the socket have no effect.
    pub fn from_service(service: impl Runtime + 'static) -> Self {
        Self::new(Target::Service(Arc::new(service)))
    }

    pub(crate) fn new(runtime: Target) -> Self {
        Self {
            runtime,
            image: None,
            request_timeout: Duration::from_secs(120),
            connect_timeout: Duration::from_secs(10),
            socket: SocketOptions::default(),
            host: Host::default(),
            layers: Layers::default(),
            metadata: Metadata::new(),
        }
    }

    /// Sends image calls to another socket.
    pub fn image_endpoint(mut self, endpoint: impl TryInto<Endpoint, Error: Into<Error>>) -> Self {
        self.image = Some(endpoint.try_into().map_err(Into::into));
        self
    }

    /// The time from which each call's deadline is derived, like the kubelet's
    /// `runtimeRequestTimeout`. The default is 2 minutes.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// How long [`connect`](Self::connect) waits for each service to answer. The default is 10 seconds.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.connect_timeout = timeout;
        self
    }

    /// The largest message accepted, in bytes. The default is 16 MiB, the kubelet's `maxMsgSize`.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.socket.max_message_size = bytes;
        self
    }

    /// The most that the messages of one streamed list may add up to, in bytes. The default is 512 MiB.
    pub fn max_list_size(mut self, bytes: usize) -> Self {
        self.socket.max_list_size = bytes;
        self
    }

    /// Whether a `List*` call first tries the matching `Stream*` RPC. On by default.
    pub fn streamed_lists(mut self, enabled: bool) -> Self {
        self.socket.streamed_lists = enabled;
        self
    }

    /// Keeps repeating a read for this long while the runtime is unavailable, within the call's deadline.
    ///
    /// By default a read is repeated once, and only if its connection broke under it. Calls that
    /// change something are never repeated.
    pub fn retry_reads_for(mut self, duration: Duration) -> Self {
        self.socket.retry_reads_for = duration;
        self
    }

    /// Where the host's root directory is mounted, for a client that runs in a container.
    ///
    /// Log files and `/proc` are looked up below it. The endpoint is used as given.
    pub fn host_root(mut self, root: impl Into<PathBuf>) -> Self {
        self.host = Host::at(root.into());
        self
    }

    /// Sends this metadata with every call, to the image endpoint too.
    pub fn metadata(mut self, metadata: Metadata) -> Self {
        self.metadata = metadata;
        self
    }

    /// Wraps every call in a tower layer. The first one added is the outermost.
    /// See [the `layer` module](crate::layer).
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<Next> + Send + Sync + 'static,
        L::Service: Service<Call, Response = Reply> + Clone + Send + Sync + 'static,
        <L::Service as Service<Call>>::Error: Into<BoxError>,
        <L::Service as Service<Call>>::Future: Send + 'static,
    {
        self.layers.push(layer);
        self
    }

    /// Makes the client and checks that the runtime answers: `Version`, and `ImageFsInfo` if there
    /// is a separate image endpoint.
    ///
    /// # Errors
    ///
    /// | Kind | Cause |
    /// |---|---|
    /// | `InvalidArgument` | the endpoint is not a path or `unix://` URL |
    /// | `Unavailable` | the socket is missing, or nothing listens on it |
    /// | `PermissionDenied` | this user may not open the socket |
    /// | `Unimplemented` | the socket speaks gRPC but not CRI v1 |
    /// | `MalformedReply` | the socket does not speak gRPC |
    /// | `TimedOut` | no answer within the [connect timeout](Self::connect_timeout) |
    pub async fn connect(self) -> Result<Client> {
        let timeout = self.connect_timeout;
        let separate_images = self.image.is_some();
        let client = self.connect_lazy()?;
        client.with_timeout(timeout).probe(separate_images).await?;
        Ok(client)
    }

    /// Makes the client without touching the socket; the first call connects.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if an endpoint is not a path or `unix://` URL.
    pub fn connect_lazy(self) -> Result<Client> {
        let socket = |endpoint: Endpoint| {
            Transport::Socket(Socket::new(
                Some(endpoint.clone()),
                Route::unix(endpoint),
                self.socket,
            ))
        };
        let runtime = match &self.runtime {
            Target::Socket(endpoint) => socket(endpoint.clone()?),
            Target::Route(route) => {
                Transport::Socket(Socket::new(None, route.clone(), self.socket))
            }
            Target::Service(service) => Transport::Service(service.clone()),
        };
        let image = match self.image.clone() {
            Some(endpoint) => {
                socket(endpoint.map_err(|error: Error| error.context("image endpoint"))?)
            }
            None => runtime.clone(),
        };
        Ok(self.assemble(runtime, image))
    }

    fn in_process(service: Arc<dyn Runtime>) -> Client {
        let transport = Transport::Service(service.clone());
        Self::new(Target::Service(service)).assemble(transport.clone(), transport)
    }

    fn assemble(self, runtime: Transport, image: Transport) -> Client {
        let layered = self.layers.around(&runtime, &image);
        let Self { request_timeout, host, metadata, .. } = self;
        Client::new(Shared { runtime, image, layered, request_timeout, host }, metadata)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut debug = f.debug_struct("Builder");
        if let Target::Socket(endpoint) = &self.runtime {
            debug.field("endpoint", endpoint);
        }
        debug
            .field("image_endpoint", &self.image)
            .field("request_timeout", &self.request_timeout)
            .field("socket", &self.socket)
            .field("host", &self.host)
            .finish_non_exhaustive()
    }
}
