// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::types::*;
use crate::{Context, ImageService, ResponseStream, Result, RuntimeService};

crate::rpc::rpcs! {
    /// Identifies the runtime. Clients call it to check a new connection.
    Version(VersionRequest) -> VersionResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/Version",
    }
    /// Reports whether the runtime and its network are ready, and what it supports.
    Status(StatusRequest) -> StatusResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/Status",
    }
    /// Reports the settings that a kubelet must match, such as the cgroup driver.
    RuntimeConfig(RuntimeConfigRequest) -> RuntimeConfigResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/RuntimeConfig",
    }
    /// Passes on the node's pod address range.
    UpdateRuntimeConfig(UpdateRuntimeConfigRequest) -> UpdateRuntimeConfigResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/UpdateRuntimeConfig",
    }
    /// Creates a sandbox and makes it ready. Fails if its name is taken.
    RunPodSandbox(RunPodSandboxRequest) -> RunPodSandboxResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/RunPodSandbox",
    }
    /// Kills a sandbox's containers and releases its network. Succeeds when repeated, and on an
    /// unknown id.
    StopPodSandbox(StopPodSandboxRequest) -> StopPodSandboxResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/StopPodSandbox",
    }
    /// Stops a sandbox if need be, then removes it and its containers. Succeeds on an unknown id.
    RemovePodSandbox(RemovePodSandboxRequest) -> RemovePodSandboxResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/RemovePodSandbox",
    }
    /// Describes one sandbox, or fails with `NotFound`.
    PodSandboxStatus(PodSandboxStatusRequest) -> PodSandboxStatusResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/PodSandboxStatus",
    }
    /// Lists sandboxes, ready or not.
    ListPodSandbox(ListPodSandboxRequest) -> ListPodSandboxResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ListPodSandbox",
    }
    /// Lists sandboxes in batches, so that no message limit applies to the whole.
    StreamPodSandboxes(StreamPodSandboxesRequest) -> ResponseStream<StreamPodSandboxesResponse> {
        service: Runtime, streaming: true, read_only: true,
        path: "/runtime.v1.RuntimeService/StreamPodSandboxes",
    }
    /// Gives notice of a pod's new size. A failure does not undo the resize.
    UpdatePodSandboxResources(UpdatePodSandboxResourcesRequest) -> UpdatePodSandboxResourcesResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/UpdatePodSandboxResources",
    }
    /// Creates a container in a ready sandbox. It never pulls, and fails if the name is taken.
    CreateContainer(CreateContainerRequest) -> CreateContainerResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/CreateContainer",
    }
    /// Starts a created container. After a failure the container is exited.
    StartContainer(StartContainerRequest) -> StartContainerResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/StartContainer",
    }
    /// Signals a container, kills it after the timeout, and returns once it has exited. Succeeds if
    /// it is not running or unknown.
    StopContainer(StopContainerRequest) -> StopContainerResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/StopContainer",
    }
    /// Kills a container if need be, then removes it. Succeeds on an unknown id.
    RemoveContainer(RemoveContainerRequest) -> RemoveContainerResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/RemoveContainer",
    }
    /// Describes one container, or fails with `NotFound`.
    ContainerStatus(ContainerStatusRequest) -> ContainerStatusResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ContainerStatus",
    }
    /// Lists containers in every state.
    ListContainers(ListContainersRequest) -> ListContainersResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ListContainers",
    }
    /// Lists containers in batches, so that no message limit applies to the whole.
    StreamContainers(StreamContainersRequest) -> ResponseStream<StreamContainersResponse> {
        service: Runtime, streaming: true, read_only: true,
        path: "/runtime.v1.RuntimeService/StreamContainers",
    }
    /// Changes a container's limits, all or none.
    UpdateContainerResources(UpdateContainerResourcesRequest) -> UpdateContainerResourcesResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/UpdateContainerResources",
    }
    /// Makes a running container log to a new file at the same path. A failure creates no file.
    ReopenContainerLog(ReopenContainerLogRequest) -> ReopenContainerLogResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/ReopenContainerLog",
    }
    /// Saves a running container to an archive.
    CheckpointContainer(CheckpointContainerRequest) -> CheckpointContainerResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/CheckpointContainer",
    }
    /// Saves running containers of one pod as they were at a single moment. They are paused
    /// meanwhile, and run again whatever the outcome. The call needs a deadline.
    CheckpointPod(CheckpointPodRequest) -> CheckpointPodResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/CheckpointPod",
    }
    /// Makes a sandbox and containers out of a pod's checkpoint. The containers wait for
    /// `StartContainer`. A failure leaves nothing behind. The call needs a deadline.
    RestorePod(RestorePodRequest) -> RestorePodResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/RestorePod",
    }
    /// Streams lifecycle changes until the caller leaves.
    GetContainerEvents(GetEventsRequest) -> ResponseStream<ContainerEventResponse> {
        service: Runtime, streaming: true, read_only: true,
        path: "/runtime.v1.RuntimeService/GetContainerEvents",
    }
    /// Runs a command in a container and returns its output.
    ExecSync(ExecSyncRequest) -> ExecSyncResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/ExecSync",
    }
    /// Prepares a URL for running a command with live streams.
    Exec(ExecRequest) -> ExecResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/Exec",
    }
    /// Prepares a URL for joining a container's streams.
    Attach(AttachRequest) -> AttachResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/Attach",
    }
    /// Prepares a URL for reaching a sandbox's ports.
    PortForward(PortForwardRequest) -> PortForwardResponse {
        service: Runtime, streaming: false, read_only: false,
        path: "/runtime.v1.RuntimeService/PortForward",
    }
    /// Reads what one container uses.
    ContainerStats(ContainerStatsRequest) -> ContainerStatsResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ContainerStats",
    }
    /// Reads what running containers use.
    ListContainerStats(ListContainerStatsRequest) -> ListContainerStatsResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ListContainerStats",
    }
    /// Reads what running containers use, in batches.
    StreamContainerStats(StreamContainerStatsRequest) -> ResponseStream<StreamContainerStatsResponse> {
        service: Runtime, streaming: true, read_only: true,
        path: "/runtime.v1.RuntimeService/StreamContainerStats",
    }
    /// Reads what one pod uses.
    PodSandboxStats(PodSandboxStatsRequest) -> PodSandboxStatsResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/PodSandboxStats",
    }
    /// Reads what ready pods use.
    ListPodSandboxStats(ListPodSandboxStatsRequest) -> ListPodSandboxStatsResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ListPodSandboxStats",
    }
    /// Reads what ready pods use, in batches.
    StreamPodSandboxStats(StreamPodSandboxStatsRequest) -> ResponseStream<StreamPodSandboxStatsResponse> {
        service: Runtime, streaming: true, read_only: true,
        path: "/runtime.v1.RuntimeService/StreamPodSandboxStats",
    }
    /// Declares the metrics that the runtime reports.
    ListMetricDescriptors(ListMetricDescriptorsRequest) -> ListMetricDescriptorsResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ListMetricDescriptors",
    }
    /// Samples the metrics of all pods.
    ListPodSandboxMetrics(ListPodSandboxMetricsRequest) -> ListPodSandboxMetricsResponse {
        service: Runtime, streaming: false, read_only: true,
        path: "/runtime.v1.RuntimeService/ListPodSandboxMetrics",
    }
    /// Samples the metrics of all pods, in batches.
    StreamPodSandboxMetrics(StreamPodSandboxMetricsRequest) -> ResponseStream<StreamPodSandboxMetricsResponse> {
        service: Runtime, streaming: true, read_only: true,
        path: "/runtime.v1.RuntimeService/StreamPodSandboxMetrics",
    }
    /// Lists the images on the node.
    ListImages(ListImagesRequest) -> ListImagesResponse {
        service: Image, streaming: false, read_only: true,
        path: "/runtime.v1.ImageService/ListImages",
    }
    /// Lists images in batches, so that no message limit applies to the whole.
    StreamImages(StreamImagesRequest) -> ResponseStream<StreamImagesResponse> {
        service: Image, streaming: true, read_only: true,
        path: "/runtime.v1.ImageService/StreamImages",
    }
    /// Describes one image. An unknown one gives an empty reply, not an error.
    ImageStatus(ImageStatusRequest) -> ImageStatusResponse {
        service: Image, streaming: false, read_only: true,
        path: "/runtime.v1.ImageService/ImageStatus",
    }
    /// Fetches an image from its registry.
    PullImage(PullImageRequest) -> PullImageResponse {
        service: Image, streaming: false, read_only: false,
        path: "/runtime.v1.ImageService/PullImage",
    }
    /// Removes an image under all its names. Succeeds on an unknown one.
    RemoveImage(RemoveImageRequest) -> RemoveImageResponse {
        service: Image, streaming: false, read_only: false,
        path: "/runtime.v1.ImageService/RemoveImage",
    }
    /// Reports the disk that images take. Clients call it to check a new connection.
    ImageFsInfo(ImageFsInfoRequest) -> ImageFsInfoResponse {
        service: Image, streaming: false, read_only: true,
        path: "/runtime.v1.ImageService/ImageFsInfo",
    }
}

