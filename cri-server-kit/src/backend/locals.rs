//! In-memory values that a backend stores with a sandbox or container.

use std::any::Any;
use std::sync::{Arc, Mutex};

use crate::util::lock;

/// At most one value of each type.
#[derive(Default)]
pub(crate) struct Locals(Mutex<Vec<Arc<dyn Any + Send + Sync>>>);

impl Locals {
    pub(crate) fn set<T: Any + Send + Sync>(&self, value: T) -> Arc<T> {
        let value = Arc::new(value);
        let mut values = lock(&self.0);
        values.retain(|held| !held.is::<T>());
        values.push(value.clone());
        value
    }

    pub(crate) fn get<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        lock(&self.0).iter().find_map(|held| held.clone().downcast().ok())
    }
}
