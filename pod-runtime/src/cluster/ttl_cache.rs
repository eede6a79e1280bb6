//! A cache of objects that are fetched with a GET. An entry lives for as long as a pod that has
//! used it.

use std::any::Any;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{Instant, timeout};
use weak_table::WeakValueHashMap;

use crate::util::lock;

/// When an expired value is cached, how long a pod waits for a newer one before it uses the old.
pub(super) const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);
/// After a failed refresh, how long the old value is served before the next try.
const TTL_AFTER_FAILURE: Duration = Duration::from_secs(10);

struct Cached<T> {
    value: T,
    fetched_at: Instant,
    ttl: Duration,
}

/// Locked during a request, so that pods that ask together share it.
type Entry<T> = tokio::sync::Mutex<Option<Cached<T>>>;

pub(super) struct TtlCache<T>(Mutex<WeakValueHashMap<String, Weak<Entry<T>>>>);

/// One pod's strong references to the cache entries that it has used. The caches keep only weak
/// ones, so an entry is freed with its last pod.
pub(super) struct PodRefs {
    pub since: Instant,
    entries: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl PodRefs {
    pub fn new() -> Self {
        Self { since: Instant::now(), entries: Mutex::default() }
    }

    /// Returns the entry under `key`, which is created if it is missing, and keeps it alive.
    pub fn hold<K: Eq + Hash, E: Send + Sync + 'static>(
        &self,
        entries: &Mutex<WeakValueHashMap<K, Weak<E>>>,
        key: K,
        new: impl FnOnce() -> E,
    ) -> Arc<E> {
        let entry = lock(entries).entry(key).or_insert_with(|| Arc::new(new()));
        let mut held = lock(&self.entries);
        if !held.iter().any(|it| std::ptr::addr_eq(Arc::as_ptr(it), Arc::as_ptr(&entry))) {
            held.push(entry.clone());
        }
        entry
    }

    /// Frees the entries of a pod that has ended. Such a pod can stay in the API server for days.
    pub fn release(&self) {
        lock(&self.entries).clear();
    }
}

impl<T: Clone + Send + 'static> TtlCache<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Returns the cached value, or else that of `fetch`, which also gives its TTL.
    ///
    /// A value that was fetched before the pod arrived counts as expired, because the object may
    /// have been changed for that pod. If the refresh fails, the old value is returned.
    pub async fn get(
        &self,
        key: String,
        refs: &PodRefs,
        fetch: impl Future<Output = Result<(T, Duration)>>,
    ) -> Result<T> {
        let entry = refs.hold(&self.0, key, Entry::default);
        let mut entry = entry.lock().await;
        let fetched_at = Instant::now();
        let Some(cached) = &mut *entry else {
            let (value, ttl) = fetch.await?;
            return Ok(entry.insert(Cached { value, fetched_at, ttl }).value.clone());
        };
        if cached.fetched_at < refs.since || fetched_at - cached.fetched_at >= cached.ttl {
            match timeout(REFRESH_TIMEOUT, fetch)
                .await
                .unwrap_or_else(|_| Err(anyhow!("no answer yet")))
            {
                Ok((value, ttl)) => *cached = Cached { value, fetched_at, ttl },
                Err(error) => {
                    tracing::debug!("using the last known value: {error:#}");
                    cached.fetched_at = fetched_at;
                    cached.ttl = TTL_AFTER_FAILURE;
                }
            }
        }
        Ok(cached.value.clone())
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    async fn get(cache: &TtlCache<u32>, refs: &PodRefs, answer: Option<u32>) -> Option<u32> {
        advance(Duration::from_secs(1)).await;
        let fetch = async { answer.map(|value| (value, MINUTE)).ok_or(anyhow!("down")) };
        cache.get("key".into(), refs, fetch).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_value_is_fetched_again_when_it_is_old_or_older_than_the_pod() {
        let cache = TtlCache::new();
        let first = PodRefs::new();
        assert_eq!(get(&cache, &first, Some(1)).await, Some(1));
        assert_eq!(get(&cache, &first, Some(2)).await, Some(1));
        assert_eq!(get(&cache, &PodRefs::new(), Some(3)).await, Some(3));
        advance(MINUTE).await;
        assert_eq!(get(&cache, &first, Some(4)).await, Some(4));
    }

    #[tokio::test(start_paused = true)]
    async fn a_value_outlasts_an_outage_but_not_its_pods() {
        let cache = TtlCache::new();
        let pod = PodRefs::new();
        get(&cache, &pod, Some(1)).await;
        advance(1000 * MINUTE).await;
        assert_eq!(get(&cache, &pod, None).await, Some(1));
        advance(MINUTE).await;
        assert_eq!(cache.get("key".into(), &pod, std::future::pending()).await.unwrap(), 1);
        drop(pod);
        assert_eq!(get(&cache, &PodRefs::new(), None).await, None);
    }
}
