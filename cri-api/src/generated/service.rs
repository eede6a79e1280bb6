// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use std::sync::Arc;

use async_trait::async_trait;

use super::rpc::{Request, Response};
use super::types::*;
use crate::{ContainerBrief, Context, ResponseStream, Result, SandboxBrief};

/// Runs pod sandboxes and the containers in them.
///
/// Every method has a default, so implement only what you offer, under
/// [`#[async_trait]`](macro@crate::async_trait). Dropping a method's future abandons the call; a
/// change that it had begun may still take effect.
#[async_trait]
pub trait RuntimeService: Send + Sync {
    /// Identifies the runtime. Clients call it to check a new connection.
    async fn version(&self, cx: &Context, request: VersionRequest) -> Result<VersionResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reports whether the runtime and its network are ready, and what it supports.
    async fn status(&self, cx: &Context, request: StatusRequest) -> Result<StatusResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reports the settings that a kubelet must match, such as the cgroup driver.
    async fn runtime_config(&self, cx: &Context, request: RuntimeConfigRequest) -> Result<RuntimeConfigResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Passes on the node's pod address range.
    async fn update_runtime_config(&self, cx: &Context, request: UpdateRuntimeConfigRequest) -> Result<UpdateRuntimeConfigResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Creates a sandbox and makes it ready. Fails if its name is taken.
    async fn run_pod_sandbox(&self, cx: &Context, request: RunPodSandboxRequest) -> Result<RunPodSandboxResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Kills a sandbox's containers and releases its network. Succeeds when repeated, and on an
    /// unknown id.
    async fn stop_pod_sandbox(&self, cx: &Context, request: StopPodSandboxRequest) -> Result<StopPodSandboxResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Stops a sandbox if need be, then removes it and its containers. Succeeds on an unknown id.
    async fn remove_pod_sandbox(&self, cx: &Context, request: RemovePodSandboxRequest) -> Result<RemovePodSandboxResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Describes one sandbox, or fails with `NotFound`.
    async fn pod_sandbox_status(&self, cx: &Context, request: PodSandboxStatusRequest) -> Result<PodSandboxStatusResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Lists sandboxes, ready or not.
    async fn list_pod_sandbox(&self, cx: &Context, request: ListPodSandboxRequest) -> Result<ListPodSandboxResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Lists sandboxes in batches, so that no message limit applies to the whole.
    async fn stream_pod_sandboxes(&self, cx: &Context, request: StreamPodSandboxesRequest) -> Result<ResponseStream<StreamPodSandboxesResponse>> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Gives notice of a pod's new size. A failure does not undo the resize.
    async fn update_pod_sandbox_resources(&self, cx: &Context, request: UpdatePodSandboxResourcesRequest) -> Result<UpdatePodSandboxResourcesResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Creates a container in a ready sandbox. It never pulls, and fails if the name is taken.
    async fn create_container(&self, cx: &Context, request: CreateContainerRequest) -> Result<CreateContainerResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Starts a created container. After a failure the container is exited.
    async fn start_container(&self, cx: &Context, request: StartContainerRequest) -> Result<StartContainerResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Signals a container, kills it after the timeout, and returns once it has exited. Succeeds if
    /// it is not running or unknown.
    async fn stop_container(&self, cx: &Context, request: StopContainerRequest) -> Result<StopContainerResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Kills a container if need be, then removes it. Succeeds on an unknown id.
    async fn remove_container(&self, cx: &Context, request: RemoveContainerRequest) -> Result<RemoveContainerResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Describes one container, or fails with `NotFound`.
    async fn container_status(&self, cx: &Context, request: ContainerStatusRequest) -> Result<ContainerStatusResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Lists containers in every state.
    async fn list_containers(&self, cx: &Context, request: ListContainersRequest) -> Result<ListContainersResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Lists containers in batches, so that no message limit applies to the whole.
    async fn stream_containers(&self, cx: &Context, request: StreamContainersRequest) -> Result<ResponseStream<StreamContainersResponse>> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Changes a container's limits, all or none.
    async fn update_container_resources(&self, cx: &Context, request: UpdateContainerResourcesRequest) -> Result<UpdateContainerResourcesResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Makes a running container log to a new file at the same path. A failure creates no file.
    async fn reopen_container_log(&self, cx: &Context, request: ReopenContainerLogRequest) -> Result<ReopenContainerLogResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Saves a running container to an archive.
    async fn checkpoint_container(&self, cx: &Context, request: CheckpointContainerRequest) -> Result<CheckpointContainerResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Saves running containers of one pod as they were at a single moment. They are paused
    /// meanwhile, and run again whatever the outcome. The call needs a deadline.
    async fn checkpoint_pod(&self, cx: &Context, request: CheckpointPodRequest) -> Result<CheckpointPodResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Makes a sandbox and containers out of a pod's checkpoint. The containers wait for
    /// `StartContainer`. A failure leaves nothing behind. The call needs a deadline.
    async fn restore_pod(&self, cx: &Context, request: RestorePodRequest) -> Result<RestorePodResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Streams lifecycle changes until the caller leaves.
    async fn get_container_events(&self, cx: &Context, request: GetEventsRequest) -> Result<ResponseStream<ContainerEventResponse>> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Runs a command in a container and returns its output.
    async fn exec_sync(&self, cx: &Context, request: ExecSyncRequest) -> Result<ExecSyncResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Prepares a URL for running a command with live streams.
    async fn exec(&self, cx: &Context, request: ExecRequest) -> Result<ExecResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Prepares a URL for joining a container's streams.
    async fn attach(&self, cx: &Context, request: AttachRequest) -> Result<AttachResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Prepares a URL for reaching a sandbox's ports.
    async fn port_forward(&self, cx: &Context, request: PortForwardRequest) -> Result<PortForwardResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reads what one container uses.
    async fn container_stats(&self, cx: &Context, request: ContainerStatsRequest) -> Result<ContainerStatsResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reads what running containers use.
    async fn list_container_stats(&self, cx: &Context, request: ListContainerStatsRequest) -> Result<ListContainerStatsResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reads what running containers use, in batches.
    async fn stream_container_stats(&self, cx: &Context, request: StreamContainerStatsRequest) -> Result<ResponseStream<StreamContainerStatsResponse>> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reads what one pod uses.
    async fn pod_sandbox_stats(&self, cx: &Context, request: PodSandboxStatsRequest) -> Result<PodSandboxStatsResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reads what ready pods use.
    async fn list_pod_sandbox_stats(&self, cx: &Context, request: ListPodSandboxStatsRequest) -> Result<ListPodSandboxStatsResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Reads what ready pods use, in batches.
    async fn stream_pod_sandbox_stats(&self, cx: &Context, request: StreamPodSandboxStatsRequest) -> Result<ResponseStream<StreamPodSandboxStatsResponse>> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Declares the metrics that the runtime reports.
    async fn list_metric_descriptors(&self, cx: &Context, request: ListMetricDescriptorsRequest) -> Result<ListMetricDescriptorsResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Samples the metrics of all pods.
    async fn list_pod_sandbox_metrics(&self, cx: &Context, request: ListPodSandboxMetricsRequest) -> Result<ListPodSandboxMetricsResponse> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// Samples the metrics of all pods, in batches.
    async fn stream_pod_sandbox_metrics(&self, cx: &Context, request: StreamPodSandboxMetricsRequest) -> Result<ResponseStream<StreamPodSandboxMetricsResponse>> {
        self.runtime_fallback(cx, request.into()).await?.try_into()
    }

