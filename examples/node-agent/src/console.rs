//! Prints pods' statuses, events and output on standard output.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use cri_api::{async_trait, escape_controls};
use cri_client::logs::LogRecord;
use examples_common::lock;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use pod_runtime::spec::{ParsedPod, PodExt};
use pod_runtime::status::is_terminal;
use pod_runtime::{PodEvent, Reason, StatusSink};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

/// The size of the queue for events, and of that for containers' output. While nobody reads
/// standard output, further events are dropped and further output waits in its log file.
const QUEUED_BYTES: u32 = 1 << 20;

enum Item {
    Text(String, OwnedSemaphorePermit),
    Flush(oneshot::Sender<()>),
}

/// Prints lines from a thread of its own, so that a stalled terminal blocks no task.
#[derive(Clone, Debug)]
pub struct Console {
    /// Bounded by the permits that its items hold.
    queue: mpsc::UnboundedSender<Item>,
    event_room: Arc<Semaphore>,
    output_room: Arc<Semaphore>,
    /// The last line printed about each live pod's status, by UID.
    summaries: Arc<Mutex<HashMap<String, String>>>,
}

impl Console {
    /// A console that writes to `out`.
    pub fn new(mut out: impl Write + Send + 'static) -> Self {
        let (queue, mut items) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            while let Some(item) = items.blocking_recv() {
                match item {
                    // A write error, as from a closed pipe, must not affect the pods.
                    Item::Text(text, _slot) => _ = out.write_all(text.as_bytes()),
                    Item::Flush(done) => _ = done.send(()),
                }
            }
        });
        let room = || Arc::new(Semaphore::new(QUEUED_BYTES as usize));
        Self { queue, event_room: room(), output_room: room(), summaries: Arc::default() }
    }

    fn print(&self, subject: &str, warning: bool, message: &str) {
        let text = line(SystemTime::now(), subject, if warning { '!' } else { '*' }, message);
        if let Ok(room) = self.event_room.clone().try_acquire_many_owned(weight(&text)) {
            let _ = self.queue.send(Item::Text(text, room));
        }
    }

    /// Waits until everything so far has been written.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        let _ = self.queue.send(Item::Flush(done));
        let _ = written.await;
    }
}

impl StatusSink for Console {
    fn status(&self, pod: &ParsedPod, status: &PodStatus) {
        let ready =
            status.conditions.iter().flatten().any(|c| c.type_ == "Ready" && c.status == "True");
        let summary = match status.phase.as_deref().unwrap_or_default() {
            "Running" if ready => "pod is Running and ready".into(),
            "Running" => "pod is Running, not ready".into(),
            "Pending" => "pod is Pending".into(),
            phase => format!("pod {phase}"),
        };
        let mut summaries = lock(&self.summaries);
        if summaries.get(pod.uid()) != Some(&summary) {
            self.print(&subject(pod, None), status.phase.as_deref() == Some("Failed"), &summary);
        }
        if is_terminal(status) {
            summaries.remove(pod.uid());
        } else {
            summaries.insert(pod.uid().into(), summary);
        }
    }

    fn event(&self, pod: &ParsedPod, event: &PodEvent) {
        if event.reason != Reason::Created {
            let subject = subject(pod, event.container.as_deref());
            self.print(&subject, event.warning, &event.message);
        }
    }
}

/// Shows containers' output on the console.
pub(crate) struct Echo(pub Console);

#[async_trait]
impl StatusSink for Echo {
    fn wants_output(&self) -> bool {
        true
    }

    async fn output(&self, pod: &ParsedPod, container: &str, lines: &[LogRecord]) {
        let subject = subject(pod, Some(container));
        let text: String =
            lines.iter().map(|it| line(it.time, &subject, '|', &it.text())).collect();
        if let Ok(room) = self.0.output_room.clone().acquire_many_owned(weight(&text)).await {
            let _ = self.0.queue.send(Item::Text(text, room));
        }
    }
}

fn weight(text: &str) -> u32 {
    text.len().try_into().unwrap_or(u32::MAX).min(QUEUED_BYTES)
}

/// `pod/container`, with the namespace unless it is the default one.
fn subject(pod: &Pod, container: Option<&str>) -> String {
    let pod = if pod.namespace() == "default" { pod.name().into() } else { pod.full_name() };
    container.map_or(pod.clone(), |container| format!("{pod}/{container}"))
}

fn line(time: SystemTime, subject: &str, mark: char, message: &str) -> String {
    let second = cri_api::time::to_nanos(time) / 1_000_000_000;
    let hour = second / 3600 % 24;
    let minute = second / 60 % 60;
    let second = second % 60;
    let parts = message.trim_end_matches(['\r', '\n']).split('\t');
    let message = Vec::from_iter(parts.map(escape_controls)).join("\t");
    format!("{hour:02}:{minute:02}:{second:02} {:<20} {mark} {message}\n", escape_controls(subject))
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    #[test]
    fn a_message_stays_on_its_line() {
        let text = line(UNIX_EPOCH + Duration::from_secs(3723), "web/app", '|', "a\nb\x1b[2J\r\n");
        assert_eq!(text, "01:02:03 web/app              | a\\nb\\u{1b}[2J\n");
    }
}
