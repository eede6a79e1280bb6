//! A small kubelet, composed from the SDK's five crates.
//!
//! Pods arrive from an [`Origin`](origin::Origin) and each gets a worker of `syncloop-core`. A
//! sync reads the pod from `pleg`'s cache, asks [`plan::plan`] what to do, does it through
//! `cri-client`, and publishes what [`status::compute`] makes of the result. Those two functions
//! are pure, and need little more than [`spec`] and [`observed`] to be lifted into another agent.

mod agent;
pub mod cluster;
mod config;
pub mod console;
mod gc;
pub mod host;
mod images;
mod lifecycle;
mod logs;
mod manifests;
pub mod monitor;
pub mod node;
pub mod observed;
mod options;
pub mod origin;
pub mod plan;
mod probes;
mod record;
mod root;
mod serve;
pub mod spec;
pub mod status;
mod stored;
mod volumes;

pub use agent::{Agent, run};
pub use lifecycle::{Lifecycle, Memory};
pub use options::Options;
pub use root::Root;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/writing-an-agent.md")]
struct Guide;

/// Runs file system work off the executor.
async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Locks a mutex whose data stays usable after a panic, which the loop treats as one failed step.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The notifications as a stream, to wake a manager with.
fn wakes(notify: std::sync::Arc<tokio::sync::Notify>) -> impl futures::Stream<Item = ()> + Send {
    futures::stream::unfold(notify, |notify| async {
        notify.notified().await;
        Some(((), notify))
    })
}
