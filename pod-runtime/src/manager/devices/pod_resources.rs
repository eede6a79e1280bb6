//! The pod resources API, through which exporters and network plugins learn who holds what.

use std::sync::Arc;

use tonic::{Request, Response, Status};

use super::api::pod_resources::pod_resources_lister_server::PodResourcesLister;
use super::api::pod_resources::{self as api, ContainerDevices, ContainerResources};
use super::inventory::Inventory;
use super::state::DeviceState;
use crate::cgroup::CpuSet;
use crate::pods::Pods;
use crate::spec::{ParsedPod, PodExt, Role};
use crate::status::is_terminal;

#[derive(Clone)]
pub(super) struct Lister {
    pub pods: Pods,
    pub inventory: Arc<Inventory>,
}

impl Lister {
    fn active_pods(&self) -> impl Iterator<Item = Arc<ParsedPod>> {
        self.pods.list().into_iter().filter(|(_, status)| !is_terminal(status)).map(|(pod, _)| pod)
    }

    fn describe(&self, pod: &ParsedPod) -> api::PodResources {
        let placement = &self.pods.shared.placement;
        let containers = pod.containers().into_iter();
        let lasting =
            containers.filter(|container| matches!(container.role, Role::Sidecar | Role::Regular));
        let containers = lasting.map(|container| ContainerResources {
            name: container.name().into(),
            devices: self.inventory.read(|state| held(state, pod.uid(), container.name())),
            cpu_ids: ids(placement.exclusive_cpus(pod.uid(), container.name()).as_ref()),
        });
        api::PodResources {
            containers: containers.collect(),
            name: pod.name().into(),
            namespace: pod.namespace().into(),
        }
    }
}

fn ids(cpus: Option<&CpuSet>) -> Vec<i64> {
    cpus.into_iter().flat_map(CpuSet::iter).map(i64::from).collect()
}

fn held(state: &DeviceState, pod: &str, container: &str) -> Vec<ContainerDevices> {
    let allocations = state.allocations.iter();
    let own = allocations.filter(|it| it.owner.pod == pod && it.owner.container == container);
    own.flat_map(|it| it.ids.iter().map(|id| device(state, &it.owner.resource, id))).collect()
}

/// Each device gets an entry of its own, because each has its own NUMA nodes.
fn device(state: &DeviceState, resource: &str, id: &str) -> ContainerDevices {
    let listed = state.resources.get(resource).and_then(|devices| devices.get(id));
    let numa_nodes = listed.into_iter().flat_map(|device| &device.numa_nodes);
    let nodes: Vec<_> = numa_nodes.map(|&id| api::NumaNode { id }).collect();
    ContainerDevices {
        resource_name: resource.into(),
        device_ids: vec![id.into()],
        topology: (!nodes.is_empty()).then_some(api::TopologyInfo { nodes }),
    }
}

#[tonic::async_trait]
impl PodResourcesLister for Lister {
    async fn list(
        &self,
        _: Request<api::ListPodResourcesRequest>,
    ) -> tonic::Result<Response<api::ListPodResourcesResponse>> {
        let pod_resources = self.active_pods().map(|pod| self.describe(&pod)).collect();
        Ok(Response::new(api::ListPodResourcesResponse { pod_resources }))
    }

    async fn get_allocatable_resources(
        &self,
        _: Request<api::AllocatableResourcesRequest>,
    ) -> tonic::Result<Response<api::AllocatableResourcesResponse>> {
        let devices = self.inventory.read(|state| {
            let healthy = state.resources.iter().flat_map(|(resource, devices)| {
                let healthy = devices.iter().filter(|(_, device)| device.healthy);
                healthy.map(|(id, _)| device(state, resource, id))
            });
            healthy.collect()
        });
        let cpu_ids = ids(self.pods.shared.placement.assignable_cpus.get());
        Ok(Response::new(api::AllocatableResourcesResponse { devices, cpu_ids }))
    }

    async fn get(
        &self,
        request: Request<api::GetPodResourcesRequest>,
    ) -> tonic::Result<Response<api::GetPodResourcesResponse>> {
        let api::GetPodResourcesRequest { pod_name, pod_namespace } = request.into_inner();
        let pod =
            self.active_pods().find(|it| it.name() == pod_name && it.namespace() == pod_namespace);
        let pod = pod.ok_or_else(|| Status::not_found("no such pod runs on this node"))?;
        Ok(Response::new(api::GetPodResourcesResponse { pod_resources: Some(self.describe(&pod)) }))
    }
}
