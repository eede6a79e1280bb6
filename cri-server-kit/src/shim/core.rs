//! The state that all parts of a shim share. The other modules add their methods to [`Core`].

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::index::Index;
use super::list_budget::{self, ListBudget};
use super::removals::Removals;
use super::store::Store;
use super::subscribers::Subscribers;
use crate::backend::{Backend, RuntimeInfo};

/// Everything behind a [`Shim`](super::Shim), free of its type parameter so that it is compiled
/// once.
pub(crate) struct Core {
    pub(super) backend: Arc<dyn Backend>,
    pub(super) info: RuntimeInfo,
    pub(super) settings: Settings,
    pub(super) store: Arc<Store>,
    pub(super) index: Index,
    pub(super) removals: Removals,
    pub(super) subscribers: Subscribers,
    pub(super) list_budget: ListBudget,
    pub(super) tasks: TaskTracker,
    /// Cancelled when the shim closes.
    pub(super) closed: CancellationToken,
    /// One line for each record that could not be read at start.
    pub(super) damage: Mutex<Vec<String>>,
}

impl Core {
    pub(super) fn stop_tasks(&self) {
        self.closed.cancel();
        self.tasks.close();
        #[cfg(feature = "streaming")]
        self.stop_streaming();
    }
}

#[derive(Debug)]
pub(super) struct Settings {
    pub(super) cancel_grace: Duration,
    pub(super) kill_sandbox_after: Duration,
    pub(super) event_buffer: usize,
    pub(super) max_list_size: usize,
    pub(super) sync_records: bool,
    #[cfg(feature = "streaming")]
    pub(super) streaming: Mutex<Option<crate::streaming::StreamingServer>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cancel_grace: Duration::from_secs(60),
            kill_sandbox_after: Duration::from_secs(10),
            event_buffer: 1024,
            max_list_size: list_budget::DEFAULT_MAX_LIST_SIZE,
            sync_records: true,
            #[cfg(feature = "streaming")]
            streaming: Mutex::default(),
        }
    }
}
