//! The stats as `ListPodSandboxMetrics` reports them, under cAdvisor's names and labels.

use cri_api::v1::MetricType::{self, Counter, Gauge};
use cri_api::v1::{
    ContainerStats, Metric, MetricDescriptor, NetworkInterfaceUsage, NetworkUsage, UInt64Value,
};
use cri_server_kit::backend::{Container, Sandbox};
use cri_server_kit::cgroup::{Cgroup, Throttling};

const LABELS: [&str; 6] = ["container", "id", "image", "name", "namespace", "pod"];
const NANOS_PER_SECOND: u64 = 1_000_000_000;

struct Sample {
    stats: ContainerStats,
    throttling: Option<Throttling>,
    tasks: Option<u64>,
    oom_kills: Option<u64>,
    memory_limit: i64,
}

/// The name after `container_`, the type, the help text and the value.
type Definition<T> = (&'static str, MetricType, &'static str, fn(&T) -> Option<u64>);

const OF_CONTAINER: [Definition<Sample>; 12] = [
    ("cpu_usage_seconds_total", Counter, "CPU time used, in whole seconds", |it| {
        Some(value(&it.stats.cpu().usage_core_nano_seconds)? / NANOS_PER_SECOND)
    }),
    ("cpu_cfs_periods_total", Counter, "Periods of the CPU quota", |it| {
        Some(it.throttling.as_ref()?.periods)
    }),
    ("cpu_cfs_throttled_periods_total", Counter, "Periods in which the quota ran out", |it| {
        Some(it.throttling.as_ref()?.throttled_periods)
    }),
    ("cpu_cfs_throttled_seconds_total", Counter, "Time spent throttled, in whole seconds", |it| {
        Some(it.throttling.as_ref()?.throttled.as_secs())
    }),
    ("fs_usage_bytes", Gauge, "Size of the writable layer", |it| {
        value(&it.stats.writable_layer().used_bytes)
    }),
    ("memory_rss", Gauge, "Anonymous memory, in bytes", |it| value(&it.stats.memory().rss_bytes)),
    ("memory_swap", Gauge, "Swap in use, in bytes", |it| value(&it.stats.swap().swap_usage_bytes)),
    ("memory_usage_bytes", Gauge, "Memory in use, caches included", |it| {
        value(&it.stats.memory().usage_bytes)
    }),
    ("memory_working_set_bytes", Gauge, "Memory in use, less inactive caches", |it| {
        value(&it.stats.memory().working_set_bytes)
    }),
    ("oom_events_total", Counter, "Processes ended by the OOM killer", |it| it.oom_kills),
    ("spec_memory_limit_bytes", Gauge, "The memory limit, or 0", |it| {
        it.memory_limit.try_into().ok()
    }),
    ("threads", Gauge, "Tasks in the container", |it| it.tasks),
];

const OF_INTERFACE: [Definition<NetworkInterfaceUsage>; 4] = [
    ("network_receive_bytes_total", Counter, "Bytes received", |it| value(&it.rx_bytes)),
    ("network_receive_errors_total", Counter, "Errors in receiving", |it| value(&it.rx_errors)),
    ("network_transmit_bytes_total", Counter, "Bytes sent", |it| value(&it.tx_bytes)),
    ("network_transmit_errors_total", Counter, "Errors in sending", |it| value(&it.tx_errors)),
];

pub fn descriptors() -> Vec<MetricDescriptor> {
    let describe = |name: &str, help: &str, extra_label: Option<&str>| {
        let labels = LABELS.into_iter().chain(extra_label);
        MetricDescriptor::new()
            .with_name(format!("container_{name}"))
            .with_help(help)
            .with_label_keys(labels)
    };
    let of_container = OF_CONTAINER.iter().map(|(name, _, help, _)| describe(name, help, None));
    of_container
        .chain(
            OF_INTERFACE.iter().map(|(name, _, help, _)| describe(name, help, Some("interface"))),
        )
        .collect()
}

/// Blocks while it reads the cgroup.
pub fn of_container(container: &Container, cgroup: &Cgroup, stats: ContainerStats) -> Vec<Metric> {
    let sample = Sample {
        stats,
        throttling: cgroup.throttling(),
        tasks: cgroup.processes().and_then(|tasks| value(&tasks.process_count)),
        oom_kills: cgroup.oom_kills().ok(),
        memory_limit: container.resources().memory_limit_in_bytes,
    };
    let config = container.config();
    let pod = container.sandbox().config().metadata();
    let id = cgroup.path().to_string_lossy();
    let image = config.image();
    let image = if image.user_specified_image.is_empty() {
        &image.image
    } else {
        &image.user_specified_image
    };
    evaluate(
        &OF_CONTAINER,
        &sample,
        &[&config.metadata().name, &id, image, container.id(), &pod.namespace, &pod.name],
    )
}

pub fn of_network(sandbox: &Sandbox, usage: &NetworkUsage) -> Vec<Metric> {
    let pod = sandbox.config().metadata();
    let id = &sandbox.config().linux().cgroup_parent;
    let interfaces = usage.default_interface.iter().chain(&usage.interfaces);
    interfaces
        .flat_map(|it| {
            evaluate(
                &OF_INTERFACE,
                it,
                &["", id, "", sandbox.id(), &pod.namespace, &pod.name, &it.name],
            )
        })
        .collect()
}

fn evaluate<T>(definitions: &[Definition<T>], sample: &T, labels: &[&str]) -> Vec<Metric> {
    let one = |(name, kind, _, read): &Definition<T>| {
        let metric = Metric::new().with_name(format!("container_{name}")).with_metric_type(*kind);
        Some(
            metric
                .with_value(UInt64Value::new().with_value(read(sample)?))
                .with_label_values(labels.iter().copied()),
        )
    };
    definitions.iter().filter_map(one).collect()
}

fn value(field: &Option<UInt64Value>) -> Option<u64> {
    field.as_ref().map(|field| field.value)
}
