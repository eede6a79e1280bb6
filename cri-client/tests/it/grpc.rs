//! The user's own connectors and channels, and metadata.

use std::time::{Duration, Instant};

use cri_api::{Context, ImageService, Result, RuntimeService, async_trait, v1};
use cri_client::{Builder, Client, ErrorKind, Metadata};
use tokio::net::UnixStream;

use crate::support::*;

fn metadata(key: &str, value: &str) -> Metadata {
    Metadata::new().with(key, value).unwrap()
}

#[tokio::test]
async fn a_connector_and_a_channel_outlive_a_restart() {
    let mut server = Scripted::answering(vec![]);
    let socket = server.socket.clone();
    let connector = Builder::from_connector(move || UnixStream::connect(socket.clone()));
    for builder in [connector, Builder::from_channel(server.channel())] {
        let cri = builder.connect().await.unwrap();
        assert_eq!(cri.endpoint(), None);
        server.crash().await;
        cri.version().await.unwrap_err();
        let error = cri.version().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unavailable);
        assert!(error.message().starts_with("cannot connect"), "{error}");
        server.restart();
        cri.version().await.unwrap();
    }
}

#[tokio::test]
async fn an_interceptors_refusal_keeps_its_kind() {
    let server = Scripted::answering(vec![]);
    let refuse = |_: tonic::Request<()>| Err(tonic::Status::unauthenticated("no token"));
    let channel = tonic::service::interceptor::InterceptedService::new(server.channel(), refuse);
    let error = Builder::from_channel(channel).connect().await.unwrap_err();
    assert_eq!((error.kind(), error.message()), (ErrorKind::Unauthenticated, "no token"));
}

#[tokio::test]
async fn the_nearest_metadata_wins_and_incoming_metadata_stays_behind() {
    let server = Scripted::answering(vec![]);
    let shared =
        metadata("a", "builder").with("b", "builder").unwrap().with("c", "secret").unwrap();
    let builder = server.builder().metadata(shared);
    assert!(!format!("{builder:?}").contains("secret"));
    let cri = builder.connect_lazy().unwrap().with_metadata(metadata("b", "client"));
    assert!(!format!("{cri:?}").contains("secret"));
    let cx = Context::new()
        .with_outgoing_metadata(metadata("a", "call"))
        .with_incoming_metadata(metadata("d", "for this hop"));
    cri.raw().version(&cx, Default::default()).await.unwrap();
    let headers = server.seen().remove(0).headers;
    let values = ["a", "b", "c", "d"].map(|key| Vec::from_iter(headers.get_all(key)));
    assert_eq!(values, [&["call"][..], &["client"], &["secret"], &[]]);
}

struct EchoKeys;

#[async_trait]
impl RuntimeService for EchoKeys {
    async fn version(&self, cx: &Context, _: v1::VersionRequest) -> Result<v1::VersionResponse> {
        let keys = format!("{:?} {:?}", cx.incoming_metadata(), cx.outgoing_metadata());
        Ok(v1::VersionResponse::new().with_version(keys))
    }
}

impl ImageService for EchoKeys {}

#[tokio::test]
async fn metadata_makes_one_hop_in_process_too() {
    let cri = Client::from_service(EchoKeys).with_metadata(metadata("sent", "1"));
    let cx = Context::new().with_incoming_metadata(metadata("received", "1"));
    let reply = cri.raw().version(&cx, Default::default()).await.unwrap();
    assert_eq!(reply.version, r#"{"sent": <hidden>} {}"#);
}

#[tokio::test]
async fn a_deadline_beyond_what_grpc_can_say_is_sent_shorter() {
    let server = Scripted::answering(vec![]);
    let cx = Context::new().with_deadline(Instant::now() + Duration::from_secs(1 << 40));
    server.client().raw().version(&cx, Default::default()).await.unwrap();
    assert!(server.seen()[0].timeout.unwrap() > Duration::from_secs(1 << 31));
}
