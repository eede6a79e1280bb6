//! Requests of RPCs from a newer schema.

use std::fmt;

use bytes::Bytes;

use super::service::Service;
use crate::error::{Error, Result};

/// The request of an RPC that this version of the crate does not know.
/// [`Request::decode`](super::Request::decode) makes one.
#[derive(Clone, PartialEq)]
pub struct RawRequest {
    service: Service,
    path: String,
    body: Bytes,
}

impl RawRequest {
    pub(crate) fn new(path: &str, body: Bytes) -> Result<Self> {
        let is_name = |name: &str| {
            !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_')
        };
        let service = (path.strip_prefix('/').and_then(|path| path.split_once('/')))
            .filter(|(_, method)| is_name(method))
            .and_then(|(name, _)| Service::from_name(name))
            .ok_or_else(|| Error::unimplemented(format!("{path:?} is not a method of CRI v1")))?;
        Ok(Self { service, path: path.to_owned(), body })
    }

    /// The service that it was sent to.
    pub fn service(&self) -> Service {
        self.service
    }

    /// The gRPC path.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The encoded message.
    pub fn body(&self) -> &Bytes {
        &self.body
    }
}

impl fmt::Debug for RawRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawRequest").field("path", &self.path).finish_non_exhaustive()
    }
}
