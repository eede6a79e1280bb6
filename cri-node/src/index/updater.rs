//! The task that keeps the table current.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};
use std::time::Duration;

use cri_client::{Client, Result};
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use pleg::{EventKind, PodStatus, Subject, Subscription, Update};
use tokio::time::{Instant, MissedTickBehavior};

use super::host::Host;
use super::inspect::{FirstProcess, inspect};
use super::table::Table;

const CONCURRENT_INSPECTIONS: usize = 8;
/// How often failed inspections are retried, the cgroup tree is walked for cgroups that containers
/// created themselves, and old entries are dropped.
const SWEEP_PERIOD: Duration = Duration::from_secs(5);

type Inspected = (Subject, Result<Option<FirstProcess>>);

pub(super) struct Updater {
    client: Client,
    host: Host,
    table: Arc<RwLock<Table>>,
    retention: Duration,
    waiting: VecDeque<Subject>,
    inspections: FuturesUnordered<BoxFuture<'static, Inspected>>,
}

impl Updater {
    pub fn new(client: Client, host: Host, table: Arc<RwLock<Table>>, retention: Duration) -> Self {
        Self {
            client,
            host,
            table,
            retention,
            waiting: VecDeque::new(),
            inspections: FuturesUnordered::new(),
        }
    }

    fn table(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Indexes what is there at the start.
    pub async fn fill(&mut self, pods: &[Arc<PodStatus>]) {
        pods.iter().for_each(|status| self.resync(status));
        self.start_inspections();
        while let Some(inspected) = self.inspections.next().await {
            self.record(inspected);
        }
        self.find_cgroups().await;
    }

    pub async fn run(mut self, mut updates: Subscription) {
        let mut sweep = tokio::time::interval_at(Instant::now() + SWEEP_PERIOD, SWEEP_PERIOD);
        sweep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                update = updates.next() => match update {
                    Some(update) => self.apply(&update),
                    None => return,
                },
                Some(inspected) = self.inspections.next() => {
                    self.record(inspected);
                    // Record all inspections that have finished, so that they share one walk of the
                    // cgroup tree.
                    while let Some(Some(inspected)) = self.inspections.next().now_or_never() {
                        self.record(inspected);
                    }
                    self.find_cgroups().await;
                }
                _ = sweep.tick() => {
                    if self.inspections.is_empty() {
                        let failed = self.table().needing_inspection();
                        self.waiting = failed.into();
                    }
                    let now = Instant::now();
                    self.find_cgroups().await;
                    self.table().expire(now, self.retention);
                }
            }
            self.start_inspections();
        }
    }

    fn apply(&mut self, update: &Update) {
        let Update::Event(event) = update else {
            return update.pods().iter().for_each(|status| self.resync(status));
        };
        if self.table().update(&event.status.pod, &event.subject) {
            self.waiting.push_back(event.subject.clone());
        }
        if event.kind == EventKind::Removed {
            self.table().remove(event.subject.id(), Instant::now());
        }
    }

    fn resync(&mut self, status: &PodStatus) {
        let sandboxes = status.sandboxes.iter().cloned().map(Subject::Sandbox);
        let containers = status.containers.iter().cloned().map(Subject::Container);
        let mut gone = self.table().ids_of_pod(status.uid());
        for subject in sandboxes.chain(containers) {
            gone.retain(|id| **id != *subject.id());
            if self.table().update(&status.pod, &subject) {
                self.waiting.push_back(subject);
            }
        }
        gone.iter().for_each(|id| self.table().remove(id, Instant::now()));
    }

    fn start_inspections(&mut self) {
        while self.inspections.len() < CONCURRENT_INSPECTIONS
            && let Some(subject) = self.waiting.pop_front()
        {
            let client = self.client.clone();
            let host = self.host.clone();
            self.inspections.push(Box::pin(async move {
                let first_process = inspect(&client, &host, &subject).await;
                (subject, first_process)
            }));
        }
    }

    fn record(&mut self, (subject, outcome): Inspected) {
        match outcome {
            Ok(first_process) => self.table().record_inspection(subject.id(), first_process),
            Err(error) => {
                tracing::debug!(id = subject.id(), %error, "cannot find the first process yet")
            }
        }
        self.start_inspections();
    }

    async fn find_cgroups(&mut self) {
        let host = self.host.clone();
        if let Ok(cgroups) = tokio::task::spawn_blocking(move || host.cgroup_ids()).await {
            self.table().record_cgroups(&cgroups, Instant::now());
        }
    }
}
