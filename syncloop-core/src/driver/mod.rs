//! Runs the machine on tokio.
//!
//! There is no central task and no channel. A caller with input takes a short lock, hands the input
//! to the machine and applies the effects itself. No handler method runs under the lock.

mod health;
mod interrupt;
pub(crate) mod runner;
mod telemetry;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use self::interrupt::Interrupt;
use self::telemetry::Metrics;
use crate::desired::Key;
use crate::machine::{Effect, Id, Machine};
use crate::status::Component;

type Spawner<K, S> = Arc<dyn Fn(Arc<Shared<K, S>>) + Send + Sync>;

pub(crate) struct Shared<K, S> {
    state: Mutex<State<K, S>>,
    timer_moved: Notify,
    progress: watch::Sender<Progress>,
}

pub(crate) struct State<K, S> {
    pub machine: Machine<K, S>,
    pub name: Arc<str>,
    /// Each component, and since when it has been running.
    components: Vec<(Component, Option<Instant>)>,
    slots: Vec<Slot>,
    /// Present while the loop runs.
    spawner: Option<Spawner<K, S>>,
    /// A runner has been spawned and has yet to look for a job.
    has_spare_runner: bool,
    timer: Option<Instant>,
    progress: Progress,
    stopped: bool,
    metrics: Metrics,
}

/// What the driver keeps for one instance, at the index of its `Id`.
#[derive(Default)]
struct Slot {
    /// The handler's `State`, between steps.
    state: Option<Box<dyn Any + Send>>,
    interrupt: Option<Arc<Interrupt>>,
    deadline: Option<watch::Sender<Instant>>,
    finished: Option<watch::Sender<bool>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Progress {
    pub sources_ready: bool,
    pub none_unfinished: bool,
    pub drained: bool,
    pub stopped: bool,
}

impl<K: Key, S> State<K, S> {
    fn slot(&mut self, id: Id) -> &mut Slot {
        if self.slots.len() <= id.index() {
            self.slots.resize_with(id.index() + 1, Slot::default);
        }
        &mut self.slots[id.index()]
    }

    fn apply_effects(&mut self) {
        for effect in self.machine.poll_effects() {
            let (Effect::Cancel(id) | Effect::Deadline(id, _) | Effect::Finished(id)) = effect;
            let Some(slot) = self.slots.get_mut(id.index()) else { continue };
            match effect {
                Effect::Cancel(_) => slot.interrupt.iter().for_each(|interrupt| interrupt.raise()),
                Effect::Deadline(_, at) => {
                    slot.deadline.iter().for_each(|deadline| _ = deadline.send_replace(at));
                }
                Effect::Finished(_) => {
                    std::mem::take(slot).finished.map(|finished| finished.send_replace(true));
                }
            }
        }
    }

    /// Turns true when the instance finishes, and closes if the loop stops first.
    pub fn watch_finish(&mut self, id: Id) -> watch::Receiver<bool> {
        if self.stopped {
            return watch::channel(false).1;
        }
        self.slot(id).finished.get_or_insert_default().subscribe()
    }
}

impl<K: Key, S: Send + Sync + 'static> Shared<K, S> {
    pub fn new() -> Arc<Self> {
        let state = State {
            machine: Machine::new(fastrand::u64(..)),
            name: "main".into(),
            components: Vec::new(),
            slots: Vec::new(),
            spawner: None,
            has_spare_runner: false,
            timer: None,
            progress: Progress::default(),
            stopped: false,
            metrics: Metrics::default(),
        };
        let progress = watch::Sender::default();
        Arc::new(Self { state: Mutex::new(state), timer_moved: Notify::new(), progress })
    }

    fn lock(&self) -> MutexGuard<'_, State<K, S>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read<R>(&self, read: impl FnOnce(&State<K, S>) -> R) -> R {
        read(&self.lock())
    }

    /// Runs `change` under the lock. Then applies the machine's effects, moves the timer, publishes
    /// the progress, and spawns a runner if a job is waiting.
    pub fn change<R>(self: &Arc<Self>, change: impl FnOnce(&mut State<K, S>) -> R) -> R {
        let mut state = self.lock();
        let result = change(&mut state);
        state.apply_effects();
        let counts = state.machine.counts();
        state.metrics.record_counts(counts);
        if let Some(next) = state.machine.poll_timeout()
            && state.timer.is_none_or(|timer| next < timer)
        {
            state.timer = Some(next);
            self.timer_moved.notify_one();
        }
        let progress = Progress {
            sources_ready: state.machine.sources_ready(),
            none_unfinished: state.machine.unfinished() == 0,
            drained: state.machine.is_drained(),
            stopped: state.stopped,
        };
        if std::mem::replace(&mut state.progress, progress) != progress {
            self.progress.send_replace(progress);
        }
        if !state.has_spare_runner
            && state.machine.has_job()
            && let Some(spawn) = state.spawner.clone()
        {
            state.has_spare_runner = true;
            drop(state);
            spawn(self.clone());
        }
        result
    }

    /// Cancels every step, and drops the handler and its states. They may hold a `Handle`, which
    /// would keep `self` alive for ever.
    pub fn stop(self: &Arc<Self>) {
        let (slots, _spawner) = self.change(|state| {
            state.stopped = true;
            state.machine.handle_shutdown(None, Instant::now());
            (std::mem::take(&mut state.slots), state.spawner.take())
        });
        slots.iter().filter_map(|slot| slot.interrupt.as_ref()).for_each(|step| step.raise());
    }

    /// Waits until the condition holds, and says whether it did before the loop stopped.
    pub fn reached(
        &self,
        condition: fn(Progress) -> bool,
    ) -> impl Future<Output = bool> + Send + use<K, S> {
        let mut progress = self.progress.subscribe();
        async move {
            let seen = progress.wait_for(|&progress| condition(progress) || progress.stopped).await;
            seen.is_ok_and(|progress| condition(*progress))
        }
    }

    pub async fn run_timer(self: Arc<Self>) {
        loop {
            let next = self.change(|state| {
                state.machine.handle_timeout(Instant::now());
                state.timer = state.machine.poll_timeout();
                state.timer
            });
            match next {
                Some(next) => _ = timeout_at(next, self.timer_moved.notified()).await,
                None => self.timer_moved.notified().await,
            }
        }
    }
}

/// Runs users' code, turning a panic into an error message.
pub(crate) async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| panic_message(&*panic))
}

/// Emits a log event and catches any panic. A `tracing` subscriber may panic when its output is
/// broken, and that must not end the runner or manager that logs.
fn log(event: impl FnOnce()) {
    _ = std::panic::catch_unwind(AssertUnwindSafe(event));
}

/// Cuts an error's text before it is stored, since it may quote a spec of any size.
fn truncate_error(error: &str) -> &str {
    const MAX_ERROR_BYTES: usize = 4096;
    &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("panicked: {}", text.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message"))
}