    /// As [`list_pod_sandbox`](Self::list_pod_sandbox), but with ids and states only.
    ///
    /// The default cuts down the full list. Override it where that can be done for less, and in a
    /// wrapper so as to keep the saving of the service inside.
    async fn list_sandbox_briefs(&self, cx: &Context, request: ListPodSandboxRequest) -> Result<Vec<SandboxBrief>> {
        Ok(self.list_pod_sandbox(cx, request).await?.items.iter().map(Into::into).collect())
    }

    /// As [`list_containers`](Self::list_containers), but with ids and states only.
    ///
    /// The default cuts down the full list. Override it where that can be done for less, and in a
    /// wrapper so as to keep the saving of the service inside.
    async fn list_container_briefs(&self, cx: &Context, request: ListContainersRequest) -> Result<Vec<ContainerBrief>> {
        Ok(self.list_containers(cx, request).await?.containers.iter().map(Into::into).collect())
    }

    /// Answers every call whose own method is not overridden, and every RPC newer than this crate.
    ///
    /// By default it fails with [`Unimplemented`](crate::ErrorKind::Unimplemented). A client, proxy
    /// or wrapper overrides it to handle all RPCs in one place. Its response must be the variant
    /// that matches the request.
    async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        let _ = cx;
        Err(request.unimplemented())
    }

    /// The protobuf form of the reply to a read, if it is at hand.
    ///
    /// A server may send it in place of making the call, which spares it from building and
    /// encoding a long list. It must say what the call would, and must not block. A wrapper should
    /// keep the default, `None`, so that no call gets past it.
    fn encoded_reply(&self, cx: &Context, request: &Request) -> Option<crate::rpc::Encoded> {
        let _ = (cx, request);
        None
    }
}

