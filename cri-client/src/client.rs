//! The client, and the path that every call takes: deadline, telemetry, layers, transport.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cri_api::rpc::{Encoded, Request, Response, Rpc, Service};
use cri_api::{
    ContainerBrief, Context, Endpoint, Error, ErrorKind, ImageService, Metadata, Result, Runtime,
    RuntimeService, SandboxBrief, async_trait, v1,
};
use tokio::time::Instant;
use tower::ServiceExt;
use tracing::Instrument;

use crate::call::{Call, Payload};
use crate::deadline;
use crate::host::Host;
use crate::layer::Next;
use crate::telemetry::Observation;
use crate::transport::Transport;

/// A connection to a container runtime. Clones share it, except that each tokio runtime that makes
/// calls gets a connection of its own. For code that is not async there is
/// [`blocking::Client`](crate::blocking::Client).
///
/// Make one with [`connect`](Self::connect), [`discover`](Self::discover) or
/// [`builder`](Self::builder).
///
/// The client reconnects on the next call after the runtime restarts. Dropping a call's future
/// cancels the call, though the runtime may already have acted on it.
///
/// Every method fails with the runtime's own error, or with `Unavailable`, `TimedOut`, `TooLarge` or
/// `MalformedReply`. The error names the RPC and the endpoint, and the client stays usable.
///
/// The client also implements [`RuntimeService`] and [`ImageService`], which pass messages through
/// unchecked. Its own methods hide those of the same name; [`raw`](Self::raw) reaches them.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    timeout: Option<Duration>,
    metadata: Metadata,
}

pub(crate) struct Shared {
    pub runtime: Transport,
    pub image: Transport,
    /// The user's layers around the transports, if there are any.
    pub layered: Option<Next>,
    pub request_timeout: Duration,
    pub host: Host,
}

impl Client {
    pub(crate) fn new(shared: Shared, metadata: Metadata) -> Self {
        Self { shared: Arc::new(shared), timeout: None, metadata }
    }

    /// A client on the same connection whose calls each get this timeout, be it shorter or longer
    /// than their default. The event stream is exempt.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let hasty = cri.with_timeout(std::time::Duration::from_secs(2));
    /// let is_up = hasty.version().await.is_ok();
    /// # Ok(()) }
    /// ```
    #[must_use = "this returns a new client and leaves the old one as it is"]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self.clone() }
    }

    /// A client on the same connection whose calls also carry this metadata. A key that was set
    /// before gets the new values.
    #[must_use = "this returns a new client and leaves the old one as it is"]
    pub fn with_metadata(&self, metadata: Metadata) -> Self {
        Self { metadata: metadata.or(&self.metadata), ..self.clone() }
    }

    /// Every RPC with its own request and reply messages, unchecked.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// use cri_client::cri_api::{Context, v1};
    ///
    /// let request = v1::StatusRequest::new().with_verbose(true);
    /// let info = cri.raw().status(&Context::new(), request).await?.info;
    /// # Ok(()) }
    /// ```
    pub fn raw(&self) -> &dyn Runtime {
        self
    }

    /// The runtime service's socket, or `None` if it is not on a Unix socket.
    pub fn endpoint(&self) -> Option<&Endpoint> {
        self.shared.runtime.endpoint()
    }

    /// The image service's socket, or `None` if it is not on a Unix socket.
    pub fn image_endpoint(&self) -> Option<&Endpoint> {
        self.shared.image.endpoint()
    }

    /// Where the host's root directory is mounted, if [`Builder::host_root`](crate::Builder::host_root) was set.
    pub fn host_root(&self) -> Option<&std::path::Path> {
        self.shared.host.root()
    }

    pub(crate) fn host(&self) -> &Host {
        &self.shared.host
    }

    pub(crate) fn request_timeout(&self) -> Duration {
        self.shared.request_timeout
    }

    /// The same client with the default deadlines.
    pub(crate) fn without_timeout(&self) -> Self {
        Self { timeout: None, ..self.clone() }
    }

    /// Checks that the sockets serve CRI.
    pub(crate) async fn probe(&self, images_too: bool) -> Result<()> {
        let cx = Context::new();
        self.raw().version(&cx, v1::VersionRequest::new()).await?;
        if images_too {
            self.raw().image_fs_info(&cx, v1::ImageFsInfoRequest::new()).await?;
        }
        Ok(())
    }

    /// Names the RPC and the endpoint in an error.
    pub(crate) fn annotate(&self, rpc: Rpc, error: Error) -> Error {
        self.transport(rpc.service()).annotate(Some(rpc), error)
    }

    fn transport(&self, service: Service) -> &Transport {
        if service == Service::Image { &self.shared.image } else { &self.shared.runtime }
    }

    async fn send(&self, mut call: Box<Call>) -> Result<Payload> {
        let Call { context, request, .. } = &mut *call;
        let rpc = request.rpc();
        let transport = self.transport(request.service());
        let started = Instant::now();
        let deadline =
            deadline::choose(request, started, context, self.timeout, self.shared.request_timeout);
        if let Some(at) = deadline {
            *context = std::mem::take(context).with_deadline(at.into_std());
        }
        let metadata = context.outgoing_metadata().or(&self.metadata);
        *context = std::mem::take(context).with_outgoing_metadata(metadata);
        let observation = Observation::begin(request, started);
        // Pinned here so that the futures that wrap it hold a pointer, not a copy of this large
        // future.
        let reply = pin!(async {
            match &self.shared.layered {
                Some(layered) => Box::pin(layered.clone().oneshot(*call)).await,
                None => transport.send(call).await,
            }
        });
        let result =
            deadline::enforce(started, deadline, reply.instrument(observation.span())).await;
        let result = result.map_err(|error| transport.annotate(rpc, error));
        observation.end(result.as_ref().err());
        match (result?.0, deadline) {
            (Payload::Full(response), Some(at)) if rpc.is_none_or(Rpc::is_streaming) => {
                let transport = transport.clone();
                let encoded = match response.encode() {
                    Encoded::Stream(stream) => {
                        Encoded::Stream(deadline::enforce_on(stream, started, at, move |e| {
                            transport.annotate(rpc, e)
                        }))
                    }
                    unary => unary,
                };
                Response::decode(rpc, encoded).map(Payload::Full)
            }
            (payload, _) => Ok(payload),
        }
    }
}

