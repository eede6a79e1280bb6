//! The tower service that layers wrap.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use cri_api::rpc::{Encoded, Request, Response, Service};
use cri_api::{Context, Error, ErrorKind, ImageService, Result, RuntimeService};
use futures::TryFutureExt;
use futures::future::BoxFuture;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

/// One call, as a [layer](super::Server::layer) sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The client's deadline, credentials and metadata.
    pub context: Context,
    /// The decoded request.
    pub request: Request,
}

impl Call {
    /// Makes a call, for example to test a layer.
    pub fn new(context: Context, request: impl Into<Request>) -> Self {
        Self { context, request: request.into() }
    }
}

/// Everything beneath a [layer](super::Server::layer): later layers, then the CRI services.
#[derive(Clone)]
pub struct Next {
    inner: BoxCloneSyncService<Call, Response, Error>,
    /// The runtime service, if no layer wraps it. Calls can then use its `encoded_reply`.
    unlayered: Option<Arc<dyn RuntimeService>>,
}

impl Next {
    pub(super) fn new(runtime: Arc<dyn RuntimeService>, images: Arc<dyn ImageService>) -> Self {
        let unlayered = Some(runtime.clone());
        let services = Arc::new((runtime, images));
        let inner =
            BoxCloneSyncService::new(tower::service_fn(move |Call { context, request }| {
                let services = services.clone();
                async move {
                    match request.service() {
                        Service::Image => request.call_image(&*services.1, &context).await,
                        _ => request.call_runtime(&*services.0, &context).await,
                    }
                }
            }));
        Self { inner, unlayered }
    }

    /// Handles a call and encodes its reply. The future is boxed because `Call` and `Response` are
    /// large, and would otherwise be part of every future above this one.
    pub(super) fn answer(&self, call: Call) -> BoxFuture<'_, Result<Encoded>> {
        // A layer must see every decoded call and reply, so `encoded_reply` is used only when there
        // is none.
        let Some(runtime) =
            self.unlayered.as_deref().filter(|_| call.request.service() == Service::Runtime)
        else {
            return Box::pin(self.clone().oneshot(call).map_ok(Response::encode));
        };
        match runtime.encoded_reply(&call.context, &call.request) {
            Some(encoded) => Box::pin(std::future::ready(Ok(encoded))),
            None => Box::pin(async move {
                call.request.call_runtime(runtime, &call.context).await.map(Response::encode)
            }),
        }
    }

    pub(super) fn erase<S>(service: S) -> Self
    where
        S: tower::Service<Call, Response = Response> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send + 'static,
    {
        let inner = BoxCloneSyncService::new(service.map_err(|error| from_layer(error.into())));
        Self { inner, unlayered: None }
    }
}

impl tower::Service<Call> for Next {
    type Response = Response;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response>> + Send>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, call: Call) -> Self::Future {
        self.inner.call(call)
    }
}

impl fmt::Debug for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").finish_non_exhaustive()
    }
}

fn from_layer(error: BoxError) -> Error {
    let error = match error.downcast::<Error>() {
        Ok(ours) => return *ours,
        Err(other) => other,
    };
    let kind = if error.is::<tower::timeout::error::Elapsed>() {
        ErrorKind::TimedOut
    } else if error.is::<tower::load_shed::error::Overloaded>() {
        ErrorKind::ResourceExhausted
    } else {
        ErrorKind::Internal
    };
    Error::new(kind, error.to_string())
}
