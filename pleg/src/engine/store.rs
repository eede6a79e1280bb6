//! What has been published, and the index that makes an idle relist cheap.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Instant;

use cri_api::PodUid;

use super::item::{Item, Key, Phase, Seq};
use crate::event::Subject;
use crate::limits;
use crate::status::PodStatus;

#[derive(Default)]
pub(crate) struct Store {
    statuses: BTreeMap<PodUid, Arc<PodStatus>>,
    index: HashMap<Key, Entry>,
    /// The sum of the index's [hashes](Self::hash). A list with the same sum holds nothing new, in
    /// whatever order it comes. The hash has a random key, so two sets agree by chance once in 2^64.
    checksum: u64,
    /// Statuses of pods that have left the runtime, with when each expires and its size.
    absent: VecDeque<(Instant, PodUid, Weak<PodStatus>, usize)>,
    absent_bytes: usize,
    /// Hashes of what has been removed. The ids themselves would add up to megabytes.
    tombstones: HashSet<u64>,
    /// The same, oldest first, with their creation times.
    tombstone_order: VecDeque<(u64, i64)>,
    /// The latest creation time among the tombstones that were dropped to keep their number
    /// bounded.
    forgotten_until: Option<i64>,
}

struct Entry {
    uid: PodUid,
    phase: Phase,
    listed_in: Seq,
}

impl Store {
    pub(crate) fn get(&self, uid: &str) -> Option<&Arc<PodStatus>> {
        self.statuses.get(uid)
    }

    pub(crate) fn snapshot(&self) -> Vec<Arc<PodStatus>> {
        self.statuses.values().filter(|status| !status.is_absent()).cloned().collect()
    }

    pub(crate) fn forget(&mut self, uid: &str) {
        let Some(status) = self.statuses.get_mut(uid) else { return };
        if status.is_absent() {
            self.statuses.remove(uid);
        } else {
            let status = Arc::make_mut(status);
            status.removed.clear();
            status.ips.clear();
            status.update_ips();
        }
    }

    /// The pod and published phase of a sandbox or container.
    pub(super) fn find(&self, key: &Key) -> Option<(&PodUid, Phase)> {
        self.index.get(key).map(|entry| (&entry.uid, entry.phase))
    }

    /// Returns the listed items that are new or changed, and the pods that have lost something.
    pub(super) fn compare<'a>(
        &mut self,
        listing: &'a [Item],
        as_of: Seq,
    ) -> (Vec<&'a Item>, Vec<PodUid>) {
        // On a large node, looking up each item is dominated by CPU cache misses. Comparing
        // checksums first makes the usual relist, in which nothing has changed, much cheaper.
        if listing.len() == self.index.len() {
            let hashes = listing.iter().map(|item| self.hash(&item.key, item.phase));
            if hashes.fold(0, u64::wrapping_add) == self.checksum {
                return (Vec::new(), Vec::new());
            }
        }
        let mut changed = Vec::new();
        let mut found = 0;
        for item in listing {
            let Some(entry) = self.index.get_mut(&item.key) else {
                changed.push(item);
                continue;
            };
            // Counted once, so that an id listed twice cannot hide one that is missing.
            found += usize::from(entry.listed_in != as_of);
            entry.listed_in = as_of;
            if entry.phase != item.phase {
                changed.push(item);
            }
        }
        if found == self.index.len() {
            return (changed, Vec::new());
        }
        let missing = self.index.values().filter(|entry| entry.listed_in != as_of);
        (changed, missing.map(|entry| entry.uid.clone()).collect())
    }

    pub(super) fn put(&mut self, status: Arc<PodStatus>, expires: Instant) {
        let uid = status.uid().clone();
        for subject in status.subjects() {
            let key = subject.key();
            let phase = subject.phase();
            self.unindex(&key);
            self.checksum = self.checksum.wrapping_add(self.hash(&key, phase));
            self.index.insert(key, Entry { uid: uid.clone(), phase, listed_in: 0 });
        }
        if status.is_absent() {
            let size = status.size();
            self.absent_bytes += size;
            self.absent.push_back((expires, uid.clone(), Arc::downgrade(&status), size));
        }
        self.statuses.insert(uid, status);
    }

    fn unindex(&mut self, key: &Key) {
        if let Some(entry) = self.index.remove(key) {
            self.checksum = self.checksum.wrapping_sub(self.hash(key, entry.phase));
        }
    }

    fn hash(&self, key: &Key, phase: Phase) -> u64 {
        self.index.hasher().hash_one((key, phase as u8))
    }

    pub(super) fn expire(&mut self, now: Instant) {
        loop {
            let full =
                self.absent.len() > limits::ABSENT_PODS || self.absent_bytes > limits::QUEUE_BYTES;
            let due = self.absent.pop_front_if(|(expires, ..)| full || *expires <= now);
            let Some((_, uid, status, size)) = due else { return };
            self.absent_bytes -= size;
            if self.statuses.get(&uid).is_some_and(|it| Arc::as_ptr(it) == status.as_ptr()) {
                self.statuses.remove(&uid);
            }
        }
    }

    /// Records that `Removed` has been published for `subject`, so that a late hint cannot revive
    /// it.
    pub(super) fn add_tombstone(&mut self, subject: &Subject) {
        let key = subject.key();
        self.unindex(&key);
        let tombstone = self.hash(&key, Phase::Deleted);
        if self.tombstones.insert(tombstone) {
            self.tombstone_order.push_back((tombstone, subject.created_at()));
        }
        if self.tombstone_order.len() > limits::TOMBSTONES
            && let Some((oldest, created_at)) = self.tombstone_order.pop_front()
        {
            self.tombstones.remove(&oldest);
            self.forgotten_until = self.forgotten_until.max(Some(created_at));
        }
    }

    pub(super) fn has_tombstone(&self, key: &Key) -> bool {
        self.tombstones.contains(&self.hash(key, Phase::Deleted)) && !self.index.contains_key(key)
    }

    /// Whether `subject` is so old that it may have been removed and its tombstone dropped since.
    pub(super) fn may_be_forgotten(&self, subject: &Subject) -> bool {
        Some(subject.created_at()) <= self.forgotten_until
            && !self.index.contains_key(&subject.key())
    }
}
