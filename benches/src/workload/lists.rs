//! The list replies of a busy node.

use cri_api::v1::*;
use cri_api::{
    ContainerBrief, Context, Message, RuntimeService, SandboxBrief, annotations, async_trait,
    labels,
};

/// A runtime that answers lists from encoded replies, as the client does.
#[derive(Debug)]
pub struct Node {
    /// The reply to `ListPodSandbox`.
    pub sandbox_list: Vec<u8>,
    /// The reply to `ListContainers`.
    pub container_list: Vec<u8>,
}

impl Node {
    /// Pods have four containers each, with a kubelet's labels and annotations.
    pub fn new(containers: usize) -> Self {
        let hex = |kind: usize, n: usize| format!("{kind:x}{:063x}", n * 0x9e37_79b9);
        let pod_labels = |pod: usize| {
            [
                (labels::POD_NAME, format!("web-7d9f8c6b5d-{pod:05}")),
                (labels::POD_NAMESPACE, "production".to_owned()),
                (labels::POD_UID, format!("3f1c2b7e-5a40-4d8e-9c61-{pod:012}")),
            ]
        };
        let sandbox = |pod| {
            let [(_, name), (_, namespace), (_, uid)] = pod_labels(pod);
            let metadata = PodSandboxMetadata::new().with_name(name).with_namespace(namespace);
            PodSandbox::new()
                .with_id(hex(1, pod))
                .with_metadata(metadata.with_uid(uid))
                .with_created_at(cri_api::time::now_nanos())
                .with_labels(pod_labels(pod))
                .with_annotations([
                    ("kubernetes.io/config.seen", "2026-01-02T03:04:05.123456789Z"),
                    ("kubernetes.io/config.source", "api"),
                ])
        };
        let container = |n: usize| {
            let name = format!("app-{}", n % 4);
            let image = format!("sha256:{}", hex(3, n % 4));
            let name_label = (labels::CONTAINER_NAME, name.clone());
            Container::new()
                .with_id(hex(2, n))
                .with_pod_sandbox_id(hex(1, n / 4))
                .with_metadata(ContainerMetadata::new().with_name(name))
                .with_image(image.as_str())
                .with_image_ref(&image)
                .with_image_id(&image)
                .with_state(ContainerState::Running)
                .with_created_at(cri_api::time::now_nanos())
                .with_labels(pod_labels(n / 4).into_iter().chain([name_label]))
                .with_annotations([
                    (annotations::CONTAINER_HASH, "5c0ffee1"),
                    (annotations::RESTART_COUNT, "0"),
                    ("io.kubernetes.container.terminationMessagePath", "/dev/termination-log"),
                    ("io.kubernetes.container.terminationMessagePolicy", "File"),
                    ("io.kubernetes.pod.terminationGracePeriod", "30"),
                ])
        };
        let sandboxes = ListPodSandboxResponse::new().with_items((0..containers / 4).map(sandbox));
        let containers =
            ListContainersResponse::new().with_containers((0..containers).map(container));
        Self {
            sandbox_list: sandboxes.to_bytes().to_vec(),
            container_list: containers.to_bytes().to_vec(),
        }
    }
}

#[async_trait]
impl RuntimeService for Node {
    async fn list_sandbox_briefs(
        &self,
        _: &Context,
        _: ListPodSandboxRequest,
    ) -> cri_api::Result<Vec<SandboxBrief>> {
        SandboxBrief::decode_list(&self.sandbox_list)
    }

    async fn list_container_briefs(
        &self,
        _: &Context,
        _: ListContainersRequest,
    ) -> cri_api::Result<Vec<ContainerBrief>> {
        ContainerBrief::decode_list(&self.container_list)
    }

    async fn list_pod_sandbox(
        &self,
        _: &Context,
        _: ListPodSandboxRequest,
    ) -> cri_api::Result<ListPodSandboxResponse> {
        ListPodSandboxResponse::from_bytes(&self.sandbox_list)
    }

    async fn pod_sandbox_status(
        &self,
        _: &Context,
        request: PodSandboxStatusRequest,
    ) -> cri_api::Result<PodSandboxStatusResponse> {
        let status = PodSandboxStatus::new().with_id(request.pod_sandbox_id);
        Ok(PodSandboxStatusResponse::new().with_status(status))
    }

    async fn container_status(
        &self,
        _: &Context,
        request: ContainerStatusRequest,
    ) -> cri_api::Result<ContainerStatusResponse> {
        let status = ContainerStatus::new().with_id(request.container_id);
        Ok(ContainerStatusResponse::new().with_status(status.with_state(ContainerState::Running)))
    }
}
