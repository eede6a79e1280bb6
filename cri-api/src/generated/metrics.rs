// Generated from proto/ by `cargo run -p cri-codegen`. Do not edit.

use super::*;

/// How a metric's value behaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MetricType {
    /// It only grows.
    #[default]
    Counter,
    /// It moves both ways.
    Gauge,
    /// A value from a newer schema. It is sent on unchanged.
    Unrecognized(crate::v1::UnrecognizedValue),
}

enumeration!(MetricType "" {
    0 Counter "COUNTER",
    1 Gauge "GAUGE",
});

/// Declares a metric. A kubelet drops samples that have no descriptor.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct MetricDescriptor {
    /// The Prometheus name.
    pub name: String,
    /// The Prometheus help text.
    pub help: String,
    /// The names of its labels, in the order that samples give their values.
    pub label_keys: Vec<String>,
    unknown_fields: UnknownFields,
}

impl MetricDescriptor {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            help: <String>::new(),
            label_keys: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }

    /// Sets [`help`](#structfield.help).
    #[must_use]
    pub fn with_help(mut self, value: impl Into<String>) -> Self {
        self.help = value.into();
        self
    }

    /// Sets [`label_keys`](#structfield.label_keys).
    #[must_use]
    pub fn with_label_keys(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.label_keys = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(MetricDescriptor {
    1 name "name" if_set,
    2 help "help" if_set,
    3 label_keys "label_keys" if_set,
});

/// One sample.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Metric {
    /// The name of its descriptor.
    pub name: String,
    /// When it was read, in Unix nanoseconds. Zero means just now.
    pub timestamp: i64,
    /// How the value behaves.
    pub metric_type: MetricType,
    /// One for each of the descriptor's `label_keys`, in that order.
    pub label_values: Vec<String>,
    /// The reading.
    pub value: Option<UInt64Value>,
    unknown_fields: UnknownFields,
}

impl Metric {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            name: <String>::new(),
            timestamp: 0,
            metric_type: MetricType::from_number(0),
            label_values: Vec::new(),
            value: None,
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`name`](#structfield.name).
    #[must_use]
    pub fn with_name(mut self, value: impl Into<String>) -> Self {
        self.name = value.into();
        self
    }

    /// Sets [`timestamp`](#structfield.timestamp).
    #[must_use]
    pub fn with_timestamp(mut self, value: i64) -> Self {
        self.timestamp = value;
        self
    }

    /// Sets [`metric_type`](#structfield.metric_type).
    #[must_use]
    pub fn with_metric_type(mut self, value: MetricType) -> Self {
        self.metric_type = value;
        self
    }

    /// Sets [`label_values`](#structfield.label_values).
    #[must_use]
    pub fn with_label_values(mut self, value: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.label_values = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`value`](#structfield.value).
    #[must_use]
    pub fn with_value(mut self, value: impl Into<UInt64Value>) -> Self {
        self.value = Some(value.into());
        self
    }

    /// Reads [`value`](#structfield.value), or an empty message if it is absent.
    pub fn value(&self) -> &UInt64Value {
        static EMPTY: UInt64Value = UInt64Value::new();
        self.value.as_ref().unwrap_or(&EMPTY)
    }
}

message!(Metric {
    1 name "name" if_set,
    2 timestamp "timestamp" if_set,
    3 metric_type "metric_type" always,
    4 label_values "label_values" if_set,
    5 value "value" if_set,
});

/// The samples of one container.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ContainerMetrics {
    /// Its full id.
    pub container_id: String,
    /// Its samples.
    pub metrics: Vec<Metric>,
    unknown_fields: UnknownFields,
}

impl ContainerMetrics {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            container_id: <String>::new(),
            metrics: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`container_id`](#structfield.container_id).
    #[must_use]
    pub fn with_container_id(mut self, value: impl Into<String>) -> Self {
        self.container_id = value.into();
        self
    }

    /// Sets [`metrics`](#structfield.metrics).
    #[must_use]
    pub fn with_metrics(mut self, value: impl IntoIterator<Item = impl Into<Metric>>) -> Self {
        self.metrics = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ContainerMetrics {
    1 container_id "container_id" if_set,
    2 metrics "metrics" if_set,
});

/// The samples of one pod.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PodSandboxMetrics {
    /// The full id of its sandbox.
    pub pod_sandbox_id: String,
    /// Samples about the pod as a whole.
    pub metrics: Vec<Metric>,
    /// Samples about each container.
    pub container_metrics: Vec<ContainerMetrics>,
    unknown_fields: UnknownFields,
}

