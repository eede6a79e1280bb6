//! The tower service that layers wrap.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use cri_api::rpc::{Request, Response, Service};
use cri_api::{Context, Error, ErrorKind, ImageService, Result, RuntimeService};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

/// One call, as a [layer](super::Server::layer) sees it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// The client's deadline and credentials.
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
pub struct CallService(BoxCloneSyncService<Call, Response, Error>);

impl CallService {
    pub(super) fn new(runtime: Arc<dyn RuntimeService>, images: Arc<dyn ImageService>) -> Self {
        let services = Arc::new((runtime, images));
        Self(BoxCloneSyncService::new(tower::service_fn(move |Call { context, request }| {
            let services = services.clone();
            async move {
                match request.service() {
                    Service::Image => request.call_image(&*services.1, &context).await,
                    _ => request.call_runtime(&*services.0, &context).await,
                }
            }
        })))
    }

    pub(super) fn erase<S>(service: S) -> Self
    where
        S: tower::Service<Call, Response = Response> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send + 'static,
    {
        Self(BoxCloneSyncService::new(service.map_err(|error| from_layer(error.into()))))
    }
}

impl tower::Service<Call> for CallService {
    type Response = Response;
    type Error = Error;
    type Future = Pin<Box<dyn Future<Output = Result<Response>> + Send>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, call: Call) -> Self::Future {
        self.0.call(call)
    }
}

impl fmt::Debug for CallService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CallService").finish_non_exhaustive()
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
