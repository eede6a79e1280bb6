//! The one task that gives the engine a clock and runs its commands.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use cri_api::v1::{ContainerEventResponse, GetEventsRequest};
use cri_api::{Context, Error, ErrorKind, PodUid, Result, RuntimeService};
use futures::stream::{self, BoxStream, FuturesUnordered};
use futures::{FutureExt, StreamExt, TryFutureExt};
use tokio::sync::{Notify, watch};
use tokio::task::AbortHandle;

use crate::clock::now;
use crate::engine::{Command, Config, Engine, Listing, Observation, Ownership};
use crate::fanout::Fanout;
use crate::health::{Health, Reachability};
use crate::{observe, stats};

/// Hints taken in one turn, so that a flood of them cannot starve the calls in flight.
const HINTS_PER_TURN: usize = 64;

/// The running task, shared by every `Pleg`, `Cache` and `Subscription`. Dropping it stops the
/// task.
pub(crate) struct Task {
    pub(crate) shared: Arc<Shared>,
    pub(crate) health: watch::Receiver<Health>,
    abort: AbortHandle,
}

impl Task {
    pub(crate) fn stop(&self) {
        self.shared.lock().close();
        self.abort.abort();
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.stop();
    }
}

pub(crate) struct Shared {
    state: Mutex<State>,
    /// Tells the task that a handle gave the engine work.
    pub(crate) wake: Notify,
}

impl Shared {
    pub(crate) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// One lock covers the cache and delivery, so the cache is never behind an event.
/// No code of the user's runs under it.
pub(crate) struct State {
    pub(crate) engine: Engine,
    pub(crate) fanout: Fanout,
    health: Option<watch::Sender<Health>>,
}

impl State {
    pub(crate) fn is_running(&self) -> bool {
        self.health.is_some()
    }

    fn close(&mut self) {
        let Some(sender) = self.health.take() else { return };
        let health = Health { runtime: Reachability::Unreachable(stopped()), ..Health::default() };
        stats::record_health(&health);
        sender.send_replace(health);
        self.engine.abandon();
        self.fanout.close();
    }

    fn finish(&mut self, done: Done) {
        match done {
            Done::Listed(listing) => self.engine.handle_listing(now(), listing),
            Done::Identified(owners) => self.engine.handle_owners(now(), owners),
            Done::Inspected(uid, observation) => {
                if let Some(batch) = self.engine.handle_observation(now(), &uid, observation) {
                    self.fanout.publish(&batch, &mut self.engine.stats);
                }
            }
        }
    }

    /// Handles the next item of the event stream. Returns false if the stream has ended.
    fn handle_stream_item(
        &mut self,
        hint: Option<Result<ContainerEventResponse>>,
        started: Instant,
    ) -> bool {
        match hint.unwrap_or_else(|| Err(Error::unavailable("the event stream ended"))) {
            Ok(hint) => {
                // containerd replays minutes of history to a new subscriber. The age is measured
                // against the present wall time, so a step of that clock does not matter.
                let age = cri_api::time::now_nanos().saturating_sub(hint.created_at);
                let uptime = now().duration_since(started).as_nanos();
                let predates = hint.created_at > 0 && u128::try_from(age).is_ok_and(|a| a > uptime);
                self.engine.handle_hint(now(), hint, predates);
                true
            }
            Err(error) => {
                self.engine.handle_stream_end(now(), &error);
                false
            }
        }
    }

