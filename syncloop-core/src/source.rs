use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::desired::{Change, Desired, Key};
use crate::driver::Shared;

/// What a source says about the desired state.
///
/// A key is wanted while any source lists it. If several do, the spec comes from the source that
/// was added to the loop first.
pub struct Update<K, S>(Result<Change<K, S>, String>);

impl<K, S> Update<K, S> {
    /// Everything this source wants, in the order in which new keys should be admitted. Keys that
    /// it listed before and lacks now are removed. Of a repeated key, the first spec counts.
    ///
    /// Only a whole set counts as the source having reported, because only then is it known what
    /// is *not* wanted. A source of single changes should begin with one, empty if need be.
    pub fn set(items: impl IntoIterator<Item = (K, S)>) -> Self {
        Self(Ok(Change::Set(items.into_iter().collect())))
    }

    /// Adds a key or replaces its spec.
    pub fn put(key: K, spec: S) -> Self {
        Self(Ok(Change::Put(key, spec)))
    }

    /// Removes a key. It terminates with its own grace period.
    pub fn remove(key: K) -> Self {
        Self(Ok(Change::Remove(key, None)))
    }

    /// Removes a key with this grace period. Sending it again can shorten the grace period.
    pub fn delete(key: K, grace: Duration) -> Self {
        Self(Ok(Change::Remove(key, Some(grace))))
    }

    /// The source cannot tell what is wanted. It keeps its last set, and is unhealthy until its
    /// next update.
    pub fn failed(error: impl Display) -> Self {
        Self(Err(format!("{error:#}")))
    }
}

impl<K: fmt::Debug, S> fmt::Debug for Update<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Ok(Change::Set(items)) => {
                f.write_str("Set")?;
                f.debug_list().entries(items.iter().map(|(key, _)| key)).finish()
            }
            Ok(Change::Put(key, _)) => f.debug_tuple("Put").field(key).finish(),
            Ok(Change::Remove(key, None)) => f.debug_tuple("Remove").field(key).finish(),
            Ok(Change::Remove(key, Some(grace))) => {
                f.debug_tuple("Delete").field(key).field(grace).finish()
            }
            Err(error) => f.debug_tuple("Failed").field(error).finish(),
        }
    }
}

/// A source that is pushed to, made by [`SyncLoop::feed`](crate::SyncLoop::feed). Clones are the
/// same source.
pub struct Feed<K, S> {
    pub(crate) shared: Arc<Shared<K, S>>,
    pub(crate) source: usize,
    pub(crate) component: usize,
    pub(crate) describe: fn(&K, S) -> Desired<S>,
}

impl<K: Key, S: PartialEq + Send + Sync + 'static> Feed<K, S> {
    /// Applies an update before it returns, so there is no queue to fill.
    ///
    /// It works from any thread, and before the loop runs. It does nothing once shutdown has begun.
    pub fn send(&self, update: Update<K, S>) {
        let change = match update.0 {
            Ok(change) => change.map(|key, spec| Arc::new((self.describe)(key, spec))),
            Err(error) => return self.shared.report_failure(self.component, &error, None),
        };
        self.shared.change(|state| {
            state.machine.handle_change(self.source, change, Instant::now());
            if state.machine.has_reported(self.source) {
                state.report_success(self.component);
            }
        });
    }

    /// Notes that no update will follow, which is a failure unless a whole set came first.
    pub(crate) fn end(&self) {
        if !self.shared.read(|state| state.machine.has_reported(self.source)) {
            self.send(Update::failed("the source ended before it sent a whole set"));
        }
    }
}

impl<K, S> Clone for Feed<K, S> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), ..*self }
    }
}

impl<K, S> fmt::Debug for Feed<K, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("source", &self.source).finish_non_exhaustive()
    }
}
