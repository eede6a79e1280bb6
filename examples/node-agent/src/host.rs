//! Facts about the machine and the agent's place on it, fixed at start.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::path::PathBuf;

use k8s_openapi::api::core::v1::Pod;

use crate::spec::PodExt;

/// The label that marks sandboxes and containers as one agent's. It touches no others.
pub const OWNER_LABEL: &str = "node-agent.cri/owner";

/// The machine, as pods see it.
#[derive(Clone, Debug)]
pub struct Host {
    /// The node's name.
    pub name: String,
    /// The node's address.
    pub ip: IpAddr,
    /// The value of [`OWNER_LABEL`].
    pub owner: String,
    /// The agent's state folder.
    pub root: PathBuf,
    /// The folder of the pods' log folders.
    pub logs: PathBuf,
    /// What the node can hold.
    pub capacity: Capacity,
    /// The name servers of pods whose `dnsPolicy` is `ClusterFirst`.
    pub cluster_dns: Vec<IpAddr>,
    /// The runtime's name.
    pub runtime: String,
    /// The cgroup that the runtime puts pods under, or empty for its own choice.
    pub cgroup_parent: String,
}

/// What a node can hold.
#[derive(Clone, Copy, Debug)]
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
    pub fn measure(pods: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let memory = || {
            let info = std::fs::read_to_string("/proc/meminfo").ok()?;
            let line = info.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
            Some(line.split_whitespace().next()?.parse::<i64>().ok()? * 1024)
        };
        Self { cpu_millis: cores as i64 * 1000, memory: memory().unwrap_or(i64::MAX), pods }
    }

    /// The amount of `cpu` or `memory`.
    pub fn of(&self, resource: &str) -> i64 {
        if resource == "cpu" { self.cpu_millis } else { self.memory }
    }
}

impl Host {
    /// Whether containers get a file system and namespaces of their own.
    pub fn isolates(&self) -> bool {
        self.runtime != process_shim::RUNTIME_NAME
    }

    /// The folder of a pod's volumes and generated files.
    pub fn pod_dir(&self, uid: &str) -> PathBuf {
        self.root.join("pods").join(uid)
    }

    /// The folder of a pod's logs, in the kubelet's layout.
    pub fn log_dir(&self, pod: &Pod) -> PathBuf {
        let room = 255_usize.saturating_sub(pod.namespace().len() + pod.uid().len() + 2);
        let name: String = pod.name().chars().take(room).collect();
        self.logs.join(format!("{}_{name}_{}", pod.namespace(), pod.uid()))
    }

    #[cfg(test)]
    pub(crate) fn for_tests(root: &std::path::Path) -> Self {
        Self {
            name: "node".into(),
            ip: [192, 0, 2, 1].into(),
            owner: "owner".into(),
            root: root.into(),
            logs: root.join("logs"),
            capacity: Capacity { cpu_millis: 2000, memory: 1 << 30, pods: 2 },
            cluster_dns: Vec::new(),
            runtime: "fake".into(),
            cgroup_parent: String::new(),
        }
    }
}

/// The machine's host name in lower case.
pub(crate) fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().to_lowercase()
}

/// The source address of the default route, or loopback if there is none.
pub(crate) fn default_ip() -> IpAddr {
    // Connecting a UDP socket only looks the route up; nothing is sent.
    let lookup = || {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
        socket.connect((Ipv4Addr::new(203, 0, 113, 1), 9))?;
        socket.local_addr()
    };
    lookup().map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip())
}

/// 128-bit FNV-1a in hex. Its results are stored, so it must not vary between builds.
pub(crate) fn fingerprint(bytes: &[u8]) -> String {
    const OFFSET: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    let hash = bytes.iter().fold(OFFSET, |hash, b| (hash ^ u128::from(*b)).wrapping_mul(PRIME));
    format!("{hash:032x}")
}
