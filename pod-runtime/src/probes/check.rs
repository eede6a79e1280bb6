//! Carries out one probe or one lifecycle hook.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use cri_api::{ContainerId, ErrorKind};
use cri_client::Client;
use k8s_openapi::api::core::v1::{Container, ContainerPort, LifecycleHandler, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use tokio::time::{Instant, timeout_at};

use super::http::{MAX_BODY_BYTES, Purpose, Request};
use super::{connection, grpc};
use crate::environment::{Budget, Environment};
use crate::event::PodEvent;
use crate::reason::Reason;
use crate::spec::{list, non_empty, seconds, text};

/// How much of a failed command's output is quoted.
const MAX_QUOTED: usize = 1024;
/// The kubelet's `maxProbeRetries`: the tries of a probe that gives no result.
const MAX_TRIES: usize = 3;

/// The container that a probe or hook is aimed at.
pub(crate) struct Target<'a> {
    pub client: &'a Client,
    pub id: &'a ContainerId,
    pub address: &'a str,
    pub ports: &'a [ContainerPort],
}

pub(super) enum ProbeResult {
    Passed,
    /// It passed, with a redirect that was not followed: the kubelet's `probe.Warning`.
    Warning(anyhow::Error),
    Failed(anyhow::Error),
    /// The check could not be made, which says nothing about the container: `probe.Unknown`.
    Unknown(anyhow::Error),
}

impl Target<'_> {
    pub(super) async fn probe(
        &self,
        container: &Container,
        probe: &Probe,
        limit: Duration,
    ) -> ProbeResult {
        for _ in 1..MAX_TRIES {
            if let Ok(answer) = self.probe_once(container, probe, limit).await {
                return answer;
            }
        }
        self.probe_once(container, probe, limit).await.unwrap_or_else(ProbeResult::Unknown)
    }

    /// An error means that there is no result.
    async fn probe_once(
        &self,
        container: &Container,
        probe: &Probe,
        limit: Duration,
    ) -> Result<ProbeResult> {
        let deadline = Instant::now() + limit;
        let timed_out = || anyhow!("no answer within {limit:?}");
        let result = if let Some(exec) = &probe.exec {
            let env = Environment::literal(container);
            let command = env.expand_all(list(&exec.command), &mut Budget::new())?;
            match self.exec(command, Some(limit)).await {
                Err(error) if error.kind() == ErrorKind::TimedOut => Err(timed_out()),
                result => result?,
            }
        } else if let Some(action) = &probe.http_get {
            let request =
                Request::new(Purpose::Probe, action, self.address, self.port(&action.port)?);
            match timeout_at(deadline, request.send()).await.unwrap_or_else(|_| Err(timed_out())) {
                Ok(reply) => {
                    let status = reply.status;
                    let body = timeout_at(deadline, reply.skip_body(MAX_BODY_BYTES)).await;
                    body.unwrap_or_else(|_| Err(timed_out())).context("reading the body")?;
                    match status {
                        200..300 => Ok(()),
                        300..400 => {
                            return Ok(ProbeResult::Warning(anyhow!("HTTP status {status}")));
                        }
                        _ => Err(anyhow!("HTTP status {status}")),
                    }
                }
                Err(error) => Err(error),
            }
        } else if let Some(action) = &probe.tcp_socket {
            let host = non_empty(&action.host).unwrap_or(self.address);
            let connect = timeout_at(deadline, connection::tcp(host, self.port(&action.port)?));
            connect.await.unwrap_or_else(|_| Err(timed_out())).map(drop)
        } else {
            let action = probe.grpc.as_ref().context("the probe has no action")?;
            let port = action.port.try_into()?;
            let check = grpc::check(self.address, port, text(&action.service), deadline);
            timeout_at(deadline, check).await.unwrap_or_else(|_| Err(timed_out()))
        };
        Ok(result.map_or_else(ProbeResult::Failed, |()| ProbeResult::Passed))
    }

    /// Runs a hook to its end, and may return a warning about it. The caller sets the time limit.
    pub(crate) async fn hook(&self, hook: &LifecycleHandler) -> Result<Option<PodEvent>> {
        if let Some(exec) = &hook.exec {
            self.exec(list(&exec.command).to_vec(), None).await??;
        } else if let Some(action) = &hook.http_get {
            let request =
                Request::new(Purpose::Hook, action, self.address, self.port(&action.port)?);
            if request.deliver().await? {
                let message = "an HTTPS hook was answered in plain HTTP, and sent again that way";
                return Ok(Some(PodEvent::warning(Reason::LifecycleHTTPFallback, message)));
            }
        } else {
            let pause = hook.sleep.as_ref().context("the hook has no action")?;
            tokio::time::sleep(seconds(pause.seconds)).await;
        }
        Ok(None)
    }

    /// The outer error is the runtime's, and the inner one the command's.
    async fn exec(
        &self,
        command: Vec<String>,
        limit: Option<Duration>,
    ) -> cri_api::Result<Result<()>> {
        let reply = self.client.exec_sync(self.id, command, limit).await?;
        if reply.exit_code == 0 {
            return Ok(Ok(()));
        }
        let output: Vec<u8> =
            reply.stdout.into_iter().chain(reply.stderr).take(MAX_QUOTED).collect();
        let output = String::from_utf8_lossy(&output);
        let separator = if output.trim().is_empty() { "" } else { ": " };
        Ok(Err(anyhow!("exit code {}{separator}{}", reply.exit_code, output.trim())))
    }

    fn port(&self, port: &IntOrString) -> Result<u16> {
        let number = match port {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                let named = self.ports.iter().find(|port| text(&port.name) == name);
                let number = named.map(|port| port.container_port).or(name.parse().ok());
                number.with_context(|| format!("the container has no port named {name:?}"))?
            }
        };
        Ok(number.try_into()?)
    }
}
