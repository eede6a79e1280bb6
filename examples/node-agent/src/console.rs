//! The running commentary on standard output.

use std::io::Write;
use std::sync::Arc;
use std::time::SystemTime;

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::spec::PodExt;

/// Events beyond this many are dropped while nobody reads the output.
const QUEUE: usize = 4096;
/// Containers' output waits instead, and leaves the rest of the queue to events.
const QUEUED_OUTPUT: usize = 16;

enum Item {
    Text(String, Option<OwnedSemaphorePermit>),
    Flush(oneshot::Sender<()>),
}

/// Prints lines from a thread of its own, so that a stalled terminal blocks no task.
#[derive(Clone, Debug)]
pub struct Console {
    queue: mpsc::Sender<Item>,
    output_slots: Arc<Semaphore>,
}

impl Console {
    /// A console that writes to `out`.
    pub fn new(mut out: impl Write + Send + 'static) -> Self {
        let (queue, mut items) = mpsc::channel(QUEUE);
        std::thread::spawn(move || {
            while let Some(item) = items.blocking_recv() {
                match item {
                    // A reader that has gone away is no reason to disturb the pods.
                    Item::Text(text, _slot) => _ = out.write_all(text.as_bytes()),
                    Item::Flush(done) => _ = done.send(()),
                }
            }
        });
        Self { queue, output_slots: Arc::new(Semaphore::new(QUEUED_OUTPUT)) }
    }

    pub(crate) fn event(&self, subject: &str, warning: bool, message: &str) {
        let text = line(SystemTime::now(), subject, if warning { '!' } else { '*' }, message);
        let _ = self.queue.try_send(Item::Text(text, None));
    }

    pub(crate) async fn output(&self, subject: &str, records: &[cri_client::logs::LogRecord]) {
        let text = records.iter().map(|record| line(record.time, subject, '|', &record.text()));
        let slot = self.output_slots.clone().acquire_owned().await.ok();
        let _ = self.queue.send(Item::Text(text.collect(), slot)).await;
    }

    /// Waits until everything so far has been written.
    pub async fn flush(&self) {
        let (done, written) = oneshot::channel();
        let _ = self.queue.send(Item::Flush(done)).await;
        let _ = written.await;
    }
}

/// `pod/container`, with the namespace unless it is the default one.
pub(crate) fn subject(pod: &Pod, container: Option<&str>) -> String {
    let pod = if pod.namespace() == "default" { pod.name().into() } else { pod.full_name() };
    container.map_or(pod.clone(), |container| format!("{pod}/{container}"))
}

fn line(time: SystemTime, subject: &str, mark: char, message: &str) -> String {
    let second = cri_api::time::to_nanos(time) / 1_000_000_000;
    let (hour, minute, second) = (second / 3600 % 24, second / 60 % 60, second % 60);
    let mut line = format!("{hour:02}:{minute:02}:{second:02} {subject:<20} {mark} ");
    for character in message.trim_end_matches(['\r', '\n']).chars() {
        if character.is_control() && character != '\t' {
            line.extend(character.escape_default());
        } else {
            line.push(character);
        }
    }
    line + "\n"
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
