use std::fmt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, Stream, StreamExt};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout, timeout_at};
use tracing::Instrument;

use crate::backoff::{Backoff, later};
use crate::driver::runner::{self, describe};
use crate::driver::{Shared, catch_panic};
use crate::handle::Handle;
use crate::handler::Handler;
use crate::machine::Config;
use crate::manager::Manager;
use crate::source::{Feed, Update};
use crate::status::ComponentKind;

/// How many triggers that are already waiting are applied under one lock.
const TRIGGER_BATCH: usize = 256;

/// A control loop: give it its inputs, then [`run`](Self::run) it with a [`Handler`].
///
/// The handler comes last so that it can hold the loop's [`Handle`], or a [`Feed`] of another loop.
#[must_use = "a loop does nothing until it is run"]
pub struct SyncLoop<H: Handler> {
    running: StopOnDrop<H>,
    inputs: Vec<BoxFuture<'static, ()>>,
    managers: Vec<(String, usize, Manager)>,
    housekeeping_period: Duration,
    shutdown_timeout: Duration,
    terminate_on_shutdown: bool,
}

struct StopOnDrop<H: Handler>(Arc<Shared<H::Key, H::Spec>>);

impl<H: Handler> Drop for StopOnDrop<H> {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl<H: Handler> SyncLoop<H> {
    /// A loop with no inputs and the default settings.
    pub fn new() -> Self {
        Self {
            running: StopOnDrop(Shared::new()),
            inputs: Vec::new(),
            managers: Vec::new(),
            housekeeping_period: Duration::from_secs(2),
            shutdown_timeout: Duration::from_secs(10),
            terminate_on_shutdown: false,
        }
    }

    /// A handle to steer and inspect the loop.
    pub fn handle(&self) -> Handle<H::Key, H::Spec> {
        Handle { shared: self.running.0.clone() }
    }

    /// Adds a source of desired state. If the stream ends or panics, its last set stays.
    pub fn source(
        mut self,
        name: &str,
        updates: impl Stream<Item = Update<H::Key, H::Spec>> + Send + 'static,
    ) -> Self {
        let feed = self.feed(name);
        let component = feed.component;
        self.input(component, async move {
            read(updates, |update| feed.send(update)).await;
            feed.end();
        })
    }

    /// Adds a source of desired state that is pushed to.
    #[must_use = "a source that never reports holds back housekeeping"]
    pub fn feed(&mut self, name: &str) -> Feed<H::Key, H::Spec> {
        let shared = self.running.0.clone();
        let source = shared.change(|state| state.machine.add_source());
        let component = self.component(name, ComponentKind::Source, false);
        Feed { shared, source, component, describe: describe::<H> }
    }

    /// Adds a stream of keys to sync at once, as by [`Handle::trigger`]. Unknown keys are ignored.
    ///
    /// In [`Handle::health`] and in metrics the first is named `keys`, the next `keys-2`, and so
    /// on.
    pub fn trigger(self, keys: impl Stream<Item = H::Key> + Send + 'static) -> Self {
        let components = self.handle().health();
        let name = match components.iter().filter(|it| it.kind == ComponentKind::Trigger).count() {
            0 => "keys".into(),
            earlier => format!("keys-{}", earlier + 1),
        };
        let component = self.component(&name, ComponentKind::Trigger, false);
        let shared = self.running.0.clone();
        self.input(component, async move {
            shared.change(|state| state.report_success(component));
            read(keys.ready_chunks(TRIGGER_BATCH), |keys| {
                shared.change(|state| {
                    keys.iter().for_each(|key| _ = state.machine.handle_trigger(key))
                });
            })
            .await;
        })
    }

    /// Adds a gate, which is open while the stream's last item was `true` and closed before its
    /// first.
    ///
    /// A closed gate holds back new syncs and nothing else: input is read and coalesced, and
    /// terminations run. For a gate that polls something, see [`Manager::gating`].
    pub fn gate(self, name: &str, open: impl Stream<Item = bool> + Send + 'static) -> Self {
        let component = self.component(name, ComponentKind::Gate, true);
        let shared = self.running.0.clone();
        let mut was_open = false;
        let set = move |open| match (std::mem::replace(&mut was_open, open), open) {
            (false, true) => shared.change(|state| state.report_success(component)),
            (true, false) => shared.report_failure(component, "closed", None),
            _ => {}
        };
        self.input(component, read(open, set))
    }

