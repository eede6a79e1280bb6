//! Handing out the events, and keeping the checkpoint in step with them.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use cri_client::logs::{LogEvent, LogEvents};
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::Checkpoint;
use super::source::{LogSource, Tracked};

/// The logs of every container that matches a filter, each line with its pod.
///
/// It takes one inotify instance, and learns of containers from the PLEG, so it makes no call to the
/// runtime once it has started. Each container's lines are in order. Dropping it stops the reading.
pub struct NodeLogs {
    events: LogEvents<Arc<Tracked>>,
    /// Events that were known at the start.
    initial_events: Vec<(Arc<Tracked>, LogEvent)>,
    checkpoint: Checkpoint,
    /// Logs that have ended. Each stays in the checkpoint until its container is removed, or a
    /// restart would read it again.
    ended: Vec<Arc<Tracked>>,
    _task: Option<AbortOnDropHandle<()>>,
}

impl NodeLogs {
    pub(super) fn new(
        events: LogEvents<Arc<Tracked>>,
        initial_events: Vec<(Arc<Tracked>, LogEvent)>,
        checkpoint: Checkpoint,
        task: Option<AbortOnDropHandle<()>>,
    ) -> Self {
        Self { events, initial_events, checkpoint, ended: Vec::new(), _task: task }
    }

    /// The next events, at least one, or `None` at the end. One log's trouble is an event of that
    /// log, and does not disturb the others. Cancel safe.
    ///
    /// ```no_run
    /// # async fn example(mut logs: cri_node::NodeLogs) {
    /// while let Some(batch) = logs.next_batch().await {
    ///     for (source, event) in batch {
    ///         if let cri_node::LogEvent::Lines(lines) = event {
    ///             println!("{} wrote {} lines", source.pod, lines.len());
    ///         }
    ///     }
    /// }
    /// # }
    /// ```
    pub async fn next_batch(&mut self) -> Option<Vec<(Arc<LogSource>, LogEvent)>> {
        loop {
            let mut events = std::mem::take(&mut self.initial_events);
            if events.is_empty() {
                events = self.events.next_batch().await?;
            }
            events.retain(|(tracked, event)| self.record(tracked, event));
            for tracked in self.ended.extract_if(.., |it| it.removed.load(Ordering::Relaxed)) {
                self.checkpoint.containers.remove(tracked.source.id.as_str());
            }
            if !events.is_empty() {
                let named =
                    events.into_iter().map(|(tracked, event)| (tracked.source.clone(), event));
                return Some(named.collect());
            }
        }
    }

    /// The place just after the last batch, in every log.
    ///
    /// Stored after each batch has been shipped, it gives every line at least once. For exactly once,
    /// store it and the batch in one step: in one transaction, or with the length of an output file.
    ///
    /// ```no_run
    /// # fn example(logs: cri_node::NodeLogs) -> serde_json::Result<()> {
    /// let stored = serde_json::to_vec(logs.checkpoint())?;
    /// # Ok(()) }
    /// ```
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// Moves the checkpoint past an event, and returns whether to deliver the event. The deletion
    /// of a log that was already read to its end loses nothing, and is not reported.
    fn record(&mut self, tracked: &Arc<Tracked>, event: &LogEvent) -> bool {
        let progress = self.checkpoint.progress(&tracked.source);
        match event {
            LogEvent::Opened(cursor) => progress.cursor = *cursor,
            LogEvent::Lines(lines) => {
                progress.cursor = lines.last().map_or(progress.cursor, |line| line.cursor);
            }
            LogEvent::Gap(gap) => {
                progress.cursor = gap.cursor;
                return !progress.complete;
            }
            LogEvent::Ended(outcome) => {
                self.ended.push(tracked.clone());
                match outcome {
                    Ok(()) => progress.complete |= tracked.exited.load(Ordering::Relaxed),
                    Err(error) => return !(progress.complete && error.is_not_found()),
                }
            }
            _ => {}
        }
        true
    }
}

impl fmt::Debug for NodeLogs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeLogs").finish_non_exhaustive()
    }
}
