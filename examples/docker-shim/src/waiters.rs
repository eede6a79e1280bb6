//! Waking the tasks that wait for one of Docker's events.

use std::sync::{Arc, Mutex, Weak};

use examples_common::lock;
use tokio::sync::Notify;
use weak_table::WeakValueHashMap;

/// The tasks that wait for an event about a container, by its name, or about an exec, by its id.
#[derive(Default)]
pub struct Waiters(Mutex<WeakValueHashMap<String, Weak<Notify>>>);

impl Waiters {
    pub fn register(&self, key: &str) -> Arc<Notify> {
        lock(&self.0).entry(key.into()).or_insert_with(Arc::default)
    }

    pub fn wake(&self, key: &str) {
        if let Some(waiter) = lock(&self.0).get(key) {
            waiter.notify_waiters();
        }
    }

    pub fn wake_all(&self) {
        lock(&self.0).values().for_each(|it| it.notify_waiters());
    }
}
