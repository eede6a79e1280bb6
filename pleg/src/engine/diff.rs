//! From old and new states to events.

use std::collections::HashMap;
use std::sync::Arc;

use super::item::Phase;
use crate::event::EventKind::{self, Changed, Died, Removed, Started};
use crate::event::{Event, Subject};
use crate::status::PodStatus;

/// An event, before the pod's new status is known.
pub(super) type Step = (EventKind, Subject);

/// The table of the kubelet's `generateEvents`, with one addition. `ran` says that a hint reported
/// a start that no list showed, so a short-lived container gets `Started` before `Died`.
pub(super) fn transition(old: Option<&Subject>, new: &Subject, ran: bool) -> &'static [EventKind] {
    match (old.map(Subject::phase), new.phase()) {
        (Some(Phase::Exited), Phase::Exited) => &[],
        (Some(before), after) if before == after => {
            if old.is_some_and(|old| new.differs_from(old)) { &[Changed] } else { &[] }
        }
        (_, Phase::Running) => &[Started],
        (None | Some(Phase::Created), Phase::Exited) if ran => &[Started, Died],
        (_, Phase::Exited) => &[Died],
        _ => &[Changed],
    }
}

/// Adds the steps for something that is no longer listed, and returns its final status.
pub(super) fn removal(last: Subject, steps: &mut Vec<Step>) -> Subject {
    let ended = last.phase() == Phase::Exited;
    let last = if ended { last } else { last.into_vanished() };
    if !ended {
        steps.push((Died, last.clone()));
    }
    steps.push((Removed, last.clone()));
    last
}

/// The events that lead from nothing to `status`.
pub(crate) fn replay(status: &Arc<PodStatus>) -> Vec<Event> {
    let steps = status.subjects().flat_map(|subject| {
        transition(None, &subject, false).iter().map(move |kind| (*kind, subject.clone()))
    });
    events(steps.collect(), status)
}

/// Orders steps as they are likely to have happened: sandbox by sandbox, oldest first, each
/// starting before its containers and ending after them. One subject's steps keep their order.
pub(super) fn events(mut steps: Vec<Step>, status: &Arc<PodStatus>) -> Vec<Event> {
    let stepped = steps.iter().filter_map(|(_, subject)| match subject {
        Subject::Sandbox(sandbox) => Some(sandbox),
        Subject::Container(_) => None,
    });
    let sandboxes: HashMap<_, _> = (status.sandboxes.iter().chain(stepped))
        .map(|sandbox| (sandbox.id.clone(), (sandbox.attempt(), sandbox.status.created_at)))
        .collect();
    steps.sort_by_cached_key(|(kind, subject)| {
        let within = match (subject, kind) {
            (Subject::Sandbox(_), Started | Changed) => (0, 0, 0, None),
            (Subject::Container(it), _) => {
                (1, it.attempt(), it.status.created_at, Some(it.id.clone()))
            }
            (Subject::Sandbox(_), Died | Removed) => (2, 0, 0, None),
        };
        let sandbox = subject.sandbox_id();
        (sandboxes.get(sandbox).copied(), sandbox.clone(), within)
    });
    let event = |(kind, subject)| Event { kind, subject, status: status.clone() };
    steps.into_iter().map(event).collect()
}

#[cfg(test)]
mod tests {
    use cri_api::v1::{ContainerState, ContainerStatus};

    use super::*;
    use crate::Container;

    #[test]
    fn transitions_follow_the_kubelets_table() {
        use ContainerState::{Created, Exited, Running, Unknown};
        let subject = |state| {
            Subject::Container(Container::new("s", ContainerStatus::new().with_state(state)))
        };
        // Each row: to running, to exited, to unknown, to gone.
        let table: [(_, [&[EventKind]; 4]); 5] = [
            (None, [&[Started], &[Died], &[Changed], &[]]),
            (Some(Created), [&[Started], &[Died], &[Changed], &[Died, Removed]]),
            (Some(Running), [&[], &[Died], &[Changed], &[Died, Removed]]),
            (Some(Exited), [&[Started], &[], &[Changed], &[Removed]]),
            (Some(Unknown), [&[Started], &[Died], &[], &[Died, Removed]]),
        ];
        for (from, row) in table {
            let old = from.map(subject);
            for (to, expected) in [Running, Exited, Unknown].into_iter().zip(row) {
                let kinds = transition(old.as_ref(), &subject(to), false);
                assert_eq!(kinds, expected, "{from:?} to {to:?}");
            }
            let mut steps = Vec::new();
            if let Some(old) = old {
                removal(old, &mut steps);
            }
            assert_eq!(steps.iter().map(|step| step.0).collect::<Vec<_>>(), row[3], "{from:?}");
        }
        let newer = subject(ContainerState::from_number(77));
        assert_eq!(transition(None, &newer, false), [Changed]);
    }
}
