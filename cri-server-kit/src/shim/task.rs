//! Running changes in tasks of their own, and calling hooks that may hang or panic.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cri_api::{Context, Error, ErrorKind, Result};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::core::Core;
use super::error::shutting_down;

const INITIAL_RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
const MIN_ADOPTION_GRACE: Duration = Duration::from_secs(60);

/// One change in progress, which knows whether its caller still waits.
pub(super) struct Operation {
    pub(super) core: Arc<Core>,
    caller_left: CancellationToken,
}

impl Operation {
    /// An operation with no caller, as in recovery. Its steps have only the cancel grace.
    pub(super) fn unattended(core: Arc<Core>) -> Self {
        let caller_left = CancellationToken::new();
        caller_left.cancel();
        Self { core, caller_left }
    }

    pub(super) async fn caller_left(&self) {
        self.caller_left.cancelled().await;
    }

    /// Awaits a step without limit while the caller waits, and for at most `cancel_grace` after it
    /// has left.
    pub(super) async fn with_cancel_grace<T>(
        &self,
        what: &str,
        step: impl Future<Output = T>,
    ) -> Result<T> {
        self.within_grace(self.settings.cancel_grace, what, step).await
    }

    async fn within_grace<T>(
        &self,
        grace: Duration,
        what: &str,
        step: impl Future<Output = T>,
    ) -> Result<T> {
        let expired = async {
            self.caller_left().await;
            sleep(grace).await;
        };
        tokio::select! {
            biased;
            done = step => Ok(done),
            () = expired => {
                Err(Error::new(ErrorKind::TimedOut, format!("{what}: gave up after {grace:?}")))
            }
        }
    }

    /// Calls a backend hook under [`with_cancel_grace`](Self::with_cancel_grace). A panic becomes
    /// an error, and `what` is added to any error.
    pub(super) async fn hook<T>(&self, what: &str, hook: BoxFuture<'_, Result<T>>) -> Result<T> {
        let began = tokio::time::Instant::now();
        let outcome = self.with_cancel_grace(what, catch_panic(hook)).await?;
        tracing::debug!(hook = what, elapsed = ?began.elapsed(), "hook ended");
        outcome.map_err(|error| error.context(what.to_owned()))
    }

    /// As [`hook`](Self::hook), but with at least `MIN_ADOPTION_GRACE`, because giving up on an
    /// adoption loses a running pod.
    pub(super) async fn adoption<T>(
        &self,
        what: &str,
        hook: BoxFuture<'_, Result<T>>,
    ) -> Result<T> {
        let grace = self.settings.cancel_grace.max(MIN_ADOPTION_GRACE);
        let outcome = self.within_grace(grace, what, catch_panic(hook)).await?;
        outcome.map_err(|error| error.context(what.to_owned()))
    }
}

impl Deref for Operation {
    type Target = Arc<Core>;

    fn deref(&self) -> &Arc<Core> {
        &self.core
    }
}

impl Core {
    /// Runs a task until it ends or the shim closes.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(Box::pin(task));
    }

    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        let closed = self.closed.clone();
        self.tasks.spawn(async move {
            tokio::select! {
                biased;
                () = closed.cancelled() => {}
                () = task => {}
            }
        });
    }

    /// Runs a change in its own task, so that dropping this call cannot cut it short.
    pub(super) async fn mutate<T, F>(
        self: &Arc<Self>,
        cx: &Context,
        change: impl FnOnce(Operation) -> F,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let caller_left = CancellationToken::new();
        let _leaving = caller_left.clone().drop_guard();
        let change = Box::pin(change(Operation { core: self.clone(), caller_left }));
        let (reply, outcome) = oneshot::channel();
        let task = async move {
            if let Err(Err(error)) = reply.send(catch_panic(change).await) {
                tracing::warn!(%error, "a change failed after its caller had left");
            }
        };
        self.spawn(task.in_current_span());
        with_deadline(cx, async { outcome.await.unwrap_or_else(|_| Err(shutting_down())) }).await
    }
}

/// Fails `call` at the context's deadline. `Server` does that too, but an in-process caller has no
/// server.
pub(crate) async fn with_deadline<T>(
    cx: &Context,
    call: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Some(deadline) = cx.deadline() else { return call.await };
    let timed_out = |_| Error::new(ErrorKind::TimedOut, "the call's deadline passed");
    timeout_at(Instant::from_std(deadline), call).await.map_err(timed_out)?
}

pub(super) async fn catch_panic<T>(work: BoxFuture<'_, Result<T>>) -> Result<T> {
    let outcome = AssertUnwindSafe(work).catch_unwind().await;
    outcome.unwrap_or_else(|_| Err(Error::internal("the backend panicked")))
}

/// Repeats a hook for as long as it answers `Unavailable`.
pub(super) async fn until_available<'a, T>(
    mut hook: impl FnMut() -> BoxFuture<'a, Result<T>>,
) -> Result<T> {
    let mut pause = INITIAL_RETRY_DELAY;
    loop {
        match catch_panic(hook()).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                tracing::debug!(%error, "asking the backend again in {pause:?}");
            }
            outcome => return outcome,
        }
        sleep(pause).await;
        pause = MAX_RETRY_DELAY.min(pause * 2);
    }
}