impl Request {
    /// The container that the request acts on, as the caller spelled it. Filters do not count.
    pub fn container_id(&self) -> Option<&str> {
        match self {
            Self::StartContainer(request) => Some(&request.container_id),
            Self::StopContainer(request) => Some(&request.container_id),
            Self::RemoveContainer(request) => Some(&request.container_id),
            Self::ContainerStatus(request) => Some(&request.container_id),
            Self::UpdateContainerResources(request) => Some(&request.container_id),
            Self::ReopenContainerLog(request) => Some(&request.container_id),
            Self::CheckpointContainer(request) => Some(&request.container_id),
            Self::ExecSync(request) => Some(&request.container_id),
            Self::Exec(request) => Some(&request.container_id),
            Self::Attach(request) => Some(&request.container_id),
            Self::ContainerStats(request) => Some(&request.container_id),
            _ => None,
        }
    }

    /// The sandbox that the request acts on, as the caller spelled it. Filters do not count.
    pub fn sandbox_id(&self) -> Option<&str> {
        match self {
            Self::StopPodSandbox(request) => Some(&request.pod_sandbox_id),
            Self::RemovePodSandbox(request) => Some(&request.pod_sandbox_id),
            Self::PodSandboxStatus(request) => Some(&request.pod_sandbox_id),
            Self::UpdatePodSandboxResources(request) => Some(&request.pod_sandbox_id),
            Self::CreateContainer(request) => Some(&request.pod_sandbox_id),
            Self::CheckpointPod(request) => Some(&request.pod_sandbox_id),
            Self::PortForward(request) => Some(&request.pod_sandbox_id),
            Self::PodSandboxStats(request) => Some(&request.pod_sandbox_id),
            _ => None,
        }
    }

