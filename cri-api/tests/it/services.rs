use std::sync::Arc;

use bytes::Bytes;
use cri_api::rpc::{Encoded, Request, Response, Rpc, Service};
use cri_api::v1::*;
use cri_api::{
    ContainerBrief, Context, ErrorKind, ImageService, Result, Runtime, RuntimeService, async_trait,
};
use futures::TryStreamExt;
use futures::executor::block_on;

const NEWER_RPC: &str = "/runtime.v1.ImageService/SignImage";

/// Offers one RPC.
struct Lister;

#[async_trait]
impl RuntimeService for Lister {
    async fn list_containers(
        &self,
        _: &Context,
        _: ListContainersRequest,
    ) -> Result<ListContainersResponse> {
        let container = Container::new().with_id("c").with_pod_sandbox_id("s");
        Ok(ListContainersResponse::new().with_containers([container]))
    }
}

impl ImageService for Lister {}

/// Answers every RPC with the bytes of its request.
struct Echo;

fn echo(request: &Request, service: Service) -> Result<Response> {
    assert_eq!(request.service(), service);
    Response::decode(request.rpc(), Encoded::Unary(request.encode()))
}

#[async_trait]
impl RuntimeService for Echo {
    async fn runtime_fallback(&self, _: &Context, request: Request) -> Result<Response> {
        echo(&request, Service::Runtime)
    }
}

#[async_trait]
impl ImageService for Echo {
    async fn image_fallback(&self, _: &Context, request: Request) -> Result<Response> {
        echo(&request, Service::Image)
    }
}

fn call(runtime: &dyn Runtime, path: &str, body: &'static [u8]) -> Result<Response> {
    block_on(Request::decode(path, Bytes::from_static(body))?.call(runtime, &Context::new()))
}

#[test]
fn the_table_describes_the_schema() {
    let count = |test: fn(Rpc) -> bool| Rpc::ALL.iter().filter(|&&rpc| test(rpc)).count();
    assert_eq!(count(|rpc| rpc.service() == Service::Runtime), 37);
    assert_eq!(count(|rpc| rpc.service() == Service::Image), 6);
    assert_eq!(count(Rpc::is_streaming), 7);
    assert_eq!(count(Rpc::is_read_only), 23);
    for rpc in [Rpc::ExecSync, Rpc::Exec, Rpc::Attach, Rpc::PortForward, Rpc::CheckpointContainer] {
        assert!(!rpc.is_read_only());
    }
}

#[test]
fn methods_default_to_unimplemented() {
    for &rpc in Rpc::ALL.iter().filter(|&&rpc| rpc != Rpc::ListContainers) {
        let error = call(&Lister, rpc.path(), b"").unwrap_err();
        assert!(error.is_unimplemented() && error.message().ends_with(rpc.name()), "{error}");
    }
    assert!(call(&Lister, NEWER_RPC, b"").unwrap_err().is_unimplemented());
}

#[test]
fn one_fallback_serves_every_rpc_with_newer_fields_intact() {
    let runtime: Arc<dyn Runtime> = Arc::new(Echo);
    let newer_field = b"\xa0\x06\x01";
    for path in Rpc::ALL.iter().map(|rpc| rpc.path()).chain([NEWER_RPC]) {
        let response = call(&runtime, path, newer_field).unwrap();
        assert_eq!(response.rpc(), Rpc::from_path(path));
        let replies: Vec<_> = block_on(response.encode().into_stream().try_collect()).unwrap();
        assert_eq!(replies, [&newer_field[..]]);
    }
}

#[test]
fn paths_outside_the_two_services_are_unimplemented() {
    for path in ["", "/runtime.v1alpha2.RuntimeService/Version", "/runtime.v1.ImageService/a b"] {
        assert!(call(&Echo, path, b"").unwrap_err().is_unimplemented(), "{path}");
    }
}

#[test]
fn the_reply_to_another_rpc_is_malformed() {
    let error = StatusResponse::try_from(Response::from(VersionResponse::new())).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::MalformedReply);
    assert_eq!(error.to_string(), "Status: got the reply to Version");
}

#[test]
fn briefs_default_to_the_full_list() {
    let briefs = block_on(Lister.list_container_briefs(&Context::new(), Default::default()));
    assert_eq!(briefs.unwrap(), [ContainerBrief::new("c", "s", ContainerState::Created)]);
}

#[test]
fn a_request_tells_its_target() {
    let stop = Request::from(StopContainerRequest::new().with_container_id("c"));
    assert_eq!(
        (stop.name(), stop.container_id(), stop.sandbox_id()),
        ("StopContainer", Some("c"), None)
    );
    let create = Request::from(CreateContainerRequest::new().with_pod_sandbox_id("s"));
    assert_eq!((create.container_id(), create.sandbox_id()), (None, Some("s")));
}