#[async_trait]
impl<T: RuntimeService + ?Sized> RuntimeService for Arc<T> {
    async fn version(&self, cx: &Context, request: VersionRequest) -> Result<VersionResponse> {
        T::version(self, cx, request).await
    }

    async fn status(&self, cx: &Context, request: StatusRequest) -> Result<StatusResponse> {
        T::status(self, cx, request).await
    }

    async fn runtime_config(&self, cx: &Context, request: RuntimeConfigRequest) -> Result<RuntimeConfigResponse> {
        T::runtime_config(self, cx, request).await
    }

    async fn update_runtime_config(&self, cx: &Context, request: UpdateRuntimeConfigRequest) -> Result<UpdateRuntimeConfigResponse> {
        T::update_runtime_config(self, cx, request).await
    }

    async fn run_pod_sandbox(&self, cx: &Context, request: RunPodSandboxRequest) -> Result<RunPodSandboxResponse> {
        T::run_pod_sandbox(self, cx, request).await
    }

    async fn stop_pod_sandbox(&self, cx: &Context, request: StopPodSandboxRequest) -> Result<StopPodSandboxResponse> {
        T::stop_pod_sandbox(self, cx, request).await
    }

    async fn remove_pod_sandbox(&self, cx: &Context, request: RemovePodSandboxRequest) -> Result<RemovePodSandboxResponse> {
        T::remove_pod_sandbox(self, cx, request).await
    }

    async fn pod_sandbox_status(&self, cx: &Context, request: PodSandboxStatusRequest) -> Result<PodSandboxStatusResponse> {
        T::pod_sandbox_status(self, cx, request).await
    }

    async fn list_pod_sandbox(&self, cx: &Context, request: ListPodSandboxRequest) -> Result<ListPodSandboxResponse> {
        T::list_pod_sandbox(self, cx, request).await
    }

    async fn stream_pod_sandboxes(&self, cx: &Context, request: StreamPodSandboxesRequest) -> Result<ResponseStream<StreamPodSandboxesResponse>> {
        T::stream_pod_sandboxes(self, cx, request).await
    }

    async fn update_pod_sandbox_resources(&self, cx: &Context, request: UpdatePodSandboxResourcesRequest) -> Result<UpdatePodSandboxResourcesResponse> {
        T::update_pod_sandbox_resources(self, cx, request).await
    }

    async fn create_container(&self, cx: &Context, request: CreateContainerRequest) -> Result<CreateContainerResponse> {
        T::create_container(self, cx, request).await
    }

    async fn start_container(&self, cx: &Context, request: StartContainerRequest) -> Result<StartContainerResponse> {
        T::start_container(self, cx, request).await
    }

    async fn stop_container(&self, cx: &Context, request: StopContainerRequest) -> Result<StopContainerResponse> {
        T::stop_container(self, cx, request).await
    }

    async fn remove_container(&self, cx: &Context, request: RemoveContainerRequest) -> Result<RemoveContainerResponse> {
        T::remove_container(self, cx, request).await
    }

    async fn container_status(&self, cx: &Context, request: ContainerStatusRequest) -> Result<ContainerStatusResponse> {
        T::container_status(self, cx, request).await
    }

