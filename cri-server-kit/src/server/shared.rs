//! What all connections of one server have in common.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::layer::Next;
use super::services::Added;

pub(super) struct Shared {
    pub(super) service: Next,
    pub(super) added: HashMap<&'static str, Added>,
    pub(super) limits: Limits,
    pub(super) call_slots: Arc<Semaphore>,
    pub(super) stopping: CancellationToken,
    pub(super) shutdown_grace: Duration,
    pub(super) systemd: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) request_size: usize,
    pub(super) response_size: usize,
    pub(super) concurrent_calls: usize,
}
