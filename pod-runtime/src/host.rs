//! The node's name, addresses, capacity and directories, fixed at start.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::{Pod, Volume};

use crate::node_status::NodeStatusParts;
use crate::spec::{PodExt, Quantity};
use crate::util::fingerprint;
use crate::{kubelet, node_address};

/// The label that marks sandboxes and containers as one agent's. An agent leaves all others alone,
/// unless it [replaces a kubelet](Host::replaces_kubelet).
pub const OWNER_LABEL: &str = "node-agent.cri/owner";

/// The annotation with the image that the spec named. The runtime reports a resolved one.
pub(crate) const IMAGE_ANNOTATION: &str = "node-agent.cri/image";
/// The annotation with the number of runs in a row that ended early.
pub(crate) const CRASHES_ANNOTATION: &str = "node-agent.cri/crashes";
/// The annotation with a sidecar's place in the start order, which stopping reverses.
pub(crate) const SIDECAR_ANNOTATION: &str = "node-agent.cri/sidecar";
/// The annotation with the ids of the images that a container has mounted, between commas.
pub(crate) const VOLUME_IMAGES_ANNOTATION: &str = "node-agent.cri/volume-images";

/// The kubelet's `DefaultPodLogsDir`.
const POD_LOGS: &str = "/var/log/pods";

/// The machine, as pods see it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Host {
    /// The node's name.
    pub name: String,
    /// The node's address. A pod's address of the same family is its primary one.
    pub ip: IpAddr,
    /// On a dual-stack node, its address of the other family.
    pub secondary_ip: Option<IpAddr>,
    /// The value of [`OWNER_LABEL`].
    pub owner: String,
    /// The agent's state directory.
    pub root: PathBuf,
    /// The directory that holds each pod's log directory: the kubelet's `podLogsDir`.
    pub logs: PathBuf,
    /// The directory in which log collectors find a link to each container's log. Unless it is
    /// given, it is `/var/log/containers` while `logs` is `/var/log/pods`, and otherwise there are
    /// no links.
    pub log_links: Option<PathBuf>,
    /// What the node can hold.
    pub capacity: Capacity,
    /// The name servers of pods whose `dnsPolicy` is `ClusterFirst`.
    pub cluster_dns: Vec<IpAddr>,
    /// The runtime's name, which the builder asks it for.
    pub runtime: String,
    /// The suffix of the cluster's DNS names.
    pub cluster_domain: String,
    /// The resolver settings that pods inherit.
    pub resolv_conf: PathBuf,
    /// Whether containers get a file system and namespaces of their own. If not, a pod that relies
    /// on that is refused.
    pub isolates: bool,
    /// Whether `root` is the root directory of a kubelet that has been stopped. Its pods are then
    /// this agent's, to adopt or to remove, and volumes are where a kubelet would find them again.
    pub replaces_kubelet: bool,
    /// Whether a container that names no seccomp profile gets the runtime's default one. If not, it
    /// is unconfined. This is the kubelet's `seccompDefault`.
    pub seccomp_default: bool,
    /// What the managers and volume plugins report of the node.
    pub(crate) node_status: NodeStatusParts,
}

/// What a node can hold.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Capacity {
    /// Thousandths of a core.
    pub cpu_millis: i64,
    /// Bytes of memory.
    pub memory: i64,
    /// Pods that are not finished.
    pub pods: usize,
}

impl Capacity {
    /// Measures this machine. Where the memory cannot be read, it sets no bound.
    fn measure(pods: usize) -> Self {
        let cores = online_cpus().unwrap_or(1);
        Self { cpu_millis: cores as i64 * 1000, memory: total_memory().unwrap_or(i64::MAX), pods }
    }
}

impl Host {
    /// This machine with the kubelet's defaults and room for 250 pods, for an agent whose state is
    /// in `root`.
    pub fn new(root: &Path) -> Self {
        Self {
            name: hostname(),
            ip: node_address::discover(),
            secondary_ip: None,
            owner: fingerprint(root.as_os_str().as_encoded_bytes()),
            root: root.into(),
            logs: POD_LOGS.into(),
            log_links: None,
            capacity: Capacity::measure(250),
            cluster_dns: Vec::new(),
            runtime: String::new(),
            cluster_domain: "cluster.local".into(),
            resolv_conf: "/etc/resolv.conf".into(),
            isolates: true,
            replaces_kubelet: false,
            seccomp_default: false,
            node_status: NodeStatusParts::default(),
        }
    }

    /// What all pods together may have of a resource: the capacity less what is reserved.
    pub(crate) fn allocatable(&self, resource: &str) -> Quantity {
        self.node_status.sum().allocatable().get(resource)
    }

