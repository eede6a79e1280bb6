//! Calling the API server.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// The agent's name as a field manager and as the source of Events.
pub(super) const COMPONENT: &str = "node-agent";

/// Makes no call, so that the agent can start while the API server is down.
pub(super) async fn connect(kubeconfig: &Path) -> Result<Client> {
    let load = async {
        let file = Kubeconfig::read_from(kubeconfig).map_err(|error| match error {
            // The parser quotes the lines around a mistake, and they may hold credentials.
            KubeconfigError::Parse(_) => anyhow!("it is not a valid kubeconfig"),
            error => anyhow!("{error}"),
        })?;
        let mut config =
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        config.connect_timeout = Some(TIMEOUT);
        // Every caller retries with its own backoff, and with newer data.
        config.default_retry = false;
        anyhow::Ok(Client::try_from(config)?)
    };
    load.await.with_context(|| format!("cannot use --kubeconfig {}", kubeconfig.display()))
}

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

/// The present, to the second as the API keeps it.
pub(super) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    #[tokio::test]
    async fn a_bad_kubeconfig_is_named_but_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (content, cause) in [
            ("users:\n- user: {token: hunter2\n  name: [", "it is not a valid kubeconfig"),
            ("users: [{name: a, user: {token: hunter2}}]", "current context"),
        ] {
            std::fs::write(&file, content).unwrap();
            let error = format!("{:#}", super::connect(file.path()).await.err().unwrap());
            assert!(
                error.contains(file.path().to_str().unwrap()) && error.contains(cause),
                "{error}"
            );
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
