//! One pod's latest spec, observation and status, shared by its worker and its probes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use cri_api::{ContainerId, PodUid, time};
use k8s_openapi::api::core::v1::PodStatus;
use tokio::time::Instant;

use crate::context::PodContext;
use crate::desired::DesiredPod;
use crate::event::PodEvent;
use crate::host::Host;
use crate::observe::{self, Instance, Observed};
use crate::sink::StatusSink;
use crate::spec::{PodExt, container_statuses};
use crate::start_journal::{Start, StartJournal};
use crate::status::{self, Notes, StatusInputs};
use crate::util::lock;

/// The record of every pod that a source has listed and that has not been removed.
#[derive(Default)]
pub(crate) struct Records(Mutex<HashMap<PodUid, Arc<Record>>>);

impl Records {
    pub(crate) fn get(&self, uid: &str) -> Option<Arc<Record>> {
        lock(&self.0).get(uid).cloned()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Record>> {
        lock(&self.0).values().cloned().collect()
    }

    pub(crate) fn insert(&self, record: Arc<Record>) {
        lock(&self.0).insert(record.uid.clone(), record);
    }

    pub(crate) fn remove(&self, uid: &str) {
        let Some(record) = lock(&self.0).remove(uid) else { return };
        let pod = record.desired().pod;
        record.sinks.iter().for_each(|sink| sink.removed(&pod));
    }
}

pub(crate) struct Record {
    pub uid: PodUid,
    pub host: Arc<Host>,
    pub sinks: Vec<Arc<dyn StatusSink>>,
    state: Mutex<State>,
}

struct State {
    desired: DesiredPod,
    observed: Observed,
    observed_at: Instant,
    /// The runs that an earlier agent knew of. One that the runtime has lost still counts, or a
    /// run-once container would run again after a reboot.
    remembered: Vec<Instance>,
    journal: StartJournal,
    notes: Notes,
    status: PodStatus,
    /// Whether the sinks have been told a status by this process.
    published: bool,
}

impl Record {
    /// `status` and `journal` are what an earlier agent left, or else empty.
    pub(crate) fn new(
        host: Arc<Host>,
        sinks: &[Arc<dyn StatusSink>],
        desired: DesiredPod,
        status: PodStatus,
        journal: StartJournal,
    ) -> Arc<Self> {
        let journalled = journal.containers.iter().map(|(name, start)| {
            let run = Instance::new(start.id.as_str().into(), "".into(), name);
            observe::vanished(Instance {
                attempt: start.attempt,
                image: start.image.clone(),
                ..run
            })
        });
        let published = container_statuses(&status).filter_map(observe::remembered);
        let remembered = published.chain(journalled).collect();
        Arc::new(Self {
            uid: desired.uid(),
            host,
            sinks: sinks.iter().chain(&desired.sink).cloned().collect(),
            state: Mutex::new(State {
                desired,
                observed: Observed::default(),
                observed_at: Instant::now(),
                remembered,
                journal,
                notes: Notes::default(),
                status,
                published: false,
            }),
        })
    }

    pub(crate) fn desired(&self) -> DesiredPod {
        lock(&self.state).desired.clone()
    }

    /// Stores a newer spec, and says whether it differs.
    pub(crate) fn set_desired(&self, desired: &DesiredPod) -> bool {
        std::mem::replace(&mut lock(&self.state).desired, desired.clone()) != *desired
    }

    pub(crate) fn status(&self) -> PodStatus {
        lock(&self.state).status.clone()
    }

    pub(crate) fn observed(&self) -> Observed {
        lock(&self.state).observed.clone()
    }

    pub(crate) fn note<T>(&self, change: impl FnOnce(&mut Notes) -> T) -> T {
        change(&mut lock(&self.state).notes)
    }

    /// Records something about a run that the runtime does not know.
    pub(crate) fn mark(&self, id: &ContainerId, change: impl FnOnce(&mut Instance)) {
        lock(&self.state).observed.instances.iter_mut().find(|run| run.id == *id).map(change);
    }

    pub(crate) fn event(&self, event: PodEvent) {
        let pod = self.desired().pod;
        self.sinks.iter().for_each(|sink| sink.event(&pod, &event));
    }

    pub(crate) fn context<'a>(
        &'a self,
        desired: &'a DesiredPod,
        ips: &'a [String],
    ) -> PodContext<'a> {
        PodContext { host: &self.host, pod: &desired.pod, objects: &*desired.objects, ips }
    }

    /// The address that probes and hooks connect to.
    pub(crate) fn address(&self) -> String {
        let state = lock(&self.state);
        let own = state.observed.ips.first().filter(|_| !state.desired.pod.host_network());
        own.cloned().unwrap_or_else(|| self.host.ip.to_string())
    }

    /// Writes a start to the journal, durably.
    pub(crate) async fn journal(&self, container: &str, start: Start) -> anyhow::Result<()> {
        let mut journal = lock(&self.state).journal.clone();
        journal.containers.insert(container.into(), start);
        journal.clone().save(StartJournal::path(&self.host, &self.uid)).await?;
        lock(&self.state).journal = journal;
        Ok(())
    }

    /// Stores a new observation, and carries over what only the agent knows, such as probe results.
    /// Returns the runs that have exited since the last one.
    pub(crate) fn observe(&self, runtime_status: &pleg::PodStatus) -> Vec<Instance> {
        let state = &mut *lock(&self.state);
        let now = Instant::now();
        let mut observed = observe::translate(runtime_status, &state.desired.pod, &self.host);
        let mut ended = Vec::new();
        for run in &mut observed.instances {
            let start = state.journal.containers.get(&run.name);
            run.post_start_pending =
                start.is_some_and(|it| it.post_start_pending && it.id == run.id.as_str());
            let before = state.observed.instances.iter().find(|before| before.id == run.id);
            match before {
                Some(before) => {
                    run.probe_results = before.probe_results;
                    run.interrupted = before.interrupted;
                }
                None => observe::inherit_probe_results(run, &state.status),
            }
            match before.filter(|before| before.has_exited() && run.has_exited()) {
                Some(before) => {
                    run.since_exit = before.since_exit + (now - state.observed_at);
                    run.message.clone_from(&before.message);
                }
                None if run.has_exited() => ended.push(run.clone()),
                None => {}
            }
        }
        state.remembered.retain(|lost| {
            let is_latest =
                observed.newest(&lost.name).is_none_or(|run| run.attempt < lost.attempt);
            observed.instances.extend(is_latest.then(|| lost.clone()));
            is_latest
        });
        state.remembered.shrink_to_fit();
        observed.instances.shrink_to_fit();
        state.observed = observed;
        state.observed_at = now;
        ended
    }

    /// Computes the status and, if it has changed, tells the sinks.
    pub(crate) fn publish(&self) {
        let mut state = lock(&self.state);
        let inputs = StatusInputs {
            runtime: &self.host.runtime,
            host_ips: &self.host.pod_ips(&self.host.ips()),
            now: time::now_nanos(),
            previous: &state.status,
        };
        let status = status::compute(&state.desired.pod, &state.observed, &state.notes, inputs);
        if status != state.status || !state.published {
            self.sinks.iter().for_each(|sink| sink.status(&state.desired.pod, &status));
            // Cloning drops the spare `Vec` capacity, which is several KiB for each pod.
            state.status = status.clone();
            state.published = true;
        }
    }
}
