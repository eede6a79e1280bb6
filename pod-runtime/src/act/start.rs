//! Makes sandboxes and containers: gathers what their configs need, and calls the runtime.

use std::sync::Arc;

use anyhow::{Context, Error, Result, bail, ensure};
use cri_api::ContainerId;
use cri_api::v1::{ContainerConfig, ImageSpec, PodSandboxConfig};
use cri_client::{Client, Image};

use super::retries::Retries;
use crate::admit::Support;
use crate::config::{self, Run, dns};
use crate::context::PodContext;
use crate::environment::Environment;
use crate::images::{Images, Request};
use crate::logs;
use crate::observe::Sandbox;
use crate::plan::{self, NewRun};
use crate::reason::{Failure, Reason};
use crate::record::Record;
use crate::spec::{FieldError, PodContainer, PodExt, list, non_empty, text};
use crate::util::unblock;
use crate::volume::{self, Ready, Sources, VolumeImages};

pub(crate) struct Starter {
    pub client: Client,
    pub images: Arc<Images>,
    pub support: Arc<Support>,
}

/// The pod, sandbox and volumes that a container is created in.
pub(super) struct Site<'a> {
    pub record: &'a Record,
    pub context: PodContext<'a>,
    pub sandbox: &'a Sandbox,
    pub volumes: &'a Ready,
}

impl Starter {
    pub(super) async fn run_sandbox(&self, context: PodContext<'_>, attempt: u32) -> Result<()> {
        let config = self.sandbox_config(context, attempt).await?;
        let handler = context.runtime_handler().await?;
        let logs = &config.log_directory;
        tokio::fs::create_dir_all(logs).await.with_context(|| format!("cannot make {logs}"))?;
        self.client.run_sandbox(config, &handler).await?;
        Ok(())
    }

    /// Gets the image and creates a run. Returns its id and its attempt number.
    pub(super) async fn create_container(
        &self,
        site: &Site<'_>,
        container: &PodContainer<'_>,
        run: &NewRun,
        pulls: &mut Retries,
    ) -> Result<(ContainerId, u32), Failure> {
        let Site { record, context, sandbox, .. } = *site;
        let misconfigured = |error: Error| Failure::new(Reason::CreateContainerConfigError, error);
        self.check_late(context, container).await.map_err(misconfigured)?;
        let sandbox_config =
            self.sandbox_config(context, sandbox.attempt).await.map_err(misconfigured)?;
        let request = Request {
            client: &self.client,
            context,
            container: container.name(),
            image: container.image(),
            policy: non_empty(&container.spec.image_pull_policy),
            sandbox: &sandbox_config,
            handler: &context.runtime_handler().await.map_err(misconfigured)?,
            may_pull: pulls.remaining(plan::backoff).is_zero(),
            tell: &|event| record.event(event),
        };
        let images = self.ensure_images(request, site, container).await;
        if images.as_ref().is_err_and(|failure| failure.reason == Reason::ErrImagePull) {
            pulls.add();
        }
        let (image, volume_images) = images?;
        let config = self.container_config(site, container, run, &image, &volume_images).await;
        let config = config.map_err(misconfigured)?;
        let attempt = config.metadata().attempt;
        let id = self.client.create_container(&sandbox.id, config, sandbox_config).await;
        Ok((
            id.map_err(|error| Failure::new(Reason::CreateContainerError, error.message()))?,
            attempt,
        ))
    }

    /// The container's own image, and those of its volumes.
    async fn ensure_images(
        &self,
        request: Request<'_>,
        site: &Site<'_>,
        container: &PodContainer<'_>,
    ) -> Result<(Image, VolumeImages), Failure> {
        let mut of_volumes = VolumeImages::new();
        for (name, source) in volume::images_of(site.context.pod, container.spec, site.volumes) {
            let image = text(&source.reference);
            let request = Request { image, policy: non_empty(&source.pull_policy), ..request };
            let id = self.images.ensure(request).await?.id;
            let spec = ImageSpec::from(id.as_str()).with_user_specified_image(image);
            of_volumes.insert(name.into(), spec.with_runtime_handler(request.handler));
        }
        Ok((self.images.ensure(request).await?, of_volumes))
    }

    async fn container_config(
        &self,
        site: &Site<'_>,
        container: &PodContainer<'_>,
        run: &NewRun,
        image: &Image,
        volume_images: &VolumeImages,
    ) -> Result<ContainerConfig> {
        let Site { record, context, volumes, .. } = *site;
        let NewRun { attempt, crashes, .. } = *run;
        let log_dir = context.host.log_dir(context.pod).join(container.name());
        let attempt = unblock(move || {
            let made = std::fs::create_dir_all(&log_dir);
            made.map(|()| if attempt == 0 { logs::next_attempt(&log_dir) } else { attempt })
        });
        let attempt = attempt.await.context("cannot make the log directory")?;
        let env = &Environment::of(context, container.spec).await?;
        let sources = Sources { volumes, images: volume_images, client: &self.client };
        let mounts = volume::mounts(context, container.spec, attempt, env, sources).await?;
        let observed = record.observed();
        let target = container.target.map(|name| {
            let run = observed.newest(name).filter(|run| run.is_running());
            run.map(|run| run.id.as_str()).with_context(|| format!("{name:?} is not running"))
        });
        let target = target.transpose().context("targetContainerName")?;
        let run = Run { container, attempt, crashes, image, env, mounts, target };
        let mut config = config::container(context.host, context.pod, run)?;
        config.devices = volume::devices(container.spec, volumes)?;
        for manager in &self.support.managers {
            let configured = manager.configure_container(context, container, &mut config).await;
            configured.map_err(Error::from_boxed).with_context(|| manager.name().to_owned())?;
        }
        Ok(config)
    }

    async fn sandbox_config(
        &self,
        context: PodContext<'_>,
        attempt: u32,
    ) -> Result<PodSandboxConfig> {
        let PodContext { host, pod, .. } = context;
        let node_conf = tokio::fs::read_to_string(&host.resolv_conf).await.unwrap_or_default();
        let dns = host.isolates.then(|| dns::resolver(host, pod, &node_conf));
        let mut config = config::sandbox(host, pod, attempt, dns)?;
        for manager in &self.support.managers {
            let configured = manager.configure_sandbox(context, &mut config).await;
            configured.map_err(Error::from_boxed).with_context(|| manager.name().to_owned())?;
        }
        Ok(config)
    }

    /// Checks what admission did not: ephemeral containers, which are added later, the fields of an
    /// adopted pod, and the runtime's features.
    async fn check_late(
        &self,
        context: PodContext<'_>,
        container: &PodContainer<'_>,
    ) -> Result<()> {
        let spec = context.pod.spec();
        let ephemeral = list(&spec.ephemeral_containers);
        let index = ephemeral.iter().position(|other| other.name == container.name());
        let own = index.map(|index| format!("spec.ephemeralContainers[{index}]"));
        let problems = self.support.problems(context.pod);
        let counts = |it: &&FieldError| {
            !it.is_ephemeral() || own.as_ref().is_some_and(|own| it.field.starts_with(own))
        };
        if let Some(problem) = problems.iter().find(counts) {
            bail!("{problem}");
        }
        let policy =
            spec.security_context.as_ref().and_then(|it| non_empty(&it.supplemental_groups_policy));
        if policy == Some("Strict") {
            let supported = self.client.status().await?.features.supplemental_groups_policy;
            ensure!(supported, "supplementalGroupsPolicy: the runtime does not support Strict");
        }
        Ok(())
    }
}
