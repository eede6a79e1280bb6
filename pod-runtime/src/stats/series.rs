//! A sample under the metric names of the kubelet's `/metrics/resource` and `/metrics/cadvisor`.

use std::path::Path;

use super::exposition::{Exposition, Labels};
use super::sample::{ContainerSample, PodSample, Sample};
use super::summary::{CpuStats, MemoryStats, NetworkStats, SwapStats};
use crate::host::Capacity;
use crate::spec::PodExt;

fn count(value: Option<u64>) -> Option<f64> {
    value.map(|value| value as f64)
}

fn seconds(cpu: &CpuStats) -> Option<f64> {
    count(cpu.usage_core_nano_seconds).map(|nanos| nanos / 1e9)
}

fn start_seconds(container: &ContainerSample) -> Option<f64> {
    container.stats.start_time.as_ref().map(|time| time.0.as_duration().as_secs_f64())
}

fn pod_labels(pod: &PodSample) -> Labels {
    Labels::default().with("namespace", pod.pod.namespace()).with("pod", pod.pod.name())
}

/// Adds the three stats of `/metrics/resource` for a `node`, `pod` or `container`.
macro_rules! resource_usage {
    ($text:ident, $level:literal, $labels:expr, $stats:expr) => {
        if let Some(cpu) = &$stats.cpu {
            $text.add(
                concat!($level, "_cpu_usage_seconds_total"),
                $labels,
                seconds(cpu),
                &cpu.time,
            );
        }
        if let Some(MemoryStats { working_set_bytes: bytes, time, .. }) = &$stats.memory {
            $text.add(concat!($level, "_memory_working_set_bytes"), $labels, count(*bytes), time);
        }
        if let Some(SwapStats { swap_usage_bytes: bytes, time, .. }) = &$stats.swap {
            $text.add(concat!($level, "_swap_usage_bytes"), $labels, count(*bytes), time);
        }
    };
}

pub(super) fn resource(sample: &Sample) -> String {
    let mut text = Exposition::default();
    text.add("resource_scrape_error", &Labels::default(), Some(0.0), &None);
    resource_usage!(text, "node", &Labels::default(), sample.node);
    for pod in &sample.pods {
        resource_usage!(text, "pod", &pod_labels(pod), pod.stats);
    }
    for (pod, container) in sample.containers() {
        // metrics-server finds a series by the prefix `name{container=`.
        let labels = Labels::default().with("container", &container.stats.name);
        let labels = labels.with("namespace", pod.pod.namespace()).with("pod", pod.pod.name());
        resource_usage!(text, "container", &labels, container.stats);
        text.add("container_start_time_seconds", &labels, start_seconds(container), &None);
    }
    text.finish()
}

pub(super) fn cadvisor(sample: &Sample, capacity: Capacity) -> String {
    let mut text = Exposition::default();
    let none = Labels::default();
    text.add("machine_cpu_cores", &none, Some(capacity.cpu_millis as f64 / 1e3), &None);
    text.add("machine_memory_bytes", &none, Some(capacity.memory as f64), &None);

    let root = none.with("namespace", "").with("pod", "");
    let root = cgroup_labels(root, Some("/".as_ref()), "", "", "");
    usage(&mut text, &root, &sample.node.cpu, &sample.node.memory);
    network(&mut text, &root, &sample.node.network);
    for pod in &sample.pods {
        let labels = cgroup_labels(pod_labels(pod), pod.cgroup.as_deref(), "", "", "");
        usage(&mut text, &labels, &pod.stats.cpu, &pod.stats.memory);
        // cAdvisor reports a pod's network on its pause container, which dashboards select by
        // `image!=""`.
        let pause = cgroup_labels(pod_labels(pod), pod.cgroup.as_deref(), "", "pause", "");
        network(&mut text, &pause, &pod.stats.network);
    }
    for (pod, it) in sample.containers() {
        let cgroup = it.cgroup.as_ref().map(|cgroup| cgroup.path());
        let image = &it.status.image().image;
        let labels = cgroup_labels(pod_labels(pod), cgroup, &it.stats.name, image, &it.status.id);
        container(&mut text, &labels, it);
    }
    text.finish()
}

