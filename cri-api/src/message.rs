//! The trait that every generated message implements.

use crate::error::{Error, ErrorKind, Result};

/// A message of the schema, with its protobuf form.
///
/// Fields that this crate does not know are kept by decoding and written again by encoding, so a
/// message from a newer peer can be inspected, changed and passed on without loss.
pub trait Message:
    sealed::Sealed + Clone + Default + std::fmt::Debug + Send + Sync + 'static
{
    /// The protobuf form.
    fn to_bytes(&self) -> bytes::Bytes;

    /// Reads the protobuf form.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidArgument`], naming the field at fault.
    fn from_bytes(bytes: &[u8]) -> Result<Self>;

    /// The length of the protobuf form, in bytes.
    fn encoded_len(&self) -> usize;
}

pub(crate) mod sealed {
    #[expect(unnameable_types, reason = "only generated messages may implement Message")]
    pub trait Sealed {}
}

pub(crate) fn undecodable(error: prost::DecodeError) -> Error {
    Error::new(ErrorKind::InvalidArgument, error.to_string())
}
