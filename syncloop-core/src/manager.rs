use std::fmt::{self, Display};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{self, BoxFuture, Either, select};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryFutureExt};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use crate::backoff::{Backoff, jittered};
use crate::desired::Key;
use crate::driver::{Shared, catch_panic};

/// The most queued wake-ups that are merged into one pass.
const WAKE_BATCH: usize = 1024;

type Work = Box<dyn FnMut(Stop) -> BoxFuture<'static, Result<(), String>> + Send>;

/// A sub-loop that [`SyncLoop::manager`](crate::SyncLoop::manager) runs in a task of its own and
/// supervises.
///
/// An error or a panic makes it unhealthy, and it runs again after a backoff.
#[must_use = "a manager does nothing until it is added to a loop"]
pub struct Manager {
    work: Work,
    period: Option<Duration>,
    timeout: Duration,
    backoff: Backoff,
    wakes: BoxStream<'static, ()>,
    pub(crate) gating: bool,
    pub(crate) needs_sources: bool,
}

impl Manager {
    /// Runs a pass at the start, and again `period` after each one ends.
    ///
    /// A failed pass is retried after the backoff or the period, whichever is shorter. A pass that
    /// is running when the manager's turn to stop comes is dropped.
    pub fn periodic<F, E>(period: Duration, mut pass: impl FnMut() -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        Self { period: Some(period), ..Self::continuous(move |_| pass()) }
    }

    /// Runs until it returns `Ok`, which it should do soon after its [`Stop`] completes.
    pub fn continuous<F, E>(mut run: impl FnMut(Stop) -> F + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        Self {
            work: Box::new(move |stop| run(stop).map_err(|error| format!("{error:#}")).boxed()),
            period: None,
            timeout: Duration::MAX,
            backoff: Backoff::default(),
            wakes: stream::pending().boxed(),
            gating: false,
            needs_sources: false,
        }
    }

    /// Drops a pass or run that takes longer than this, and counts it as failed. Default: no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// The delays after failures. Default: one second, doubling to one minute.
    pub fn backoff(mut self, backoff: Backoff) -> Self {
        self.backoff = backoff;
        self
    }

    /// Cuts short the wait for the next pass or restart whenever the stream has an item. Items that
    /// arrive during a pass cause one more pass.
    pub fn wake_on(mut self, wakes: impl Stream + Send + 'static) -> Self {
        // `self.wakes` starts as `stream::pending()`, so the merged stream never ends, even if
        // `wakes` does.
        self.wakes = stream::select(self.wakes, wakes.map(drop)).boxed();
        self
    }

    /// Makes this manager a gate: syncs are held back unless it is healthy. Give a periodic check a
    /// [`timeout`](Self::timeout) too, so that a hung check closes the gate.
    pub fn gating(mut self) -> Self {
        self.gating = true;
        self
    }

    /// Waits for the next pass or restart.
    async fn pause(&mut self, delay: Duration) {
        let woken = catch_panic(async {
            _ = timeout(delay, self.wakes.next()).await;
            (0..WAKE_BATCH).find(|_| self.wakes.next().now_or_never().is_none());
        });
        if let Err(error) = woken.await {
            tracing::error!(error, "a stream of wake-ups is lost");
            self.wakes = stream::pending().boxed();
        }
        tokio::task::coop::consume_budget().await;
    }

    pub(crate) async fn supervise<K: Key, S: Send + Sync + 'static>(
        mut self,
        shared: Arc<Shared<K, S>>,
        component: usize,
        stop: watch::Receiver<()>,
    ) {
        if self.needs_sources {
            let ready = pin!(shared.reached(|progress| progress.sources_ready));
            let Either::Left((true, _)) = select(ready, Stop::new(&stop)).await else { return };
        }
        let mut failures = 0;
        loop {
            let began = Instant::now();
            shared.change(|state| {
                state.report_running(component, began);
                if self.period.is_none() {
                    state.set_healthy(component, true);
                }
            });
            let Some(result) = self.attempt(&stop).await else { return };
            let delay = match result {
                Ok(()) => {
                    shared.change(|state| state.report_success(component));
                    failures = 0;
                    let Some(period) = self.period else { return };
                    period
                }
                Err(error) => {
                    failures = self.backoff.count(failures, began.elapsed());
                    shared.report_failure(component, &error, Some(failures));
                    let delay = jittered(self.backoff.delay(failures), &mut fastrand::Rng::new());
                    delay.min(self.period.unwrap_or(Duration::MAX))
                }
            };
            if let Either::Left(_) = select(Stop::new(&stop), pin!(self.pause(delay))).await {
                return;
            }
        }
    }

    /// One pass or run; `None` if it was dropped in order to stop.
    async fn attempt(&mut self, stop: &watch::Receiver<()>) -> Option<Result<(), String>> {
        let limit = self.timeout;
        let dropped = match self.period {
            Some(_) => Stop::new(stop).left_future(),
            None => future::pending().right_future(),
        };
        let work = pin!(catch_panic(async { timeout(limit, (self.work)(Stop::new(stop))).await }));
        let Either::Left((result, _)) = select(work, dropped).await else { return None };
        Some(result.and_then(|it| it.unwrap_or_else(|_| Err(format!("timed out after {limit:?}")))))
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Manager");
        fields.field("period", &self.period).field("gating", &self.gating).finish_non_exhaustive()
    }
}

/// A future that completes when a [continuous](Manager::continuous) manager should stop.
///
/// It is cancel safe, and may be polled again after it has completed.
#[derive(Clone)]
#[must_use = "await it to learn when to stop"]
pub struct Stop(future::Shared<BoxFuture<'static, ()>>, bool);

impl Stop {
    /// Completes when the sender is dropped.
    fn new(stop: &watch::Receiver<()>) -> Self {
        let mut stop = stop.clone();
        Self(async move { _ = stop.changed().await }.boxed().shared(), false)
    }
}

impl Future for Stop {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self(request, completed) = &mut *self;
        *completed = *completed || request.poll_unpin(cx).is_ready();
        if *completed { Poll::Ready(()) } else { Poll::Pending }
    }
}

impl fmt::Debug for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stop").finish_non_exhaustive()
    }
}
