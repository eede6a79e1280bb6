//! How long each call may take.

use std::time::Duration;

use cri_api::rpc::Request;
use cri_api::time::from_seconds;
use cri_api::{Context, Error, ErrorKind, ResponseStream, Result};
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

/// The kubelet's timeout for a request, as in `remote_runtime.go` of `k8s.io/cri-client`. `base` is
/// its `runtimeRequestTimeout`.
fn default_timeout(request: &Request, base: Duration) -> Option<Duration> {
    match request {
        Request::RunPodSandbox(_) => Some(base.saturating_mul(2)),
        Request::StopContainer(stop) => Some(base.saturating_add(from_seconds(stop.timeout))),
        Request::ExecSync(exec) if exec.timeout > 0 => {
            Some(base.saturating_add(from_seconds(exec.timeout)))
        }
        Request::CheckpointContainer(checkpoint) => {
            Some(base.max(from_seconds(checkpoint.timeout)))
        }
        // An RPC newer than the schema may be an endless stream.
        Request::ExecSync(_)
        | Request::PullImage(_)
        | Request::GetContainerEvents(_)
        | Request::Unrecognized(_) => None,
        _ => Some(base),
    }
}

/// The earlier of the caller's deadline and the client's own timeout, or else the default.
pub(crate) fn choose(
    request: &Request,
    now: Instant,
    cx: &Context,
    timeout: Option<Duration>,
    base: Duration,
) -> Option<Instant> {
    // A timeout of over 136 years counts as none, because adding it to `now` could overflow.
    let after =
        |timeout: Duration| (timeout.as_secs() < u64::from(u32::MAX)).then(|| now + timeout);
    let timeout = timeout.filter(|_| !matches!(request, Request::GetContainerEvents(_)));
    match (cx.deadline().map(Instant::from_std), timeout) {
        (None, None) => default_timeout(request, base).and_then(after),
        (deadline, timeout) => deadline.into_iter().chain(timeout.and_then(after)).min(),
    }
}

fn timed_out(started: Instant, deadline: Instant) -> Error {
    Error::new(ErrorKind::TimedOut, format!("no complete reply within {:.1?}", deadline - started))
}

/// The server is sent the deadline too, and may notice it first. tonic then answers `Cancelled`,
/// and Go resets the stream or answers `Unknown`. After the deadline, these all become `TimedOut`.
fn as_timeout_if_late(error: Error, started: Instant, deadline: Instant) -> Error {
    let may_be_timeout = matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::Unknown);
    if may_be_timeout && Instant::now() >= deadline {
        Error::new(
            ErrorKind::TimedOut,
            format!("{}: {}", timed_out(started, deadline).message(), error.message()),
        )
    } else {
        error
    }
}

pub(crate) async fn enforce<T>(
    started: Instant,
    deadline: Option<Instant>,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(deadline) = deadline else { return call.await };
    if deadline <= started {
        return Err(Error::new(
            ErrorKind::TimedOut,
            "the deadline passed before the call was made",
        ));
    }
    match timeout_at(deadline, call).await {
        Ok(result) => result.map_err(|error| as_timeout_if_late(error, started, deadline)),
        Err(_) => Err(timed_out(started, deadline)),
    }
}

/// Ends a stream with an error if it outlasts the deadline.
pub(crate) fn enforce_on<T: Send + 'static>(
    stream: ResponseStream<T>,
    started: Instant,
    deadline: Instant,
    annotate: impl Fn(Error) -> Error + Send + 'static,
) -> ResponseStream<T> {
    let items = futures::stream::try_unfold(stream, move |mut stream| async move {
        let item =
            enforce(started, Some(deadline), async { stream.next().await.transpose() }).await?;
        Ok(item.map(|item| (item, stream)))
    });
    Box::pin(items.map(move |item| item.map_err(&annotate)).fuse())
}
