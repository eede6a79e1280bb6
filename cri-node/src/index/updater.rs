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
use super::probe::{Sighting, probe};
use super::table::Table;

const CONCURRENT_PROBES: usize = 8;
/// How often failed probes are repeated, cgroups that containers made themselves are found, and old
/// entries are dropped.
const SWEEP_PERIOD: Duration = Duration::from_secs(5);

type Probed = (Subject, Result<Option<Sighting>>);

pub(super) struct Updater {
    client: Client,
    host: Host,
    table: Arc<RwLock<Table>>,
    retention: Duration,
    waiting: VecDeque<Subject>,
    probes: FuturesUnordered<BoxFuture<'static, Probed>>,
}

impl Updater {
    pub fn new(client: Client, host: Host, table: Arc<RwLock<Table>>, retention: Duration) -> Self {
        Self {
            client,
            host,
            table,
            retention,
            waiting: VecDeque::new(),
            probes: FuturesUnordered::new(),
        }
    }

    fn table(&self) -> RwLockWriteGuard<'_, Table> {
        self.table.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Indexes what is there at the start.
    pub async fn fill(&mut self, pods: &[Arc<PodStatus>]) {
        pods.iter().for_each(|status| self.catch_up(status));
        self.start_probes();
        while let Some(probed) = self.probes.next().await {
            self.record(probed);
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
                Some(probed) = self.probes.next() => {
                    self.record(probed);
                    // One walk serves every probe that has finished meanwhile.
                    while let Some(Some(probed)) = self.probes.next().now_or_never() {
                        self.record(probed);
                    }
                    self.find_cgroups().await;
                }
                _ = sweep.tick() => {
                    if self.probes.is_empty() {
                        let failed = self.table().needing_probes();
                        self.waiting = failed.into();
                    }
                    let now = Instant::now();
                    self.find_cgroups().await;
                    self.table().expire(now, self.retention);
                }
            }
            self.start_probes();
        }
    }

    fn apply(&mut self, update: &Update) {
        let Update::Event(event) = update else {
            return update.pods().iter().for_each(|status| self.catch_up(status));
        };
        if self.table().update(&event.status.pod, &event.subject) {
            self.waiting.push_back(event.subject.clone());
        }
        if event.kind == EventKind::Removed {
            self.table().remove(event.subject.id(), Instant::now());
        }
    }

    fn catch_up(&mut self, status: &PodStatus) {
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

    fn start_probes(&mut self) {
        while self.probes.len() < CONCURRENT_PROBES
            && let Some(subject) = self.waiting.pop_front()
        {
            let (client, host) = (self.client.clone(), self.host.clone());
            self.probes.push(Box::pin(async move {
                let sighting = probe(&client, &host, &subject).await;
                (subject, sighting)
            }));
        }
    }

    fn record(&mut self, (subject, outcome): Probed) {
        match outcome {
            Ok(sighting) => self.table().record_probe(subject.id(), sighting),
            Err(error) => {
                tracing::debug!(id = subject.id(), %error, "cannot find the first process yet")
            }
        }
        self.start_probes();
    }

    async fn find_cgroups(&mut self) {
        let host = self.host.clone();
        if let Ok(cgroups) = tokio::task::spawn_blocking(move || host.cgroup_ids()).await {
            self.table().record_cgroups(&cgroups, Instant::now());
        }
    }
}
