//! What the index knows, with no I/O.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cri_client::cri_api::reasons;
use cri_client::cri_api::time::from_nanos;
use cri_client::v1::{ContainerState, NamespaceMode};
use cri_client::{PodUid, SandboxId};
use pleg::{Container, Pod, Subject};
use tokio::time::Instant;

use super::host::{Process, ids_in};
use super::inspect::FirstProcess;

/// How many removed containers and sandboxes are remembered, whatever the retention.
const MAX_REMOVED: usize = 4096;

/// What a process, cgroup or network namespace belongs to.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Owner {
    /// The pod.
    pub pod: Arc<Pod>,
    /// Its sandbox.
    pub sandbox_id: SandboxId,
    /// The container as last seen, or `None` for the sandbox itself: its pause process or its network.
    pub container: Option<Container>,
}

type Id = Arc<str>;

struct Entry {
    owner: Arc<Owner>,
    subject: Subject,
    /// Whether its first process is still to be looked for.
    needs_inspection: bool,
    first_process: Option<FirstProcess>,
    /// When it was first seen not to run.
    stopped_at: Option<SystemTime>,
    is_removed: bool,
}

impl Entry {
    /// Whether `cgroup`, which has this container's id in its name, is really the container's.
    /// Anyone who can create cgroups can use such a name, so the path is compared with that of the
    /// first process, if it is known. A path that starts with `/..` lies outside our cgroup
    /// namespace and cannot be compared.
    fn has_cgroup(&self, cgroup: &str) -> bool {
        let own =
            self.first_process.as_ref().map_or(&[][..], |first_process| &first_process.cgroups);
        let is_same = |own: &String| {
            own == cgroup
                || own.starts_with("/..")
                || (cgroup.starts_with("/sys/fs/cgroup/") && cgroup.ends_with(own))
        };
        own.is_empty() || own.iter().any(is_same)
    }

    /// Whether its first process certainly had its PID at that time.
    fn had_process_at(&self, time: SystemTime) -> bool {
        let Some(first_process) = &self.first_process else { return false };
        let exit = self.owner.container.as_ref().and_then(Container::exit);
        // A runtime that lost track of a container reports the time at which it noticed.
        let finished_at =
            exit.filter(|exit| exit.reason != reasons::UNKNOWN).and_then(|exit| exit.finished_at);
        (first_process.started_at..=finished_at.unwrap_or(first_process.seen_at)).contains(&time)
    }

    /// When it was created, if it is a sandbox with a network of its own.
    fn network_since(&self) -> Option<SystemTime> {
        let Subject::Sandbox(sandbox) = &self.subject else { return None };
        let mode = sandbox.status.linux().namespaces().options().network;
        from_nanos(sandbox.status.created_at).filter(|_| mode != NamespaceMode::Node)
    }
}

#[derive(Default)]
pub(super) struct Table {
    entries: HashMap<Id, Entry>,
    cgroup_ids: HashMap<u64, (Id, Instant)>,
    /// The kernel reuses PIDs and namespace inodes, so each of these maps to several ids.
    first_processes: HashMap<u32, Vec<Id>>,
    networks: HashMap<u64, Vec<Id>>,
    /// Oldest first.
    removed: VecDeque<(Instant, Id)>,
}

impl Table {
    /// Records a container or sandbox as it is now. Returns true if it has just been seen to run.
    pub fn update(&mut self, pod: &Arc<Pod>, subject: &Subject) -> bool {
        let (sandbox_id, container, runs) = match subject {
            Subject::Sandbox(sandbox) => (&sandbox.id, None, sandbox.is_ready()),
            Subject::Container(it) => {
                (&it.sandbox_id, Some(it), it.state() == ContainerState::Running)
            }
            _ => return false,
        };
        let owner = Owner {
            pod: pod.clone(),
            sandbox_id: sandbox_id.clone(),
            container: container.cloned(),
        };
        let old = self.entries.remove(subject.id());
        let was_running = old.as_ref().is_some_and(|old| old.stopped_at.is_none());
        let stopped_at =
            old.as_ref().and_then(|old| old.stopped_at).unwrap_or_else(SystemTime::now);
        let entry = Entry {
            owner: owner.into(),
            subject: subject.clone(),
            needs_inspection: runs
                && (!was_running || old.as_ref().is_some_and(|old| old.needs_inspection)),
            first_process: old.and_then(|old| old.first_process),
            stopped_at: (!runs).then_some(stopped_at),
            is_removed: false,
        };
        self.entries.insert(subject.id().into(), entry);
        runs && !was_running
    }

