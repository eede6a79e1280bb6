//! Helpers that several modules need.

use std::sync::Arc;

use anyhow::Result;
use futures::Stream;
use syncloop_core::Stop;
use tokio::sync::Notify;
use tokio::task::JoinError;

/// Locks a mutex whose data stays usable after a panic, which the loop treats as one failed step.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Runs file system work off the executor.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// The notifications as a stream, to wake a manager with.
pub(crate) fn wakes(notify: Arc<Notify>) -> impl Stream<Item = ()> + Send {
    futures::stream::unfold(notify, async |notify| {
        notify.notified().await;
        Some(((), notify))
    })
}

/// One run of a continuous manager whose work can be dropped at any point.
pub(crate) async fn until_stopped(
    stop: Stop,
    work: impl Future<Output = Result<()>>,
) -> Result<()> {
    tokio::select! {
        () = stop => Ok(()),
        outcome = work => outcome,
    }
}

/// A pod named `web` around a spec written in YAML.
#[cfg(test)]
pub(crate) fn test_pod(spec: &str) -> k8s_openapi::api::core::v1::Pod {
    let metadata = serde_json::json!({"name": "web", "namespace": "shop", "uid": "u1"});
    let spec: serde_json::Value = serde_saphyr::from_str(spec).unwrap();
    serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
}
