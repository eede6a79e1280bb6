//! [`tower`] middleware around the client's calls.
//!
//! A layer wraps a `Service<Call, Response = Reply>` and is added with
//! [`Builder::layer`](crate::Builder::layer). It sees each call once, inside the call's deadline.
//! Retries and the choice between a `List*` RPC and the matching `Stream*` RPC happen below it.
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

use cri_api::{Error, ErrorKind, Result, rpc};
use futures::future::BoxFuture;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Layer, Service, ServiceExt};

pub use crate::call::{Call, Reply};
use crate::transport::Transport;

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
        let runtime = runtime.clone();
        let image = image.clone();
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
