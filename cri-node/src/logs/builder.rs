//! The options of a [`NodeLogs`], and its start.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use cri_client::logs::{LogEvent, LogSet};
use cri_client::{Client, Error, ErrorKind, Result};
use futures::future::BoxFuture;
use pleg::{Container, Options, Pleg, Pod, PodStatus};
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::Checkpoint;
use super::reader::NodeLogs;
use super::source::Tracked;
use super::tracker::{Selection, Tracker};

/// Made by [`NodeLogs::builder`]. Chain the options, then await it. All filters must match.
///
/// # Errors
///
/// Awaiting it fails if the runtime cannot be listed. A later outage only delays the discovery of
/// new containers.
#[must_use = "nothing is read until this is awaited"]
pub struct NodeLogsBuilder {
    client: Client,
    pleg: Pleg,
    selection: Selection,
    checkpoint: Checkpoint,
}

impl NodeLogs {
    /// Returns a builder. By default it reads all that is left of every present container's log.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client, pleg: pleg::Pleg) -> cri_client::Result<()> {
    /// let logs = cri_node::NodeLogs::builder(&cri, &pleg).label("app", "web").follow().await?;
    /// # Ok(()) }
    /// ```
    pub fn builder(client: &Client, pleg: &Pleg) -> NodeLogsBuilder {
        NodeLogsBuilder {
            client: client.clone(),
            pleg: pleg.clone(),
            selection: Selection::default(),
            checkpoint: Checkpoint::default(),
        }
    }
}

impl NodeLogsBuilder {
    /// Only the containers that `wants` accepts. It must not block.
    pub fn filter(mut self, wants: impl Fn(&Pod, &Container) -> bool + Send + 'static) -> Self {
        self.selection.filters.push(Box::new(wants));
        self
    }

    /// Only pods in this namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        let namespace = namespace.into();
        self.filter(move |pod, _| pod.namespace == namespace)
    }

    /// Only pods with this name.
    pub fn pod_name(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.filter(move |pod, _| pod.name == name)
    }

    /// Only pods with this label.
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        let value = value.into();
        self.filter(move |pod, _| pod.labels.get(&key) == Some(&value))
    }

    /// Starts the containers that exist now at their last so many lines, and not at their oldest file.
    /// Later ones are read whole. It has no effect once a checkpoint names any container.
    pub fn tail(mut self, lines: u64) -> Self {
        self.selection.tail = Some(lines);
        self
    }

    /// Leaves out lines older than this.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.selection.since = Some(time);
        self
    }

    /// See [`Logs::max_line_size`](cri_client::logs::Logs::max_line_size).
    pub fn max_line_size(mut self, bytes: usize) -> Self {
        self.selection.max_line_size = Some(bytes);
        self
    }

    /// Goes on from where an earlier reader with the same filters stopped.
    pub fn resume(mut self, checkpoint: Checkpoint) -> Self {
        self.checkpoint = checkpoint;
        self
    }

    /// Waits for more lines and more containers, until the PLEG is shut down. Without this, the logs
    /// of the present containers are read one after another, by pod, name and attempt.
    pub fn follow(mut self) -> Self {
        self.selection.follow = true;
        self
    }

    async fn start(self) -> Result<NodeLogs> {
        let Self { client, pleg, mut selection, mut checkpoint } = self;
        let updates = pleg.subscribe(Options::new().replay(true));
        let pods = pleg.cache().fresh_snapshot().await?;
        if !checkpoint.containers.is_empty() {
            selection.tail = None;
        }
        let removed = removed_since(&checkpoint, &client).await?;
        let containers = in_order(&pods);

        let (set, events) = LogSet::new();
        let cursors = checkpoint.containers.iter().filter(|(id, _)| !removed.contains(*id));
        let mut tracker = Tracker {
            client,
            set,
            selection,
            cursors: cursors.map(|(id, progress)| (id.into(), progress.cursor)).collect(),
            existing: containers.iter().map(|(_, container)| container.id.clone()).collect(),
            known: HashMap::new(),
        };
        checkpoint.containers.retain(|id, progress| !(progress.complete && removed.contains(id)));
        let paths: HashSet<_> =
            containers.iter().map(|(_, container)| Path::new(&container.status.log_path)).collect();
        let mut initial_events = Vec::new();
        for (id, progress) in checkpoint.containers.iter().filter(|(id, _)| removed.contains(*id)) {
            let source = progress.source(id);
            if paths.contains(&*source.log_path) {
                initial_events
                    .push((Tracked::new(source, true), LogEvent::Ended(Err(path_was_reused()))));
            } else {
                tracker.finish_removed(source, progress.cursor);
            }
        }

        let task = if tracker.selection.follow {
            Some(AbortOnDropHandle::new(tokio::spawn(tracker.run(updates))))
        } else {
            containers.into_iter().for_each(|(pod, container)| tracker.track(pod, container));
            for stale in pleg.health().stale {
                tracing::warn!(pod = %stale.pod, error = %stale.error, "a pod's logs may be left out");
            }
            None
        };
        Ok(NodeLogs::new(events, initial_events, checkpoint, task))
    }
}

/// The containers of a checkpoint that the runtime no longer has. This asks the runtime, because
/// the PLEG's snapshot also lacks the containers of a pod whose status call hangs.
async fn removed_since(checkpoint: &Checkpoint, client: &Client) -> Result<HashSet<String>> {
    let mut ids: HashSet<_> = checkpoint.containers.keys().cloned().collect();
    if !ids.is_empty() {
        for container in client.containers().await? {
            ids.remove(container.id.as_str());
        }
    }
    Ok(ids)
}

fn in_order(pods: &[Arc<PodStatus>]) -> Vec<(&Arc<Pod>, &Container)> {
    let mut containers: Vec<_> = (pods.iter())
        .flat_map(|status| status.containers.iter().map(|container| (&status.pod, container)))
        .collect();
    containers.sort_by_key(|&(pod, container)| {
        (&pod.namespace, &pod.name, container.name(), container.status.created_at)
    });
    containers
}

fn path_was_reused() -> Error {
    let problem = "the container was removed before its log had been read to the end, \
        and another container now has that log's path";
    Error::new(ErrorKind::DataLoss, problem)
}

impl IntoFuture for NodeLogsBuilder {
    type Output = Result<NodeLogs>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

impl fmt::Debug for NodeLogsBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeLogsBuilder").field("client", &self.client).finish_non_exhaustive()
    }
}
