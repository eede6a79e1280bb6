//! The agent's own metrics, under the SDK's names and under the kubelet's.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cri_api::v1::ContainerState;
use metrics::{
    Counter, CounterFn, Gauge, Histogram, HistogramFn, Key, KeyName, Label, Metadata, Recorder,
    SharedString, Unit, gauge,
};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use pod_runtime::Pods;
use pod_runtime::spec::PodExt;
use syncloop_core::Manager;

/// In seconds: from a cached read to a slow image pull.
const BUCKETS: &[f64] = &[0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0];
/// How often raw histogram samples are folded into buckets. If nobody scrapes, they would otherwise
/// pile up.
const UPKEEP: Duration = Duration::from_secs(15);

#[derive(Clone, Debug)]
pub(crate) struct Metrics(PrometheusHandle);

impl Metrics {
    /// With `record`, this installs the global recorder. Call it before anything registers a
    /// metric.
    pub fn new(record: bool) -> Result<Self> {
        let recorder = PrometheusBuilder::new().set_buckets(BUCKETS)?.build_recorder();
        let handle = recorder.handle();
        if record {
            metrics::set_global_recorder(WithKubeletNames(recorder))?;
        }
        Ok(Self(handle))
    }

    pub fn upkeep(&self) -> Manager {
        let handle = self.0.clone();
        Manager::periodic(UPKEEP, move || {
            handle.run_upkeep();
            ready(Ok::<_, Infallible>(()))
        })
    }

    pub fn render(&self, pods: &Pods) -> String {
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        gauge!("node_agent_tasks").set(tasks as f64);
        gauge!("kubelet_node_name", "node" => pods.host().name.clone()).set(1);
        count_running(pods);
        self.0.render()
    }
}

fn count_running(pods: &Pods) {
    let mut containers =
        BTreeMap::from(["created", "running", "exited", "unknown"].map(|s| (s, 0)));
    let mut running_pods = 0;
    for found in pods.list().iter().filter_map(|(pod, _)| pods.pleg().cache().get(pod.uid())) {
        running_pods += u32::from(found.sandboxes.iter().any(|sandbox| sandbox.is_ready()));
        for container in &found.containers {
            let state = match container.status.state {
                ContainerState::Created => "created",
                ContainerState::Running => "running",
                ContainerState::Exited => "exited",
                _ => "unknown",
            };
            *containers.entry(state).or_default() += 1_u32;
        }
    }
    gauge!("kubelet_running_pods").set(running_pods);
    for (state, count) in containers {
        gauge!("kubelet_running_containers", "container_state" => state).set(count);
    }
}

/// The series of the kubelet that mean the same as ours at `key`.
fn kubelet_keys(key: &Key) -> Vec<Key> {
    let label = |name| key.labels().find(|label| label.key() == name).map_or("", Label::value);
    let of_operation = |name: &'static str, operation: String| {
        Key::from_parts(name, vec![Label::new("operation_type", operation)])
    };
    let of_rpc = |name| of_operation(name, operation_type(label("rpc")));
    match key.name() {
        "pleg_relist_duration_seconds" => vec![Key::from("kubelet_pleg_relist_duration_seconds")],
        "cri_client_call_duration_seconds" => {
            vec![of_rpc("kubelet_runtime_operations_duration_seconds")]
        }
        "cri_client_calls_total" if label("code") == "Ok" => {
            vec![of_rpc("kubelet_runtime_operations_total")]
        }
        "cri_client_calls_total" => vec![
            of_rpc("kubelet_runtime_operations_total"),
            of_rpc("kubelet_runtime_operations_errors_total"),
        ],
        "syncloop_step_duration_seconds" if (label("loop"), label("step")) == ("pods", "sync") => {
            vec![of_operation("kubelet_pod_worker_duration_seconds", "sync".into())]
        }
        _ => Vec::new(),
    }
}

/// The kubelet's name for an RPC: `run_podsandbox` for `RunPodSandbox`.
fn operation_type(rpc: &str) -> String {
    let rpc = rpc.replace("PodSandbox", "Podsandbox").replace("ContainerResources", "Container");
    heck::AsSnakeCase(rpc).to_string()
}

struct WithKubeletNames(PrometheusRecorder);

impl WithKubeletNames {
    fn all<T>(&self, key: &Key, register: impl Fn(&Key) -> T) -> Arc<Fanout<T>> {
        Arc::new(Fanout([key].into_iter().chain(&kubelet_keys(key)).map(register).collect()))
    }
}

impl Recorder for WithKubeletNames {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.all(key, |key| self.0.register_counter(key, metadata)))
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        self.0.register_gauge(key, metadata)
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.all(key, |key| self.0.register_histogram(key, metadata)))
    }
}

struct Fanout<T>(Vec<T>);

impl CounterFn for Fanout<Counter> {
    fn increment(&self, value: u64) {
        self.0.iter().for_each(|counter| counter.increment(value));
    }

    fn absolute(&self, value: u64) {
        self.0.iter().for_each(|counter| counter.absolute(value));
    }
}

impl HistogramFn for Fanout<Histogram> {
    fn record(&self, value: f64) {
        self.0.iter().for_each(|histogram| histogram.record(value));
    }
}

#[cfg(test)]
mod tests {
    use metrics::counter;

    use super::*;

    #[test]
    fn calls_are_also_counted_as_the_kubelets_runtime_operations() {
        let recorder = WithKubeletNames(PrometheusBuilder::new().build_recorder());
        metrics::with_local_recorder(&recorder, || {
            for code in ["Ok", "Ok", "NotFound"] {
                counter!("cri_client_calls_total", "rpc" => "RunPodSandbox", "code" => code)
                    .increment(1);
            }
        });
        let text = recorder.0.handle().render();
        for line in [
            r#"cri_client_calls_total{rpc="RunPodSandbox",code="Ok"} 2"#,
            r#"kubelet_runtime_operations_total{operation_type="run_podsandbox"} 3"#,
            r#"kubelet_runtime_operations_errors_total{operation_type="run_podsandbox"} 1"#,
        ] {
            assert!(text.contains(line), "{line} is not in {text}");
        }
    }
}
