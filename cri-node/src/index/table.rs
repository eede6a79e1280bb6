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
use super::probe::Sighting;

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
    needs_probe: bool,
    sighting: Option<Sighting>,
    /// When it was first seen not to run.
    stopped_at: Option<SystemTime>,
    is_removed: bool,
}

impl Entry {
    /// Anyone who may make cgroups can name one after a container, so its real place counts where
    /// that is known. A path that climbs out of our own cgroup namespace cannot be compared.
    fn has_cgroup(&self, cgroup: &str) -> bool {
        let own = self.sighting.as_ref().map_or(&[][..], |sighting| &sighting.cgroups);
        let is_same = |own: &String| {
            own == cgroup
                || own.starts_with("/..")
                || (cgroup.starts_with("/sys/fs/cgroup/") && cgroup.ends_with(own))
        };
        own.is_empty() || own.iter().any(is_same)
    }

    /// Whether its first process certainly had its PID at that time.
    fn had_process_at(&self, time: SystemTime) -> bool {
        let Some(sighting) = &self.sighting else { return false };
        let exit = self.owner.container.as_ref().and_then(Container::exit);
        // A runtime that lost track of a container reports the time at which it noticed.
        let finished_at =
            exit.filter(|exit| exit.reason != reasons::UNKNOWN).and_then(|exit| exit.finished_at);
        (sighting.started_at..=finished_at.unwrap_or(sighting.seen_at)).contains(&time)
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
    /// The kernel reuses PIDs and the inodes of namespaces, so each can have several holders.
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
            needs_probe: runs && (!was_running || old.as_ref().is_some_and(|old| old.needs_probe)),
            sighting: old.and_then(|old| old.sighting),
            stopped_at: (!runs).then_some(stopped_at),
            is_removed: false,
        };
        self.entries.insert(subject.id().into(), entry);
        runs && !was_running
    }

    pub fn remove(&mut self, id: &str, now: Instant) {
        if let Some(entry) = self.entries.get_mut(id).filter(|entry| !entry.is_removed) {
            entry.is_removed = true;
            entry.needs_probe = false;
            entry.stopped_at.get_or_insert_with(SystemTime::now);
            self.removed.push_back((now, id.into()));
        }
    }

    pub fn ids_of_pod(&self, uid: &PodUid) -> Vec<Id> {
        let own = self.entries.iter().filter(|(_, entry)| entry.owner.pod.uid == *uid);
        own.map(|(id, _)| id.clone()).collect()
    }

    pub fn needing_probes(&self) -> Vec<Subject> {
        let entries = self.entries.values().filter(|entry| entry.needs_probe);
        entries.map(|entry| entry.subject.clone()).collect()
    }

    pub fn record_probe(&mut self, id: &str, sighting: Option<Sighting>) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        entry.needs_probe = false;
        let Some(sighting) = sighting else { return };
        push_new(self.first_processes.entry(sighting.process.pid).or_default(), id);
        // Some runtimes keep no process for a sandbox, so any of its containers shows its network.
        if let Some(network) = sighting.network_namespace {
            push_new(self.networks.entry(network).or_default(), &entry.owner.sandbox_id);
        }
        entry.sighting = Some(sighting);
    }

    pub fn record_cgroups(&mut self, cgroups: &[(String, u64)], now: Instant) {
        for (path, number) in cgroups {
            // Until the probe, nothing says where the container's own cgroup is.
            if let Some((id, _)) =
                self.entry_of_cgroup(path).filter(|(_, entry)| !entry.needs_probe)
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
        // A container that runs for months may make and delete cgroups all the time.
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

    /// Whether any first process is in no cgroup of its own, so that only descent shows its children.
    pub fn has_process_without_cgroup(&self) -> bool {
        let running = self.entries.values().filter(|entry| entry.stopped_at.is_none());
        running.filter_map(|entry| entry.sighting.as_ref()).any(|it| it.cgroups.is_empty())
    }

    pub fn by_first_process(&self, process: Process) -> Option<Arc<Owner>> {
        self.holders(self.first_processes.get(&process.pid))
            .find(|entry| entry.sighting.as_ref().is_some_and(|it| it.process == process))
            .map(|entry| entry.owner.clone())
    }

    pub fn by_past_first_process(&self, pid: u32, time: SystemTime) -> Option<Arc<Owner>> {
        self.holders(self.first_processes.get(&pid))
            .find(|entry| entry.had_process_at(time))
            .map(|entry| entry.owner.clone())
    }

    /// With no time, only a ready sandbox counts. The newest wins, since a stop is seen a little late.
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