    fn publish_health(&mut self) {
        if let (Some(health), Some(sender)) = (self.engine.poll_health(), &self.health) {
            stats::record_health(&health);
            sender.send_replace(health);
        }
    }
}

pub(crate) fn stopped() -> Error {
    Error::new(ErrorKind::Cancelled, "the PLEG has stopped")
}

pub(crate) fn spawn(runtime: Arc<dyn RuntimeService>, config: Config) -> Task {
    let (sender, health) = watch::channel(Health::default());
    let engine = Engine::new(now(), config.clone());
    let state = State { engine, fanout: Fanout::default(), health: Some(sender) };
    let shared = Arc::new(Shared { state: Mutex::new(state), wake: Notify::new() });
    let task = tokio::spawn(supervise(CloseOnDrop(shared.clone()), runtime, config, now()));
    Task { shared, health, abort: task.abort_handle() }
}

/// Wakes callers and ends subscriptions if the tokio runtime shuts down while handles still exist.
struct CloseOnDrop(Arc<Shared>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.lock().close();
    }
}

enum Done {
    Listed(Result<Listing>),
    Identified(Result<Vec<Ownership>>),
    Inspected(PodUid, Observation),
}

/// Runs the engine, and replaces it after a panic, since it may have stopped halfway through a
/// change. The user's tracing subscriber or metrics recorder can cause one.
async fn supervise(
    guard: CloseOnDrop,
    runtime: Arc<dyn RuntimeService>,
    config: Config,
    started: Instant,
) {
    loop {
        _ = AssertUnwindSafe(run(&guard.0, &*runtime, &config, started)).catch_unwind().await;
        guard.0.lock().engine.abandon();
        tokio::time::sleep(config.relist_period).await;
        guard.0.lock().engine = Engine::new(now(), config.clone());
    }
}

async fn run(shared: &Shared, runtime: &dyn RuntimeService, config: &Config, started: Instant) {
    let mut calls = FuturesUnordered::new();
    let mut hints = stream::pending().boxed();
    let mut timer = pin!(tokio::time::sleep_until(started.into()));
    loop {
        let wake_at = {
            let mut state = shared.lock();
            let now = now();
            state.engine.handle_timeout(now);
            while let Some(command) = state.engine.poll_command(now) {
                match command {
                    Command::Subscribe => hints = subscribe(runtime),
                    Command::List { deadline } => {
                        calls.push(observe::list(runtime, deadline).map(Done::Listed).boxed());
                    }
                    Command::Identify { unknown, deadline } => {
                        let owners = observe::identify(runtime, unknown, deadline);
                        calls.push(owners.map(Done::Identified).boxed());
                    }
                    Command::Inspect(inspection) => {
                        let uid = inspection.known.uid().clone();
                        let seen = observe::inspect(runtime, inspection, config.inspection_timeout);
                        calls.push(seen.map(|seen| Done::Inspected(uid, seen)).boxed());
                    }
                }
            }
            state.publish_health();
            state.engine.poll_timeout()
        };
        if let Some(wake_at) = wake_at {
            timer.as_mut().reset(wake_at.into());
        }

        let (done, mut hint) = tokio::select! {
            biased;
            Some(done) = calls.next() => (Some(done), None),
            hint = hints.next() => (None, Some(hint)),
            () = shared.wake.notified() => (None, None),
            () = &mut timer, if wake_at.is_some() => (None, None),
        };
        // Hints go first: one may hold the exit code of a container that `done` found gone.
        for _ in 0..HINTS_PER_TURN {
            let Some(hint) = hint.take().or_else(|| hints.next().now_or_never()) else { break };
            if !shared.lock().handle_stream_item(hint, started) {
                hints = stream::pending().boxed();
            }
        }
        if let Some(done) = done {
            let mut state = shared.lock();
            state.finish(done);
            state.publish_health();
        }
        // A runtime in this process may answer every call at once, so yield to other tasks now and
        // then.
        tokio::task::coop::consume_budget().await;
    }
}

fn subscribe(runtime: &dyn RuntimeService) -> BoxStream<'_, Result<ContainerEventResponse>> {
    let open =
        async { runtime.get_container_events(&Context::new(), GetEventsRequest::new()).await };
    AssertUnwindSafe(open.try_flatten_stream())
        .catch_unwind()
        .map(|item| item.unwrap_or_else(|_| Err(observe::panicked())))
        .boxed()
}
