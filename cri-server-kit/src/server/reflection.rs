//! gRPC reflection, in both versions that tools ask for.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use cri_api::grpc::tonic::{self, body::Body};
use cri_api::{Error, ErrorKind, Result};
use h2::RecvStream;
use http_body::{Body as _, Frame};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::wire::Reply;

type Service = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Infallible>;

pub(super) struct Reflection {
    v1: Service,
    v1alpha: Service,
}

impl Reflection {
    pub fn new() -> Result<Self> {
        let builder = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(cri_api::grpc::FILE_DESCRIPTOR_SET)
        };
        let failed =
            |error| Error::caused_by(ErrorKind::Internal, "cannot index the schema", error);
        Ok(Self {
            v1: Service::new(builder().build_v1().map_err(failed)?),
            v1alpha: Service::new(builder().build_v1alpha().map_err(failed)?),
        })
    }

    pub fn service_for(&self, path: &str) -> Option<Service> {
        match path.strip_suffix(".ServerReflection/ServerReflectionInfo")? {
            "/grpc.reflection.v1" => Some(self.v1.clone()),
            "/grpc.reflection.v1alpha" => Some(self.v1alpha.clone()),
            _ => None,
        }
    }
}

pub(super) async fn answer(
    service: Service,
    request: http::Request<RecvStream>,
    reply: &mut Reply,
) -> Result<()> {
    let Ok(response) = service.oneshot(request.map(|body| Body::new(Incoming(body)))).await;
    let (head, mut body) = response.into_parts();
    let mut status = head.headers;
    reply.start()?;
    while let Some(frame) =
        reply.unless_cancelled(poll_fn(|cx| Pin::new(&mut body).poll_frame(cx))).await?
    {
        match frame.map_err(cri_api::grpc::from_status)?.into_data() {
            Ok(data) => reply.send_framed(data).await?,
            Err(frame) => status = frame.into_trailers().unwrap_or_default(),
        }
    }
    match tonic::Status::from_header_map(&status) {
        Some(status) if status.code() != tonic::Code::Ok => Err(cri_api::grpc::from_status(status)),
        _ => Ok(()),
    }
}

struct Incoming(RecvStream);

impl http_body::Body for Incoming {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(chunk) = std::task::ready!(self.0.poll_data(cx)?) else {
            return Poll::Ready(None);
        };
        self.0.flow_control().release_capacity(chunk.len())?;
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }
}
