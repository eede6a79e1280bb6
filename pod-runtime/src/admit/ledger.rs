//! The list of pods that hold room on the node, or wait for it.

use std::sync::{Arc, Mutex};

use cri_api::PodUid;
use syncloop_core::Handle;

use super::decide::{Decision, Holder, decide};
use super::support::{Support, needs_isolation};
use crate::desired::DesiredPod;
use crate::manager::{Candidate, Verdict};
use crate::pods::Signals;
use crate::reason::{Failure, Reason};
use crate::spec::{ParsedPod, PodExt, is_uid};
use crate::util::lock;

/// How many of a pod's problems one message names.
const MAX_PROBLEMS: usize = 8;

pub(crate) enum Admission {
    /// The pod as it is to run, and why a resize of it is held back: `Deferred` or `Infeasible`.
    Granted(Arc<ParsedPod>, Option<Failure>),
    Waiting(Failure),
    Rejected(Failure),
}

pub(crate) struct Ledger {
    pub support: Arc<Support>,
    pub signals: Arc<Signals>,
    pub workers: Handle<PodUid, DesiredPod>,
    pub isolates: bool,
    /// Whether a pod that would have to wait for an unknown time is rejected.
    pub fail_fast: bool,
    /// In order of arrival. Locked during a decision, so that each sees every earlier one.
    pub entries: Mutex<Vec<Entry>>,
}

pub(crate) struct Entry {
    uid: PodUid,
    pod: Arc<ParsedPod>,
    claim: Claim,
}

#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Waiting,
    /// Later pods must leave the room free that is being made for it.
    Promised,
    Granted,
    /// Granted, and waiting for room to grow.
    Resizing,
}

impl Ledger {
    /// Judges a pod, or looks up what it was granted. One that `has_run` under an earlier agent keeps
    /// its room however full the node is.
    pub(crate) fn admit(&self, pod: &Arc<ParsedPod>, has_run: bool) -> Admission {
        let mut entries = lock(&self.entries);
        let place = entries.iter().position(|entry| entry.uid.as_str() == pod.uid());
        let held = place.map(|place| &entries[place]);
        let granted = held.filter(|it| matches!(it.claim, Claim::Granted | Claim::Resizing));
        let granted = granted.map(|entry| entry.pod.clone());
        let place = place.unwrap_or(entries.len());

        let (claim, admission) = match granted {
            Some(granted) if !pod.resizes(&granted) => {
                (Claim::Granted, Admission::Granted(pod.clone(), None))
            }
            Some(granted) => self.resize(pod, &granted, &entries, place),
            None => self.enter(pod, has_run, &entries, place),
        };
        let held = if let Admission::Granted(granted, _) = &admission { granted } else { pod };
        let entry = Entry { uid: pod.uid().into(), pod: held.clone(), claim };
        match entries.get_mut(place) {
            Some(old) => *old = entry,
            None => entries.push(entry),
        }
        admission
    }

    /// Frees the room of a pod that has stopped, and has those that wait judged again.
    pub(crate) fn leave(&self, uid: &PodUid) {
        let mut entries = lock(&self.entries);
        entries.retain(|entry| entry.uid != *uid);
        for entry in entries.iter().filter(|entry| entry.claim != Claim::Granted) {
            self.workers.trigger(&entry.uid);
        }
    }

    fn enter(
        &self,
        pod: &Arc<ParsedPod>,
        has_run: bool,
        entries: &[Entry],
        place: usize,
    ) -> (Claim, Admission) {
        // A kubelet may run what this agent cannot. Such a pod keeps its containers, and gets no new ones.
        let is_spared = |it: &Decision| has_run && self.isolates && matches!(it, Decision::Wait(_));
        let unsupported = self.unsupported(pod).filter(|decision| !is_spared(decision));
        let decision =
            unsupported.unwrap_or_else(|| self.judge(pod, None, has_run, entries, place));
        match decision {
            Decision::Admit => (Claim::Granted, Admission::Granted(pod.clone(), None)),
            Decision::Promise(why, victims) => {
                let message = format!("preempted to admit the critical pod {}", pod.full_name());
                for victim in victims {
                    drop(self.workers.evict(
                        &victim,
                        Failure::new(Reason::Preempting, &message).into(),
                        None,
                    ));
                }
                (Claim::Promised, Admission::Waiting(why))
            }
            Decision::Wait(why) if !self.fail_fast => (Claim::Waiting, Admission::Waiting(why)),
            // Nothing would replace a static pod. Any other is better off on another node.
            Decision::Full(why) if pod.is_static() && !self.fail_fast => {
                (Claim::Waiting, Admission::Waiting(why))
            }
            Decision::Wait(why) | Decision::Full(why) | Decision::Never(why) => {
                (Claim::Waiting, Admission::Rejected(why))
            }
        }
    }