    /// Calls this request's method of [`RuntimeService`], or its fallback if it has none.
    pub async fn call_runtime(self, service: &dyn RuntimeService, cx: &Context) -> Result<Response> {
        match self {
            Self::Version(request) => service.version(cx, request).await.map(Response::Version),
            Self::Status(request) => service.status(cx, request).await.map(Response::Status),
            Self::RuntimeConfig(request) => service.runtime_config(cx, request).await.map(Response::RuntimeConfig),
            Self::UpdateRuntimeConfig(request) => service.update_runtime_config(cx, request).await.map(Response::UpdateRuntimeConfig),
            Self::RunPodSandbox(request) => service.run_pod_sandbox(cx, request).await.map(Response::RunPodSandbox),
            Self::StopPodSandbox(request) => service.stop_pod_sandbox(cx, request).await.map(Response::StopPodSandbox),
            Self::RemovePodSandbox(request) => service.remove_pod_sandbox(cx, request).await.map(Response::RemovePodSandbox),
            Self::PodSandboxStatus(request) => service.pod_sandbox_status(cx, request).await.map(Response::PodSandboxStatus),
            Self::ListPodSandbox(request) => service.list_pod_sandbox(cx, request).await.map(Response::ListPodSandbox),
            Self::StreamPodSandboxes(request) => service.stream_pod_sandboxes(cx, request).await.map(Response::StreamPodSandboxes),
            Self::UpdatePodSandboxResources(request) => service.update_pod_sandbox_resources(cx, request).await.map(Response::UpdatePodSandboxResources),
            Self::CreateContainer(request) => service.create_container(cx, request).await.map(Response::CreateContainer),
            Self::StartContainer(request) => service.start_container(cx, request).await.map(Response::StartContainer),
            Self::StopContainer(request) => service.stop_container(cx, request).await.map(Response::StopContainer),
            Self::RemoveContainer(request) => service.remove_container(cx, request).await.map(Response::RemoveContainer),
            Self::ContainerStatus(request) => service.container_status(cx, request).await.map(Response::ContainerStatus),
            Self::ListContainers(request) => service.list_containers(cx, request).await.map(Response::ListContainers),
            Self::StreamContainers(request) => service.stream_containers(cx, request).await.map(Response::StreamContainers),
            Self::UpdateContainerResources(request) => service.update_container_resources(cx, request).await.map(Response::UpdateContainerResources),
            Self::ReopenContainerLog(request) => service.reopen_container_log(cx, request).await.map(Response::ReopenContainerLog),
            Self::CheckpointContainer(request) => service.checkpoint_container(cx, request).await.map(Response::CheckpointContainer),
            Self::CheckpointPod(request) => service.checkpoint_pod(cx, request).await.map(Response::CheckpointPod),
            Self::RestorePod(request) => service.restore_pod(cx, request).await.map(Response::RestorePod),
            Self::GetContainerEvents(request) => service.get_container_events(cx, request).await.map(Response::GetContainerEvents),
            Self::ExecSync(request) => service.exec_sync(cx, request).await.map(Response::ExecSync),
            Self::Exec(request) => service.exec(cx, request).await.map(Response::Exec),
            Self::Attach(request) => service.attach(cx, request).await.map(Response::Attach),
            Self::PortForward(request) => service.port_forward(cx, request).await.map(Response::PortForward),
            Self::ContainerStats(request) => service.container_stats(cx, request).await.map(Response::ContainerStats),
            Self::ListContainerStats(request) => service.list_container_stats(cx, request).await.map(Response::ListContainerStats),
            Self::StreamContainerStats(request) => service.stream_container_stats(cx, request).await.map(Response::StreamContainerStats),
            Self::PodSandboxStats(request) => service.pod_sandbox_stats(cx, request).await.map(Response::PodSandboxStats),
            Self::ListPodSandboxStats(request) => service.list_pod_sandbox_stats(cx, request).await.map(Response::ListPodSandboxStats),
            Self::StreamPodSandboxStats(request) => service.stream_pod_sandbox_stats(cx, request).await.map(Response::StreamPodSandboxStats),
            Self::ListMetricDescriptors(request) => service.list_metric_descriptors(cx, request).await.map(Response::ListMetricDescriptors),
            Self::ListPodSandboxMetrics(request) => service.list_pod_sandbox_metrics(cx, request).await.map(Response::ListPodSandboxMetrics),
            Self::StreamPodSandboxMetrics(request) => service.stream_pod_sandbox_metrics(cx, request).await.map(Response::StreamPodSandboxMetrics),
            other => service.runtime_fallback(cx, other).await,
        }
    }

    /// Calls this request's method of [`ImageService`], or its fallback if it has none.
    pub async fn call_image(self, service: &dyn ImageService, cx: &Context) -> Result<Response> {
        match self {
            Self::ListImages(request) => service.list_images(cx, request).await.map(Response::ListImages),
            Self::StreamImages(request) => service.stream_images(cx, request).await.map(Response::StreamImages),
            Self::ImageStatus(request) => service.image_status(cx, request).await.map(Response::ImageStatus),
            Self::PullImage(request) => service.pull_image(cx, request).await.map(Response::PullImage),
            Self::RemoveImage(request) => service.remove_image(cx, request).await.map(Response::RemoveImage),
            Self::ImageFsInfo(request) => service.image_fs_info(cx, request).await.map(Response::ImageFsInfo),
            other => service.image_fallback(cx, other).await,
        }
    }
}
