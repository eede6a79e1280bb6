//! Merges what the sources say into one desired state.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{Machine, Source};
use crate::desired::{Change, Desired, Key};

impl<K: Key, S: PartialEq> Machine<K, S> {
    pub fn add_source(&mut self) -> usize {
        self.sources.push(Source { listed: HashMap::new(), reported: false });
        self.sources.len() - 1
    }

    pub fn handle_change(
        &mut self,
        source: usize,
        change: Change<K, Arc<Desired<S>>>,
        now: Instant,
    ) {
        if self.stopping {
            return;
        }
        match change {
            Change::Put(key, desired) => self.put(source, key, desired, now),
            Change::Remove(key, grace) => {
                self.sources[source].listed.remove(&key);
                self.merge(&key, grace, now);
            }
            Change::Set(items) => self.set(source, items, now),
        }
    }

    fn set(&mut self, source: usize, items: Vec<(K, Arc<Desired<S>>)>, now: Instant) {
        let mut old = std::mem::take(&mut self.sources[source].listed);
        let mut new = HashMap::with_capacity(items.len());
        let mut changed = Vec::new();
        for (key, desired) in items {
            let Entry::Vacant(entry) = new.entry(key) else { continue };
            let same = old.remove(entry.key()).filter(|old| old.spec == desired.spec);
            if same.is_none() {
                changed.push(entry.key().clone());
            }
            entry.insert(same.unwrap_or(desired));
        }
        self.sources[source] = Source { listed: new, reported: true };
        // Removed keys go first, so that an instance is already terminating when the one that
        // replaces it is admitted.
        for key in old.keys().chain(&changed) {
            self.merge(key, None, now);
        }
    }

    fn put(&mut self, source: usize, key: K, desired: Arc<Desired<S>>, now: Instant) {
        let listed = &mut self.sources[source].listed;
        if listed.get(&key).is_none_or(|old| old.spec != desired.spec) {
            listed.insert(key.clone(), desired);
            self.merge(&key, None, now);
        }
    }

    fn merge(&mut self, key: &K, grace: Option<Duration>, now: Instant) {
        match self.sources.iter().find_map(|source| source.listed.get(key)).cloned() {
            Some(desired) => self.list(key, desired, now),
            None => self.unlist(key, grace, now),
        }
    }
}

impl<K, S> Machine<K, S> {
    pub fn has_reported(&self, source: usize) -> bool {
        self.sources[source].reported
    }

    /// False before the start, because more sources can be added until then.
    pub fn sources_ready(&self) -> bool {
        self.started && self.sources.iter().all(|source| source.reported)
    }
}
