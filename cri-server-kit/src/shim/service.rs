//! The runtime RPCs, each a thin call into the core.

use std::time::Duration;

use cri_api::rpc::{Encoded, Request};
use cri_api::v1::*;
use cri_api::{
    ContainerBrief, Context, Error, ErrorKind, ResponseStream, Result, RuntimeService,
    SandboxBrief, async_trait, time,
};
use serde_json::json;

use super::task::with_deadline;
use super::{Shim, batch, views};
use crate::backend::Backend;

/// A request's timeout, where zero means none.
fn seconds(timeout: i64) -> Option<Duration> {
    (timeout > 0).then(|| time::from_seconds(timeout))
}

#[async_trait]
impl<B: Backend> RuntimeService for Shim<B> {
    fn encoded_reply(&self, _: &Context, request: &Request) -> Option<Encoded> {
        self.core.encoded_reply(request)
    }

    async fn version(&self, _: &Context, _: VersionRequest) -> Result<VersionResponse> {
        Ok(self.core.version())
    }

    async fn status(&self, _: &Context, request: StatusRequest) -> Result<StatusResponse> {
        Ok(self.core.status(request.verbose).await)
    }

    async fn runtime_config(
        &self,
        _: &Context,
        _: RuntimeConfigRequest,
    ) -> Result<RuntimeConfigResponse> {
        self.core.runtime_config().await
    }

    async fn update_runtime_config(
        &self,
        _: &Context,
        request: UpdateRuntimeConfigRequest,
    ) -> Result<UpdateRuntimeConfigResponse> {
        self.core.set_pod_cidrs(&request.runtime_config().network_config().pod_cidr).await?;
        Ok(UpdateRuntimeConfigResponse::new())
    }

    async fn run_pod_sandbox(
        &self,
        cx: &Context,
        request: RunPodSandboxRequest,
    ) -> Result<RunPodSandboxResponse> {
        let id = self.core.mutate(cx, |op| async move { op.run_sandbox(request).await }).await?;
        Ok(RunPodSandboxResponse::new().with_pod_sandbox_id(id.as_str()))
    }

    async fn stop_pod_sandbox(
        &self,
        cx: &Context,
        request: StopPodSandboxRequest,
    ) -> Result<StopPodSandboxResponse> {
        if let Some(sandbox) = self.core.index.find_sandbox(&request.pod_sandbox_id)? {
            self.core.mutate(cx, |op| async move { op.stop_sandbox(&sandbox).await }).await?;
        }
        Ok(StopPodSandboxResponse::new())
    }

    async fn remove_pod_sandbox(
        &self,
        cx: &Context,
        request: RemovePodSandboxRequest,
    ) -> Result<RemovePodSandboxResponse> {
        if let Some(sandbox) = self.core.index.find_sandbox(&request.pod_sandbox_id)? {
            self.core.mutate(cx, |op| async move { op.remove_sandbox(&sandbox).await }).await?;
        }
        Ok(RemovePodSandboxResponse::new())
    }

    async fn update_pod_sandbox_resources(
        &self,
        cx: &Context,
        request: UpdatePodSandboxResourcesRequest,
    ) -> Result<UpdatePodSandboxResourcesResponse> {
        let sandbox = self.core.index.sandbox(&request.pod_sandbox_id)?;
        self.core
            .mutate(cx, |op| async move { op.update_sandbox(&sandbox, &request).await })
            .await?;
        Ok(UpdatePodSandboxResourcesResponse::new())
    }

    async fn pod_sandbox_status(
        &self,
        _: &Context,
        request: PodSandboxStatusRequest,
    ) -> Result<PodSandboxStatusResponse> {
        let sandbox = self.core.index.sandbox(&request.pod_sandbox_id)?;
        let info = views::info(request.verbose, || json!({ "pid": sandbox.pid().unwrap_or(0) }));
        Ok(PodSandboxStatusResponse::new()
            .with_status(views::sandbox_status(&sandbox))
            .with_info(info))
    }

    async fn list_pod_sandbox(
        &self,
        _: &Context,
        request: ListPodSandboxRequest,
    ) -> Result<ListPodSandboxResponse> {
        let items = self.core.select_sandboxes(request.filter())?.into_iter();
        Ok(ListPodSandboxResponse::new().with_items(items.map(views::sandbox_item)))
    }

    async fn list_sandbox_briefs(
        &self,
        _: &Context,
        request: ListPodSandboxRequest,
    ) -> Result<Vec<SandboxBrief>> {
        let items = self.core.select_sandboxes(request.filter())?.into_iter();
        Ok(items.map(|(sandbox, state)| SandboxBrief::new(sandbox.id(), state)).collect())
    }

