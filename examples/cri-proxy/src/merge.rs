//! Makes one reply out of those of several runtimes.
//!
//! A partial list would tell the kubelet that the missing pods are gone, so one failure fails all.

use std::collections::HashSet;

use cri_api::rpc::{Encoded, Response, Rpc};
use cri_api::v1::{
    ContainerEventResponse, ListMetricDescriptorsResponse, RuntimeCondition, RuntimeHandler,
    StatusResponse,
};
use cri_api::{Error, ResponseStream, Result, conditions};
use futures::{StreamExt, stream};

use crate::backends::Backend;

/// Joins unary replies. Protobuf reads messages laid end to end as one with their lists appended,
/// which holds for lists newer than our schema too.
pub fn all(replies: Vec<Result<Response>>) -> Result<Response> {
    let mut rpc = None;
    let mut joined = Vec::new();
    for reply in replies {
        let reply = reply?;
        rpc = reply.rpc();
        match reply.encode() {
            Encoded::Unary(message) => joined.extend_from_slice(&message),
            Encoded::Stream(_) => {
                return Err(Error::internal("cannot join streams as one message"));
            }
        }
    }
    Response::decode(rpc, Encoded::Unary(joined.into()))
}

/// For optional RPCs: a runtime without stats must not hide those of the others.
pub fn those_implemented(mut replies: Vec<Result<Response>>) -> Result<Response> {
    let is_implemented = |reply: &Result<_>| !reply.as_ref().is_err_and(Error::is_unimplemented);
    if replies.iter().any(is_implemented) {
        replies.retain(is_implemented);
    }
    all(replies)
}

pub fn metric_descriptors(replies: Vec<Result<Response>>) -> Result<Response> {
    let mut list = ListMetricDescriptorsResponse::try_from(those_implemented(replies)?)?;
    let mut seen = HashSet::new();
    list.descriptors.retain(|descriptor| seen.insert(descriptor.name.clone()));
    Ok(list.into())
}

/// Chains the runtimes' streamed lists. It reads each one's first message before it sends any,
/// because a client falls back to unary lists only if `Unimplemented` comes before all data.
pub async fn streamed_lists(rpc: Rpc, replies: Vec<Result<Response>>) -> Result<Response> {
    let mut lists = Vec::new();
    for reply in replies {
        let mut batches = reply?.encode().into_stream();
        if let Some(first) = batches.next().await {
            lists.push(stream::iter([Ok(first?)]).chain(batches));
        }
    }
    Response::decode(Some(rpc), Encoded::Stream(stream::iter(lists).flatten().boxed()))
}

/// Ends as soon as any runtime's stream does, so that the client knows it may have missed events.
pub fn events(replies: Vec<Result<Response>>) -> Result<Response> {
    let mut streams = Vec::new();
    for reply in replies {
        let events = ResponseStream::<ContainerEventResponse>::try_from(reply?)?;
        let end = Err(Error::unavailable("a runtime behind the proxy ended its event stream"));
        streams.push(events.chain(stream::iter([end])));
    }
    Ok(Response::GetContainerEvents(stream::select_all(streams).boxed()))
}

/// The default runtime's status, with the health, features and handlers of the others folded in.
pub fn status(backends: &[Backend], replies: Vec<Result<Response>>) -> Result<Response> {
    let mut replies = replies.into_iter().map(|reply| StatusResponse::try_from(reply?));
    let mut merged = replies.next().ok_or_else(|| Error::internal("there is no runtime"))??;
    for (backend, reply) in backends.iter().skip(1).zip(replies) {
        let mut handler = RuntimeHandler::new();
        match reply {
            Ok(status) => {
                let failing = status.status().conditions.iter().filter(|c| !c.status);
                failing.for_each(|condition| report(&mut merged, backend, condition.clone()));
                if let Some(features) = &mut merged.features {
                    let theirs = status.features();
                    features.supplemental_groups_policy &= theirs.supplemental_groups_policy;
                    features.user_namespaces_host_network &= theirs.user_namespaces_host_network;
                    features.mount_options &= theirs.mount_options;
                }
                let default = status.runtime_handlers.into_iter().find(|h| h.name.is_empty());
                handler = default.unwrap_or(handler);
            }
            Err(error) => {
                let down = RuntimeCondition::new().with_type(conditions::RUNTIME_READY);
                let down = down.with_reason("BackendUnavailable").with_message(error.message());
                report(&mut merged, backend, down);
            }
        }
        merged.runtime_handlers.retain(|handler| handler.name != backend.name);
        merged.runtime_handlers.push(handler.with_name(&backend.name));
    }
    Ok(merged.into())
}

/// Keeps the first failure of each type.
fn report(merged: &mut StatusResponse, backend: &Backend, mut failing: RuntimeCondition) {
    failing.message = format!("backend {}: {}", backend.name, failing.message);
    let conditions = &mut merged.status.get_or_insert_default().conditions;
    match conditions.iter_mut().find(|condition| condition.r#type == failing.r#type) {
        Some(condition) if condition.status => *condition = failing,
        Some(_) => {}
        None => conditions.push(failing),
    }
}
