//! Where pods' statuses, events and output go.

use cri_api::async_trait;
use cri_client::logs::LogRecord;
use k8s_openapi::api::core::v1::PodStatus;

use crate::event::PodEvent;
use crate::spec::ParsedPod;

/// Receives statuses, events and output: of every pod, if it is [given to the
/// builder](crate::Builder::status_sink), or of [one pod](crate::DesiredPod::with_sink).
///
/// `status` and `event` are called in the middle of a sync. They must queue their work, and must
/// not block or call [`Pods`](crate::Pods).
///
/// ```
/// use pod_runtime::k8s_openapi::api::core::v1::PodStatus;
/// use pod_runtime::spec::{ParsedPod, PodExt};
/// use pod_runtime::{Builder, StatusSink};
///
/// struct LogPhases;
///
/// impl StatusSink for LogPhases {
///     fn status(&self, pod: &ParsedPod, status: &PodStatus) {
///         tracing::info!(pod = pod.full_name(), phase = status.phase, "status");
///     }
/// }
///
/// fn add(builder: Builder) -> Builder {
///     builder.status_sink(LogPhases)
/// }
/// ```
#[async_trait]
pub trait StatusSink: Send + Sync {
    /// The pod's status has changed. Calls for one pod come in order.
    fn status(&self, _pod: &ParsedPod, _status: &PodStatus) {}

    /// Something happened that the pod's owner may want to know.
    fn event(&self, _pod: &ParsedPod, _event: &PodEvent) {}

    /// Whether to follow containers' logs for [`output`](Self::output).
    fn wants_output(&self) -> bool {
        false
    }

    /// A container printed these lines. Waiting here loses none, and does not stop the pod.
    ///
    /// For a container that an earlier agent started, the lines begin when this one adopts it.
    async fn output(&self, _pod: &ParsedPod, _container: &str, _lines: &[LogRecord]) {}

    /// The pod has been removed from the node. This is the last call for it.
    fn removed(&self, _pod: &ParsedPod) {}
}
