//! The ConfigMaps, Secrets and Services that pods refer to, each kept current by one watch for all
//! the pods that use it. This is the kubelet's `objectCache`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Result, anyhow};
use cri_api::PodUid;
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use syncloop_core::Backoff;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use weak_table::WeakValueHashMap;

use super::api::{TIMEOUT, path_segment};
use super::list_watch::{Change, ListWatch};
use super::ttl_cache::{PodRefs, REFRESH_TIMEOUT};
use crate::util::lock;

/// A watch is stopped when its object has not been read for this long, and resumes at the next
/// read. That happens to objects that only variables come from. One in a volume is read every 30 s.
const IDLE: Duration = Duration::from_secs(300);
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// Objects by name, without their metadata.
pub(super) type Items<T> = BTreeMap<String, T>;
/// Is called for each pod that uses an object that has changed.
pub(super) type OnChange = Arc<dyn Fn(&PodUid) + Send + Sync>;

/// A namespace and a field selector.
type Key = (String, String);

pub(super) struct WatchCache<T> {
    client: Client,
    what: &'static str,
    is_immutable: fn(&T) -> bool,
    on_change: OnChange,
    /// Kept alive by the [`PodRefs`] of the pods that use them.
    entries: Mutex<WeakValueHashMap<Key, Weak<Entry<T>>>>,
}

struct Entry<T> {
    shared: Arc<Shared<T>>,
    task: Mutex<JoinSet<()>>,
}

struct Shared<T> {
    state: watch::Sender<State<T>>,
    used: Mutex<Instant>,
    users: Mutex<Vec<Weak<PodUid>>>,
}

struct State<T> {
    items: Option<Items<T>>,
    phase: Phase,
}

#[derive(PartialEq)]
enum Phase {
    Stopped,
    Listing,
    Watching,
    Failed(String),
    /// It was found to be immutable at this time, and is not watched.
    Immutable(Instant),
}

impl<T> WatchCache<T>
where
    T: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    T: Clone + DeserializeOwned + Debug + PartialEq + Send + Sync + 'static,
{
    pub fn new(
        client: Client,
        what: &'static str,
        is_immutable: fn(&T) -> bool,
        on_change: OnChange,
    ) -> Self {
        Self { client, what, is_immutable, on_change, entries: Mutex::default() }
    }

    /// Reads the object of this name, or with `None` all in the namespace. While the API server
    /// fails, it reads the last ones known.
    pub async fn read<R>(
        &self,
        namespace: &str,
        name: Option<&str>,
        user: &Arc<PodUid>,
        refs: &PodRefs,
        read: impl FnOnce(&Items<T>) -> R,
    ) -> Result<R> {
        let fields =
            name.map(path_segment).transpose()?.map(|name| format!("metadata.name={name}"));
        let key = (path_segment(namespace)?.to_owned(), fields.unwrap_or_default());
        let entry = refs.hold(&self.entries, key.clone(), Entry::new);
        let shared = &entry.shared;
        shared.note_use(user);
        let must_start = shared.state.send_if_modified(|state| {
            // An immutable object can be deleted and made anew, which a new pod must see.
            let is_stale = matches!(state.phase, Phase::Immutable(at) if at < refs.since);
            let must_start = is_stale || state.phase == Phase::Stopped;
            if must_start {
                state.phase = Phase::Listing;
            }
            must_start
        });
        if must_start {
            let watch =
                ListWatch::new(Api::namespaced(self.client.clone(), &key.0), self.what, &key.1);
            let mut task = lock(&entry.task);
            *task = JoinSet::new();
            task.spawn(shared.clone().follow(watch, self.is_immutable, self.on_change.clone()));
        }
        let mut state = shared.state.subscribe();
        let limit = if state.borrow().items.is_some() { REFRESH_TIMEOUT } else { TIMEOUT };
        _ = timeout(limit, state.wait_for(|it| it.phase != Phase::Listing)).await.map(drop);
        let state = state.borrow();
        match (&state.items, &state.phase) {
            (Some(items), _) => Ok(read(items)),
            (None, Phase::Failed(why)) => Err(anyhow!("{why}")),
            (None, _) => Err(anyhow!("cannot {}: the API server did not answer", self.what)),
        }
    }
}

impl<T> Entry<T> {
    fn new() -> Self {
        let state = watch::Sender::new(State { items: None, phase: Phase::Stopped });
        let shared = Shared { state, used: Mutex::new(Instant::now()), users: Mutex::default() };
        Self { shared: Arc::new(shared), task: Mutex::default() }
    }
}

