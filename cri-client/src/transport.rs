//! Where calls end up: a socket, or a runtime in this process.

use std::sync::Arc;

use cri_api::rpc::{Request, Response, Rpc};
use cri_api::{Endpoint, Error, Metadata, Result, Runtime};

use crate::call::{Call, Payload, Reply};
use crate::drain;
use crate::socket::Socket;

/// What answers the calls of one service.
#[derive(Clone)]
pub(crate) enum Transport {
    Socket(Arc<Socket>),
    Service(Arc<dyn Runtime>),
}

impl Transport {
    pub fn endpoint(&self) -> Option<&Endpoint> {
        match self {
            Self::Socket(socket) => socket.endpoint.as_ref(),
            Self::Service(_) => None,
        }
    }

    pub fn annotate(&self, rpc: Option<Rpc>, error: Error) -> Error {
        crate::socket::annotate(error, rpc, self.endpoint())
    }

    pub async fn send(&self, call: Box<Call>) -> Result<Reply> {
        match self {
            Self::Socket(socket) => match socket.send(&call).await? {
                Payload::Full(events @ Response::GetContainerEvents(_)) => {
                    drain::events(events).map(Payload::Full)
                }
                payload => Ok(payload),
            },
            Self::Service(service) => Box::pin(call_in_process(service.as_ref(), *call)).await,
        }
        .map(Reply)
    }
}

async fn call_in_process(service: &dyn Runtime, call: Call) -> Result<Payload> {
    // Behave as a socket does: the caller's outgoing metadata becomes the service's incoming
    // metadata, and the caller's own incoming metadata is not passed on.
    let sent = call.context.outgoing_metadata().clone();
    let cx = &call.context.with_incoming_metadata(sent).with_outgoing_metadata(Metadata::new());
    Ok(match call.request {
        Request::ListPodSandbox(list) if call.brief => {
            Payload::Sandboxes(service.list_sandbox_briefs(cx, list).await?)
        }
        Request::ListContainers(list) if call.brief => {
            Payload::Containers(service.list_container_briefs(cx, list).await?)
        }
        request => Payload::Full(request.call(service, cx).await?),
    })
}
