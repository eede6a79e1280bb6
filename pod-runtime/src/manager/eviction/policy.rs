//! The order of eviction, admission under pressure, and the checks of local storage limits. Nothing
//! here does I/O.

use std::cmp::Reverse;

use super::threshold::{Pressure, Signal};
use crate::spec::{ParsedPod, PodExt, QosClass, Quantity, list, text};

const STORAGE: &str = "ephemeral-storage";
const MEMORY_TAINT: &str = "node.kubernetes.io/memory-pressure";

/// The sort key for eviction, where the lowest goes first: the kubelet's `rankMemoryPressure`,
/// `rankDiskPressureFunc` and `rankPIDPressure`. Pods above their request come first, then low
/// priorities, then large excesses.
pub(super) fn rank(signal: Signal, pod: &ParsedPod, used: u64) -> (bool, i32, Reverse<i128>) {
    let excess = i128::from(used) - i128::from(pod.requests().get(signal.resource()).units());
    let can_be_requested = matches!(signal.resource(), "memory" | STORAGE);
    (can_be_requested && excess <= 0, pod.priority(), Reverse(excess))
}

/// Whether a new pod is admitted while the node has these conditions.
pub(super) fn admits(pod: &ParsedPod, pressures: &[Pressure]) -> bool {
    match pressures {
        [] => true,
        _ if pod.is_critical() => true,
        [Pressure::Memory] => {
            pod.qos_class() != QosClass::BestEffort || tolerates_memory_pressure(pod)
        }
        _ => false,
    }
}

fn tolerates_memory_pressure(pod: &ParsedPod) -> bool {
    list(&pod.spec().tolerations).iter().any(|it| {
        matches!(text(&it.effect), "" | "NoSchedule")
            && matches!(text(&it.key), "" | MEMORY_TAINT)
            && (text(&it.operator) == "Exists" || text(&it.value).is_empty())
    })
}

/// A pod's bytes on disk.
#[derive(Debug, Default)]
pub(super) struct Storage {
    /// Each container's writable layer and logs.
    pub containers: Vec<(String, u64)>,
    /// Each `emptyDir`.
    pub volumes: Vec<(String, u64)>,
}

/// The `emptyDir` volumes that are on disk, each with its limit or zero. A tmpfs enforces its own.
pub(super) fn empty_dirs(pod: &ParsedPod) -> impl Iterator<Item = (&str, Quantity)> {
    list(&pod.spec().volumes).iter().filter_map(|volume| {
        let source = volume.empty_dir.as_ref().filter(|it| text(&it.medium).is_empty())?;
        let limit = source.size_limit.as_ref().and_then(|limit| limit.0.parse().ok());
        Some((volume.name.as_str(), limit.unwrap_or_default()))
    })
}

pub(super) fn has_storage_limits(pod: &ParsedPod) -> bool {
    pod.limit(STORAGE) > Quantity::ZERO || empty_dirs(pod).any(|(_, limit)| limit > Quantity::ZERO)
}

/// The first limit that is exceeded, in words: the kubelet's `localStorageEviction`.
pub(super) fn exceeded_limit(pod: &ParsedPod, storage: &Storage) -> Option<String> {
    let exceeds =
        |used: u64, limit: Quantity| limit > Quantity::ZERO && Quantity::from_units(used) > limit;
    let of_volume = empty_dirs(pod).find_map(|(name, limit)| {
        let (_, used) = storage.volumes.iter().find(|(volume, _)| volume == name)?;
        exceeds(*used, limit)
            .then(|| format!("the emptyDir volume {name} exceeds its sizeLimit of {limit}"))
    });
    let of_container = || {
        storage.containers.iter().find_map(|(name, used)| {
            let limit = pod.container(name)?.resources.limits.get(STORAGE);
            exceeds(*used, limit)
                .then(|| format!("container {name} exceeds its {STORAGE} limit of {limit}"))
        })
    };
    let of_pod = || {
        let parts = storage.containers.iter().chain(&storage.volumes).map(|(_, used)| *used);
        let limit = pod.limit(STORAGE);
        exceeds(parts.fold(0, u64::saturating_add), limit)
            .then(|| format!("the pod exceeds its containers' total {STORAGE} limit of {limit}"))
    };
    of_volume.or_else(of_container).or_else(of_pod)
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;
    use crate::spec::test_pod;

    /// A pod from an API server, which is not critical unless its priority says so.
    fn pod(spec: &str) -> ParsedPod {
        let mut pod = Pod::clone(test_pod(spec).pod());
        pod.metadata.creation_timestamp = Some(Time(Default::default()));
        ParsedPod::new(pod)
    }

    #[test]
    fn the_kubelets_ranking() {
        // Name, priority, request and use.
        let pods = [
            ("a", 0, 50, 50),
            ("b", 9, 0, 90),
            ("c", 0, 10, 30),
            ("d", 0, 0, 25),
            ("e", -1, 99, 1),
        ];
        for (signal, expected) in [
            (Signal::MemoryAvailable, "dcbea"),
            (Signal::ImageFsAvailable, "dcbea"),
            (Signal::NodeFsInodesFree, "eacdb"),
            (Signal::PidAvailable, "eacdb"),
        ] {
            let mut pods = pods;
            pods.sort_by_key(|(_, priority, request, used)| {
                let requests = format!("{{memory: {request}, ephemeral-storage: {request}}}");
                let spec = format!("{{priority: {priority}, containers: [{{name: a, resources: {{requests: {requests}}}}}]}}");
                rank(signal, &pod(&spec), *used)
            });
            assert_eq!(String::from_iter(pods.map(|it| it.0)), expected, "{signal}");
        }
    }

    #[test]
    fn who_is_let_in_under_pressure() {
        use Pressure::{Disk, Memory};
        for (spec, expected) in [
            ("{containers: []}", [true, false, false]),
            ("containers: [{name: a, resources: {requests: {cpu: 1}}}]", [true, true, false]),
            ("{containers: [], tolerations: [{operator: Exists}]}", [true, true, false]),
            (
                "{containers: [], tolerations: [{key: other, operator: Exists}]}",
                [true, false, false],
            ),
            ("{containers: [], priority: 2000000000}", [true, true, true]),
        ] {
            let conditions: [&[Pressure]; 3] = [&[], &[Memory], &[Memory, Disk]];
            assert_eq!(conditions.map(|it| admits(&pod(spec), it)), expected, "{spec}");
        }
    }

    #[test]
    fn each_kind_of_disk_limit() {
        let pod = pod("{volumes: [{name: v, emptyDir: {sizeLimit: 10}}, {name: m, emptyDir: {medium: Memory, sizeLimit: 1}}],
            containers: [{name: a, resources: {limits: {ephemeral-storage: 20}}},
                         {name: b, resources: {limits: {ephemeral-storage: 5}}}]}");
        assert_eq!(empty_dirs(&pod).count(), 1);
        for (volume, container, expected) in
            [(10, 15, ""), (11, 0, "the emptyDir"), (0, 21, "container a"), (10, 16, "the pod")]
        {
            let storage = Storage {
                volumes: vec![("v".into(), volume)],
                containers: vec![("a".into(), container)],
            };
            let message = exceeded_limit(&pod, &storage).unwrap_or_default();
            assert!(
                message.starts_with(expected) && message.is_empty() == expected.is_empty(),
                "{message}"
            );
        }
    }
}