fn cgroup_labels(
    pod: Labels,
    id: Option<&Path>,
    container: &str,
    image: &str,
    name: &str,
) -> Labels {
    let id = id.unwrap_or("".as_ref()).to_string_lossy();
    pod.with("container", container).with("id", &id).with("image", image).with("name", name)
}

fn usage(
    text: &mut Exposition,
    labels: &Labels,
    cpu: &Option<CpuStats>,
    memory: &Option<MemoryStats>,
) {
    if let Some(cpu) = cpu {
        let labels = labels.clone().with("cpu", "total");
        text.add("container_cpu_usage_seconds_total", &labels, seconds(cpu), &cpu.time);
    }
    let Some(memory) = memory else { return };
    for (name, bytes) in [
        ("container_memory_usage_bytes", memory.usage_bytes),
        ("container_memory_working_set_bytes", memory.working_set_bytes),
        ("container_memory_rss", memory.rss_bytes),
    ] {
        text.add(name, labels, count(bytes), &memory.time);
    }
    for (kind, faults) in
        [("pgfault", memory.page_faults), ("pgmajfault", memory.major_page_faults)]
    {
        let labels = labels.clone().with("failure_type", kind).with("scope", "hierarchy");
        text.add("container_memory_failures_total", &labels, count(faults), &memory.time);
    }
}

fn container(text: &mut Exposition, labels: &Labels, container: &ContainerSample) {
    let stats = &container.stats;
    usage(text, labels, &stats.cpu, &stats.memory);
    let mut add = |name, value| text.add(name, labels, value, &None);
    add("container_start_time_seconds", start_seconds(container));
    add("container_memory_swap", count(stats.swap.as_ref().and_then(|it| it.swap_usage_bytes)));
    add("container_fs_usage_bytes", count(stats.rootfs.as_ref().and_then(|it| it.used_bytes)));
    add("container_fs_limit_bytes", count(stats.rootfs.as_ref().and_then(|it| it.capacity_bytes)));
    if let Some(limits) = &container.status.resources().linux {
        add("container_spec_memory_limit_bytes", Some(limits.memory_limit_in_bytes as f64));
        add("container_spec_cpu_shares", Some(limits.cpu_shares as f64));
        add("container_spec_cpu_period", Some(limits.cpu_period as f64));
        add("container_spec_cpu_quota", Some(limits.cpu_quota as f64).filter(|quota| *quota > 0.0));
    }
    if let Some(throttling) = container.throttling.as_ref().filter(|it| it.periods > 0) {
        add("container_cpu_cfs_periods_total", Some(throttling.periods as f64));
        add("container_cpu_cfs_throttled_periods_total", Some(throttling.throttled_periods as f64));
        add("container_cpu_cfs_throttled_seconds_total", Some(throttling.throttled.as_secs_f64()));
    }
}

fn network(text: &mut Exposition, labels: &Labels, network: &Option<NetworkStats>) {
    let Some(NetworkStats { interfaces, time, .. }) = network else { return };
    for it in interfaces {
        let labels = labels.clone().with("interface", &it.name);
        for (name, value) in [
            ("container_network_receive_bytes_total", it.rx_bytes),
            ("container_network_receive_errors_total", it.rx_errors),
            ("container_network_receive_packets_total", it.rx_packets),
            ("container_network_receive_packets_dropped_total", it.rx_dropped),
            ("container_network_transmit_bytes_total", it.tx_bytes),
            ("container_network_transmit_errors_total", it.tx_errors),
            ("container_network_transmit_packets_total", it.tx_packets),
            ("container_network_transmit_packets_dropped_total", it.tx_dropped),
        ] {
            text.add(name, &labels, Some(value as f64), time);
        }
    }
}
