//! The tasks that run steps.
//!
//! A runner takes jobs until none is left, so an idle loop has no runner and a burst of quick steps
//! needs few. While a job is waiting a spare runner has always been spawned, so no job waits behind
//! a slow step.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

use super::interrupt::Interrupt;
use super::telemetry::{Metrics, step_name};
use super::{Shared, State, panic_message};
use crate::desired::{Desired, Key};
use crate::grace::Grace;
use crate::handler::{Admission, Ending, Handler, Step};
use crate::machine::{Job, Report};
use crate::status::Phase;

type AnyState = Option<Box<dyn Any + Send>>;

struct Assignment<K, S> {
    job: Job<K, S>,
    state: AnyState,
    grace: Option<Grace>,
    began: Instant,
}

impl<K: Key, S> State<K, S> {
    fn assign(&mut self, interrupt: &Arc<Interrupt>, now: Instant) -> Option<Assignment<K, S>> {
        if self.stopped {
            return None;
        }
        // A new instance can reuse the `Id` of a finished one, so `Effect::Finished` must clear the
        // slot before the next job is assigned.
        self.apply_effects();
        let job = self.machine.poll_job(now)?;
        let slot = self.slot(job.id);
        interrupt.reset();
        slot.interrupt = Some(interrupt.clone());
        let grace = job.end.as_ref().map(|&(_, deadline)| {
            Grace(slot.deadline.get_or_insert_with(|| watch::Sender::new(deadline)).subscribe())
        });
        Some(Assignment { job, state: slot.state.take(), grace, began: now })
    }
}

/// Lets the loop spawn runners for `handler`, and starts the machine.
pub(crate) fn start<H: Handler>(shared: &Arc<Shared<H::Key, H::Spec>>, handler: Arc<H>) {
    let runtime = tokio::runtime::Handle::current();
    let name = shared.read(|state| state.name.clone());
    let metrics = Metrics::register(&name);
    shared.change(|state| {
        state.metrics = metrics;
        for (component, _) in &state.components {
            state.metrics.record_health(component);
        }
        state.spawner = Some(Arc::new(move |shared| {
            runtime.spawn(run(shared, handler.clone(), name.clone()));
        }));
        state.machine.handle_start();
    });
}

async fn run<H: Handler>(
    shared: Arc<Shared<H::Key, H::Spec>>,
    handler: Arc<H>,
    loop_name: Arc<str>,
) {
    let interrupt = Arc::new(Interrupt::default());
    let mut next = shared.change(|state| {
        state.has_spare_runner = false;
        state.assign(&interrupt, Instant::now())
    });
    while let Some(Assignment { job, state: mut handler_state, grace, began }) = next {
        let id = job.id;
        let phase = job.phase;
        let span =
            tracing::info_span!("step", of = &*loop_name, key = ?job.key, step = step_name(phase));
        let report = async {
            // Steps that never wait must still let other tasks run.
            tokio::task::coop::consume_budget().await;
            let step = pin!(Some(call(&*handler, &shared, job, grace, &mut handler_state)));
            // `catch_panic` goes around the guard, because dropping a cancelled step runs the
            // handler's destructors, which may panic too.
            let step = interrupt.guard(step);
            let report =
                super::catch_panic(step).await.unwrap_or_else(|p| Report::Failed(p.into()));
            super::log(|| match &report {
                Report::Failed(error) => tracing::warn!(error = &**error, "step failed"),
                Report::Rejected(reason) => tracing::debug!(%reason, "rejected"),
                Report::Cancelled => tracing::debug!("step cancelled"),
                Report::Passed | Report::Synced(_) => tracing::trace!("step done"),
            });
            report
        }
        .instrument(span)
        .await;
        let now = Instant::now();
        next = shared.change(|state| {
            if !state.stopped {
                let slot = state.slot(id);
                slot.interrupt = None;
                slot.state = handler_state.take();
            }
            state.metrics.record_step(phase, &report, now - began);
            state.machine.handle_report(id, report, now);
            state.assign(&interrupt, now)
        });
    }
}

async fn call<H: Handler>(
    handler: &H,
    shared: &Shared<H::Key, H::Spec>,
    job: Job<H::Key, H::Spec>,
    grace: Option<Grace>,
    handler_state: &mut AnyState,
) -> Report {
    let Job { key, phase, desired, failures, is_resync, end, .. } = job;
    let state = handler_state.get_or_insert_with(|| Box::new(H::State::default()));
    let state = state.downcast_mut::<H::State>().expect("a loop has one handler");
    let result = if let Some(((cause, _), grace)) = end.zip(grace) {
        let ending = Ending { key, desired, failures, cause, grace };
        let result = if phase == Phase::Terminating {
            handler.terminate(&ending, state).await
        } else {
            handler.clean_up(&ending, state).await.map(|()| *handler_state = None)
        };
        result.map(|()| Report::Passed)
    } else {
        let desired = desired.expect("only an orphan has no spec, and it is ending");
        if phase == Phase::Waiting {
            // `describe` only logs a panic in these handler methods. Calling them again here makes
            // it this key's error.
            read_spec::<H>(&key, &desired.spec);
            let verdict = handler.admit(&Admission { key: &key, spec: &desired.spec, shared });
            return verdict.map_or_else(Report::Rejected, |()| Report::Passed);
        }
        let step = Step { key, desired, failures, is_resync };
        handler.sync(&step, state).await.map(|outcome| Report::Synced(outcome.0))
    };
    result
        .unwrap_or_else(|error| Report::Failed(super::truncate_error(&format!("{error:#}")).into()))
}

fn read_spec<H: Handler>(key: &H::Key, spec: &H::Spec) -> Desired<()> {
    Desired {
        spec: (),
        name: H::exclusive_name(key, spec).map(Arc::from),
        deletion: H::deletion(spec),
        grace: H::grace_period(spec),
    }
}

/// Reads the exclusive name, deletion and grace period from a spec as it arrives, so that the
/// machine never calls the handler under the lock.
pub(crate) fn describe<H: Handler>(key: &H::Key, spec: H::Spec) -> Desired<H::Spec> {
    match catch_unwind(AssertUnwindSafe(|| read_spec::<H>(key, &spec))) {
        Ok(Desired { name, deletion, grace, .. }) => Desired { spec, name, deletion, grace },
        Err(panic) => {
            tracing::warn!(?key, error = panic_message(&*panic), "cannot read the spec");
            Desired { spec, name: None, deletion: None, grace: None }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use super::*;
    use crate::Outcome;

    const STEP_SIZE: usize = 16 << 10;

    struct Large;

    impl Handler for Large {
        type Key = u8;
        type Spec = ();
        type State = ();
        type Error = Infallible;

        async fn sync(&self, _: &Step<Self>, (): &mut ()) -> Result<Outcome, Infallible> {
            let held = [0_u8; STEP_SIZE];
            tokio::task::yield_now().await;
            std::hint::black_box(&held);
            Ok(Outcome::done())
        }
    }

    #[test]
    fn a_runner_holds_its_step_once() {
        let size = size_of_val(&run(Shared::new(), Arc::new(Large), "".into()));
        assert!((STEP_SIZE..STEP_SIZE * 3 / 2).contains(&size), "{size}");
    }
}
