//! A gRPC service of your own beside CRI, with health checks and reflection.
//!
//! ```sh
//! cargo run -p cri-server-kit --example own_service --features fake,health,reflection /tmp/cri.sock
//! grpcurl -plaintext -H 'x-request-id: 7' unix:///tmp/cri.sock example.v1.Inventory/Count
//! ```
//!
//! The messages, the service and the descriptors of `own_service.proto` are spelled out here so
//! that the example needs no build script. In a crate of your own, `tonic-prost-build` generates
//! them.

use std::convert::Infallible;
use std::task::{self, Poll};

use cri_server_kit::Server;
use cri_server_kit::cri_api::grpc::to_status;
use cri_server_kit::cri_api::{Context, RuntimeService, v1};
use cri_server_kit::fake::FakeRuntime;
use cri_server_kit::server::grpc::tonic::{self, Status, body::Body};
use futures::future::BoxFuture;
use prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorSet;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let socket = std::env::args().nth(1).ok_or("usage: own_service SOCK")?;
    let runtime = FakeRuntime::new();
    runtime.add_pod("web").await;

    let schema =
        protox::file::File::from_source("own_service.proto", include_str!("own_service.proto"))?;
    let descriptors = FileDescriptorSet { file: vec![schema.into()] };

    let server = Server::new(runtime.clone())
        .add_service(Inventory(runtime))
        .health()
        .reflection_with(descriptors.encode_to_vec());
    Ok(server.bind(socket).await?.serve(std::future::pending()).await?)
}

#[derive(Clone)]
struct Inventory(FakeRuntime);

impl Inventory {
    async fn count(
        &self,
        request: tonic::Request<()>,
    ) -> tonic::Result<tonic::Response<CountReply>> {
        // The server gives every request the context that a CRI handler would get.
        let cx = request.extensions().get::<Context>().cloned().unwrap_or_default();
        let list = self.0.list_pod_sandbox(&cx, v1::ListPodSandboxRequest::new()).await;
        Ok(tonic::Response::new(CountReply {
            sandboxes: list.map_err(|error| to_status(&error))?.items.len() as u64,
            caller_pid: cx.peer().and_then(|peer| peer.pid).unwrap_or_default(),
            request_id: cx.incoming_metadata().get("x-request-id").unwrap_or_default().into(),
        }))
    }
}

#[derive(Clone, Message)]
struct CountReply {
    #[prost(uint64, tag = "1")]
    sandboxes: u64,
    #[prost(uint32, tag = "2")]
    caller_pid: u32,
    #[prost(string, tag = "3")]
    request_id: String,
}

impl tonic::server::NamedService for Inventory {
    const NAME: &str = "example.v1.Inventory";
}

impl tower::Service<http::Request<Body>> for Inventory {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut task::Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let inventory = self.clone();
        Box::pin(async move {
            if request.uri().path() != "/example.v1.Inventory/Count" {
                return Ok(Status::unimplemented("no such method").into_http());
            }
            let count = tower::service_fn(|request| inventory.count(request));
            Ok(tonic::server::Grpc::new(tonic_prost::ProstCodec::new()).unary(count, request).await)
        })
    }
}