impl<T: Resource + Clone + DeserializeOwned + Debug + PartialEq + Send + 'static> Shared<T> {
    fn note_use(&self, user: &Arc<PodUid>) {
        *lock(&self.used) = Instant::now();
        let mut users = lock(&self.users);
        users.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(user));
        users.push(Arc::downgrade(user));
    }

    async fn follow(
        self: Arc<Self>,
        mut watch: ListWatch<T>,
        is_immutable: fn(&T) -> bool,
        on_change: OnChange,
    ) {
        let mut failures = 0;
        let last = loop {
            let change = tokio::select! {
                change = watch.next() => change,
                () = self.idle() => break Phase::Stopped,
            };
            match change {
                Ok(change) => {
                    if self.apply(change) {
                        let users = lock(&self.users).clone();
                        users.iter().filter_map(Weak::upgrade).for_each(|uid| on_change(&uid));
                    }
                    if self.state.borrow().items.iter().flat_map(Items::values).any(is_immutable) {
                        break Phase::Immutable(Instant::now());
                    }
                    failures = 0;
                }
                Err(error) => {
                    self.state
                        .send_modify(|state| state.phase = Phase::Failed(format!("{error:#}")));
                    failures += 1;
                    // A successful list resets `failures`. If it is the watch that keeps failing,
                    // the delay must still be long, so it starts four steps up.
                    let is_known = self.state.borrow().items.is_some();
                    sleep(RETRY.delay(if is_known { failures + 4 } else { failures })).await;
                }
            }
        };
        self.state.send_modify(|state| state.phase = last);
    }

    async fn idle(&self) {
        let deadline = || *lock(&self.used) + IDLE;
        while deadline() > Instant::now() {
            sleep_until(deadline()).await;
        }
    }

    /// Applies a change. Returns whether a pod may have read something else before, and so must be
    /// told.
    fn apply(&self, change: Change<T>) -> bool {
        let named = |mut object: T| {
            let name = object.name_any();
            *object.meta_mut() = Default::default();
            (name, object)
        };
        let mut has_changed = false;
        self.state.send_modify(|state| {
            let was_read = state.items.is_some() || state.phase != Phase::Listing;
            let is_first = state.items.is_none();
            let items = state.items.get_or_insert_default();
            let differs = match change {
                Change::Listed(all) => {
                    std::mem::replace(items, all.into_iter().map(named).collect()) != *items
                }
                Change::Applied(object) => {
                    let (name, object) = named(object);
                    items.insert(name.clone(), object).as_ref() != items.get(&name)
                }
                Change::Deleted(object) => items.remove(&object.name_any()).is_some(),
            };
            has_changed = was_read && (differs || is_first);
            state.phase = Phase::Watching;
        });
        has_changed
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use tokio::sync::mpsc;

    use super::*;
    use crate::cluster::scripted::scripted;

    const LIST: &str = r#"{"metadata": {"resourceVersion": "1"},
        "items": [{"metadata": {"name": "m"}, "data": {"k": "1"}}]}"#;

    async fn value(maps: &WatchCache<ConfigMap>, user: &Arc<PodUid>, refs: &PodRefs) -> String {
        let read = |items: &Items<ConfigMap>| items["m"].data.as_ref().unwrap()["k"].clone();
        maps.read("shop", Some("m"), user, refs, read).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn pods_share_a_watch_that_tells_them_of_changes_until_it_is_idle() {
        const CHANGED: &str = r#"{"type": "MODIFIED", "object": {"metadata": {"name": "m", "resourceVersion": "2"}, "data": {"k": "2"}}}"#;
        let (client, asked) = scripted(&[LIST, "", CHANGED, "", LIST]);
        let (tell, mut told) = mpsc::unbounded_channel();
        let on_change = Arc::new(move |uid: &PodUid| _ = tell.send(uid.to_string()));
        let maps = WatchCache::new(client, "watch", |_| false, on_change);
        let users = ["a", "b"].map(|uid| Arc::new(PodUid::from(uid)));
        let refs = PodRefs::new();
        assert_eq!(value(&maps, &users[0], &refs).await, "1");
        while value(&maps, &users[1], &PodRefs::new()).await == "1" {
            sleep(Duration::from_secs(30)).await;
        }
        assert_eq!([told.try_recv().unwrap(), told.try_recv().unwrap()], ["a", "b"]);
        sleep(10 * IDLE).await;
        assert_eq!(lock(&asked).len(), 4);
        assert_eq!(value(&maps, &users[0], &refs).await, "1", "it is listed again");
    }

    #[tokio::test(start_paused = true)]
    async fn an_immutable_object_is_listed_once_for_each_pod_and_never_watched() {
        let (client, asked) = scripted(&[LIST, LIST]);
        let maps = WatchCache::new(client, "watch", |_| true, Arc::new(|_| {}));
        let user = Arc::new(PodUid::from("a"));
        let mut all_refs = Vec::new();
        for count in 1..=2 {
            all_refs.push(PodRefs::new());
            for _ in 0..3 {
                value(&maps, &user, &all_refs[count - 1]).await;
                sleep(Duration::from_secs(1)).await;
            }
            assert_eq!(lock(&asked).len(), count);
        }
    }
}
