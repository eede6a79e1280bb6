//! The desired state: keys, their specs, and the changes that sources make to them.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

/// What names a workload. Every type that can key a shared `HashMap` is one.
///
/// Keys appear in logs and spans in their `Debug` form; specs never do.
pub trait Key: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<T: Clone + Eq + Hash + Debug + Send + Sync + 'static> Key for T {}

/// A spec, with what the handler read from it.
pub(crate) struct Desired<S> {
    pub spec: S,
    pub name: Option<Arc<str>>,
    pub deletion: Option<Duration>,
    pub grace: Option<Duration>,
}

pub(crate) enum Change<K, S> {
    Set(Vec<(K, S)>),
    Put(K, S),
    Remove(K, Option<Duration>),
}

impl<K, S> Change<K, S> {
    pub fn map<T>(self, convert: impl Fn(&K, S) -> T) -> Change<K, T> {
        let pair = |(key, spec)| {
            let converted = convert(&key, spec);
            (key, converted)
        };
        match self {
            Self::Set(items) => Change::Set(items.into_iter().map(pair).collect()),
            Self::Put(key, spec) => {
                let (key, converted) = pair((key, spec));
                Change::Put(key, converted)
            }
            Self::Remove(key, grace) => Change::Remove(key, grace),
        }
    }
}
