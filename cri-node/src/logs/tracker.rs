//! Keeps a log set in step with the containers that the PLEG reports.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, SystemTime};

use cri_client::logs::{Cursor, LogHandle, LogSet, Logs};
use cri_client::v1::ContainerState;
use cri_client::{Client, ContainerId, PodUid};
use futures::StreamExt;
use pleg::{Container, EventKind, Pod, PodStatus, Subscription, Update};

use super::source::{LogSource, Tracked};

/// A container's log is followed until this long after its exit. Older logs cannot grow, so they
/// are just read.
const FOLLOW_AFTER_EXIT: Duration = Duration::from_secs(10);

pub(super) type Filter = Box<dyn Fn(&Pod, &Container) -> bool + Send>;

/// Which logs to read, and how.
#[derive(Default)]
pub(super) struct Selection {
    pub filters: Vec<Filter>,
    pub tail: Option<u64>,
    pub since: Option<SystemTime>,
    pub max_line_size: Option<usize>,
    pub follow: bool,
}

pub(super) struct Tracker {
    pub client: Client,
    pub set: LogSet<Arc<Tracked>>,
    pub selection: Selection,
    /// Where to go on in the logs that a checkpoint names.
    pub cursors: HashMap<ContainerId, Cursor>,
    /// The containers that were there at the start, to which `tail` applies.
    pub existing: HashSet<ContainerId>,
    pub known: HashMap<PodUid, HashMap<ContainerId, Known>>,
}

pub(super) struct Known {
    tracked: Arc<Tracked>,
    /// Dropped at the exit, which ends the log.
    running: Option<LogHandle<Arc<Tracked>>>,
}

impl Tracker {
    /// Runs as a task of its own, so that a short-lived container's file is opened before it is
    /// deleted, however slow the consumer is.
    pub async fn run(mut self, mut updates: Subscription) {
        while let Some(update) = updates.next().await {
            match &update {
                Update::Event(event) => {
                    let Some(container) = event.container() else { continue };
                    self.track(&event.status.pod, container);
                    if event.kind == EventKind::Removed {
                        self.forget(event.status.uid(), |id| *id == container.id);
                    }
                }
                _ => update.pods().iter().for_each(|status| self.resync(status)),
            }
        }
    }

    fn resync(&mut self, status: &PodStatus) {
        status.containers.iter().rev().for_each(|container| self.track(&status.pod, container));
        self.forget(status.uid(), |id| status.containers.iter().all(|listed| listed.id != *id));
    }

    pub fn track(&mut self, pod: &Arc<Pod>, container: &Container) {
        if !self.known.get(&pod.uid).is_some_and(|known| known.contains_key(&container.id)) {
            if !may_have_output(container)
                || !self.selection.filters.iter().all(|wants| wants(pod, container))
            {
                return;
            }
            let known = self.open(pod, container);
            self.known.entry(pod.uid.clone()).or_default().insert(container.id.clone(), known);
        }
        let known = self.known.get_mut(&pod.uid).and_then(|known| known.get_mut(&container.id));
        if let Some(known) = known.filter(|_| container.state() == ContainerState::Exited) {
            known.tracked.exited.store(true, Ordering::Relaxed);
            known.running = None;
        }
    }

    fn open(&mut self, pod: &Arc<Pod>, container: &Container) -> Known {
        let tracked = Tracked::new(LogSource::new(pod, container), false);
        let exit = container.exit();
        tracked.exited.store(exit.is_some(), Ordering::Relaxed);
        let logs = self.logs(&tracked.source);
        let logs = match (self.cursors.remove(&container.id), self.selection.tail) {
            (None, Some(lines)) if self.existing.remove(&container.id) => logs.tail(lines),
            (cursor, _) => logs.after(cursor.unwrap_or(Cursor::START)),
        };
        let since_exit = exit.and_then(|exit| exit.finished_at?.elapsed().ok());
        let may_grow =
            self.selection.follow && since_exit.is_none_or(|time| time < FOLLOW_AFTER_EXIT);
        let logs = if may_grow { logs.follow() } else { logs };
        Known { running: Some(self.set.add(tracked.clone(), logs)), tracked }
    }

    /// Reads what is left of the log of a container that the runtime no longer has.
    pub fn finish_removed(&self, source: LogSource, cursor: Cursor) {
        let logs = self.logs(&source).after(cursor);
        drop(self.set.add(Tracked::new(source, true), logs));
    }

    fn logs(&self, source: &LogSource) -> Logs {
        let mut logs = self.client.log_file(&source.log_path);
        if let Some(since) = self.selection.since {
            logs = logs.since(since);
        }
        if let Some(bytes) = self.selection.max_line_size {
            logs = logs.max_line_size(bytes);
        }
        logs
    }

    fn forget(&mut self, pod: &PodUid, is_removed: impl Fn(&ContainerId) -> bool) {
        let Some(containers) = self.known.get_mut(pod) else { return };
        for (_, known) in containers.extract_if(|id, _| is_removed(id)) {
            known.tracked.exited.store(true, Ordering::Relaxed);
            known.tracked.removed.store(true, Ordering::Relaxed);
        }
        if containers.is_empty() {
            self.known.remove(pod);
        }
    }
}

fn may_have_output(container: &Container) -> bool {
    let has_run = match container.state() {
        ContainerState::Created => false,
        ContainerState::Exited => container.status.started_at > 0,
        _ => true,
    };
    has_run && !container.status.log_path.is_empty()
}
