//! The kubelet's summary API, `stats/v1alpha1`. What could not be measured is left out.

#![allow(missing_docs, reason = "the fields have the names and meanings of that API")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::Serialize;

/// Declares structs whose `?` fields are optional, and absent from JSON when `None`.
macro_rules! reports {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$attribute:meta])* $field:ident: $type:ty,)*
        ? $($(#[$optional_attribute:meta])* $optional:ident: $optional_type:ty,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize)]
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$attribute])* pub $field: $type,)*
            $(
                $(#[$optional_attribute])*
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $optional: Option<$optional_type>,
            )*
        }
    )*};
}

reports! {
    /// What `/stats/summary` serves.
    Summary { node: NodeStats, pods: Vec<PodStats>, ? }

    /// The whole machine.
    NodeStats {
        node_name: String,
        ? start_time: Time, cpu: CpuStats, memory: MemoryStats, swap: SwapStats,
        network: NetworkStats, fs: FsStats, runtime: RuntimeStats, rlimit: RlimitStats,
    }

    /// The file systems of the container runtime.
    RuntimeStats { ? image_fs: FsStats, container_fs: FsStats, }

    /// The machine's process ids.
    RlimitStats { ? time: Time, maxpid: u64, curproc: u64, }

    /// A pod with at least one running container.
    PodStats {
        pod_ref: PodReference,
        containers: Vec<ContainerStats>,
        #[serde(skip_serializing_if = "Vec::is_empty")] volume: Vec<VolumeStats>,
        ? start_time: Time, cpu: CpuStats, memory: MemoryStats, swap: SwapStats,
        network: NetworkStats,
        #[serde(rename = "ephemeral-storage")] ephemeral_storage: FsStats,
        #[serde(rename = "process_stats")] process_stats: ProcessStats,
    }

    /// Which pod it is.
    PodReference { name: String, namespace: String, uid: String, ? }

    /// The tasks of a pod.
    ProcessStats { #[serde(rename = "process_count")] process_count: u64, ? }

    /// A running container.
    ContainerStats {
        name: String,
        ? start_time: Time, cpu: CpuStats, memory: MemoryStats, swap: SwapStats,
        rootfs: FsStats, logs: FsStats,
    }

    /// CPU time in all, and its rate since the sample before.
    CpuStats { ? time: Time, usage_nano_cores: u64, usage_core_nano_seconds: u64, }

    /// Memory. The working set is the usage less inactive file pages.
    MemoryStats {
        ? time: Time, available_bytes: u64, usage_bytes: u64, working_set_bytes: u64,
        rss_bytes: u64, page_faults: u64, major_page_faults: u64,
    }

    /// Swap.
    SwapStats { ? time: Time, swap_available_bytes: u64, swap_usage_bytes: u64, }

    /// Every interface but loopback, and `eth0` once more.
    NetworkStats {
        interfaces: Vec<InterfaceStats>,
        ? time: Time, #[serde(flatten)] default_interface: InterfaceStats,
    }

    /// One network interface.
    InterfaceStats {
        name: String, rx_bytes: u64, rx_errors: u64, tx_bytes: u64, tx_errors: u64,
        #[serde(skip)] rx_packets: u64, #[serde(skip)] rx_dropped: u64,
        #[serde(skip)] tx_packets: u64, #[serde(skip)] tx_dropped: u64,
        ?
    }

    /// The usage of a directory or layer, and the capacity of its file system.
    FsStats {
        ? time: Time, available_bytes: u64, capacity_bytes: u64, used_bytes: u64,
        inodes_free: u64, inodes: u64, inodes_used: u64,
    }

    /// One volume of a pod.
    VolumeStats { name: String, #[serde(flatten)] fs: FsStats, ? pvc_ref: PvcReference, }

    /// The claim behind a volume.
    PvcReference { name: String, namespace: String, ? }
}
