//! The resources that an earlier agent had allocated to a pod, read from its last status.

use k8s_openapi::api::core::v1::{Pod, PodStatus};

use crate::spec::{ParsedPod, Quantity, container_statuses};

const RESIZABLE: [&str; 2] = ["cpu", "memory"];

/// The pod with the resources that it was last allocated, or `None` if its spec asks for just
/// those.
///
/// An adopted pod is admitted without any check. If its current spec were used for that, a resize
/// that was deferred, or that came while no agent ran, would skip admission too.
pub(crate) fn last_allocated(pod: &ParsedPod, status: &PodStatus) -> Option<ParsedPod> {
    let status_of = |name: &str| container_statuses(status).find(|it| it.name == name);
    let is_resized = pod.containers().iter().any(|container| {
        let allocated = status_of(container.name()).and_then(|it| it.allocated_resources.as_ref());
        allocated.is_some_and(|allocated| {
            RESIZABLE.iter().any(|name| {
                let had = allocated.get(*name).and_then(|it| it.0.parse::<Quantity>().ok());
                had.unwrap_or_default() != container.resources.requests.get(name)
            })
        })
    });
    if !is_resized {
        return None;
    }
    let mut earlier = Pod::clone(pod.pod());
    let spec = earlier.spec.get_or_insert_default();
    for container in spec.init_containers.iter_mut().flatten().chain(&mut spec.containers) {
        let Some(status) = status_of(&container.name) else { continue };
        if let Some(allocated) = &status.allocated_resources {
            let resources = container.resources.get_or_insert_default();
            resources.requests = Some(allocated.clone());
            resources.limits = status.resources.as_ref().and_then(|it| it.limits.clone());
        }
    }
    // A resize cannot change the QoS class, which is part of the path of the pod's cgroup.
    Some(ParsedPod::new(earlier)).filter(|earlier| earlier.qos_class() == pod.qos_class())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[test]
    fn a_request_that_the_status_lacks_is_a_resize() {
        let status: PodStatus = serde_saphyr::from_str(
            "containerStatuses: [{name: a, image: i, imageID: i, ready: true, restartCount: 0,
                allocatedResources: {cpu: '1'}, resources: {limits: {cpu: '2'}}}]",
        )
        .unwrap();
        let earlier = |cpu: &str| {
            let resources = format!("{{requests: {{cpu: {cpu}}}, limits: {{cpu: 99}}}}");
            let pod = test_pod(&format!("containers: [{{name: a, resources: {resources}}}]"));
            last_allocated(&pod, &status)
                .map(|it| (it.requests().cpu_millis(), it.limit("cpu").units()))
        };
        assert_eq!(["1000m", "64"].map(earlier), [None, Some((1000, 2))]);
    }
}