    async fn stream_pod_sandboxes(
        &self,
        _: &Context,
        request: StreamPodSandboxesRequest,
    ) -> Result<ResponseStream<StreamPodSandboxesResponse>> {
        let items =
            self.core.select_sandboxes(request.filter())?.into_iter().map(views::sandbox_item);
        Ok(batch::stream(items, |batch| {
            StreamPodSandboxesResponse::new().with_pod_sandboxes(batch)
        }))
    }

    async fn create_container(
        &self,
        cx: &Context,
        request: CreateContainerRequest,
    ) -> Result<CreateContainerResponse> {
        let sandbox = self.core.index.sandbox(&request.pod_sandbox_id)?;
        let id =
            self.core.mutate(cx, |op| async move { op.create_container(&sandbox, request).await });
        Ok(CreateContainerResponse::new().with_container_id(id.await?.as_str()))
    }

    async fn start_container(
        &self,
        cx: &Context,
        request: StartContainerRequest,
    ) -> Result<StartContainerResponse> {
        let container = self.core.index.container(&request.container_id)?;
        self.core.mutate(cx, |op| async move { op.start_container(&container).await }).await?;
        Ok(StartContainerResponse::new())
    }

    async fn stop_container(
        &self,
        cx: &Context,
        request: StopContainerRequest,
    ) -> Result<StopContainerResponse> {
        let grace = seconds(request.timeout);
        if let Some(container) = self.core.index.find_container(&request.container_id)? {
            self.core
                .mutate(cx, |op| async move { op.stop_container(&container, grace).await })
                .await?;
        }
        Ok(StopContainerResponse::new())
    }

    async fn remove_container(
        &self,
        cx: &Context,
        request: RemoveContainerRequest,
    ) -> Result<RemoveContainerResponse> {
        if let Some(container) = self.core.index.find_container(&request.container_id)? {
            self.core.mutate(cx, |op| async move { op.remove_container(&container).await }).await?;
        }
        Ok(RemoveContainerResponse::new())
    }

    async fn update_container_resources(
        &self,
        cx: &Context,
        request: UpdateContainerResourcesRequest,
    ) -> Result<UpdateContainerResourcesResponse> {
        let container = self.core.index.container(&request.container_id)?;
        self.core
            .mutate(cx, |op| async move { op.update_container(&container, request).await })
            .await?;
        Ok(UpdateContainerResourcesResponse::new())
    }

    async fn reopen_container_log(
        &self,
        cx: &Context,
        request: ReopenContainerLogRequest,
    ) -> Result<ReopenContainerLogResponse> {
        let container = self.core.index.container(&request.container_id)?;
        self.core.mutate(cx, |op| async move { op.reopen_log(&container).await }).await?;
        Ok(ReopenContainerLogResponse::new())
    }

    async fn checkpoint_container(
        &self,
        cx: &Context,
        request: CheckpointContainerRequest,
    ) -> Result<CheckpointContainerResponse> {
        let checkpoint = self.core.checkpoint(&request);
        let limit = seconds(request.timeout).unwrap_or(Duration::MAX);
        let timed_out = |_| Error::new(ErrorKind::TimedOut, "the checkpoint timed out");
        tokio::time::timeout(limit, with_deadline(cx, checkpoint)).await.map_err(timed_out)??;
        Ok(CheckpointContainerResponse::new())
    }

    async fn container_status(
        &self,
        _: &Context,
        request: ContainerStatusRequest,
    ) -> Result<ContainerStatusResponse> {
        let container = self.core.index.container(&request.container_id)?;
        let info = views::info(
            request.verbose,
            || json!({ "pid": container.pid().unwrap_or(0), "sandboxID": container.sandbox().id().as_str() }),
        );
        Ok(ContainerStatusResponse::new()
            .with_status(views::container_status(&container))
            .with_info(info))
    }

    async fn list_containers(
        &self,
        _: &Context,
        request: ListContainersRequest,
    ) -> Result<ListContainersResponse> {
        let items = self.core.select_containers(request.filter())?.into_iter();
        Ok(ListContainersResponse::new().with_containers(items.map(views::container_item)))
    }

    async fn list_container_briefs(
        &self,
        _: &Context,
        request: ListContainersRequest,
    ) -> Result<Vec<ContainerBrief>> {
        let items = self.core.select_containers(request.filter())?.into_iter();
        Ok(items
            .map(|(it, state)| ContainerBrief::new(it.id(), it.sandbox().id(), state))
            .collect())
    }

