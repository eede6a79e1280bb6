//! Replies to and from their encoded form.

use std::fmt;

use bytes::Bytes;
use futures::{StreamExt, stream};

use crate::error::{Error, ErrorKind, Result};
use crate::generated::rpc::Rpc;
use crate::message::Message;

/// The replies of a streaming RPC. Stop reading at an error. Dropping it cancels the call.
pub type ResponseStream<T> = std::pin::Pin<Box<dyn futures::Stream<Item = Result<T>> + Send>>;

/// A reply as a transport carries it. These are the only two shapes that gRPC has.
pub enum Encoded {
    /// One message.
    Unary(Bytes),
    /// Any number of messages.
    Stream(ResponseStream<Bytes>),
}

impl Encoded {
    /// The messages, whichever the shape.
    pub fn into_stream(self) -> ResponseStream<Bytes> {
        match self {
            Self::Unary(message) => stream::iter([Ok(message)]).boxed(),
            Self::Stream(messages) => messages,
        }
    }
}

impl fmt::Debug for Encoded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unary(message) => write!(f, "Unary({} bytes)", message.len()),
            Self::Stream(_) => f.write_str("Stream(..)"),
        }
    }
}

/// What a service method returns: a message, or a stream of them.
pub(crate) trait Reply: Sized {
    fn into_encoded(self) -> Encoded;
    fn from_encoded(rpc: Rpc, reply: Encoded) -> Result<Self>;
    fn describe(&self, variant: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result;
}

fn malformed(rpc: Rpc, message: &str) -> Error {
    Error::new(ErrorKind::MalformedReply, message).with_rpc(rpc)
}

fn decode<M: Message>(rpc: Rpc, message: &[u8]) -> Result<M> {
    M::from_bytes(message).map_err(|error| malformed(rpc, error.message()))
}

impl<M: Message> Reply for M {
    fn into_encoded(self) -> Encoded {
        Encoded::Unary(self.to_bytes())
    }

    fn from_encoded(rpc: Rpc, reply: Encoded) -> Result<Self> {
        match reply {
            Encoded::Unary(message) => decode(rpc, &message),
            Encoded::Stream(_) => Err(malformed(rpc, "got a stream in place of one message")),
        }
    }

    fn describe(&self, variant: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(variant).field(self).finish()
    }
}

impl<M: Message> Reply for ResponseStream<M> {
    fn into_encoded(self) -> Encoded {
        Encoded::Stream(self.map(|item| Ok(item?.to_bytes())).boxed())
    }

    fn from_encoded(rpc: Rpc, reply: Encoded) -> Result<Self> {
        Ok(reply.into_stream().map(move |item| decode(rpc, &item?)).boxed())
    }

    fn describe(&self, variant: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(variant).finish_non_exhaustive()
    }
}