impl PodSandboxMetrics {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_id: <String>::new(),
            metrics: Vec::new(),
            container_metrics: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_id`](#structfield.pod_sandbox_id).
    #[must_use]
    pub fn with_pod_sandbox_id(mut self, value: impl Into<String>) -> Self {
        self.pod_sandbox_id = value.into();
        self
    }

    /// Sets [`metrics`](#structfield.metrics).
    #[must_use]
    pub fn with_metrics(mut self, value: impl IntoIterator<Item = impl Into<Metric>>) -> Self {
        self.metrics = value.into_iter().map(Into::into).collect();
        self
    }

    /// Sets [`container_metrics`](#structfield.container_metrics).
    #[must_use]
    pub fn with_container_metrics(mut self, value: impl IntoIterator<Item = impl Into<ContainerMetrics>>) -> Self {
        self.container_metrics = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(PodSandboxMetrics {
    1 pod_sandbox_id "pod_sandbox_id" if_set,
    2 metrics "metrics" if_set,
    3 container_metrics "container_metrics" if_set,
});

/// Asks which metrics the runtime reports.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListMetricDescriptorsRequest {
    unknown_fields: UnknownFields,
}

impl ListMetricDescriptorsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(ListMetricDescriptorsRequest {
});

/// The runtime's metrics, which stay the same while it runs.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListMetricDescriptorsResponse {
    /// One for each metric name.
    pub descriptors: Vec<MetricDescriptor>,
    unknown_fields: UnknownFields,
}

impl ListMetricDescriptorsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            descriptors: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`descriptors`](#structfield.descriptors).
    #[must_use]
    pub fn with_descriptors(mut self, value: impl IntoIterator<Item = impl Into<MetricDescriptor>>) -> Self {
        self.descriptors = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ListMetricDescriptorsResponse {
    1 descriptors "descriptors" if_set,
});

/// Asks for the samples of all pods in one reply.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListPodSandboxMetricsRequest {
    unknown_fields: UnknownFields,
}

impl ListPodSandboxMetricsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(ListPodSandboxMetricsRequest {
});

/// The samples of all pods.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct ListPodSandboxMetricsResponse {
    /// In no set order.
    pub pod_metrics: Vec<PodSandboxMetrics>,
    unknown_fields: UnknownFields,
}

impl ListPodSandboxMetricsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_metrics: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_metrics`](#structfield.pod_metrics).
    #[must_use]
    pub fn with_pod_metrics(mut self, value: impl IntoIterator<Item = impl Into<PodSandboxMetrics>>) -> Self {
        self.pod_metrics = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(ListPodSandboxMetricsResponse {
    1 pod_metrics "pod_metrics" if_set,
});

/// Asks for the samples of all pods in batches.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamPodSandboxMetricsRequest {
    unknown_fields: UnknownFields,
}

impl StreamPodSandboxMetricsRequest {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            unknown_fields: UnknownFields::NONE,
        }
    }
}

message!(StreamPodSandboxMetricsRequest {
});

/// One batch of pods' samples.
#[derive(Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct StreamPodSandboxMetricsResponse {
    /// At least one, and none that another batch holds.
    pub pod_sandbox_metrics: Vec<PodSandboxMetrics>,
    unknown_fields: UnknownFields,
}

impl StreamPodSandboxMetricsResponse {
    /// A message with no field set.
    pub const fn new() -> Self {
        Self {
            pod_sandbox_metrics: Vec::new(),
            unknown_fields: UnknownFields::NONE,
        }
    }

    /// Sets [`pod_sandbox_metrics`](#structfield.pod_sandbox_metrics).
    #[must_use]
    pub fn with_pod_sandbox_metrics(mut self, value: impl IntoIterator<Item = impl Into<PodSandboxMetrics>>) -> Self {
        self.pod_sandbox_metrics = value.into_iter().map(Into::into).collect();
        self
    }
}

message!(StreamPodSandboxMetricsResponse {
    1 pod_sandbox_metrics "pod_sandbox_metrics" if_set,
});
