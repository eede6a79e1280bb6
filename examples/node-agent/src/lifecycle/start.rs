//! Makes sandboxes and starts containers.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cri_api::v1::PodSandboxConfig;
use cri_api::{ContainerId, SandboxId};
use syncloop_core::Grace;
use tokio::time::Instant;

use super::sync::Pass;
use crate::config::env::Environment;
use crate::config::{self, Run, Scope, dns};
use crate::images::Request;
use crate::observed::Sandbox;
use crate::origin::PodEvent;
use crate::probes::Target;
use crate::spec::{Member, PodExt, given, list, validate};
use crate::status::Failure;
use crate::{logs, plan, unblock, volumes};

/// A failure that is this old no longer adds to the next delay.
const FORGIVEN_AFTER: Duration = Duration::from_secs(600);

/// Counts failures of something that must not be retried at every trigger.
#[derive(Default)]
pub(super) struct Retries {
    count: u32,
    last: Option<Instant>,
}

impl Retries {
    pub(super) fn add(&mut self) {
        let recent = self.last.is_some_and(|last| last.elapsed() < FORGIVEN_AFTER);
        *self = Self { count: if recent { self.count + 1 } else { 1 }, last: Some(Instant::now()) };
    }

    /// How long until the next try, given the delay for a number of failures.
    pub(super) fn remaining(&self, delay: impl Fn(u32) -> Duration) -> Duration {
        self.last.map_or(Duration::ZERO, |last| delay(self.count).saturating_sub(last.elapsed()))
    }
}

impl Pass<'_> {
    pub(super) async fn run_sandbox(&self, attempt: u32) -> Result<SandboxId> {
        let (config, handler) = (self.sandbox_config(attempt).await?, self.handler().await?);
        let logs = &config.log_directory;
        tokio::fs::create_dir_all(logs).await.with_context(|| format!("cannot make {logs}"))?;
        Ok(self.node.client.run_sandbox(config, &handler).await?)
    }

    /// Gets the image, creates a new run and starts it.
    pub(super) async fn run_container(
        &mut self,
        sandbox: &Sandbox,
        member: &Member<'_>,
        attempt: u32,
        crashes: u32,
    ) -> Result<(), Failure> {
        let (node, pod, observed) = (self.node, self.pod, self.record.observed());
        let scope = Scope { host: &node.host, pod, origin: self.origin, ips: &observed.ips };
        let misconfigured = |error| Failure::new("CreateContainerConfigError", error);
        self.check_late(member).await.map_err(misconfigured)?;
        let sandbox_config = self.sandbox_config(sandbox.attempt).await.map_err(misconfigured)?;
        let handler = self.handler().await.map_err(misconfigured)?;

        let pulls = self.memory.pulls.entry(member.image().into()).or_default();
        let may_pull = pulls.remaining(plan::backoff).is_zero();
        let (client, handler) = (&node.client, handler.as_str());
        let request =
            Request { client, scope, member, sandbox: &sandbox_config, handler, may_pull };
        let image = node.images.ensure(request).await;
        if image.as_ref().is_err_and(|failure| failure.reason == "ErrImagePull") {
            pulls.add();
        }
        let image = &image?;

        let log_dir = node.host.log_dir(pod).join(member.name());
        let build = async {
            let attempt = unblock(move || {
                std::fs::create_dir_all(&log_dir)?;
                std::io::Result::Ok(if attempt == 0 {
                    logs::next_attempt(&log_dir)
                } else {
                    attempt
                })
            });
            let attempt = attempt.await.context("cannot make the log folder")?;
            let env = &Environment::of(scope, &member.container).await?;
            let mounts = volumes::mounts(scope, &member.container, attempt, env).await?;
            let target = member.target.map(|name| {
                let run = observed.newest(name).filter(|run| run.is_running());
                run.map(|run| run.id.as_str()).with_context(|| format!("{name:?} is not running"))
            });
            let target = target.transpose().context("targetContainerName")?;
            config::container(
                &node.host,
                pod,
                Run { member, attempt, crashes, image, env, mounts, target },
            )
        };
        let config = build.await.map_err(misconfigured)?;
        let id = client.create_container(&sandbox.id, config, sandbox_config).await;
        let id = id.map_err(|error| Failure::new("CreateContainerError", error.message()))?;
        self.record.event(PodEvent::normal("Created", "created").with_container(member.name()));
        self.start_container(member, &id).await
    }

    /// Starts a created run and sees its postStart hook through.
    pub(super) async fn start_container(
        &mut self,
        member: &Member<'_>,
        id: &ContainerId,
    ) -> Result<(), Failure> {
        let (node, name) = (self.node, member.name());
        let started = node.client.start_container(id).await;
        started.map_err(|error| Failure::new("RunContainerError", error.message()))?;
        self.record.event(PodEvent::normal("Started", "started").with_container(name));
        self.memory.followers.follow(node, self.pod, name, id);

        let hooks = member.container.lifecycle.as_ref();
        let Some(hook) = hooks.and_then(|hooks| hooks.post_start.as_ref()) else { return Ok(()) };
        let (address, ports) = (&self.record.address(&node.host), list(&member.container.ports));
        let target = Target { client: &node.client, id, address, ports };
        let Err(error) = target.hook(hook).await else { return Ok(()) };
        let failure = Failure::new("PostStartHookError", error.context("postStart hook failed"));
        let grace = Grace::fixed(self.pod.grace());
        if let Err(error) = self.interrupt(id, "stopping: its postStart hook failed", &grace).await
        {
            tracing::warn!("cannot stop {name} after its hook failed: {error:#}");
        }
        Err(failure)
    }

    /// What admission cannot know: containers added later, and what the runtime can do.
    async fn check_late(&self, member: &Member<'_>) -> Result<()> {
        let spec = self.pod.spec();
        let ephemeral = list(&spec.ephemeral_containers);
        if let Some(index) = ephemeral.iter().position(|other| other.name == member.name()) {
            let own = format!("spec.ephemeralContainers[{index}]");
            if let Some(problem) = validate(self.pod).iter().find(|p| p.field.starts_with(&own)) {
                bail!("{problem}");
            }
        }
        let context = spec.security_context.as_ref();
        if context.and_then(|context| given(&context.supplemental_groups_policy)) == Some("Strict")
        {
            let supported = self.node.client.status().await?.features.supplemental_groups_policy;
            ensure!(supported, "supplementalGroupsPolicy: the runtime does not support Strict");
        }
        Ok(())
    }

    async fn sandbox_config(&self, attempt: u32) -> Result<PodSandboxConfig> {
        let host = &self.node.host;
        let node_conf = tokio::fs::read_to_string("/etc/resolv.conf").await.unwrap_or_default();
        let dns = host.isolates().then(|| dns::resolver(host, self.pod, &node_conf));
        config::sandbox(host, self.pod, attempt, dns)
    }

    async fn handler(&self) -> Result<String> {
        match given(&self.pod.spec().runtime_class_name) {
            Some(class) => self.origin.runtime_handler(class).await,
            None => Ok(String::new()),
        }
    }
}
