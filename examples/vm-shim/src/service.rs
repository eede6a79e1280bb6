//! The guest's service beside the CRI. Its bodies are plain bytes, not gRPC messages.

use std::io;

use cri_api::grpc::tonic::body::Body;
use futures::{Stream, TryStreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::io::DuplexStream;
use tokio_util::io::ReaderStream;

/// The service's name.
pub const NAME: &str = "vm.Guest";

/// A connection to the guest's streaming server: the two bodies are its two directions.
pub const STREAM: &str = "/vm.Guest/Stream";

/// Waits for the next records of a container's log, in the CRI log format. The reply is empty once
/// the log has ended.
///
/// Each record has a distinct time: if its timestamp repeats that of the record before it, it
/// counts as one nanosecond later than that record. A time thus identifies a position in the log,
/// and a restarted shim resumes from the last record in the log file.
pub const LOG: &str = "/vm.Guest/Log";
/// The header with the guest's id of the container.
pub const CONTAINER: &str = "container";
/// The header with the time, in nanoseconds, up to which the host has the log. The guest may forget
/// that part.
pub const AFTER: &str = "after";
/// The longest reply to [`LOG`].
pub const MAX_LOG_REPLY: usize = 512 << 10;

const STREAM_BUFFER: usize = 32 << 10;

/// A body, and the writer that fills it. Dropping the writer ends the body.
pub fn body_writer() -> (DuplexStream, Body) {
    let (writer, reader) = tokio::io::duplex(STREAM_BUFFER);
    let frames = ReaderStream::with_capacity(reader, STREAM_BUFFER).map_ok(Frame::data);
    (writer, Body::new(StreamBody::new(frames)))
}

/// The bytes of a body.
pub fn body_chunks(body: Body) -> impl Stream<Item = io::Result<bytes::Bytes>> + Unpin {
    body.into_data_stream().map_err(io::Error::other)
}