    fn resize(
        &self,
        pod: &Arc<ParsedPod>,
        granted: &ParsedPod,
        entries: &[Entry],
        place: usize,
    ) -> (Claim, Admission) {
        let (state, why) = match self.judge(pod, Some(granted), false, entries, place) {
            Decision::Admit => return (Claim::Granted, Admission::Granted(pod.clone(), None)),
            Decision::Never(why) => ("Infeasible", why),
            Decision::Promise(why, _) | Decision::Wait(why) | Decision::Full(why) => {
                ("Deferred", why)
            }
        };
        let unchanged = Arc::new(pod.with_resources_of(granted));
        (
            Claim::Resizing,
            Admission::Granted(unchanged, Some(Failure::new(state.into(), why.message))),
        )
    }

    /// Asks the managers and, if the pod is admitted, has them reserve its room.
    fn judge(
        &self,
        pod: &ParsedPod,
        granted: Option<&ParsedPod>,
        has_run: bool,
        entries: &[Entry],
        place: usize,
    ) -> Decision {
        let counts = |(index, entry): &(usize, &Entry)| match entry.claim {
            Claim::Waiting => false,
            Claim::Promised => *index < place,
            Claim::Granted | Claim::Resizing => *index != place,
        };
        let holders = entries.iter().enumerate().filter(counts).map(|(_, entry)| Holder {
            pod: &entry.pod,
            is_leaving: self.workers.worker(&entry.uid).is_none_or(|it| it.cause().is_some()),
        });
        let holders: Vec<_> = holders.collect();
        let allocatable = &self.signals.node_status().allocatable();
        let managers = &self.support.managers;
        let verdict = |others: &[&ParsedPod]| {
            let candidate = Candidate { pod, others, allocatable, granted };
            let mut verdicts = managers.iter().map(|manager| manager.admit(&candidate));
            verdicts.find(|verdict| *verdict != Verdict::Admit).unwrap_or(Verdict::Admit)
        };
        let decision = if has_run { Decision::Admit } else { decide(pod, &holders, verdict) };
        if decision == Decision::Admit {
            let others = &Vec::from_iter(holders.iter().map(|holder| holder.pod));
            let candidate = Candidate { pod, others, allocatable, granted };
            managers.iter().for_each(|manager| manager.reserve(&candidate));
        }
        decision
    }

    /// A controller replaces a failed pod at once, and would do so without end. So its pod waits,
    /// unless the kubelet rejects it too.
    fn unsupported(&self, pod: &ParsedPod) -> Option<Decision> {
        // A faulty ephemeral container fails alone, and must not take a running pod with it.
        let mut problems = self.support.problems(pod);
        problems.retain(|problem| !problem.is_ephemeral());
        let mut lines: Vec<_> =
            problems.iter().take(MAX_PROBLEMS).map(ToString::to_string).collect();
        if !self.isolates {
            lines.extend(
                needs_isolation(pod).map(|field| format!("{field}: needs a container runtime")),
            );
        }
        if lines.is_empty() {
            return None;
        }
        let concerns = |field| problems.iter().any(|problem| problem.field.starts_with(field));
        let why = |reason| Failure::new(reason, lines.join("; "));
        Some(if pod.is_static() || !is_uid(pod.uid()) {
            Decision::Never(why(Reason::UnsupportedPodSpec))
        } else if concerns("spec.os") {
            Decision::Never(why(Reason::PodOSNotSupported))
        } else if concerns("spec.securityContext.sysctls") {
            Decision::Never(why(Reason::SysctlForbidden))
        } else {
            Decision::Wait(why(Reason::UnsupportedPodSpec))
        })
    }
}
