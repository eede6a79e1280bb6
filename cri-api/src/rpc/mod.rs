//! Any RPC as a value, for code that treats them all alike: transports, proxies and wrappers.
//!
//! Each method of the service traits defaults to its trait's fallback, which takes a [`Request`].
//! So a wrapper is one method, and it covers RPCs that are added later too:
//!
//! ```
//! use cri_api::rpc::{Request, Response};
//! use cri_api::{Context, Error, ErrorKind, Result, RuntimeService, async_trait};
//!
//! struct ReadOnly<S>(S);
//!
//! #[async_trait]
//! impl<S: RuntimeService> RuntimeService for ReadOnly<S> {
//!     async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
//!         if !request.rpc().is_some_and(|rpc| rpc.is_read_only()) {
//!             return Err(Error::new(ErrorKind::PermissionDenied, "this socket only reads"));
//!         }
//!         request.call_runtime(&self.0, cx).await
//!     }
//! }
//! ```

mod reply;
mod table;

use std::fmt;

use bytes::Bytes;
pub use reply::Encoded;
pub(crate) use reply::Reply;
pub(crate) use table::rpcs;

pub use crate::generated::rpc::{Request, Response, Rpc};
use crate::{Context, Error, ErrorKind, Result, Runtime};

/// One of the gRPC services of CRI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Service {
    /// [`RuntimeService`](crate::RuntimeService).
    Runtime,
    /// [`ImageService`](crate::ImageService).
    Image,
}

impl Service {
    /// The full gRPC name, such as `runtime.v1.RuntimeService`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Runtime => "runtime.v1.RuntimeService",
            Self::Image => "runtime.v1.ImageService",
        }
    }

    /// The service with this full gRPC name.
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Runtime, Self::Image].into_iter().find(|service| service.name() == name)
    }
}

impl fmt::Display for Rpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The request of an RPC that this version of the crate does not know. [`Request::decode`] makes
/// one.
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

impl Request {
    /// The name of the RPC, such as `RunPodSandbox`.
    pub fn name(&self) -> &str {
        self.path().rsplit('/').next().unwrap_or_default()
    }

    /// Calls this request's method on whichever of the two services has it.
    pub async fn call(self, runtime: &dyn Runtime, cx: &Context) -> Result<Response> {
        match self.service() {
            Service::Runtime => self.call_runtime(runtime, cx).await,
            Service::Image => self.call_image(runtime, cx).await,
        }
    }

    pub(crate) fn unimplemented(&self) -> Error {
        Error::unimplemented(format!("this runtime does not implement {}", self.name()))
    }
}

impl Response {
    pub(crate) fn not_the_reply_to(&self, rpc: Rpc) -> Error {
        let other = self.rpc().map_or("an unrecognized RPC", Rpc::name);
        Error::new(ErrorKind::MalformedReply, format!("got the reply to {other}")).with_rpc(rpc)
    }
}
