//! Sending one gRPC request.

use std::time::Duration;

use bytes::Bytes;
use cri_api::grpc::tonic::{self, Streaming, metadata::MetadataValue};
use cri_api::grpc::{BytesCodec, to_metadata_map};
use cri_api::rpc::Rpc;
use cri_api::{Context, Error, Result};
use tokio::time::Instant;

use super::connection::Connection;
use super::reply::from_tonic;

const USER_AGENT: &str = concat!("cri-client/", env!("CARGO_PKG_VERSION"));
pub(super) const EVENTS_ARE_OFF: &str =
    "the runtime ended the event stream at once; CRI-O does so unless `enable_pod_events` is set";

/// A request, encoded once however often it is retried.
#[derive(Clone)]
pub(super) struct Outgoing {
    pub message: Bytes,
    pub context: Context,
    pub max_reply_size: usize,
}

impl Outgoing {
    /// Waits until the server accepts the call. Dropping the future or the stream cancels it.
    pub async fn send(&self, connection: &Connection, path: &str) -> Result<Streaming<Bytes>> {
        let mut metadata = to_metadata_map(self.context.outgoing_metadata());
        if !metadata.contains_key("user-agent") {
            metadata.insert("user-agent", MetadataValue::from_static(USER_AGENT));
        }
        let mut request =
            tonic::Request::from_parts(metadata, Default::default(), self.message.clone());
        if let Some(deadline) = self.context.deadline() {
            // Rounded up, so that the server's deadline does not expire before ours. Capped,
            // because tonic panics on a timeout of over 11,000 years.
            let left = Instant::from_std(deadline) - Instant::now();
            let millis = left.as_nanos().div_ceil(1_000_000).min(u128::from(u32::MAX) * 1000);
            request.set_timeout(Duration::from_millis(millis as u64));
        }
        let uri =
            path.parse().map_err(|_| Error::invalid_argument("the RPC's path is too long"))?;
        let service = tower::service_fn(|request| connection.send(request));
        let origin = http::Uri::from_static("http://localhost");
        let mut grpc = tonic::client::Grpc::with_origin(service, origin)
            .max_decoding_message_size(self.max_reply_size);
        let reply = grpc.server_streaming(request, uri, BytesCodec).await.map_err(from_tonic)?;
        // `grpc-status` in the headers is gRPC's "Trailers-Only" reply: the server ended the stream
        // without sending anything.
        if path == Rpc::GetContainerEvents.path() && reply.metadata().contains_key("grpc-status") {
            return Err(Error::unimplemented(EVENTS_ARE_OFF));
        }
        Ok(reply.into_inner())
    }
}

pub(super) async fn next_message(replies: &mut Streaming<Bytes>) -> Result<Option<Bytes>> {
    replies.message().await.map_err(from_tonic)
}
