//! Readiness and the watchdog, as in `sd_notify(3)`.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use pod_runtime::Pods;
use sd_notify::NotifyState;
use syncloop_core::Manager;

/// Does nothing unless systemd has started the agent.
pub(crate) fn notify(state: NotifyState<'_>) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}

/// Feeds the watchdog, if the unit has one, for as long as the loop of pods answers. A runtime or
/// an API server that is down does not count, because a restart of the agent would not help.
pub(crate) fn watchdog(pods: Pods) -> Option<Manager> {
    let period = (sd_notify::watchdog_enabled()? / 3).max(Duration::from_millis(10));
    Some(Manager::periodic(period, move || {
        // The result is unused. The call takes the sync loop's lock, so a deadlock there, or a
        // blocked executor, stops the watchdog from being fed.
        pods.workers().health();
        notify(NotifyState::Watchdog);
        ready(Ok::<_, Infallible>(()))
    }))
}