/// With the feature `streaming`, `Client` has methods that shadow the `RuntimeService` methods of
/// the same names. These stubs shadow them without the feature too. Otherwise a call to the trait's
/// method would stop compiling as soon as another crate turned the feature on.
#[cfg(not(feature = "streaming"))]
#[doc(hidden)]
impl Client {
    pub fn exec(&self, _needs_the_feature_streaming: std::convert::Infallible) {}
    pub fn attach(&self, _needs_the_feature_streaming: std::convert::Infallible) {}
    pub fn port_forward(&self, _needs_the_feature_streaming: std::convert::Infallible) {}
}

/// A `Request` is up to a kilobyte. Boxing it keeps every future that it passes through small.
fn boxed(cx: &Context, request: Request, brief: bool) -> Box<Call> {
    Box::new(Call { context: cx.clone(), request, brief })
}

fn full_response(payload: Payload) -> Result<Response> {
    if let Payload::Full(response) = payload { Ok(response) } else { Err(mismatched_reply()) }
}

fn mismatched_reply() -> Error {
    Error::new(ErrorKind::MalformedReply, "a layer answered with the reply of another call")
}

#[async_trait]
impl RuntimeService for Client {
    async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        full_response(self.send(boxed(cx, request, false)).await?)
    }

    async fn list_sandbox_briefs(
        &self,
        cx: &Context,
        request: v1::ListPodSandboxRequest,
    ) -> Result<Vec<SandboxBrief>> {
        match self.send(boxed(cx, request.into(), true)).await? {
            Payload::Sandboxes(briefs) => Ok(briefs),
            Payload::Full(Response::ListPodSandbox(list)) => {
                Ok(list.items.iter().map(SandboxBrief::from).collect())
            }
            _ => Err(mismatched_reply()),
        }
    }

    async fn list_container_briefs(
        &self,
        cx: &Context,
        request: v1::ListContainersRequest,
    ) -> Result<Vec<ContainerBrief>> {
        match self.send(boxed(cx, request.into(), true)).await? {
            Payload::Containers(briefs) => Ok(briefs),
            Payload::Full(Response::ListContainers(list)) => {
                Ok(list.containers.iter().map(ContainerBrief::from).collect())
            }
            _ => Err(mismatched_reply()),
        }
    }
}

#[async_trait]
impl ImageService for Client {
    async fn image_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        full_response(self.send(boxed(cx, request, false)).await?)
    }
}

impl std::fmt::Debug for Client {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Client")
            .field("endpoint", &self.endpoint())
            .field("image_endpoint", &self.image_endpoint())
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
