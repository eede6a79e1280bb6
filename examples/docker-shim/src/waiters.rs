//! Waking the tasks that wait for one of Docker's events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use examples_common::lock;
use tokio::sync::Notify;

/// The tasks that wait for an event about a container, by its name, or about an exec, by its id.
#[derive(Default)]
pub struct Waiters(Mutex<HashMap<String, Weak<Notify>>>);

impl Waiters {
    pub fn register(&self, key: &str) -> Arc<Notify> {
        let mut waiters = lock(&self.0);
        waiters.retain(|_, waiter| waiter.strong_count() > 0);
        let waiter = waiters.get(key).and_then(Weak::upgrade).unwrap_or_default();
        waiters.insert(key.into(), Arc::downgrade(&waiter));
        waiter
    }

    pub fn wake(&self, key: &str) {
        if let Some(waiter) = lock(&self.0).get(key).and_then(Weak::upgrade) {
            waiter.notify_waiters();
        }
    }

    pub fn wake_all(&self) {
        lock(&self.0).values().filter_map(Weak::upgrade).for_each(|it| it.notify_waiters());
    }
}
