//! A call and its reply, as they pass through the layers to a transport.

use cri_api::rpc::{Request, Response};
use cri_api::{ContainerBrief, Context, SandboxBrief};

/// One call on its way to the runtime.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// Holds the deadline and the metadata that the runtime is sent.
    pub context: Context,
    /// The RPC and its message.
    pub request: Request,
    /// Whether the caller wants only the ids and states of a list.
    pub(crate) brief: bool,
}

/// The runtime's answer to a [`Call`]. A layer that answers by itself makes one from a [`Response`].
#[derive(Debug)]
pub struct Reply(pub(crate) Payload);

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nearly every reply is the large variant")]
pub(crate) enum Payload {
    Full(Response),
    Sandboxes(Vec<SandboxBrief>),
    Containers(Vec<ContainerBrief>),
}

impl Reply {
    /// The reply message, or `None` for a brief list, which is never decoded in full.
    pub fn response(&self) -> Option<&Response> {
        if let Payload::Full(response) = &self.0 { Some(response) } else { None }
    }

    /// Like [`response`](Self::response), for changing it.
    pub fn response_mut(&mut self) -> Option<&mut Response> {
        if let Payload::Full(response) = &mut self.0 { Some(response) } else { None }
    }
}

impl From<Response> for Reply {
    fn from(response: Response) -> Self {
        Self(Payload::Full(response))
    }
}
