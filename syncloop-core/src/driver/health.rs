//! Tracks the health of sources, triggers, gates and managers. Syncs are held back while a gating
//! one is unhealthy.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Shared, State};
use crate::desired::Key;
use crate::status::{Component, ComponentKind};

impl<K: Key, S> State<K, S> {
    pub fn add_component(&mut self, name: &str, kind: ComponentKind, gating: bool) -> usize {
        let component = Component {
            name: name.into(),
            kind,
            healthy: false,
            gating,
            failures: 0,
            last_error: None,
            running_for: None,
        };
        self.components.push((component, None));
        self.machine.gate_closed |= gating;
        self.components.len() - 1
    }

    pub fn health(&self, now: Instant) -> Vec<Component> {
        let snapshot = |(component, since): &(Component, Option<Instant>)| Component {
            running_for: since.map(|since| now.saturating_duration_since(since)),
            ..component.clone()
        };
        self.components.iter().map(snapshot).collect()
    }

    pub fn report_running(&mut self, index: usize, since: Instant) {
        self.components[index].1 = Some(since);
    }

    pub fn report_success(&mut self, index: usize) {
        let (component, since) = &mut self.components[index];
        (component.failures, component.last_error, *since) = (0, None, None);
        self.set_healthy(index, true);
    }

    pub fn set_healthy(&mut self, index: usize, healthy: bool) {
        let (component, _) = &mut self.components[index];
        if std::mem::replace(&mut component.healthy, healthy) != healthy {
            self.metrics.record_health(component);
            self.machine.gate_closed =
                self.components.iter().any(|(it, _)| it.gating && !it.healthy);
        }
    }
}

impl<K: Key, S: Send + Sync + 'static> Shared<K, S> {
    /// `failures` is the new count, if it is not simply one more.
    pub fn report_failure(self: &Arc<Self>, index: usize, error: &str, failures: Option<u32>) {
        let error = super::truncate_error(error);
        let (is_new_error, kind, name) = self.change(|state| {
            state.set_healthy(index, false);
            let (component, since) = &mut state.components[index];
            *since = None;
            component.failures = failures.unwrap_or(component.failures.saturating_add(1));
            state.metrics.record_failure(component);
            let previous = component.last_error.replace(error.into());
            (previous.as_deref() != Some(error), component.kind, component.name.clone())
        });
        super::log(|| {
            if is_new_error {
                tracing::warn!(error, "{kind} {name} is unhealthy");
            } else {
                tracing::debug!(error, "{kind} {name} is still unhealthy");
            }
        });
    }
}
