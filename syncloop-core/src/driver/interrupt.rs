//! Cancelling a running step.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures_util::task::AtomicWaker;

use crate::machine::Report;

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

    /// Readies the interrupt for the next step.
    pub fn reset(&self) {
        self.raised.store(false, Ordering::Relaxed);
    }

    /// Polls `step` until it ends or the interrupt is raised, then drops it.
    ///
    /// The future is passed by reference, because an `async fn` that took it by value would store a
    /// second copy.
    pub async fn guard(&self, mut step: Pin<&mut Option<impl Future<Output = Report>>>) -> Report {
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
