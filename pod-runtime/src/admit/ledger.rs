//! The pods that have been admitted, and those that wait for admission.

use std::sync::{Arc, Mutex};

use cri_api::PodUid;
use syncloop_core::Handle;

use super::decide::{Decision, Holder, decide};
use super::support::{Support, needs_isolation};
use crate::desired::DesiredPod;
use crate::manager::{Candidate, Verdict};
use crate::node_status::NodeStatusParts;
use crate::reason::{Failure, Reason};
use crate::spec::{ParsedPod, PodExt, is_uid};
use crate::util::lock;

/// How many of a pod's problems one message names.
const MAX_PROBLEMS: usize = 8;

pub(crate) enum Admission {
    /// The pod as it is to run. If a resize is pending, also why: `Deferred` or `Infeasible`.
    Admitted(Arc<ParsedPod>, Option<Failure>),
    Waiting(Failure),
    Rejected(Failure),
}

pub(crate) struct Ledger {
    pub support: Arc<Support>,
    pub node_status: NodeStatusParts,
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
    /// Pods are being stopped to make room for it, which later pods must not take.
    Promised,
    Admitted,
    /// Admitted, with a resize that does not fit yet.
    Resizing,
}

impl Ledger {
    /// Decides on a new or resized pod, or returns the earlier decision. A pod that `has_run` under
    /// an earlier agent is admitted however full the node is.
    pub(crate) fn admit(&self, pod: &Arc<ParsedPod>, has_run: bool) -> Admission {
        let mut entries = lock(&self.entries);
        let place = entries.iter().position(|entry| entry.uid.as_str() == pod.uid());
        let held = place.map(|place| &entries[place]);
        let allocated = held.filter(|it| matches!(it.claim, Claim::Admitted | Claim::Resizing));
        let allocated = allocated.map(|entry| entry.pod.clone());
        let place = place.unwrap_or(entries.len());

        let (claim, admission) = match allocated {
            Some(allocated) if !pod.resizes(&allocated) => {
                (Claim::Admitted, Admission::Admitted(pod.clone(), None))
            }
            Some(allocated) => self.resize(pod, &allocated, &entries, place),
            None => self.enter(pod, has_run, &entries, place),
        };
        let held = if let Admission::Admitted(allocated, _) = &admission { allocated } else { pod };
        let entry = Entry { uid: pod.uid().into(), pod: held.clone(), claim };
        match entries.get_mut(place) {
            Some(old) => *old = entry,
            None => entries.push(entry),
        }
        admission
    }

    /// Frees the resources of a pod that has stopped, and triggers the pods that are waiting.
    pub(crate) fn leave(&self, uid: &PodUid) {
        let mut entries = lock(&self.entries);
        entries.retain(|entry| entry.uid != *uid);
        for entry in entries.iter().filter(|entry| entry.claim != Claim::Admitted) {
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
        // A kubelet may have started a pod with fields that this agent does not support. Such a pod
        // keeps its running containers, but gets no new ones.
        let is_spared = |it: &Decision| has_run && self.isolates && matches!(it, Decision::Wait(_));
        let unsupported = self.unsupported(pod).filter(|decision| !is_spared(decision));
        let decision =
            unsupported.unwrap_or_else(|| self.judge(pod, None, has_run, entries, place));
        match decision {
            Decision::Admit => (Claim::Admitted, Admission::Admitted(pod.clone(), None)),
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
            // No controller would replace a rejected static pod, so it waits. Any other pod is
            // rejected, so that it can be placed on another node.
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
        allocated: &ParsedPod,
        entries: &[Entry],
        place: usize,
    ) -> (Claim, Admission) {
        let (state, why) = match self.judge(pod, Some(allocated), false, entries, place) {
            Decision::Admit => return (Claim::Admitted, Admission::Admitted(pod.clone(), None)),
            Decision::Never(why) => ("Infeasible", why),
            Decision::Promise(why, _) | Decision::Wait(why) | Decision::Full(why) => {
                ("Deferred", why)
            }
        };
        let unchanged = Arc::new(pod.with_resources_of(allocated));
        (
            Claim::Resizing,
            Admission::Admitted(unchanged, Some(Failure::new(state.into(), why.message))),
        )
    }

    /// Asks the managers and, if the pod is admitted, has them reserve its resources.
    fn judge(
        &self,
        pod: &ParsedPod,
        allocated: Option<&ParsedPod>,
        has_run: bool,
        entries: &[Entry],
        place: usize,
    ) -> Decision {
        let counts = |(index, entry): &(usize, &Entry)| match entry.claim {
            Claim::Waiting => false,
            Claim::Promised => *index < place,
            Claim::Admitted | Claim::Resizing => *index != place,
        };
        let holders = entries.iter().enumerate().filter(counts).map(|(_, entry)| Holder {
            pod: &entry.pod,
            is_leaving: self.workers.worker(&entry.uid).is_none_or(|it| it.cause().is_some()),
        });
        let holders: Vec<_> = holders.collect();
        let allocatable = &self.node_status.sum().allocatable();
        let managers = &self.support.managers;
        let verdict = |others: &[&ParsedPod]| {
            let candidate = Candidate { pod, others, allocatable, allocated };
            let mut verdicts = managers.iter().map(|manager| manager.admit(&candidate));
            verdicts.find(|verdict| *verdict != Verdict::Admit).unwrap_or(Verdict::Admit)
        };
        let decision = if has_run { Decision::Admit } else { decide(pod, &holders, verdict) };
        if decision == Decision::Admit {
            let others = &Vec::from_iter(holders.iter().map(|holder| holder.pod));
            let candidate = Candidate { pod, others, allocatable, allocated };
            managers.iter().for_each(|manager| manager.reserve(&candidate));
        }
        decision
    }

    /// The decision on a pod with invalid or unsupported fields.
    ///
    /// If it were rejected, its controller would create another at once, without end. So it waits,
    /// unless the kubelet would reject it too.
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
