//! Whether the cache can be trusted, and which part of it cannot.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use cri_api::Error;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::watch;

use crate::status::Pod;

/// The engine's view of the runtime.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Health {
    /// How the last relist went.
    pub runtime: Reachability,
    /// The pods whose last inspection failed, by uid. All others are up to date.
    pub stale: Vec<StalePod>,
    /// Whether the runtime's event stream is open. Never while the runtime is unreachable.
    pub streaming: bool,
}

impl Health {
    /// Whether the last relist succeeded. Stale pods do not make the engine unhealthy.
    pub fn is_healthy(&self) -> bool {
        matches!(self.runtime, Reachability::Reachable)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.runtime {
            Reachability::Unknown => f.write_str("runtime not listed yet")?,
            Reachability::Reachable if self.streaming => f.write_str("healthy, streaming")?,
            Reachability::Reachable => f.write_str("healthy, polling")?,
            Reachability::Unreachable(error) => write!(f, "runtime unreachable: {error}")?,
        }
        match self.stale.len() {
            0 => Ok(()),
            1 => f.write_str("; 1 pod is stale"),
            count => write!(f, "; {count} pods are stale"),
        }
    }
}

/// How the last relist went.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Reachability {
    /// The first relist has not ended.
    #[default]
    Unknown,
    /// It succeeded.
    Reachable,
    /// It failed or timed out, or the engine has stopped. The cache keeps what was last seen.
    Unreachable(
        #[cfg_attr(feature = "serde", serde(serialize_with = "crate::serde_with::text"))] Error,
    ),
}

/// A pod that could not be inspected. It is retried with backoff.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct StalePod {
    /// Which pod it is.
    #[cfg_attr(feature = "serde", serde(with = "crate::serde_with::arc"))]
    pub pod: Arc<Pod>,
    /// Why its inspection failed.
    #[cfg_attr(feature = "serde", serde(serialize_with = "crate::serde_with::text"))]
    pub error: Error,
}

/// The current [`Health`], and then each change to it. A slow reader gets only the latest.
///
/// Ends when the engine stops.
#[must_use = "streams do nothing unless polled"]
pub struct HealthWatch(BoxStream<'static, Health>);

impl HealthWatch {
    pub(crate) fn new(mut receiver: watch::Receiver<Health>) -> Self {
        receiver.mark_changed();
        let changes = stream::unfold(receiver, |mut receiver| async {
            receiver.changed().await.ok()?;
            let health = receiver.borrow_and_update().clone();
            Some((health, receiver))
        });
        Self(changes.fuse().boxed())
    }
}

impl Stream for HealthWatch {
    type Item = Health;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Health>> {
        self.0.poll_next_unpin(cx)
    }
}

impl fmt::Debug for HealthWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HealthWatch").finish_non_exhaustive()
    }
}
