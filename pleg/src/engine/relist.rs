//! Full relists, which find the pods that need an inspection.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::time::Instant;

use cri_api::{Error, PodUid, Result};

use super::Engine;
use super::command::{Command, Ownership, Unknown};
use super::item::{Key, Listing, Seq};
use super::queue::Priority;
use super::relist_state::{Callers, PendingSnapshot, Relist, Snapshot};
use super::reply::{Reply, add_waiter, answer};
use crate::health::Reachability;

impl Engine {
    pub(crate) fn request_snapshot(&mut self, now: Instant, reply: Reply<Snapshot>) {
        add_waiter(&mut self.relists.callers.snapshots, reply);
        self.relists.no_later_than(now);
    }

    pub(super) fn poll_relist(&mut self, now: Instant) -> Option<Command> {
        if let Some(relist) = &mut self.relists.current {
            let deadline = relist.started + self.config.relist_timeout;
            return relist.unknown.take().map(|unknown| Command::Identify { unknown, deadline });
        }
        self.relists.due.take_if(|due| *due <= now)?;
        self.relists.last_attempt = Some(now);
        self.relists.current = Some(Relist {
            as_of: self.tick(),
            started: now,
            callers: mem::take(&mut self.relists.callers),
            listing: Listing::new(),
            changed: Vec::new(),
            unknown: None,
        });
        Some(Command::List { deadline: now + self.config.relist_timeout })
    }

    pub(crate) fn handle_listing(&mut self, now: Instant, listing: Result<Listing>) {
        let Some(mut relist) = self.relists.current.take() else { return };
        let listing = match listing {
            Ok(listing) => listing,
            Err(error) => return self.fail_relist(now, relist, error),
        };
        let (items, shrunk) = self.store.compare(&listing, relist.as_of);
        relist.changed = shrunk;
        let mut unknown = Unknown::default();
        for item in items {
            match (self.owners.get(&item.sandbox), &item.key) {
                (Some(uid), _) => relist.changed.push(uid.clone()),
                (None, Key::Sandbox(id)) => drop(unknown.listed.insert(id.clone())),
                (None, _) if unknown.listed.contains(&item.sandbox) => {}
                (None, _) => drop(unknown.unlisted.insert(item.sandbox.clone())),
            }
        }
        relist.listing = listing;
        if unknown.listed.is_empty() && unknown.unlisted.is_empty() {
            self.finish_relist(now, relist);
        } else {
            relist.unknown = Some(unknown);
            self.relists.current = Some(relist);
        }
    }

    /// A sandbox that is missing from `owners` has gone since it was listed.
    pub(crate) fn handle_owners(&mut self, now: Instant, owners: Result<Vec<Ownership>>) {
        let Some(mut relist) = self.relists.current.take() else { return };
        match owners {
            Ok(owners) => {
                relist.changed.extend(owners.into_iter().map(|owner| self.adopt(owner)));
                self.finish_relist(now, relist);
            }
            Err(error) => self.fail_relist(now, relist, error),
        }
    }

    fn fail_relist(&mut self, now: Instant, relist: Relist, error: Error) {
        self.stats.record_relist(now - relist.started, false);
        if !matches!(&self.reachability, Reachability::Unreachable(old) if old.kind() == error.kind())
        {
            tracing::warn!(%error, "cannot list the runtime's pods");
            self.reachability = Reachability::Unreachable(error.clone());
            self.health_changed = true;
        }
        self.relists.no_later_than(now + self.config.relist_period);
        answer(relist.callers.pods.into_values().flatten().collect(), &Err(error.clone()));
        answer(relist.callers.snapshots, &Err(error));
    }

    fn finish_relist(&mut self, now: Instant, relist: Relist) {
        let Relist { as_of, started, callers, listing, changed, .. } = relist;
        self.stats.record_relist(now - started, true);
        self.note_reachable(now);

        let changed: BTreeSet<_> =
            changed.into_iter().filter(|uid| self.pods.contains_key(uid)).collect();
        if self.stream_missed_any(&changed, &callers) {
            self.health_changed |= self.stream.missed(now);
        }
        self.distribute_listing(listing, as_of, changed.iter().chain(callers.pods.keys()));
        for uid in &changed {
            self.schedule(uid, Priority::Background, started);
        }
        for (uid, replies) in callers.pods {
            self.await_inspection(started, &uid, replies);
        }
        if !callers.snapshots.is_empty() {
            let pending = changed.into_iter().filter(|uid| !self.stale.contains_key(uid)).collect();
            self.relists.pending_snapshots.push(PendingSnapshot {
                as_of,
                pending,
                replies: callers.snapshots,
            });
            self.answer_snapshots();
        }

        let mut period = self.config.relist_period;
        if self.stream.is_trusted(now) {
            period = period.max(self.config.streaming_relist_period);
        }
        self.relists.no_later_than(now + period);
        self.relists.last_start = Some(started);
        self.relists.last_end = Some(now);
    }

    fn note_reachable(&mut self, now: Instant) {
        match mem::replace(&mut self.reachability, Reachability::Reachable) {
            Reachability::Reachable => return,
            Reachability::Unknown => {}
            Reachability::Unreachable(_) => {
                tracing::info!("the runtime answers again");
                self.stream.retry_now(now);
                // Pods whose inspection failed during the outage are retried now, without their
                // backoff.
                for uid in self.stale.keys().cloned().collect::<Vec<_>>() {
                    self.set_timer(&uid, Some(now));
                }
            }
        }
        self.health_changed = true;
    }

    /// Whether this relist found a change that the open event stream should have announced.
    fn stream_missed_any(&self, changed: &BTreeSet<PodUid>, callers: &Callers) -> bool {
        let since = self.stream.open_since();
        since.is_some()
            && since <= self.relists.last_start
            && changed.iter().any(|uid| {
                self.pods.get(uid).is_some_and(|pod| pod.is_idle())
                    && !callers.pods.contains_key(uid)
            })
    }

    /// Gives each pod its part of the listing, so that its inspection need not list again.
    fn distribute_listing<'a>(
        &mut self,
        listing: Listing,
        as_of: Seq,
        uids: impl Iterator<Item = &'a PodUid>,
    ) {
        let mut parts: BTreeMap<_, _> = uids.map(|uid| (uid, Listing::new())).collect();
        if parts.is_empty() {
            return;
        }
        for item in listing {
            if let Some(part) = self.owners.get(&item.sandbox).and_then(|uid| parts.get_mut(uid)) {
                part.push(item);
            }
        }
        for (uid, part) in parts {
            if let Some(pod) = self.pods.get_mut(uid) {
                pod.offer_listing(as_of, part);
            }
        }
    }

    /// Notes that a pod's inspection, which began listing at `as_of`, has ended.
    pub(super) fn advance_snapshots(&mut self, uid: &PodUid, as_of: Seq) {
        let stale = self.stale.contains_key(uid);
        for snapshot in self
            .relists
            .pending_snapshots
            .iter_mut()
            .filter(|snapshot| stale || snapshot.as_of <= as_of)
        {
            snapshot.pending.remove(uid);
        }
        self.answer_snapshots();
    }

    fn answer_snapshots(&mut self) {
        for snapshot in
            self.relists.pending_snapshots.extract_if(.., |snapshot| snapshot.pending.is_empty())
        {
            answer(snapshot.replies, &Ok(self.store.snapshot()));
        }
    }
}
