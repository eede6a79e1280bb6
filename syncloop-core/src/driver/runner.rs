//! The tasks that run steps.
//!
//! A runner takes jobs until none is left, so an idle loop has no runner and a burst of quick steps
//! needs few. While jobs wait there is always a spare runner on its way, so none waits for a slow step.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use tokio::sync::watch;
use tokio::time::Instant;
use tracing::Instrument;

use super::telemetry::step_name;
use super::{Shared, State, panic_message};
use crate::machine::{Desired, Job, Report};
use crate::{Admission, Ending, Grace, Handler, Key, Phase, Step};

/// Tells a runner to drop the step it is running.
#[derive(Default)]
pub(super) struct Interrupt {
    raised: AtomicBool,
    waker: AtomicWaker,
}

impl Interrupt {
    pub fn raise(&self) {
        self.raised.store(true, Ordering::SeqCst);
        self.waker.wake();
    }

    /// Runs the step and drops it. It is lent, because each wrapper that took it would hold a copy.
    async fn guard(&self, mut step: Pin<&mut Option<impl Future<Output = Report>>>) -> Report {
        let report = poll_fn(|cx| {
            if !self.raised.load(Ordering::SeqCst)
                && let Some(step) = step.as_mut().as_pin_mut()
            {
                if let Poll::Ready(report) = step.poll(cx) {
                    return Poll::Ready(report);
                }
                self.waker.register(cx.waker());
            }
            let raised = self.raised.load(Ordering::SeqCst);
            if raised { Poll::Ready(Report::Cancelled) } else { Poll::Pending }
        })
        .await;
        step.set(None);
        report
    }
}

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
        // A finished instance must leave its slot before its successor moves in.
        self.apply_effects();
        let job = self.machine.poll_job(now)?;
        let slot = self.slot(job.id);
        interrupt.raised.store(false, Ordering::Relaxed);
        slot.interrupt = Some(interrupt.clone());
        let grace = job.end.as_ref().map(|&(_, deadline)| {
            Grace(slot.deadline.get_or_insert_with(|| watch::Sender::new(deadline)).subscribe())
        });
        Some(Assignment { job, state: slot.state.take(), grace, began: now })
    }
}

pub(super) async fn run<H: Handler>(
    shared: Arc<Shared<H::Key, H::Spec>>,
    handler: Arc<H>,
    loop_name: Arc<str>,
) {
    let interrupt = Arc::new(Interrupt::default());
    let mut next = shared.change(|state| {
        state.has_spare_runner = false;
        state.assign(&interrupt, Instant::now())
    });
    while let Some(Assignment { job, state: mut kept, grace, began }) = next {
        let (id, phase) = (job.id, job.phase);
        let span =
            tracing::info_span!("step", of = &*loop_name, key = ?job.key, step = step_name(phase));
        let report = async {
            // Steps that never wait must still let other tasks run.
            tokio::task::coop::consume_budget().await;
            let step = pin!(Some(call(&*handler, &shared, job, grace, &mut kept)));
            // The guard is inside, because dropping a cancelled step runs the handler's code too.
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
                slot.state = kept.take();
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
    kept: &mut AnyState,
) -> Report {
    let Job { key, phase, desired, failures, end, .. } = job;
    let state = kept.get_or_insert_with(|| Box::new(H::State::default()));
    let state = state.downcast_mut::<H::State>().expect("a loop has one handler");
    let result = if let Some(((cause, _), grace)) = end.zip(grace) {
        let ending = Ending { key, desired, failures, cause, grace };
        let result = if phase == Phase::Terminating {
            handler.terminate(&ending, state).await
        } else {
            handler.clean_up(&ending, state).await.map(|()| *kept = None)
        };
        result.map(|()| Report::Passed)
    } else {
        let desired = desired.expect("only an orphan has no spec, and it is ending");
        if phase == Phase::Waiting {
            // If reading the spec panicked in `describe`, it does so again here as this key's error.
            read_terms::<H>(&key, &desired.spec);
            let verdict = handler.admit(&Admission { key: &key, spec: &desired.spec, shared });
            return verdict.map_or_else(Report::Rejected, |()| Report::Passed);
        }
        let step = Step { key, desired, failures };
        handler.sync(&step, state).await.map(|outcome| Report::Synced(outcome.0))
    };
    result.unwrap_or_else(|error| Report::Failed(super::abridged(&format!("{error:#}")).into()))
}

fn read_terms<H: Handler>(key: &H::Key, spec: &H::Spec) -> Desired<()> {
    Desired {
        spec: (),
        name: H::exclusive_name(key, spec).map(Arc::from),
        deletion: H::deletion(spec),
        grace: H::grace_period(spec),
    }
}

/// Asks the handler about a spec ahead of time, so that the machine never has to.
pub(crate) fn describe<H: Handler>(key: &H::Key, spec: H::Spec) -> Desired<H::Spec> {
    match catch_unwind(AssertUnwindSafe(|| read_terms::<H>(key, &spec))) {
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
