//! Carries out one probe or one lifecycle hook.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use cri_api::{ContainerId, ErrorKind};
use cri_client::Client;
use k8s_openapi::api::core::v1::{Container, ContainerPort, LifecycleHandler, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::http;
use crate::environment::{Budget, Environment};
use crate::spec::{given, list, seconds, text};

/// How much of a failed command's output is quoted.
const MAX_QUOTED: usize = 1024;

/// The container that a probe or hook is aimed at.
pub(crate) struct Target<'a> {
    pub client: &'a Client,
    pub id: &'a ContainerId,
    pub address: &'a str,
    pub ports: &'a [ContainerPort],
}

pub(super) enum Answer {
    Passed,
    Failed(anyhow::Error),
    /// The question could not be put, which says nothing about the container.
    Unknown(anyhow::Error),
}

impl Target<'_> {
    pub(super) async fn probe(
        &self,
        container: &Container,
        probe: &Probe,
        limit: Duration,
    ) -> Answer {
        let timed_out = || anyhow!("no answer within {limit:?}");
        let result = if let Some(exec) = &probe.exec {
            let env = Environment::literal(container);
            let command = match env.expand_all(list(&exec.command), &mut Budget::new()) {
                Ok(command) => command,
                Err(error) => return Answer::Unknown(error),
            };
            match self.exec(command, Some(limit)).await {
                Ok(result) => result,
                Err(error) if error.kind() == ErrorKind::TimedOut => Err(timed_out()),
                Err(error) => return Answer::Unknown(error.into()),
            }
        } else {
            let ports = probe.http_get.iter().map(|action| &action.port);
            let mut ports = ports.chain(probe.tcp_socket.iter().map(|action| &action.port));
            if let Some(error) = ports.find_map(|port| self.port(port).err()) {
                return Answer::Unknown(error);
            }
            let result = tokio::time::timeout(limit, self.over_network(probe)).await;
            result.unwrap_or_else(|_| Err(timed_out()))
        };
        result.map_or_else(Answer::Failed, |()| Answer::Passed)
    }

    /// Runs a hook to its end. The caller sets the time limit.
    pub(crate) async fn hook(&self, hook: &LifecycleHandler) -> Result<()> {
        if let Some(exec) = &hook.exec {
            self.exec(list(&exec.command).to_vec(), None).await?
        } else if let Some(action) = &hook.http_get {
            // As in Kubernetes, any reply means that the hook was delivered.
            let host = given(&action.host).unwrap_or(self.address);
            http::get(action, host, self.port(&action.port)?).await.map(drop)
        } else {
            let pause = hook.sleep.as_ref().context("the hook has no action")?;
            tokio::time::sleep(seconds(pause.seconds)).await;
            Ok(())
        }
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

    async fn over_network(&self, probe: &Probe) -> Result<()> {
        if let Some(action) = &probe.http_get {
            let host = given(&action.host).unwrap_or(self.address);
            let status = http::get(action, host, self.port(&action.port)?).await?;
            ensure!((200..400).contains(&status), "HTTP status {status}");
            Ok(())
        } else if let Some(action) = &probe.tcp_socket {
            let host = given(&action.host).unwrap_or(self.address);
            http::connect(host, self.port(&action.port)?).await.map(drop)
        } else if let Some(action) = &probe.grpc {
            http::grpc_health(self.address, action.port.try_into()?, text(&action.service)).await
        } else {
            bail!("the probe has no action")
        }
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
