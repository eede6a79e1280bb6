//! The guest's end of [`vm_shim::service`].

use std::convert::Infallible;
use std::task::{Context, Poll};
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use cri_api::grpc::tonic::{Status, body::Body, server::NamedService};
use cri_server_kit::Shim;
use cri_server_kit::backend::Connection;
use futures::channel::mpsc::UnboundedSender;
use futures::future::{BoxFuture, FutureExt};
use http::{Request, Response};
use http_body_util::Full;
use tokio_util::io::StreamReader;
use vm_shim::service::{self, body_chunks, body_writer};

use crate::backend::Crun;

#[derive(Clone)]
pub struct GuestService {
    pub shim: Shim<Crun>,
    /// Leads to the streaming server.
    pub streams: UnboundedSender<Box<dyn Connection>>,
}

impl GuestService {
    async fn answer(self, request: Request<Body>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let header = |name| head.headers.get(name).and_then(|it| it.to_str().ok());
        match (head.uri.path(), header(service::CONTAINER)) {
            (service::STREAM, _) => {
                let (writer, reply) = body_writer();
                let connection = tokio::io::join(StreamReader::new(body_chunks(body)), writer);
                // If this fails, the reply ends at once.
                let _ = self.streams.unbounded_send(Box::new(connection));
                Response::new(reply)
            }
            (service::LOG, Some(id)) => {
                let after = header(service::AFTER).and_then(|nanos| nanos.parse().ok());
                let after = after.and_then(cri_api::time::from_nanos).unwrap_or(UNIX_EPOCH);
                // A container that failed to start has no spool.
                let records = match self.shim.backend().spool(id) {
                    Some(spool) => spool.read(after).await,
                    None => Vec::new(),
                };
                Response::new(Body::new(Full::new(Bytes::from(records))))
            }
            _ => Status::unimplemented("no such method").into_http(),
        }
    }
}

impl NamedService for GuestService {
    const NAME: &str = service::NAME;
}

impl tower::Service<Request<Body>> for GuestService {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().answer(request).map(Ok).boxed()
    }
}
