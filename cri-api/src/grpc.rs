//! The bridge to tonic and prost, on which the client and the server are built.
//!
//! No other module names a type of either, and this one re-exports both. Every message implements
//! this [`prost::Message`], with or without the feature.

use bytes::{Buf, BufMut, Bytes};
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::{KeyAndValueRef, MetadataKey, MetadataMap, MetadataValue};
use tonic::{Code, Status};
pub use {prost, tonic};

use crate::error::{Error, ErrorKind};
use crate::metadata::{Metadata, is_reserved};

/// The schema as an encoded `google.protobuf.FileDescriptorSet`, for gRPC reflection.
#[cfg(feature = "descriptor")]
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!("generated/descriptors.bin");

/// Several kinds share a code. A received code becomes the first kind in this table that has it.
const CODES: [(ErrorKind, Code); 18] = [
    (ErrorKind::Cancelled, Code::Cancelled),
    (ErrorKind::Unknown, Code::Unknown),
    (ErrorKind::InvalidArgument, Code::InvalidArgument),
    (ErrorKind::TimedOut, Code::DeadlineExceeded),
    (ErrorKind::NotFound, Code::NotFound),
    (ErrorKind::AlreadyExists, Code::AlreadyExists),
    (ErrorKind::PermissionDenied, Code::PermissionDenied),
    (ErrorKind::ResourceExhausted, Code::ResourceExhausted),
    (ErrorKind::FailedPrecondition, Code::FailedPrecondition),
    (ErrorKind::Aborted, Code::Aborted),
    (ErrorKind::OutOfRange, Code::OutOfRange),
    (ErrorKind::Unimplemented, Code::Unimplemented),
    (ErrorKind::Internal, Code::Internal),
    (ErrorKind::Unavailable, Code::Unavailable),
    (ErrorKind::DataLoss, Code::DataLoss),
    (ErrorKind::Unauthenticated, Code::Unauthenticated),
    (ErrorKind::TooLarge, Code::ResourceExhausted),
    (ErrorKind::MalformedReply, Code::Internal),
];

/// A status travels in an HTTP/2 header, percent-encoded, and peers drop a header list over 16 KiB.
const MAX_STATUS_MESSAGE: usize = 4096;

/// The status that a server sends for `error`. A message over 4 KiB is cut there.
pub fn to_status(error: &Error) -> Status {
    let code = CODES.iter().find(|(kind, _)| *kind == error.kind());
    let message = error.message();
    let message = &message[..message.floor_char_boundary(MAX_STATUS_MESSAGE)];
    Status::new(code.map_or(Code::Unknown, |&(_, code)| code), message)
}

/// The error for a status that a peer sent or that tonic made.
///
/// gRPC has no code for an oversized message, and tonic reports an expired timeout as `Cancelled`.
/// Both are recognised by their text and get their own kind.
pub fn from_status(status: Status) -> Error {
    let message = status.message();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
    let kind = match status.code() {
        Code::Cancelled if says(&["Timeout expired"]) => ErrorKind::TimedOut,
        Code::OutOfRange | Code::ResourceExhausted if says(&["too large", "larger than max"]) => {
            ErrorKind::TooLarge
        }
        code => CODES.iter().find(|row| row.1 == code).map_or(ErrorKind::Unknown, |row| row.0),
    };
    if std::error::Error::source(&status).is_some() {
        return Error::caused_by(kind, message.to_owned(), Causes(status));
    }
    Error::new(kind, if message.is_empty() { status.code().description() } else { message })
}

/// Exposes the source chain of a status, and displays only its message. `Status` itself displays
/// its code, details and metadata too.
#[derive(Debug)]
struct Causes(Status);

impl std::fmt::Display for Causes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.0.message())
    }
}

// By hand, since thiserror would make the status itself the source.
impl std::error::Error for Causes {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

/// The metadata among a request's headers. Those that gRPC reserves are left out, and so are values
/// that break its rules, as its specification allows.
pub fn from_metadata_map(map: &MetadataMap) -> Metadata {
    let mut metadata = Metadata::new();
    for entry in map.iter() {
        match entry {
            KeyAndValueRef::Ascii(key, value) if !is_reserved(key.as_str()) => {
                let _ = metadata.append(key.as_str(), value.as_bytes());
            }
            KeyAndValueRef::Binary(key, value) => {
                let _ = value.to_bytes().map(|value| metadata.append(key.as_str(), &value));
            }
            KeyAndValueRef::Ascii(..) => {}
        }
    }
    metadata
}

/// Headers for a request. The values are marked as sensitive, which hides them from `Debug`.
pub fn to_metadata_map(metadata: &Metadata) -> MetadataMap {
    let mut map = MetadataMap::new();
    // `Metadata` has already validated each entry, so its key parses either as binary (`-bin`) or
    // as ASCII.
    for (key, value) in metadata.iter() {
        if let Ok(key) = MetadataKey::from_bytes(key.as_bytes()) {
            map.append_bin(key, MetadataValue::from_bytes(value));
        } else if let Ok(key) = MetadataKey::from_bytes(key.as_bytes())
            && let Ok(value) = MetadataValue::try_from(value)
        {
            map.append(key, value);
        }
    }
    let mut headers = map.into_headers();
    headers.values_mut().for_each(|value| value.set_sensitive(true));
    MetadataMap::from_headers(headers)
}

/// Moves encoded messages through tonic untouched. [`rpc`](crate::rpc) encodes and decodes them.
#[derive(Clone, Copy, Debug, Default)]
pub struct BytesCodec;

impl Codec for BytesCodec {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for BytesCodec {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for BytesCodec {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, input: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(input.copy_to_bytes(input.remaining())))
    }
}
