//! [`tower`] middleware around the client's calls.
//!
//! A layer wraps a `Service<Call, Response = Reply>` and is added with
//! [`Builder::layer`](crate::Builder::layer). It sees each call once, inside the call's deadline.
//! Retries and the choice between a `List*` RPC and its `Stream*` twin happen below it.
//!
//! ```
//! use cri_client::layer::Call;
//! use cri_client::Client;
//! use tower::limit::ConcurrencyLimitLayer;
//! use tower::util::MapRequestLayer;
//!
//! let cri = Client::builder("/run/containerd/containerd.sock")
//!     .layer(ConcurrencyLimitLayer::new(8))
//!     .layer(MapRequestLayer::new(|call: Call| {
//!         println!("{}", call.request.name());
//!         call
//!     }))
//!     .connect_lazy()?;
//! # Ok::<(), cri_client::Error>(())
//! ```
//!
//! An [`Error`] passes through layers intact, even boxed. tower's own timeout becomes `TimedOut`, its
//! load shedding `ResourceExhausted`, and any other error `Internal`.

use std::task::{self, Poll};

use cri_api::rpc::{self, Request, Response};
use cri_api::{ContainerBrief, Context, Error, ErrorKind, Result, SandboxBrief};
use futures::future::BoxFuture;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};

use crate::client::Transport;

/// One call on its way to the runtime.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// Holds the deadline and the metadata that the runtime is sent.
    pub context: Context,
    /// The RPC and its message.
    pub request: Request,
    /// Whether the caller wants only the ids and states of a list.
    pub(crate) brief: bool,
}

/// The runtime's answer to a [`Call`]. A layer that answers by itself makes one from a [`Response`].
#[derive(Debug)]
pub struct Reply(pub(crate) Payload);

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every reply is the large variant")]
pub(crate) enum Payload {
    Full(Response),
    Sandboxes(Vec<SandboxBrief>),
    Containers(Vec<ContainerBrief>),
}

impl Reply {
    /// The reply message, or `None` for a brief list, which is never decoded in full.
    pub fn response(&self) -> Option<&Response> {
        if let Payload::Full(response) = &self.0 { Some(response) } else { None }
    }

    /// Like [`response`](Self::response), for changing it.
    pub fn response_mut(&mut self) -> Option<&mut Response> {
        if let Payload::Full(response) = &mut self.0 { Some(response) } else { None }
    }
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        Self(Payload::Full(response))
    }
}

/// The service that a layer wraps: the layers added after it, then the runtime.
#[derive(Clone, Debug)]
pub struct Next(BoxCloneSyncService<Call, Reply, Error>);

impl Service<Call> for Next {
    type Response = Reply;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Reply>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, call: Call) -> Self::Future {
        self.0.call(call)
    }
}

#[derive(Default)]
pub(crate) struct Layers(Vec<Box<dyn Fn(Next) -> Next + Send + Sync>>);

impl Layers {
    pub fn push<L>(&mut self, layer: L)
    where
        L: Layer<Next> + Send + Sync + 'static,
        L::Service: Service<Call, Response = Reply> + Clone + Send + Sync + 'static,
        <L::Service as Service<Call>>::Error: Into<BoxError>,
        <L::Service as Service<Call>>::Future: Send + 'static,
    {
        self.0.push(Box::new(move |next| {
            Next(BoxCloneSyncService::new(layer.layer(next).map_err(unbox)))
        }));
    }

    /// The layers stacked on the transports, or `None` if there are no layers.
    pub fn around(&self, runtime: &Transport, image: &Transport) -> Option<Next> {
        if self.0.is_empty() {
            return None;
        }
        let (runtime, image) = (runtime.clone(), image.clone());
        let innermost = Next(BoxCloneSyncService::new(tower::service_fn(move |call: Call| {
            let transport =
                if call.request.service() == rpc::Service::Image { &image } else { &runtime }
                    .clone();
            let call = Box::new(call);
            async move { transport.send(call).await }
        })));
        Some(self.0.iter().rev().fold(innermost, |next, wrap| wrap(next)))
    }
}

fn unbox(error: impl Into<BoxError>) -> Error {
    let error = match error.into().downcast::<Error>() {
        Ok(error) => return *error,
        Err(other) => other,
    };
    let kind = if error.is::<tower::timeout::error::Elapsed>() {
        ErrorKind::TimedOut
    } else if error.is::<tower::load_shed::error::Overloaded>() {
        ErrorKind::ResourceExhausted
    } else {
        ErrorKind::Internal
    };
    Error::caused_by(kind, "a layer ended the call", error)
}
