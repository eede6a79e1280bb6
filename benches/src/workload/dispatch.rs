//! A sync loop whose handler only counts.

use std::convert::Infallible;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use futures::channel::mpsc::UnboundedReceiver;
use futures::stream;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::reflector::ObjectRef;
use syncloop_core::{Handler, Key, Outcome, Step, SyncLoop, Update};
use tokio::sync::Notify;
use tokio::time::Instant;

/// A key that kube-runtime can use too.
pub type Name = ObjectRef<ConfigMap>;

/// Distinct keys.
pub fn names(count: usize) -> Vec<Name> {
    (0..count).map(|number| Name::new(&format!("object-{number}"))).collect()
}

/// Notes when the last of an expected number of handler calls began.
#[derive(Debug, Default)]
pub struct Countdown {
    left: AtomicUsize,
    ended: Mutex<Option<Instant>>,
    at_zero: Notify,
}

impl Countdown {
    /// Notes one call.
    pub fn count(&self) {
        if self.left.fetch_sub(1, Ordering::Relaxed) == 1 {
            *self.ended.lock().unwrap() = Some(Instant::now());
            self.at_zero.notify_one();
        }
    }

    /// Seconds from the start of `cause` to the last of `calls` handler calls.
    pub async fn time(&self, calls: usize, cause: impl FnOnce()) -> f64 {
        self.left.store(calls, Ordering::Relaxed);
        let began = Instant::now();
        cause();
        self.at_zero.notified().await;
        (self.ended.lock().unwrap().expect("it is set at zero") - began).as_secs_f64()
    }
}

struct Counting<K>(Arc<Countdown>, std::marker::PhantomData<K>);

impl<K: Key> Handler for Counting<K> {
    type Key = K;
    /// Whether to hang.
    type Spec = bool;
    type State = ();
    type Error = Infallible;

    async fn sync(&self, step: &Step<Self>, (): &mut ()) -> Result<Outcome, Infallible> {
        self.0.count();
        if *step.spec() { pending().await } else { Ok(Outcome::done()) }
    }
}

/// Spawns a loop, which handles every key once. The sync of a key paired with `true` hangs.
pub fn start_ours<K: Key>(
    keys: impl Iterator<Item = (K, bool)>,
    triggers: UnboundedReceiver<K>,
    countdown: Arc<Countdown>,
) {
    let keys = stream::iter([Update::set(keys)]);
    let sync_loop = SyncLoop::new().source("keys", keys).trigger(triggers);
    tokio::spawn(sync_loop.run(Counting(countdown, std::marker::PhantomData), pending::<()>()));
}