    /// Adds a supervised sub-loop. Managers stop after the workers, the last added first.
    pub fn manager(mut self, name: &str, manager: Manager) -> Self {
        let component = self.component(name, ComponentKind::Manager, manager.gating);
        self.managers.push((name.to_owned(), component, manager));
        self
    }

    /// Names the loop in spans and metrics. Default: `main`.
    pub fn name(self, name: &str) -> Self {
        self.running.0.change(|state| state.name = name.into());
        self
    }

    /// Syncs a key again this long after a sync that is [done](crate::Outcome::done), plus up to a
    /// quarter as jitter. Default: one minute. `Duration::MAX` means never.
    pub fn resync_every(self, period: Duration) -> Self {
        self.configure(|config| config.resync = period)
    }

    /// The pause between calls of [`Handler::housekeep`]. Default: two seconds.
    pub fn housekeep_every(mut self, period: Duration) -> Self {
        self.housekeeping_period = period;
        self
    }

    /// The delays after a key's failed steps. Default: one second, doubling to one minute.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.configure(|config| config.backoff = backoff)
    }

    /// The grace period of a spec that names none. Default: 30 seconds.
    pub fn grace_period(self, period: Duration) -> Self {
        self.configure(|config| config.grace = period)
    }

    /// How many syncs may run at once; zero counts as one. Default: no limit.
    pub fn max_syncs(self, limit: usize) -> Self {
        self.configure(|config| config.max_syncs = limit.max(1))
    }

    /// Stops counting a sync towards [`max_syncs`](Self::max_syncs) once it has run this long. The
    /// limit then paces a burst, but syncs that hang cannot use it up. Default: they always count.
    pub fn slow_after(self, delay: Duration) -> Self {
        self.configure(|config| config.slow_after = Some(delay))
    }

    /// How many terminations and clean-ups may run at once, beside the syncs; zero counts as one.
    /// Default: no limit.
    pub fn max_terminations(self, limit: usize) -> Self {
        self.configure(|config| config.max_terminations = limit.max(1))
    }

    /// The longest that [`run`](Self::run) takes to return once asked to. Default: ten seconds.
    ///
    /// Workers get up to three quarters of it, and managers share what is left.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// Whether shutdown terminates every workload, with its grace period cut to at most half the
    /// shutdown timeout. By default workloads are left running, for the next process to adopt.
    pub fn terminate_on_shutdown(mut self, terminate: bool) -> Self {
        self.terminate_on_shutdown = terminate;
        self
    }

    /// Runs the loop until `shutdown` completes.
    ///
    /// Then sources are no longer read, running syncs are cancelled, terminations that are under
    /// way go on, and last the managers stop. A termination that is backing off after a failure is
    /// waited for only with [`terminate_on_shutdown`](Self::terminate_on_shutdown).
    ///
    /// # Errors
    ///
    /// Something had not stopped within the [shutdown timeout](Self::shutdown_timeout), and was
    /// dropped.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime with timers.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops every step and manager at once, and terminates nothing.
    pub async fn run(self, handler: H, shutdown: impl Future) -> Result<(), ShutdownError> {
        let handler = Arc::new(handler);
        let this = self.with_housekeeping(handler.clone());
        let shared = &this.running.0;
        runner::start(shared, handler);
        let mut inputs: JoinSet<()> = this.inputs.into_iter().collect();
        let _timer: JoinSet<()> = [shared.clone().run_timer()].into_iter().collect();
        let start = |(name, component, manager): (String, usize, Manager)| {
            let (stop, stopped) = watch::channel(());
            let task = manager.supervise(shared.clone(), component, stopped);
            let task = task.instrument(tracing::info_span!("manager", name));
            (name, stop, [task].into_iter().collect::<JoinSet<()>>())
        };
        let mut managers: Vec<_> = this.managers.into_iter().map(start).collect();

        shutdown.await;

        let now = Instant::now();
        let limit = this.shutdown_timeout;
        inputs.abort_all();
        let terminate_within = this.terminate_on_shutdown.then_some(limit / 2);
        shared.change(|state| state.machine.handle_shutdown(terminate_within, now));
        let workers_done = shared.reached(match terminate_within {
            Some(_) => |progress| progress.none_unfinished,
            None => |progress| progress.drained,
        });
        let mut error = ShutdownError { workers: 0, managers: Vec::new() };
        if timeout_at(later(now, limit / 4 * 3), workers_done).await.is_err() {
            error.workers = shared.read(|state| state.machine.ending());
        }
        while let Some((name, stop, mut task)) = managers.pop() {
            drop(stop);
            // Each remaining manager gets an equal share of the time left, so that one that hangs
            // cannot use up the time of those after it.
            let left = later(now, limit).saturating_duration_since(Instant::now());
            let share = left / u32::try_from(managers.len() + 1).unwrap_or(u32::MAX);
            if timeout(share, task.join_next()).await.is_err() {
                error.managers.push(name);
            }
        }
        if error.workers == 0 && error.managers.is_empty() { Ok(()) } else { Err(error) }
    }