    async fn list_containers(&self, cx: &Context, request: ListContainersRequest) -> Result<ListContainersResponse> {
        T::list_containers(self, cx, request).await
    }

    async fn stream_containers(&self, cx: &Context, request: StreamContainersRequest) -> Result<ResponseStream<StreamContainersResponse>> {
        T::stream_containers(self, cx, request).await
    }

    async fn update_container_resources(&self, cx: &Context, request: UpdateContainerResourcesRequest) -> Result<UpdateContainerResourcesResponse> {
        T::update_container_resources(self, cx, request).await
    }

    async fn reopen_container_log(&self, cx: &Context, request: ReopenContainerLogRequest) -> Result<ReopenContainerLogResponse> {
        T::reopen_container_log(self, cx, request).await
    }

    async fn checkpoint_container(&self, cx: &Context, request: CheckpointContainerRequest) -> Result<CheckpointContainerResponse> {
        T::checkpoint_container(self, cx, request).await
    }

    async fn checkpoint_pod(&self, cx: &Context, request: CheckpointPodRequest) -> Result<CheckpointPodResponse> {
        T::checkpoint_pod(self, cx, request).await
    }

    async fn restore_pod(&self, cx: &Context, request: RestorePodRequest) -> Result<RestorePodResponse> {
        T::restore_pod(self, cx, request).await
    }

    async fn get_container_events(&self, cx: &Context, request: GetEventsRequest) -> Result<ResponseStream<ContainerEventResponse>> {
        T::get_container_events(self, cx, request).await
    }

    async fn exec_sync(&self, cx: &Context, request: ExecSyncRequest) -> Result<ExecSyncResponse> {
        T::exec_sync(self, cx, request).await
    }

    async fn exec(&self, cx: &Context, request: ExecRequest) -> Result<ExecResponse> {
        T::exec(self, cx, request).await
    }

    async fn attach(&self, cx: &Context, request: AttachRequest) -> Result<AttachResponse> {
        T::attach(self, cx, request).await
    }

    async fn port_forward(&self, cx: &Context, request: PortForwardRequest) -> Result<PortForwardResponse> {
        T::port_forward(self, cx, request).await
    }

    async fn container_stats(&self, cx: &Context, request: ContainerStatsRequest) -> Result<ContainerStatsResponse> {
        T::container_stats(self, cx, request).await
    }

    async fn list_container_stats(&self, cx: &Context, request: ListContainerStatsRequest) -> Result<ListContainerStatsResponse> {
        T::list_container_stats(self, cx, request).await
    }

    async fn stream_container_stats(&self, cx: &Context, request: StreamContainerStatsRequest) -> Result<ResponseStream<StreamContainerStatsResponse>> {
        T::stream_container_stats(self, cx, request).await
    }

    async fn pod_sandbox_stats(&self, cx: &Context, request: PodSandboxStatsRequest) -> Result<PodSandboxStatsResponse> {
        T::pod_sandbox_stats(self, cx, request).await
    }

    async fn list_pod_sandbox_stats(&self, cx: &Context, request: ListPodSandboxStatsRequest) -> Result<ListPodSandboxStatsResponse> {
        T::list_pod_sandbox_stats(self, cx, request).await
    }

    async fn stream_pod_sandbox_stats(&self, cx: &Context, request: StreamPodSandboxStatsRequest) -> Result<ResponseStream<StreamPodSandboxStatsResponse>> {
        T::stream_pod_sandbox_stats(self, cx, request).await
    }

    async fn list_metric_descriptors(&self, cx: &Context, request: ListMetricDescriptorsRequest) -> Result<ListMetricDescriptorsResponse> {
        T::list_metric_descriptors(self, cx, request).await
    }

    async fn list_pod_sandbox_metrics(&self, cx: &Context, request: ListPodSandboxMetricsRequest) -> Result<ListPodSandboxMetricsResponse> {
        T::list_pod_sandbox_metrics(self, cx, request).await
    }

    async fn stream_pod_sandbox_metrics(&self, cx: &Context, request: StreamPodSandboxMetricsRequest) -> Result<ResponseStream<StreamPodSandboxMetricsResponse>> {
        T::stream_pod_sandbox_metrics(self, cx, request).await
    }

