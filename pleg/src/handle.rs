//! Starting and holding an engine.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cri_api::RuntimeService;

use crate::cache::Cache;
use crate::driver::{self, Task};
use crate::engine::Config;
use crate::health::{Health, HealthWatch};
use crate::options::Options;
use crate::stats::Stats;
use crate::subscription::Subscription;
use crate::{clock, limits};

/// A running engine. Clones share it.
///
/// It runs until [`shutdown`](Self::shutdown), or until every `Pleg`, [`Cache`] and
/// [`Subscription`] has been dropped.
#[derive(Clone)]
pub struct Pleg {
    task: Arc<Task>,
    cache: Cache,
}

impl Pleg {
    /// Starts an engine with the default settings.
    ///
    /// ```no_run
    /// # async fn example() -> pleg::cri_api::Result<()> {
    /// let pleg = pleg::Pleg::spawn(cri_client::Client::discover().await?);
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[must_use = "dropping the last handle stops the engine"]
    pub fn spawn(runtime: impl RuntimeService + 'static) -> Self {
        Self::builder(runtime).spawn()
    }

    /// Returns a builder for an engine that reads from `runtime`.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> pleg::cri_api::Result<()> {
    /// let period = std::time::Duration::from_millis(500);
    /// let pleg = pleg::Pleg::builder(cri).relist_period(period).spawn();
    /// # Ok(()) }
    /// ```
    pub fn builder(runtime: impl RuntimeService + 'static) -> Builder {
        Builder { runtime: Arc::new(runtime), config: Config::default() }
    }

    /// Starts a stream of events. Every subscriber gets every event that its options match.
    ///
    /// ```no_run
    /// # async fn example(pleg: pleg::Pleg) -> pleg::cri_api::Result<()> {
    /// use futures::StreamExt;
    /// use pleg::{EventKind, Options, Update};
    ///
    /// let mut deaths = pleg.subscribe(Options::new().kinds([EventKind::Died]));
    /// while let Some(update) = deaths.next().await {
    ///     match update {
    ///         Update::Event(event) => println!("{event}"),
    ///         lagged => println!("{} pods changed", lagged.pods().len()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub fn subscribe(&self, options: Options) -> Subscription {
        Subscription::new(self.task.clone(), options)
    }

    /// The status of every pod.
    pub fn cache(&self) -> &Cache {
        &self.cache
    }

    /// The health at this moment.
    pub fn health(&self) -> Health {
        self.task.health.borrow().clone()
    }

    /// The health at this moment, and then each change to it.
    ///
    /// ```no_run
    /// # async fn example(pleg: pleg::Pleg) -> pleg::cri_api::Result<()> {
    /// use futures::StreamExt;
    ///
    /// let mut changes = pleg.watch_health();
    /// while let Some(health) = changes.next().await {
    ///     println!("{health}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn watch_health(&self) -> HealthWatch {
        HealthWatch::new(self.task.health.clone())
    }

    /// Statistics about the engine's work.
    pub fn stats(&self) -> Stats {
        self.task.shared.lock().engine.stats(clock::now())
    }

    /// Stops the engine and cancels its calls.
    ///
    /// Subscriptions end after the events that they hold, and [`Cache::fresh`] fails.
    pub fn shutdown(&self) {
        self.task.stop();
    }
}

impl fmt::Debug for Pleg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pleg").field("health", &self.health()).finish_non_exhaustive()
    }
}

/// The settings of an engine. Durations are kept between a millisecond and a year.
#[must_use = "nothing runs until `spawn` is called"]
pub struct Builder {
    runtime: Arc<dyn RuntimeService>,
    config: Config,
}

impl Builder {
    /// The pause between full relists without a working event stream. The default is 1 s.
    pub fn relist_period(mut self, period: Duration) -> Self {
        self.config.relist_period = limits::clamp(period);
        self
    }

    /// The pause between full relists while the event stream works, which bounds how late a
    /// change is reported if the runtime does not announce it. The default is 10 s, and it is
    /// never shorter than the [`relist_period`](Self::relist_period).
    pub fn streaming_relist_period(mut self, period: Duration) -> Self {
        self.config.streaming_relist_period = limits::clamp(period);
        self
    }

    /// Whether to use the runtime's event stream. The default is `true`.
    ///
    /// Turn it off on containerd 1.7 if another program needs that stream: there, each event
    /// goes to only one of the subscribers.
    pub fn event_stream(mut self, enabled: bool) -> Self {
        self.config.event_stream = enabled;
        self
    }

    /// How long a full relist may take before the runtime is unreachable. The default is 30 s.
    pub fn relist_timeout(mut self, timeout: Duration) -> Self {
        self.config.relist_timeout = limits::clamp(timeout);
        self
    }

    /// How long one pod's inspection may take before the pod is stale. The default is 10 s.
    ///
    /// What was read by then is kept, so a pod too large for one inspection takes several.
    pub fn inspection_timeout(mut self, timeout: Duration) -> Self {
        self.config.inspection_timeout = limits::clamp(timeout);
        self
    }

    /// The longest pause between inspections of a stale pod. The default is 10 s.
    pub fn max_backoff(mut self, backoff: Duration) -> Self {
        self.config.max_backoff = limits::clamp(backoff);
        self
    }

    /// How many pods are inspected at once, each with one call in flight. The default is 16,
    /// and the least is 1. Stale pods get at most half of these places.
    pub fn concurrency(mut self, pods: usize) -> Self {
        self.config.concurrency = pods.max(1);
        self
    }

    /// How long the cache keeps a pod's exit codes and addresses after the whole pod has left
    /// the runtime. The default is 5 min.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.config.retention = limits::clamp(retention);
        self
    }

    /// Starts the engine as one task, without waiting for the runtime to answer.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    #[must_use = "dropping the last handle stops the engine"]
    pub fn spawn(self) -> Pleg {
        let task = Arc::new(driver::spawn(self.runtime, self.config));
        Pleg { cache: Cache::new(task.clone()), task }
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("config", &self.config).finish_non_exhaustive()
    }
}
