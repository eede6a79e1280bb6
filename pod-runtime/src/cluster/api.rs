//! Calling the API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kube::Resource;
use syncloop_core::Backoff;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// The longest delay is short, so that the node catches up soon after an outage.
pub(super) const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(7));

/// An error status from the API server.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct ApiError {
    code: u16,
    message: String,
}

/// The HTTP status of a failed [`call`], if the API server answered.
pub(super) fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<ApiError>().map(|api_error| api_error.code)
}

/// Gives a request a time limit and a readable error.
pub(super) async fn call<T>(
    what: &'static str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let result = match tokio::time::timeout(TIMEOUT, request).await {
        Ok(result) => result.map_err(simplify),
        Err(_) => Err(anyhow!("the API server did not answer in {TIMEOUT:?}")),
    };
    #[cfg(feature = "metrics")]
    {
        let outcome = if result.is_ok() { "ok" } else { "error" };
        metrics::counter!("node_agent_api_requests_total", "request" => what, "result" => outcome)
            .increment(1);
    }
    result.with_context(|| format!("cannot {what}"))
}

pub(super) fn simplify(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => ApiError { code: status.code, message: status.message }.into(),
        // Each of kube's wrapped errors repeats the text of the one below it.
        error => anyhow!("{}", anyhow::Error::from(error).root_cause()),
    }
}

/// The API server does not validate every name that a pod refers to. The name goes into a URL, so
/// one like `../secrets/x` must be refused here.
pub(super) fn path_segment(name: &str) -> Result<&str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    anyhow::ensure!(
        is_plain && !matches!(name, "" | "." | ".."),
        "{name:?} is not an object's name"
    );
    Ok(name)
}

/// An object's resource version, to tell the newer of two copies of it.
pub(super) fn version(object: &impl Resource) -> u64 {
    object.meta().resource_version.as_ref().and_then(|version| version.parse().ok()).unwrap_or(0)
}
