//! A newer client and a newer runtime, with our proxy between them.

use std::sync::{Arc, Mutex};

use cri_api::rpc::Encoded;
use cri_api::{Error, ImageService, Message, RuntimeService, async_trait};
use cri_server_kit::Server;
use futures::{StreamExt, TryStreamExt};

use super::*;

/// Field 999, holding "new".
const NEWER_FIELD: &[u8] = b"\xba\x3e\x03new";

fn newer<M: Message>(message: M) -> M {
    M::from_bytes(&[&message.to_bytes(), NEWER_FIELD].concat()).unwrap()
}

fn newer_fields_in(bytes: &[u8]) -> usize {
    bytes.windows(NEWER_FIELD.len()).filter(|window| *window == NEWER_FIELD).count()
}

#[derive(Clone, Default)]
struct NewerRuntime(Arc<Mutex<Vec<Request>>>);

#[async_trait]
impl RuntimeService for NewerRuntime {
    async fn runtime_fallback(&self, _: &Context, request: Request) -> Result<Response> {
        self.0.lock().unwrap().push(request.clone());
        Ok(match request {
            Request::RunPodSandbox(_) => {
                newer(RunPodSandboxResponse::new().with_pod_sandbox_id("s1")).into()
            }
            Request::ListPodSandbox(_) => {
                newer(ListPodSandboxResponse::new().with_items([newer(PodSandbox::new())])).into()
            }
            Request::Unrecognized(raw) => {
                let end = Error::new(ErrorKind::Aborted, "word for word");
                Response::Unrecognized(
                    futures::stream::iter([Ok(raw.body().clone()), Err(end)]).boxed(),
                )
            }
            _ => return Err(Error::not_found("nothing here")),
        })
    }
}

impl ImageService for NewerRuntime {}

#[tokio::test]
async fn newer_fields_and_rpcs_pass_intact() {
    let (default, runtime, dir) =
        (Behind::new().await, NewerRuntime::default(), tempfile::tempdir().unwrap());
    let server = Server::new(runtime.clone()).bind(dir.path().join("newer.sock")).await.unwrap();
    let proxy =
        Proxy::start(&[("default", default.server.endpoint()), ("newer", server.endpoint())], &[])
            .await;
    tokio::spawn(server.serve(std::future::pending()));

    let run = newer(RunPodSandboxRequest::new().with_config(newer(pod("a"))));
    let ran: RunPodSandboxResponse = proxy.ask(run.clone().with_runtime_handler("newer")).await;
    assert_eq!(runtime.0.lock().unwrap()[0].encode(), run.to_bytes());
    assert_eq!(newer_fields_in(&run.to_bytes()), 2);
    assert_eq!(newer_fields_in(&ran.to_bytes()), 1);
    let merged: ListPodSandboxResponse = proxy.ask(ListPodSandboxRequest::new()).await;
    assert_eq!(newer_fields_in(&merged.to_bytes()), 2);

    let teleport = async |id: &str| {
        let body = newer(StopPodSandboxRequest::new().with_pod_sandbox_id(id)).to_bytes();
        let request = Request::decode("/runtime.v1.RuntimeService/Teleport", body.clone())?;
        let mut replies = Encoded::into_stream(proxy.call(request).await?.encode());
        assert_eq!(replies.try_next().await?, Some(body));
        replies.try_next().await
    };
    let end = teleport("s1").await.unwrap_err();
    assert_eq!((end.kind(), end.message()), (ErrorKind::Aborted, "word for word"));
    assert!(teleport("of nobody").await.unwrap_err().is_unimplemented());
}

struct EchoMetadata;

#[async_trait]
impl RuntimeService for EchoMetadata {
    async fn version(&self, cx: &Context, _: VersionRequest) -> Result<VersionResponse> {
        let values =
            ["traceparent", "tenant", "authorization"].map(|key| cx.incoming_metadata().get(key));
        Ok(VersionResponse::new().with_version(format!("{values:?}")))
    }
}

impl ImageService for EchoMetadata {}

#[tokio::test]
async fn only_the_trace_context_and_listed_metadata_are_forwarded() {
    let dir = tempfile::tempdir().unwrap();
    let server = Server::new(EchoMetadata).bind(dir.path().join("echo.sock")).await.unwrap();
    let proxy =
        Proxy::start(&[("default", server.endpoint())], &["--forward-metadata=Tenant"]).await;
    tokio::spawn(server.serve(std::future::pending()));
    let mut metadata = cri_api::Metadata::new();
    for key in ["traceparent", "tenant", "authorization"] {
        metadata = metadata.with(key, "x").unwrap();
    }
    let cx = Context::new().with_outgoing_metadata(metadata);
    let reply = proxy.client.raw().version(&cx, VersionRequest::new()).await.unwrap();
    assert_eq!(reply.version, r#"[Some("x"), Some("x"), None]"#);
}
