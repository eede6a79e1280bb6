use std::path::Path;
use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_api::time::to_seconds;
use cri_api::{ContainerId, Context, Error, ErrorKind, Result, SandboxId, v1};

use super::{done_or_gone, path_text};
use crate::client::Client;
use crate::types::{ContainerStatus, missing, required};

/// CRI-O reports a timeout as a successful call with this on stderr (conmon's `TimedOutMessage`).
const CONMON_TIMED_OUT: &str = "command timed out";

/// # Containers
impl Client {
    /// Creates a container from an image that is on the node. `sandbox_config` is the one that the
    /// sandbox was made with.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client, sandbox_config: cri_client::v1::PodSandboxConfig) -> cri_client::Result<()> {
    /// use cri_client::v1::{ContainerConfig, ContainerMetadata};
    ///
    /// let config = ContainerConfig::new()
    ///     .with_metadata(ContainerMetadata::new().with_name("app"))
    ///     .with_image(cri.pull("nginx:1.27").await?.as_str());
    /// let id = cri.create_container("9be2", config, sandbox_config).await?;
    /// cri.start_container(&id).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// After `TimedOut` or `Unavailable` the container may exist all the same, and hold its name.
    pub async fn create_container(
        &self,
        sandbox: impl Into<SandboxId>,
        mut config: v1::ContainerConfig,
        sandbox_config: v1::PodSandboxConfig,
    ) -> Result<ContainerId> {
        // CRI-O checks the image's signature by this name, and refuses a container without it.
        if let Some(image) = config.image.as_mut().filter(|it| it.user_specified_image.is_empty()) {
            image.user_specified_image.clone_from(&image.image);
        }
        let request = v1::CreateContainerRequest::new()
            .with_pod_sandbox_id(sandbox.into())
            .with_config(config)
            .with_sandbox_config(sandbox_config);
        let reply = self.raw().create_container(&Context::new(), request).await?;
        self.check(
            Rpc::CreateContainer,
            || Ok(required("container_id", reply.container_id)?.into()),
        )
    }

    /// Starts a container that was created and has never run.
    pub async fn start_container(&self, id: impl Into<ContainerId>) -> Result<()> {
        let request = v1::StartContainerRequest::new().with_container_id(id.into());
        self.raw().start_container(&Context::new(), request).await.map(drop)
    }

    /// Asks a container to stop, and kills it after `grace`, rounded up to whole seconds. Safe to repeat.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// cri.stop_container("4f2a", std::time::Duration::from_secs(30)).await?;
    /// cri.remove_container("4f2a").await?;
    /// # Ok(()) }
    /// ```
    pub async fn stop_container(&self, id: impl Into<ContainerId>, grace: Duration) -> Result<()> {
        let request = v1::StopContainerRequest::new()
            .with_container_id(id.into())
            .with_timeout(to_seconds(grace));
        done_or_gone(self.raw().stop_container(&Context::new(), request).await)
    }

    /// Removes a container, killing it if it runs. Safe to repeat.
    pub async fn remove_container(&self, id: impl Into<ContainerId>) -> Result<()> {
        let request = v1::RemoveContainerRequest::new().with_container_id(id.into());
        done_or_gone(self.raw().remove_container(&Context::new(), request).await)
    }

