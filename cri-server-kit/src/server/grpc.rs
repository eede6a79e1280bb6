//! Other gRPC services beside CRI. Only this public module names tonic's types.

use std::convert::Infallible;

pub use cri_api::grpc::tonic;
use tonic::body::Body;
use tonic::server::NamedService;
use tower::{BoxError, Service, ServiceExt};

use super::Server;
use super::services::Added;

impl Server {
    /// Serves a tonic service beside CRI, on every socket.
    ///
    /// Its calls share the limit on concurrent calls, and the handling of deadlines and panics. The
    /// request's extensions hold its [`Context`](cri_api::Context). [Layers](Self::layer) and size
    /// limits apply to CRI alone, so give the service its own.
    pub fn add_service<S, B>(mut self, service: S) -> Self
    where
        S: Service<http::Request<Body>, Response = http::Response<B>, Error = Infallible>,
        S: NamedService + Clone + Send + Sync + 'static,
        S::Future: Send + 'static,
        B: hyper::body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static,
    {
        let service = service.map_response(|response| response.map(Body::new));
        self.services.added.push((S::NAME, Added::new(service)));
        self
    }

    /// Answers gRPC health checks with `SERVING`, for the server and for each of its services. To
    /// report anything else, [add](Self::add_service) `tonic_health`'s service instead.
    #[cfg(feature = "health")]
    pub fn health(mut self) -> Self {
        self.services.health = true;
        self
    }

    /// Answers gRPC reflection, so that tools such as grpcurl need no `.proto` file.
    #[cfg(feature = "reflection")]
    pub fn reflection(self) -> Self {
        self.reflection_with([])
    }

    /// Like [`reflection`](Self::reflection), and describes added services from an encoded
    /// `FileDescriptorSet`. It may be called for several.
    #[cfg(feature = "reflection")]
    pub fn reflection_with(mut self, file_descriptor_set: impl Into<Vec<u8>>) -> Self {
        self.services.descriptors.push(file_descriptor_set.into());
        self
    }
}