    async fn list_sandbox_briefs(&self, cx: &Context, request: ListPodSandboxRequest) -> Result<Vec<SandboxBrief>> {
        T::list_sandbox_briefs(self, cx, request).await
    }

    async fn list_container_briefs(&self, cx: &Context, request: ListContainersRequest) -> Result<Vec<ContainerBrief>> {
        T::list_container_briefs(self, cx, request).await
    }

    async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        T::runtime_fallback(self, cx, request).await
    }

    fn encoded_reply(&self, cx: &Context, request: &Request) -> Option<crate::rpc::Encoded> {
        T::encoded_reply(self, cx, request)
    }
}

/// Keeps the images that containers are made from.
///
/// Every method has a default, so implement only what you offer, under
/// [`#[async_trait]`](macro@crate::async_trait). Dropping a method's future abandons the call; a
/// change that it had begun may still take effect.
#[async_trait]
pub trait ImageService: Send + Sync {
    /// Lists the images on the node.
    async fn list_images(&self, cx: &Context, request: ListImagesRequest) -> Result<ListImagesResponse> {
        self.image_fallback(cx, request.into()).await?.try_into()
    }

    /// Lists images in batches, so that no message limit applies to the whole.
    async fn stream_images(&self, cx: &Context, request: StreamImagesRequest) -> Result<ResponseStream<StreamImagesResponse>> {
        self.image_fallback(cx, request.into()).await?.try_into()
    }

    /// Describes one image. An unknown one gives an empty reply, not an error.
    async fn image_status(&self, cx: &Context, request: ImageStatusRequest) -> Result<ImageStatusResponse> {
        self.image_fallback(cx, request.into()).await?.try_into()
    }

    /// Fetches an image from its registry.
    async fn pull_image(&self, cx: &Context, request: PullImageRequest) -> Result<PullImageResponse> {
        self.image_fallback(cx, request.into()).await?.try_into()
    }

    /// Removes an image under all its names. Succeeds on an unknown one.
    async fn remove_image(&self, cx: &Context, request: RemoveImageRequest) -> Result<RemoveImageResponse> {
        self.image_fallback(cx, request.into()).await?.try_into()
    }

    /// Reports the disk that images take. Clients call it to check a new connection.
    async fn image_fs_info(&self, cx: &Context, request: ImageFsInfoRequest) -> Result<ImageFsInfoResponse> {
        self.image_fallback(cx, request.into()).await?.try_into()
    }

    /// Answers every call whose own method is not overridden, and every RPC newer than this crate.
    ///
    /// By default it fails with [`Unimplemented`](crate::ErrorKind::Unimplemented). A client, proxy
    /// or wrapper overrides it to handle all RPCs in one place. Its response must be the variant
    /// that matches the request.
    async fn image_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        let _ = cx;
        Err(request.unimplemented())
    }
}

#[async_trait]
impl<T: ImageService + ?Sized> ImageService for Arc<T> {
    async fn list_images(&self, cx: &Context, request: ListImagesRequest) -> Result<ListImagesResponse> {
        T::list_images(self, cx, request).await
    }

    async fn stream_images(&self, cx: &Context, request: StreamImagesRequest) -> Result<ResponseStream<StreamImagesResponse>> {
        T::stream_images(self, cx, request).await
    }

    async fn image_status(&self, cx: &Context, request: ImageStatusRequest) -> Result<ImageStatusResponse> {
        T::image_status(self, cx, request).await
    }

    async fn pull_image(&self, cx: &Context, request: PullImageRequest) -> Result<PullImageResponse> {
        T::pull_image(self, cx, request).await
    }

    async fn remove_image(&self, cx: &Context, request: RemoveImageRequest) -> Result<RemoveImageResponse> {
        T::remove_image(self, cx, request).await
    }

    async fn image_fs_info(&self, cx: &Context, request: ImageFsInfoRequest) -> Result<ImageFsInfoResponse> {
        T::image_fs_info(self, cx, request).await
    }

    async fn image_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        T::image_fallback(self, cx, request).await
    }
}