    fn with_housekeeping(self, handler: Arc<H>) -> Self {
        let handle = self.handle();
        let mut manager = Manager::periodic(self.housekeeping_period, move || {
            let handler = handler.clone();
            let handle = handle.clone();
            async move { handler.housekeep(&handle).await }
        });
        manager.needs_sources = true;
        self.manager("housekeeping", manager)
    }

    fn configure(self, configure: impl FnOnce(&mut Config)) -> Self {
        self.running.0.change(|state| configure(&mut state.machine.config));
        self
    }

    fn component(&self, name: &str, kind: ComponentKind, gating: bool) -> usize {
        self.running.0.change(|state| state.add_component(name, kind, gating))
    }

    fn input(mut self, component: usize, read: impl Future<Output = ()> + Send + 'static) -> Self {
        let shared = self.running.0.clone();
        let report = move |result: Result<(), String>| {
            result.unwrap_or_else(|panic| shared.report_failure(component, &panic, None));
        };
        self.inputs.push(catch_panic(read).map(report).boxed());
        self
    }
}

async fn read<T>(stream: impl Stream<Item = T>, mut accept: impl FnMut(T)) {
    let mut stream = pin!(stream);
    while stream.next().await.map(&mut accept).is_some() {
        // A stream that is always ready must still let other tasks run.
        tokio::task::coop::consume_budget().await;
    }
}

impl<H: Handler> Default for SyncLoop<H> {
    fn default() -> Self {
        Self::new()
    }
}

impl<H: Handler> fmt::Debug for SyncLoop<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let components = self.handle().health();
        f.debug_struct("SyncLoop").field("components", &components).finish_non_exhaustive()
    }
}

/// Shutdown ran out of time, and dropped what had not stopped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("shutdown timed out{}", self.unfinished())]
pub struct ShutdownError {
    workers: usize,
    managers: Vec<String>,
}

impl ShutdownError {
    /// How many workers had not finished terminating. [`Handle::workers`] still lists them.
    pub fn workers(&self) -> usize {
        self.workers
    }

    /// The managers that had not stopped.
    pub fn managers(&self) -> &[String] {
        &self.managers
    }

    fn unfinished(&self) -> String {
        let mut text = String::new();
        if self.workers > 0 {
            text += &format!("; workers still terminating: {}", self.workers);
        }
        if !self.managers.is_empty() {
            text += &format!("; managers still running: {}", self.managers.join(", "));
        }
        text
    }
}

// Not in `manager.rs`, which would then have to import this module.
impl Manager {
    /// Runs another loop, for work with keys of its own such as probes. That loop's own
    /// [`Handle`] shows its workers and its health.
    pub fn sub_loop<H: Handler>(sub_loop: SyncLoop<H>, handler: H) -> Self {
        let mut parts = Some((sub_loop, handler));
        Self::continuous(move |stop| {
            let run = parts.take().map(|(sub_loop, handler)| sub_loop.run(handler, stop));
            async { run.ok_or("the sub-loop cannot run twice")?.await.map_err(|e| e.to_string()) }
        })
    }
}
