//! Other gRPC services beside CRI. Only this module names tonic's types.

use std::collections::HashMap;
use std::convert::Infallible;

pub use cri_api::grpc::tonic;
use cri_api::rpc;
use cri_api::{Error, Result};
use tonic::body::Body;
use tonic::server::NamedService;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, Service, ServiceExt};

use super::Server;

pub(super) type Added = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Infallible>;

/// What a server offers beside CRI.
#[derive(Default)]
pub(super) struct Services {
    added: Vec<(&'static str, Added)>,
    #[cfg(feature = "health")]
    health: bool,
    #[cfg(feature = "reflection")]
    descriptors: Vec<Vec<u8>>,
}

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

impl Services {
    pub(super) async fn by_name(
        #[allow(unused_mut)] mut self,
    ) -> Result<HashMap<&'static str, Added>> {
        #[cfg(feature = "reflection")]
        if !self.descriptors.is_empty() {
            let builder = || {
                let builder = tonic_reflection::server::Builder::configure();
                let sets = self.descriptors.iter().map(Vec::as_slice);
                #[cfg(feature = "health")]
                let sets = sets.chain(self.health.then_some(tonic_health::pb::FILE_DESCRIPTOR_SET));
                sets.chain([cri_api::grpc::FILE_DESCRIPTOR_SET])
                    .fold(builder, |builder, set| builder.register_encoded_file_descriptor_set(set))
            };
            let bad = |error| Error::invalid_argument(format!("bad file descriptor set: {error}"));
            let v1 = Added::new(builder().build_v1().map_err(bad)?);
            let v1alpha = Added::new(builder().build_v1alpha().map_err(bad)?);
            self.added.push(("grpc.reflection.v1.ServerReflection", v1));
            self.added.push(("grpc.reflection.v1alpha.ServerReflection", v1alpha));
        }
        #[cfg(feature = "health")]
        if self.health {
            let (reporter, health) = tonic_health::server::health_reporter();
            let mut names = vec![rpc::Service::Runtime.name(), rpc::Service::Image.name()];
            names.extend(self.added.iter().map(|(name, _)| *name));
            for name in names {
                reporter.set_service_status(name, tonic_health::ServingStatus::Serving).await;
            }
            self.added.push(("grpc.health.v1.Health", Added::new(health)));
        }
        let mut by_name = HashMap::new();
        for (name, service) in self.added {
            if rpc::Service::from_name(name).is_some() || by_name.insert(name, service).is_some() {
                return Err(Error::invalid_argument(format!("the service {name} is added twice")));
            }
        }
        Ok(by_name)
    }
}