    pub fn remove(&mut self, id: &str, now: Instant) {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| !entry.is_removed) {
            entry.is_removed = true;
            entry.needs_inspection = false;
            entry.stopped_at.get_or_insert_with(SystemTime::now);
            self.removed.push_back((now, id.into()));
        }
    }

    pub fn ids_of_pod(&self, uid: &PodUid) -> Vec<Id> {
        let own = self.entries.iter().filter(|(_, entry)| entry.owner.pod.uid == *uid);
        own.map(|(id, _)| id.clone()).collect()
    }

    pub fn needing_inspection(&self) -> Vec<Subject> {
        let entries = self.entries.values().filter(|entry| entry.needs_inspection);
        entries.map(|entry| entry.subject.clone()).collect()
    }

    pub fn record_inspection(&mut self, id: &str, first_process: Option<FirstProcess>) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.needs_inspection = false;
        let Some(first_process) = first_process else { return };
        push_new(self.first_processes.entry(first_process.process.pid).or_default(), id);
        // Some runtimes keep no process for a sandbox, so any of its containers shows its network.
        if let Some(network) = first_process.network_namespace {
            push_new(self.networks.entry(network).or_default(), &entry.owner.sandbox_id);
        }
        entry.first_process = Some(first_process);
    }

    pub fn record_cgroups(&mut self, cgroups: &[(String, u64)], now: Instant) {
        for (path, number) in cgroups {
            // Until its first process has been inspected, we cannot tell a container's real cgroup
            // from one that only has its name.
            if let Some((id, _)) =
                self.entry_of_cgroup(path).filter(|(_, entry)| !entry.needs_inspection)
            {
                self.cgroup_ids.insert(*number, (id.clone(), now));
            }
        }
    }

    /// Drops what has been gone for longer than `retention`.
    pub fn expire(&mut self, now: Instant, retention: Duration) {
        let is_old = |since: Instant| now.duration_since(since) > retention;
        while let Some((since, id)) = self.removed.front()
            && (is_old(*since) || self.removed.len() > MAX_REMOVED)
        {
            if self.entries.get(id).is_some_and(|entry| entry.is_removed) {
                self.entries.remove(id);
            }
            self.removed.pop_front();
        }
        let entries = &self.entries;
        // A running container may create and delete child cgroups for months, so those that are no
        // longer seen expire too.
        self.cgroup_ids.retain(|_, (id, seen)| {
            entries.get(id).is_some_and(|entry| entry.stopped_at.is_some() || !is_old(*seen))
        });
        let keep_known = |ids: &mut Vec<Id>| {
            ids.retain(|id| entries.contains_key(id));
            !ids.is_empty()
        };
        self.first_processes.retain(|_, ids| keep_known(ids));
        self.networks.retain(|_, ids| keep_known(ids));
    }

    fn entry_of_cgroup(&self, path: &str) -> Option<(&Id, &Entry)> {
        ids_in(path).find_map(|(word, cgroup)| {
            self.entries.get_key_value(word).filter(|(_, entry)| entry.has_cgroup(cgroup))
        })
    }

    pub fn by_cgroup_path(&self, path: &str) -> Option<Arc<Owner>> {
        self.entry_of_cgroup(path).map(|(_, entry)| entry.owner.clone())
    }

    pub fn by_cgroup_id(&self, number: u64) -> Option<Arc<Owner>> {
        Some(self.entries.get(&self.cgroup_ids.get(&number)?.0)?.owner.clone())
    }

    fn holders<'a>(&'a self, ids: Option<&'a Vec<Id>>) -> impl Iterator<Item = &'a Entry> {
        ids.into_iter().flatten().filter_map(|id| self.entries.get(id))
    }

    /// Whether any running container has no cgroup of its own. Its processes can then be found only
    /// through their ancestors.
    pub fn has_process_without_cgroup(&self) -> bool {
        let running = self.entries.values().filter(|entry| entry.stopped_at.is_none());
        running.filter_map(|entry| entry.first_process.as_ref()).any(|it| it.cgroups.is_empty())
    }

    pub fn by_first_process(&self, process: Process) -> Option<Arc<Owner>> {
        self.holders(self.first_processes.get(&process.pid))
            .find(|entry| entry.first_process.as_ref().is_some_and(|it| it.process == process))
            .map(|entry| entry.owner.clone())
    }

    pub fn by_past_first_process(&self, pid: u32, time: SystemTime) -> Option<Arc<Owner>> {
        self.holders(self.first_processes.get(&pid))
            .find(|entry| entry.had_process_at(time))
            .map(|entry| entry.owner.clone())
    }

    /// With no `time`, only a ready sandbox matches. If several match, the newest wins: we hear of
    /// a stop a little late, and by then the inode may belong to the next sandbox.
    pub fn by_network(&self, inode: u64, time: Option<SystemTime>) -> Option<Arc<Owner>> {
        let held_it = |entry: &&Entry| match (entry.network_since(), time) {
            (None, _) => false,
            (Some(_), None) => entry.stopped_at.is_none(),
            (Some(since), Some(time)) => {
                since <= time && entry.stopped_at.is_none_or(|end| time <= end)
            }
        };
        let holders = self.holders(self.networks.get(&inode)).filter(held_it);
        holders.max_by_key(|entry| entry.network_since()).map(|entry| entry.owner.clone())
    }
}

fn push_new(ids: &mut Vec<Id>, id: &str) {
    if ids.iter().all(|known| **known != *id) {
        ids.push(id.into());
    }
}
