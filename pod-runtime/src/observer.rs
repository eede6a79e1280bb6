//! The observe step: reads a pod's current state, updates its probes, and reports the containers
//! that have exited.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cri_api::ContainerId;
use cri_api::v1::ContainerState;
use cri_client::Client;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use crate::event::PodEvent;
use crate::observe::{Inspector, Instance};
use crate::probes::{ProbeKey, Probes};
use crate::reason::Reason;
use crate::record::Record;
use crate::spec::text;
use crate::util::unblock;
use crate::{kubelet, logs};

/// The kubelet's `MaxContainerTerminationMessageLength`.
const MAX_MESSAGE: u64 = 4096;
/// The kubelet's `MaxContainerTerminationMessageLogLines` and `...LogLength`.
const FALLBACK_LINES: u64 = 80;
const FALLBACK_BYTES: usize = 2048;
/// How long the report of an exit waits for the run's output to be shown first.
const OUTPUT_WAIT: Duration = Duration::from_secs(2);
/// The most logs that are followed at once. While a sink is blocked, the followers of exited
/// containers would otherwise pile up.
const MAX_FOLLOWERS: usize = 512;

pub(crate) struct Observer {
    pub client: Client,
    pub inspector: Inspector,
    pub probes: Probes,
    pub followers: TaskTracker,
}

/// What the observer remembers of one pod.
#[derive(Default)]
pub(crate) struct ObserverState {
    has_observed: bool,
    /// Runs that have exited and are yet to be reported. They are kept here so that none is lost if
    /// the sync is cancelled.
    unreported: VecDeque<Instance>,
    probes: HashSet<ProbeKey>,
    followers: HashMap<ContainerId, JoinHandle<()>>,
    /// While the pod is being stopped, only its readiness is probed.
    pub is_ending: bool,
}

/// Which lines of a log go to the sinks.
#[derive(Clone, Copy)]
pub(crate) enum Lines {
    All,
    /// Those from now on. An earlier agent has shown the older ones.
    New,
}

impl Observer {
    /// Asks the runtime about the pod, and [processes](Self::process) the answer.
    pub(crate) async fn observe(
        &self,
        record: &Arc<Record>,
        watch: &mut ObserverState,
    ) -> Result<pleg::PodStatus> {
        self.process(self.inspector.fresh(&record.uid).await?, record, watch).await
    }

    /// Brings the record up to date, adjusts the probes, and reports the runs that have ended.
    pub(crate) async fn process(
        &self,
        runtime_status: pleg::PodStatus,
        record: &Arc<Record>,
        watch: &mut ObserverState,
    ) -> Result<pleg::PodStatus> {
        watch.unreported.extend(record.observe(&runtime_status));
        self.probes.update(record, &mut watch.probes, watch.is_ending);
        while let Some(run) = watch.unreported.front().cloned() {
            let own = self.termination_message(record, &run, &runtime_status).await;
            let separator = if run.message.is_empty() || own.is_empty() { "" } else { ": " };
            let message = [&run.message, separator, &own].concat();
            record.mark(&run.id, |run| run.message = message);
            if let Some(follower) = watch.followers.get_mut(&run.id) {
                _ = timeout(OUTPUT_WAIT, follower).await;
                watch.followers.remove(&run.id);
            }
            watch.unreported.pop_front();
            // An exit that is found by the first observation happened under an earlier agent, and
            // gets no event.
            if watch.has_observed {
                let message = format!("exited with code {} ({})", run.exit_code, run.reason);
                let event = PodEvent {
                    warning: run.exit_code != 0,
                    ..PodEvent::normal(Reason::Exited, message)
                };
                record.event(event.with_container(&run.name));
            }
        }
        if !watch.has_observed {
            for run in &runtime_status.containers {
                self.adopt(record, watch, run).await;
            }
            watch.has_observed = true;
        }
        Ok(runtime_status)
    }

    /// Takes over a run that an earlier agent began.
    async fn adopt(&self, record: &Arc<Record>, watch: &mut ObserverState, run: &pleg::Container) {
        // That agent may have been killed after it started the container and before it linked the log.
        let pod = record.desired().pod;
        logs::link(&record.host, &pod, run.name(), run.id.as_str(), run.attempt()).await;
        if run.state() == ContainerState::Running {
            self.follow(record, watch, run.name(), &run.id, Lines::New);
        }
    }

    /// Starts passing a run's output to the sinks that want it.
    pub(crate) fn follow(
        &self,
        record: &Arc<Record>,
        watch: &mut ObserverState,
        name: &str,
        id: &ContainerId,
        lines: Lines,
    ) {
        if !record.sinks.iter().any(|sink| sink.wants_output()) || watch.followers.contains_key(id)
        {
            return;
        }
        let logs = match lines {
            Lines::All => self.client.logs(id).follow(),
            Lines::New => self.client.logs(id).follow().tail(0),
        };
        let has_room = self.followers.len() < MAX_FOLLOWERS;
        let record = record.clone();
        let name = name.to_owned();
        let task = self.followers.spawn(async move {
            let copy = async {
                anyhow::ensure!(has_room, "{MAX_FOLLOWERS} logs are being shown already");
                let pod = record.desired().pod;
                let mut lines = logs.await?;
                while let Some(batch) = lines.next_batch().await? {
                    for sink in record.sinks.iter().filter(|sink| sink.wants_output()) {
                        sink.output(&pod, &name, &batch).await;
                    }
                }
                Ok(())
            };
            if let Err(error) = copy.await {
                let event =
                    PodEvent::warning(Reason::Failed, format!("cannot show its output: {error}"));
                record.event(event.with_container(&name));
            }
        });
        watch.followers.insert(id.clone(), task);
    }

    /// The kubelet's `getTerminationMessage`: the end of the message file or, with
    /// `FallbackToLogsOnError`, of the log.
    async fn termination_message(
        &self,
        record: &Record,
        run: &Instance,
        runtime_status: &pleg::PodStatus,
    ) -> String {
        let container = runtime_status.containers.iter().find(|container| container.id == run.id);
        let mounted = container.and_then(|container| kubelet::message_file(&container.status));
        let own = record.host.message_file(&record.uid, &run.name, run.attempt);
        // Trust the mount only if it is in the agent's own directory. If a volume is mounted there,
        // the pod could have replaced the file by a link to any file on the node.
        let path = mounted.filter(|path| path.parent() == own.parent()).unwrap_or(own);
        let read = unblock(move || {
            let mut file = std::fs::File::open(path)?;
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_MESSAGE)))?;
            let mut bytes = Vec::new();
            file.take(MAX_MESSAGE).read_to_end(&mut bytes).map(|_| bytes)
        });
        let mut bytes = read.await.unwrap_or_default();
        let pod = record.desired().pod;
        let policy = pod.container(&run.name).map(|it| text(&it.spec.termination_message_policy));
        if bytes.is_empty()
            && policy == Some("FallbackToLogsOnError")
            && run.exit_code != 0
            && let Ok(mut lines) = self.client.logs(&run.id).tail(FALLBACK_LINES).await
        {
            while let Ok(Some(batch)) = lines.next_batch().await {
                batch.iter().for_each(|line| line.write_to(&mut bytes));
                bytes.drain(..bytes.len().saturating_sub(FALLBACK_BYTES));
            }
        }
        String::from_utf8_lossy(&bytes).into()
    }
}
