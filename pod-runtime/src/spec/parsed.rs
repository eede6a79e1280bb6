//! A Pod with its containers' roles, quantities and class worked out once.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use cri_api::v1::{PortMapping, Protocol};
use k8s_openapi::api::core::v1::{Container, EphemeralContainer, Pod};

use super::container::{PodContainer, Role};
use super::fields::{PodExt, list, non_empty, text};
use super::resources::{QosClass, Requirements, Resources};

/// `scheduling.SystemCriticalPriority`, the priority of `system-cluster-critical`.
pub(crate) const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const NODE_CRITICAL_CLASS: &str = "system-node-critical";

/// A [`Pod`], which it dereferences to, with its quantities parsed. A malformed quantity counts as
/// absent here; [`validate`](super::validate()) reports it.
pub struct ParsedPod {
    pod: Arc<Pod>,
    ephemeral: Vec<Container>,
    /// In the order of [`Self::containers`].
    requirements: Vec<Requirements>,
    requests: Resources,
    qos_class: QosClass,
}

impl ParsedPod {
    /// Parses a pod.
    pub fn new(pod: impl Into<Arc<Pod>>) -> Self {
        let pod = pod.into();
        let spec = pod.spec();
        let ephemeral: Vec<_> = list(&spec.ephemeral_containers).iter().map(as_container).collect();
        let lasting = list(&spec.init_containers).iter().chain(&spec.containers);
        let mut requirements: Vec<_> =
            lasting.map(|it| Requirements::parse(&it.resources)).collect();
        let of_pod = Requirements::parse(&spec.resources);
        let qos_class = match of_pod.requests.is_empty() {
            true => QosClass::of(&requirements),
            false => QosClass::of(std::slice::from_ref(&of_pod)),
        };
        requirements.extend(ephemeral.iter().map(|_| Requirements::default()));
        let mut parsed =
            Self { pod, ephemeral, requirements, requests: Resources::default(), qos_class };
        parsed.requests = parsed.peak_requests();
        of_pod.requests.iter().for_each(|(name, amount)| parsed.requests.set(name, amount));
        parsed.requests.add(&Resources::parse(&parsed.pod.spec().overhead));
        parsed
    }

    /// The pod as it was given.
    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    /// Init, regular and ephemeral containers, in that order.
    pub fn containers(&self) -> Vec<PodContainer<'_>> {
        let spec = self.spec();
        let init = list(&spec.init_containers).iter().map(|container| {
            let is_sidecar = text(&container.restart_policy) == "Always";
            (if is_sidecar { Role::Sidecar } else { Role::Init }, container, None)
        });
        let regular = spec.containers.iter().map(|container| (Role::Regular, container, None));
        let ephemeral = self.ephemeral.iter().zip(list(&spec.ephemeral_containers));
        let ephemeral = ephemeral.map(|(container, original)| {
            (Role::Ephemeral, container, non_empty(&original.target_container_name))
        });
        let all = init.chain(regular).chain(ephemeral).zip(&self.requirements);
        all.map(|((role, container, target), resources)| PodContainer {
            role,
            spec: container,
            target,
            resources,
        })
        .collect()
    }

    /// The container of this name.
    pub fn container(&self, name: &str) -> Option<PodContainer<'_>> {
        self.containers().into_iter().find(|container| container.name() == name)
    }

    /// The most that the pod requests at any stage of its life, with its overhead: Kubernetes'
    /// `PodRequests`.
    pub fn requests(&self) -> &Resources {
        &self.requests
    }

    /// Its quality of service class.
    pub fn qos_class(&self) -> QosClass {
        self.qos_class
    }

    /// Whether it comes from a file or the like, so that no controller will replace it. Only an API
    /// server sets a creation time.
    pub fn is_static(&self) -> bool {
        self.metadata.creation_timestamp.is_none()
    }

    /// Its priority. A static pod may give only the name of one of the two system classes.
    pub fn priority(&self) -> i32 {
        self.spec().priority.unwrap_or(match text(&self.spec().priority_class_name) {
            NODE_CRITICAL_CLASS => CRITICAL_PRIORITY + 1000,
            "system-cluster-critical" => CRITICAL_PRIORITY,
            _ => 0,
        })
    }

    /// Whether it may preempt other pods, and is never evicted: the kubelet's `IsCriticalPod`.
    pub fn is_critical(&self) -> bool {
        self.is_static() || self.priority() >= CRITICAL_PRIORITY
    }

    /// The kubelet's `IsNodeCriticalPod`.
    pub fn is_node_critical(&self) -> bool {
        self.is_critical() && text(&self.spec().priority_class_name) == NODE_CRITICAL_CLASS
    }

    /// Every declared port. On the node's network, each is a host port.
    pub fn port_mappings(&self) -> Vec<PortMapping> {
        let lasting =
            self.containers().into_iter().filter(|container| container.role != Role::Init);
        let mappings = lasting.flat_map(|container| list(&container.spec.ports)).map(|port| {
            let protocol = match text(&port.protocol) {
                "UDP" => Protocol::Udp,
                "SCTP" => Protocol::Sctp,
                _ => Protocol::Tcp,
            };
            let host_port =
                if self.host_network() { Some(port.container_port) } else { port.host_port };
            PortMapping::new()
                .with_protocol(protocol)
                .with_container_port(port.container_port)
                .with_host_port(host_port.unwrap_or(0))
                .with_host_ip(text(&port.host_ip))
        });
        mappings.collect()
    }

    /// Whether this version of a pod asks for other resources than an earlier one.
    pub(crate) fn resizes(&self, earlier: &Self) -> bool {
        self.spec().resources != earlier.spec().resources
            || self.requirements.iter().zip(&earlier.requirements).any(|(new, old)| new != old)
    }

    /// This version of a pod, with the resources of an earlier one.
    pub(crate) fn with_resources_of(&self, earlier: &Self) -> Self {
        let mut pod = Pod::clone(&self.pod);
        let spec = pod.spec.get_or_insert_default();
        spec.resources.clone_from(&earlier.spec().resources);
        let containers = spec.init_containers.iter_mut().flatten().chain(&mut spec.containers);
        for (container, old) in containers.zip(earlier.containers()) {
            container.resources.clone_from(&old.spec.resources);
        }
        Self::new(pod)
    }

    pub(crate) fn peak_requests(&self) -> Resources {
        let mut lasting = Resources::default();
        let mut peak = Resources::default();
        for container in self.containers() {
            let mut total = lasting.clone();
            total.add(&container.resources.requests);
            peak.raise_to(&total);
            if container.role != Role::Init {
                lasting = total;
            }
        }
        peak
    }
}

impl Deref for ParsedPod {
    type Target = Pod;

    fn deref(&self) -> &Pod {
        &self.pod
    }
}

/// Shows the name alone, because a spec holds environment values.
impl fmt::Debug for ParsedPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ParsedPod({})", self.full_name())
    }
}

/// The two types have the same fields, apart from the target.
fn as_container(ephemeral: &EphemeralContainer) -> Container {
    // Converted through a string and not a `Value`. serde compiles a deserializer once for each
    // kind of input, and the program already has the one for strings.
    serde_json::to_string(ephemeral)
        .and_then(|json| serde_json::from_str(&json))
        .unwrap_or_default()
}
