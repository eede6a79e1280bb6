//! Turns the result of a sync into events, status notes, and the time of the next sync.

use std::time::Duration;

use anyhow::{Result, anyhow};
use syncloop_core::Outcome;

use crate::act::Progress;
use crate::event::PodEvent;
use crate::reason::{Failure, Reason};
use crate::record::Record;
use crate::status::disruption_target;

/// How soon a pod that waits for something tries again, if nothing triggers it.
const RECHECK: Duration = Duration::from_secs(5);

/// What a sync asks of the loop.
pub(super) enum Next {
    Idle,
    Again(Duration),
    Finished,
}

impl Next {
    /// The outcome, if the pod must be looked at again within `limit`.
    pub(super) fn within(self, limit: Option<Duration>) -> Outcome {
        match (self, limit) {
            (Self::Finished, _) => Outcome::finished(),
            (Self::Idle, None) => Outcome::done(),
            (Self::Idle, Some(limit)) => Outcome::after(limit),
            (Self::Again(delay), _) => Outcome::after(delay.min(limit.unwrap_or(delay))),
        }
    }
}

/// Ends the pod as `Failed`.
pub(super) fn fail(record: &Record, why: Failure) -> Next {
    if record.note(|notes| notes.failure.replace(why.clone())).is_none() {
        record.event(PodEvent::from(&why));
        if why.reason == Reason::Preempting {
            let condition = disruption_target(&why.message);
            record.note(|notes| notes.set_condition(&condition.type_.clone(), Some(condition)));
        }
    }
    Next::Finished
}

/// Leaves the pod Pending, with the reason on each container, which is where kubectl shows it.
pub(super) fn wait_for_admission(record: &Record, why: Failure) -> Next {
    let pod = record.desired().pod;
    let waiting =
        pod.containers().iter().map(|container| (container.name().into(), why.clone())).collect();
    if record.note(|notes| std::mem::replace(&mut notes.waiting, waiting) != notes.waiting) {
        record.event(PodEvent::from(&why));
    }
    record.publish();
    Next::Again(RECHECK)
}

/// Records the sync's failures and raises their events. Returning an error leaves the time of the
/// retry to the loop's backoff.
pub(super) fn note(record: &Record, progress: &Progress, fail_fast: bool) -> Result<Next> {
    let known =
        record.note(|notes| std::mem::replace(&mut notes.waiting, progress.waiting.clone()));
    let mut error = None;
    for (name, failure) in &progress.waiting {
        let is_backoff =
            matches!(failure.reason, Reason::CrashLoopBackOff | Reason::ImagePullBackOff);
        if known.get(name) != Some(failure) {
            let reason = if is_backoff { Reason::BackOff } else { Reason::Failed };
            record.event(PodEvent::warning(reason, &failure.message).with_container(name));
        }
        if !is_backoff && failure.reason != Reason::ErrImagePull {
            error = Some(anyhow!("container {name}: {}", failure.message));
        }
    }
    if let Some(failure) = &progress.blocked {
        record.event(failure.into());
        error = Some(anyhow!("{}", failure.message));
    }
    if fail_fast
        && let Some(failure) = progress.blocked.as_ref().or(progress.waiting.values().next())
    {
        record.note(|notes| notes.failure = Some(failure.clone()));
        return Ok(Next::Finished);
    }
    match (error, progress.retry_after) {
        (Some(error), None) => Err(error),
        (Some(_), Some(delay)) => Ok(Next::Again(delay.min(RECHECK))),
        (None, delay) => Ok(delay.map_or(Next::Idle, Next::Again)),
    }
}
