//! Short forms of the calls that the tests make.

use cri_api::v1::*;
use cri_api::{Context, ResponseStream, Result, RuntimeService};

pub(crate) fn pod(name: &str) -> PodSandboxConfig {
    let metadata = PodSandboxMetadata::new().with_name(name).with_namespace("ns").with_uid(name);
    PodSandboxConfig::new().with_metadata(metadata)
}

pub(crate) fn app(name: &str) -> ContainerConfig {
    ContainerConfig::new().with_metadata(ContainerMetadata::new().with_name(name)).with_image("app")
}

pub(crate) trait Calls: RuntimeService {
    async fn run(&self, config: PodSandboxConfig) -> Result<String> {
        let request = RunPodSandboxRequest::new().with_config(config);
        Ok(self.run_pod_sandbox(&Context::new(), request).await?.pod_sandbox_id)
    }

    async fn stop_pod(&self, id: &str) -> Result<()> {
        let request = StopPodSandboxRequest::new().with_pod_sandbox_id(id);
        self.stop_pod_sandbox(&Context::new(), request).await.map(drop)
    }

    async fn remove_pod(&self, id: &str) -> Result<()> {
        let request = RemovePodSandboxRequest::new().with_pod_sandbox_id(id);
        self.remove_pod_sandbox(&Context::new(), request).await.map(drop)
    }

    async fn pod_status(&self, id: &str) -> Result<PodSandboxStatus> {
        let request = PodSandboxStatusRequest::new().with_pod_sandbox_id(id);
        Ok(self.pod_sandbox_status(&Context::new(), request).await?.status.unwrap())
    }

    async fn pods(&self) -> Vec<PodSandbox> {
        self.list_pod_sandbox(&Context::new(), ListPodSandboxRequest::new()).await.unwrap().items
    }

    async fn create(&self, sandbox: &str, config: ContainerConfig) -> Result<String> {
        let request =
            CreateContainerRequest::new().with_pod_sandbox_id(sandbox).with_config(config);
        Ok(self.create_container(&Context::new(), request).await?.container_id)
    }

    async fn start(&self, id: &str) -> Result<()> {
        let request = StartContainerRequest::new().with_container_id(id);
        self.start_container(&Context::new(), request).await.map(drop)
    }

    async fn stop(&self, id: &str, timeout: i64) -> Result<()> {
        let request = StopContainerRequest::new().with_container_id(id).with_timeout(timeout);
        self.stop_container(&Context::new(), request).await.map(drop)
    }

    async fn remove(&self, id: &str) -> Result<()> {
        let request = RemoveContainerRequest::new().with_container_id(id);
        self.remove_container(&Context::new(), request).await.map(drop)
    }

    async fn inspect(&self, id: &str) -> Result<ContainerStatus> {
        let request = ContainerStatusRequest::new().with_container_id(id);
        Ok(self.container_status(&Context::new(), request).await?.status.unwrap())
    }

    async fn state(&self, id: &str) -> ContainerState {
        self.inspect(id).await.unwrap().state
    }

    async fn ending(&self, id: &str) -> (i32, String) {
        let status = self.inspect(id).await.unwrap();
        assert_eq!(status.state, ContainerState::Exited);
        (status.exit_code, status.reason)
    }

    async fn containers(&self, filter: ContainerFilter) -> Vec<Container> {
        let request = ListContainersRequest::new().with_filter(filter);
        self.list_containers(&Context::new(), request).await.unwrap().containers
    }

    async fn reopen(&self, id: &str) -> Result<()> {
        let request = ReopenContainerLogRequest::new().with_container_id(id);
        self.reopen_container_log(&Context::new(), request).await.map(drop)
    }

    async fn limit_memory(&self, id: &str, bytes: i64) -> Result<()> {
        let linux = LinuxContainerResources::new().with_memory_limit_in_bytes(bytes);
        let request =
            UpdateContainerResourcesRequest::new().with_container_id(id).with_linux(linux);
        self.update_container_resources(&Context::new(), request).await.map(drop)
    }

    async fn command(&self, id: &str, timeout: i64) -> Result<ExecSyncResponse> {
        let request = ExecSyncRequest::new().with_container_id(id).with_cmd(["probe"]);
        self.exec_sync(&Context::new(), request.with_timeout(timeout)).await
    }

    async fn events(&self) -> Result<ResponseStream<ContainerEventResponse>> {
        self.get_container_events(&Context::new(), GetEventsRequest::new()).await
    }
}

impl<T: RuntimeService> Calls for T {}