    /// The address of this machine that the node's name resolves to, which a kubelet prefers to
    /// that of the default route. This blocks.
    pub fn resolve_name(&self) -> Option<IpAddr> {
        node_address::of_name(&self.name)
    }

    /// The node's addresses, the primary one first.
    pub fn ips(&self) -> Vec<IpAddr> {
        [self.ip].into_iter().chain(self.secondary_ip).collect()
    }

    /// The kubelet's `sortPodIPs`: the first address of each family, the node's own family first.
    /// The API server refuses a status with more.
    pub(crate) fn pod_ips(&self, all: &[IpAddr]) -> Vec<String> {
        let first = |is_ipv4| all.iter().find(|ip| ip.is_ipv4() == is_ipv4);
        let families = [self.ip.is_ipv4(), self.ip.is_ipv6()];
        families.into_iter().filter_map(first).map(ToString::to_string).collect()
    }

    pub(crate) fn log_link_dir(&self) -> Option<&Path> {
        let usual = (self.logs == Path::new(POD_LOGS)).then_some(Path::new("/var/log/containers"));
        self.log_links.as_deref().or(usual)
    }

    /// The file in which a run can leave a termination message.
    pub(crate) fn message_file(&self, uid: &str, container: &str, attempt: u32) -> PathBuf {
        self.pod_dir(uid).join("containers").join(container).join(attempt.to_string())
    }

    /// The directory of a pod's volumes and generated files.
    pub fn pod_dir(&self, uid: &str) -> PathBuf {
        self.root.join("pods").join(uid)
    }

    /// The directory of an `emptyDir`, `configMap`, `secret`, `downwardAPI` or `projected` volume.
    pub(crate) fn volume_dir(&self, uid: &str, volume: &Volume) -> PathBuf {
        let plugin = if self.replaces_kubelet { kubelet::plugin_dir(volume) } else { "" };
        self.pod_dir(uid).join("volumes").join(plugin).join(&volume.name)
    }

    /// The directory of a pod's logs: the kubelet's `BuildPodLogsDirectory`.
    pub fn log_dir(&self, pod: &Pod) -> PathBuf {
        let room = 255_usize.saturating_sub(pod.namespace().len() + pod.uid().len() + 2);
        let name: String = pod.name().chars().take(room).collect();
        self.logs.join(format!("{}_{name}_{}", pod.namespace(), pod.uid()))
    }

    #[cfg(test)]
    pub(crate) fn for_tests(root: &Path) -> Self {
        let mut status = crate::node_status::NodeStatus::default();
        status.capacity.set("cpu", Quantity::from_units(2));
        status.capacity.set("memory", Quantity::from_units(1 << 30));
        status.capacity.set("ephemeral-storage", Quantity::from_units(5000));
        status.reserved.set("memory", Quantity::from_units(24 << 20));
        let node_status = NodeStatusParts::default();
        node_status.set("test", status);
        Self {
            node_status,
            name: "node".into(),
            ip: [192, 0, 2, 1].into(),
            owner: "owner".into(),
            root: root.into(),
            logs: root.join("logs"),
            capacity: Capacity { cpu_millis: 2000, memory: 1 << 30, pods: 2 },
            ..Self::new(root)
        }
    }
}

/// The machine's host name in lower case.
fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

/// The machine's CPUs, regardless of the agent's own affinity or quota.
#[cfg(target_os = "linux")]
fn online_cpus() -> Option<usize> {
    Some(<procfs::KernelStats as procfs::CurrentSI>::current().ok()?.cpu_time.len())
}

#[cfg(not(target_os = "linux"))]
fn online_cpus() -> Option<usize> {
    std::thread::available_parallelism().ok().map(usize::from)
}

#[cfg(target_os = "linux")]
fn total_memory() -> Option<i64> {
    <procfs::Meminfo as procfs::Current>::current().ok()?.mem_total.try_into().ok()
}

#[cfg(not(target_os = "linux"))]
fn total_memory() -> Option<i64> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_has_one_address_of_each_family_and_the_nodes_comes_first() {
        let all = ["fd00::2", "10.0.0.2", "10.1.0.2", "fd01::2"].map(|ip| ip.parse().unwrap());
        let mut host = Host::for_tests(Path::new("/state"));
        assert_eq!(host.pod_ips(&all), ["10.0.0.2", "fd00::2"]);
        host.ip = "2001:db8::1".parse().unwrap();
        assert_eq!(host.pod_ips(&all), ["fd00::2", "10.0.0.2"]);
        assert_eq!(host.pod_ips(&all[1..3]), ["10.0.0.2"]);
    }
}
