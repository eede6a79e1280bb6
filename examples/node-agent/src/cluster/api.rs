//! Calling the API server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use syncloop_core::Backoff;

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// Short, so that the node catches up soon after an outage.
pub(super) const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(7));

/// The agent's name as a field manager and as the source of Events.
pub(super) const COMPONENT: &str = "node-agent";

/// The API server's answer was no.
#[derive(Debug)]
pub(super) struct Refusal {
    code: u16,
    message: String,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

/// The HTTP status of a failed [`call`], if the API server answered.
pub(super) fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref::<Refusal>().map(|refusal| refusal.code)
}

/// Gives a request a time limit and a readable error.
pub(super) async fn call<T>(
    what: &'static str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T> {
    let result = match tokio::time::timeout(TIMEOUT, request).await {
        Ok(result) => result.map_err(readable),
        Err(_) => Err(anyhow!("the API server did not answer in {TIMEOUT:?}")),
    };
    let outcome = if result.is_ok() { "ok" } else { "error" };
    metrics::counter!("node_agent_api_requests_total", "request" => what, "result" => outcome)
        .increment(1);
    result.with_context(|| format!("cannot {what}"))
}

pub(super) fn readable(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => Refusal { code: status.code, message: status.message }.into(),
        // Each layer repeats the one below it.
        error => anyhow!("{}", anyhow::Error::from(error).root_cause()),
    }
}

/// The API server does not check every name that a pod refers to, and a name goes into a URL.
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

/// The present, to the second as the API keeps it.
pub(super) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}
