//! The engine's settings. `Builder` documents each.

use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) relist_period: Duration,
    pub(crate) streaming_relist_period: Duration,
    pub(crate) event_stream: bool,
    pub(crate) relist_timeout: Duration,
    pub(crate) inspection_timeout: Duration,
    pub(crate) max_backoff: Duration,
    pub(crate) concurrency: usize,
    pub(crate) retention: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            // The kubelet's `genericPlegRelistPeriod`.
            relist_period: Duration::from_secs(1),
            streaming_relist_period: Duration::from_secs(10),
            event_stream: true,
            relist_timeout: Duration::from_secs(30),
            inspection_timeout: Duration::from_secs(10),
            max_backoff: Duration::from_secs(10),
            concurrency: 16,
            retention: Duration::from_secs(300),
        }
    }
}
