//! Runs the machine on tokio.
//!
//! There is no task in the middle and no channel. Whoever has input takes a short lock, hands the
//! input to the machine and carries out what follows. No handler method runs under the lock.

mod health;
mod runner;
mod telemetry;

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout_at};

use self::runner::Interrupt;
pub(crate) use self::runner::describe;
use self::telemetry::Metrics;
use crate::machine::{Effect, Id, Machine};
use crate::{Component, Handler, Key};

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

/// The driver's part of an instance.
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

    /// Changes the state, then does whatever the change calls for.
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

    pub fn start<H: Handler<Key = K, Spec = S>>(self: &Arc<Self>, handler: Arc<H>) {
        let runtime = tokio::runtime::Handle::current();
        let name = self.read(|state| state.name.clone());
        let metrics = Metrics::register(&name);
        self.change(|state| {
            state.metrics = metrics;
            for (component, _) in &state.components {
                state.metrics.record_health(component);
            }
            state.spawner = Some(Arc::new(move |shared| {
                runtime.spawn(runner::run(shared, handler.clone(), name.clone()));
            }));
            state.machine.handle_start();
        });
    }

    /// Cancels every step, and lets go of the handler and its states, which may hold handles.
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

    pub async fn keep_time(self: Arc<Self>) {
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

/// A subscriber may panic when its output is broken, which must not end the task that logs.
fn log(event: impl FnOnce()) {
    _ = std::panic::catch_unwind(AssertUnwindSafe(event));
}

/// An error's text as it is kept for a key or a component. It may quote a spec of any size.
fn abridged(error: &str) -> &str {
    const MAX_ERROR_BYTES: usize = 4096;
    &error[..error.floor_char_boundary(MAX_ERROR_BYTES)]
}

fn panic_message(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("panicked: {}", text.or_else(|| panic.downcast_ref().copied()).unwrap_or("no message"))
}