    async fn stream_containers(
        &self,
        _: &Context,
        request: StreamContainersRequest,
    ) -> Result<ResponseStream<StreamContainersResponse>> {
        let items =
            self.core.select_containers(request.filter())?.into_iter().map(views::container_item);
        Ok(batch::stream(items, |batch| StreamContainersResponse::new().with_containers(batch)))
    }

    async fn exec_sync(&self, cx: &Context, request: ExecSyncRequest) -> Result<ExecSyncResponse> {
        with_deadline(cx, self.core.exec_sync(request)).await
    }

    #[cfg(feature = "streaming")]
    async fn exec(&self, _: &Context, request: ExecRequest) -> Result<ExecResponse> {
        self.core.exec_url(request).await
    }

    #[cfg(feature = "streaming")]
    async fn attach(&self, _: &Context, request: AttachRequest) -> Result<AttachResponse> {
        self.core.attach_url(request).await
    }

    #[cfg(feature = "streaming")]
    async fn port_forward(
        &self,
        _: &Context,
        request: PortForwardRequest,
    ) -> Result<PortForwardResponse> {
        self.core.port_forward_url(request).await
    }

    async fn get_container_events(
        &self,
        _: &Context,
        _: GetEventsRequest,
    ) -> Result<ResponseStream<ContainerEventResponse>> {
        Ok(self.core.subscribe())
    }

    async fn container_stats(
        &self,
        _: &Context,
        request: ContainerStatsRequest,
    ) -> Result<ContainerStatsResponse> {
        let stats = self.core.container_stats(&request.container_id).await?;
        Ok(ContainerStatsResponse::new().with_stats(stats))
    }

    async fn list_container_stats(
        &self,
        _: &Context,
        request: ListContainerStatsRequest,
    ) -> Result<ListContainerStatsResponse> {
        let stats = self.core.list_container_stats(request.filter).await?;
        Ok(ListContainerStatsResponse::new().with_stats(stats))
    }

    async fn stream_container_stats(
        &self,
        _: &Context,
        request: StreamContainerStatsRequest,
    ) -> Result<ResponseStream<StreamContainerStatsResponse>> {
        let stats = self.core.list_container_stats(request.filter).await?.into_iter();
        Ok(batch::stream(stats, |batch| {
            StreamContainerStatsResponse::new().with_container_stats(batch)
        }))
    }

    async fn pod_sandbox_stats(
        &self,
        _: &Context,
        request: PodSandboxStatsRequest,
    ) -> Result<PodSandboxStatsResponse> {
        let stats = self.core.sandbox_stats(&request.pod_sandbox_id).await?;
        Ok(PodSandboxStatsResponse::new().with_stats(stats))
    }

    async fn list_pod_sandbox_stats(
        &self,
        _: &Context,
        request: ListPodSandboxStatsRequest,
    ) -> Result<ListPodSandboxStatsResponse> {
        let stats = self.core.list_sandbox_stats(request.filter).await?;
        Ok(ListPodSandboxStatsResponse::new().with_stats(stats))
    }

    async fn stream_pod_sandbox_stats(
        &self,
        _: &Context,
        request: StreamPodSandboxStatsRequest,
    ) -> Result<ResponseStream<StreamPodSandboxStatsResponse>> {
        let stats = self.core.list_sandbox_stats(request.filter).await?.into_iter();
        Ok(batch::stream(stats, |batch| {
            StreamPodSandboxStatsResponse::new().with_pod_sandbox_stats(batch)
        }))
    }

    async fn list_metric_descriptors(
        &self,
        _: &Context,
        _: ListMetricDescriptorsRequest,
    ) -> Result<ListMetricDescriptorsResponse> {
        Ok(ListMetricDescriptorsResponse::new().with_descriptors(self.core.metric_descriptors()?))
    }

    async fn list_pod_sandbox_metrics(
        &self,
        _: &Context,
        _: ListPodSandboxMetricsRequest,
    ) -> Result<ListPodSandboxMetricsResponse> {
        Ok(ListPodSandboxMetricsResponse::new().with_pod_metrics(self.core.list_metrics().await?))
    }

    async fn stream_pod_sandbox_metrics(
        &self,
        _: &Context,
        _: StreamPodSandboxMetricsRequest,
    ) -> Result<ResponseStream<StreamPodSandboxMetricsResponse>> {
        let metrics = self.core.list_metrics().await?.into_iter();
        Ok(batch::stream(metrics, |batch| {
            StreamPodSandboxMetricsResponse::new().with_pod_sandbox_metrics(batch)
        }))
    }
}
