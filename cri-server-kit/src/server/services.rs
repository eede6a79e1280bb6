//! The gRPC services beside CRI: those that the user adds, health checks and reflection.

use std::collections::HashMap;
use std::convert::Infallible;

use cri_api::grpc::tonic::body::Body;
use cri_api::{Error, Result, rpc};
use tower::util::BoxCloneSyncService;

pub(super) type Added = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Infallible>;

/// What a server offers beside CRI.
#[derive(Default)]
pub(super) struct Services {
    pub(super) added: Vec<(&'static str, Added)>,
    #[cfg(feature = "health")]
    pub(super) health: bool,
    #[cfg(feature = "reflection")]
    pub(super) descriptors: Vec<Vec<u8>>,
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