    /// The status of a container, or `NotFound`.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let status = cri.container_status("4f2a").await?;
    /// if let Some(code) = status.exit_code {
    ///     println!("{} ended with {code} ({})", status.name, status.reason);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn container_status(&self, id: impl Into<ContainerId>) -> Result<ContainerStatus> {
        let status = self.unchecked_status(&id.into()).await?;
        self.check(Rpc::ContainerStatus, || status.try_into())
    }

    /// The status as the runtime sent it, for callers that read a field or two and should not fail
    /// because another is missing.
    pub(crate) async fn unchecked_status(&self, id: &ContainerId) -> Result<v1::ContainerStatus> {
        let request = v1::ContainerStatusRequest::new().with_container_id(id.as_str());
        let reply = self.raw().container_status(&Context::new(), request).await?;
        self.check(Rpc::ContainerStatus, || reply.status.ok_or_else(|| missing("status")))
    }

    /// What a container uses.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let bytes = cri.container_stats("4f2a").await?.memory().working_set_bytes().value;
    /// # Ok(()) }
    /// ```
    pub async fn container_stats(&self, id: impl Into<ContainerId>) -> Result<v1::ContainerStats> {
        let request = v1::ContainerStatsRequest::new().with_container_id(id.into());
        let reply = self.raw().container_stats(&Context::new(), request).await?;
        self.check(Rpc::ContainerStats, || reply.stats.ok_or_else(|| missing("stats")))
    }

    /// Changes a container's limits. Fields left at zero stay as they are.
    pub async fn update_container_resources(
        &self,
        id: impl Into<ContainerId>,
        resources: v1::LinuxContainerResources,
    ) -> Result<()> {
        let request = v1::UpdateContainerResourcesRequest::new()
            .with_container_id(id.into())
            .with_linux(resources);
        self.raw().update_container_resources(&Context::new(), request).await.map(drop)
    }

    /// Makes the runtime start a new log file, after the old one was renamed.
    pub async fn reopen_container_log(&self, id: impl Into<ContainerId>) -> Result<()> {
        let request = v1::ReopenContainerLogRequest::new().with_container_id(id.into());
        self.raw().reopen_container_log(&Context::new(), request).await.map(drop)
    }

    /// Writes a checkpoint archive to `location` on the host. It may take `timeout`, which is the
    /// client's request timeout by default and at least.
    pub async fn checkpoint_container(
        &self,
        id: impl Into<ContainerId>,
        location: impl AsRef<Path>,
        timeout: Option<Duration>,
    ) -> Result<()> {
        let request = v1::CheckpointContainerRequest::new()
            .with_container_id(id.into())
            .with_location(path_text(location.as_ref())?)
            .with_timeout(to_seconds(timeout.unwrap_or_default().max(self.request_timeout())));
        self.raw().checkpoint_container(&Context::new(), request).await.map(drop)
    }

    /// Runs a command in a container and collects its output. A non-zero exit code is not an error.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let timeout = std::time::Duration::from_secs(5);
    /// let output = cri.exec_sync("4f2a", ["cat", "/etc/hostname"], Some(timeout)).await?;
    /// println!("{}", String::from_utf8_lossy(&output.stdout));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `TimedOut` if the runtime killed the command after `timeout`, which is rounded up to whole
    /// seconds. With `None` it may run for ever.
    pub async fn exec_sync(
        &self,
        id: impl Into<ContainerId>,
        command: impl IntoIterator<Item = impl Into<String>>,
        timeout: Option<Duration>,
    ) -> Result<v1::ExecSyncResponse> {
        // On the wire, zero means no limit.
        let seconds = timeout.map_or(0, |timeout| to_seconds(timeout).max(1));
        let request = v1::ExecSyncRequest::new()
            .with_container_id(id.into())
            .with_cmd(command)
            .with_timeout(seconds);
        let reply = self.raw().exec_sync(&Context::new(), request).await?;
        if reply.exit_code == -1 && reply.stderr == CONMON_TIMED_OUT.as_bytes() {
            return Err(
                self.annotate(Rpc::ExecSync, Error::new(ErrorKind::TimedOut, CONMON_TIMED_OUT))
            );
        }
        Ok(reply)
    }

    /// The URL at which to run a command, for handing to another program (`Exec`).
    pub async fn exec_url(&self, request: v1::ExecRequest) -> Result<String> {
        let reply = self.raw().exec(&Context::new(), request).await?;
        self.check(Rpc::Exec, || required("url", reply.url))
    }

    /// The URL at which to attach to a container, for handing to another program (`Attach`).
    pub async fn attach_url(&self, request: v1::AttachRequest) -> Result<String> {
        let reply = self.raw().attach(&Context::new(), request).await?;
        self.check(Rpc::Attach, || required("url", reply.url))
    }
}
