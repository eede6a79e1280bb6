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

pub(crate) mod raw;
pub(crate) mod reply;
pub(crate) mod service;
mod table;

use std::fmt;

pub use raw::RawRequest;
pub use reply::Encoded;
pub use service::Service;
pub(crate) use table::rpcs;

use crate::context::Context;
use crate::error::{Error, ErrorKind, Result};
pub use crate::generated::rpc::{Request, Response, Rpc};
use crate::runtime::Runtime;

impl fmt::Display for Rpc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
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
