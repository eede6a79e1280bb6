use cri_api::rpc::Rpc;
use cri_api::{Context, Result, SandboxId, v1};

use super::done_or_gone;
use crate::client::Client;
use crate::types::{SandboxStatus, missing, required};

/// # Pod sandboxes
impl Client {
    /// Creates and starts a sandbox. An empty `runtime_handler` means the default one.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// use cri_client::v1::{PodSandboxConfig, PodSandboxMetadata};
    ///
    /// let pod = PodSandboxMetadata::new().with_name("web").with_namespace("shop").with_uid("u1");
    /// let sandbox = cri.run_sandbox(PodSandboxConfig::new().with_metadata(pod), "").await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// After `TimedOut` or `Unavailable` the sandbox may exist all the same, and hold its name.
    /// Look for it with [`sandboxes`](Self::sandboxes) before trying again.
    pub async fn run_sandbox(
        &self,
        config: v1::PodSandboxConfig,
        runtime_handler: &str,
    ) -> Result<SandboxId> {
        let request = v1::RunPodSandboxRequest::new()
            .with_config(config)
            .with_runtime_handler(runtime_handler);
        let reply = self.raw().run_pod_sandbox(&Context::new(), request).await?;
        self.check(Rpc::RunPodSandbox, || {
            Ok(required("pod_sandbox_id", reply.pod_sandbox_id)?.into())
        })
    }

    /// Kills a sandbox's containers and releases its network. Safe to repeat.
    pub async fn stop_sandbox(&self, id: impl Into<SandboxId>) -> Result<()> {
        let request = v1::StopPodSandboxRequest::new().with_pod_sandbox_id(id.into());
        done_or_gone(self.raw().stop_pod_sandbox(&Context::new(), request).await)
    }

    /// Removes a sandbox and its containers. Safe to repeat.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// cri.stop_sandbox("9be2").await?;
    /// cri.remove_sandbox("9be2").await?;
    /// # Ok(()) }
    /// ```
    pub async fn remove_sandbox(&self, id: impl Into<SandboxId>) -> Result<()> {
        let request = v1::RemovePodSandboxRequest::new().with_pod_sandbox_id(id.into());
        done_or_gone(self.raw().remove_pod_sandbox(&Context::new(), request).await)
    }

    /// The status of a sandbox, or `NotFound`.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let status = cri.sandbox_status("9be2").await?;
    /// println!("{} has the addresses {:?}", status.pod, status.ips);
    /// # Ok(()) }
    /// ```
    pub async fn sandbox_status(&self, id: impl Into<SandboxId>) -> Result<SandboxStatus> {
        let request = v1::PodSandboxStatusRequest::new().with_pod_sandbox_id(id.into());
        let reply = self.raw().pod_sandbox_status(&Context::new(), request).await?;
        self.check(Rpc::PodSandboxStatus, || {
            reply.status.ok_or_else(|| missing("status"))?.try_into()
        })
    }

    /// What a sandbox and its containers use.
    pub async fn sandbox_stats(&self, id: impl Into<SandboxId>) -> Result<v1::PodSandboxStats> {
        let request = v1::PodSandboxStatsRequest::new().with_pod_sandbox_id(id.into());
        let reply = self.raw().pod_sandbox_stats(&Context::new(), request).await?;
        self.check(Rpc::PodSandboxStats, || reply.stats.ok_or_else(|| missing("stats")))
    }

    /// Tells the runtime that the pod's cgroup was resized to `resources` plus `overhead`.
    pub async fn update_sandbox_resources(
        &self,
        id: impl Into<SandboxId>,
        resources: v1::LinuxContainerResources,
        overhead: Option<v1::LinuxContainerResources>,
    ) -> Result<()> {
        let mut request = v1::UpdatePodSandboxResourcesRequest::new()
            .with_pod_sandbox_id(id.into())
            .with_resources(resources);
        request.overhead = overhead;
        self.raw().update_pod_sandbox_resources(&Context::new(), request).await.map(drop)
    }

    /// Saves running containers of a sandbox into a directory on the host (`CheckpointPod`). Use
    /// [`with_timeout`](Self::with_timeout) for a pod that needs longer than the request timeout.
    pub async fn checkpoint_sandbox(&self, request: v1::CheckpointPodRequest) -> Result<()> {
        self.raw().checkpoint_pod(&Context::new(), request).await.map(drop)
    }

    /// Makes a sandbox and its containers out of a checkpoint (`RestorePod`). The containers still
    /// have to be started.
    pub async fn restore_sandbox(
        &self,
        request: v1::RestorePodRequest,
    ) -> Result<v1::RestorePodResponse> {
        let reply = self.raw().restore_pod(&Context::new(), request).await?;
        self.check(Rpc::RestorePod, || {
            required("pod_sandbox_id", reply.pod_sandbox_id.clone())?;
            for container in &reply.restored_containers {
                required("container_id", container.container_id.clone())?;
            }
            Ok(reply)
        })
    }

    /// The URL at which to forward ports, for handing to another program (`PortForward`).
    pub async fn port_forward_url(&self, request: v1::PortForwardRequest) -> Result<String> {
        let reply = self.raw().port_forward(&Context::new(), request).await?;
        self.check(Rpc::PortForward, || required("url", reply.url))
    }
}
