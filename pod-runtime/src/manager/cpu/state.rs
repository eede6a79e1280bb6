//! Which container has which CPUs: the state of the kubelet's `staticPolicy`. Nothing here does
//! I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::topology::Topology;
use crate::cgroup::{Assignments, CpuSet};
use crate::manager::resource_manager::{Candidate, Verdict};
use crate::reason::Failure;
use crate::spec::{ParsedPod, PodExt, QosClass, Role};

type PodCpus = BTreeMap<String, CpuSet>;

pub(super) struct CpuState {
    topology: Topology,
    reserved: CpuSet,
    pub full_pcpus_only: bool,
    pub strict_cpu_reservation: bool,
    pub assignments: Assignments,
    /// Pods in the stored state that no source has listed yet. They may still be running, so their
    /// CPUs are not given out.
    unclaimed: BTreeSet<String>,
}

/// The containers that get CPUs of their own, and how many: the kubelet's `guaranteedCPUs`.
fn guaranteed_cpus(pod: &ParsedPod) -> Vec<(String, Role, usize)> {
    if pod.qos_class() != QosClass::Guaranteed || !pod.pod_level().requests.is_empty() {
        return Vec::new();
    }
    let whole = pod.containers().into_iter().filter_map(|container| {
        let millis = usize::try_from(container.resources.requests.cpu_millis()).ok()?;
        let is_whole = millis > 0 && millis.is_multiple_of(1000);
        is_whole.then(|| (container.name().to_owned(), container.role, millis / 1000))
    });
    whole.collect()
}

fn union<'a>(sets: impl IntoIterator<Item = &'a CpuSet>) -> CpuSet {
    sets.into_iter().flat_map(CpuSet::iter).collect()
}

impl CpuState {
    /// Restores the `stored` assignments, except those whose CPUs are now offline, reserved or
    /// taken.
    pub(super) fn new(topology: Topology, reserved: CpuSet, mut stored: Assignments) -> Self {
        let mut free = &topology.all - &reserved;
        stored.retain(|_, containers| {
            let cpus = union(containers.values());
            let is_free = cpus.is_subset(&free);
            if is_free {
                free = &free - &cpus;
            }
            is_free
        });
        Self {
            topology,
            reserved,
            full_pcpus_only: false,
            strict_cpu_reservation: false,
            unclaimed: stored.keys().cloned().collect(),
            assignments: stored,
        }
    }

    /// The CPUs that a container may run on.
    pub(super) fn cpus(&self, uid: &str, container: &str) -> CpuSet {
        if let Some(own) = self.assignments.get(uid).and_then(|pod| pod.get(container)) {
            return own.clone();
        }
        let shared = self.free(|_| true);
        // An empty set would mean every CPU to a runtime.
        match self.strict_cpu_reservation && !shared.is_empty() {
            true => shared,
            false => &shared | &self.reserved,
        }
    }

    pub(super) fn admit(&self, candidate: &Candidate<'_>) -> Verdict {
        let Candidate { pod, others, allocated, .. } = *candidate;
        let wanted = guaranteed_cpus(pod);
        let why = |reason: &str, message: &str| Failure::new(reason.into(), message);
        if let Some(allocated) = allocated {
            return match wanted == guaranteed_cpus(allocated) {
                true => Verdict::Admit,
                false => {
                    Verdict::Reject(why("Infeasible", "a resize cannot change exclusive CPUs"))
                }
            };
        }
        if wanted.is_empty() {
            return Verdict::Admit;
        }
        let threads = self.topology.threads_per_core();
        if self.full_pcpus_only && wanted.iter().any(|(.., count)| !count.is_multiple_of(threads)) {
            let message = format!("full-pcpus-only needs a multiple of {threads} CPUs");
            return Verdict::Reject(why("SMTAlignmentError", &message));
        }
        let fits = |beside_unclaimed: bool| {
            let is_other = |uid: &str| others.iter().any(|other| other.uid() == uid);
            let is_unclaimed = |uid: &str| uid != pod.uid() && self.unclaimed.contains(uid);
            let mut free =
                self.free(|uid| is_other(uid) || (beside_unclaimed && is_unclaimed(uid)));
            // A pod that is waiting for preemption has no CPUs yet, so set aside what it will need.
            for other in others.iter().filter(|it| !self.assignments.contains_key(it.uid())) {
                free = &free - &union(self.allocate(other, &free).unwrap_or_default().values());
            }
            self.allocate(pod, &free).is_some()
        };
        let shortage = why("UnexpectedAdmissionError", "too few CPUs are free for exclusive use");
        if fits(true) {
            Verdict::Admit
        } else if fits(false) {
            Verdict::Wait(shortage)
        } else {
            Verdict::Insufficient(shortage)
        }
    }

    /// Assigns a pod its exclusive CPUs. An adopted pod comes here without admission, and stays in
    /// the shared pool if too few are free.
    pub(super) fn reserve(&mut self, Candidate { pod, others, .. }: &Candidate<'_>) {
        let uid = pod.uid();
        let wanted = guaranteed_cpus(pod);
        self.unclaimed.remove(uid);
        if let Some(held) = self.assignments.get(uid) {
            let has = |(name, _, count): &(String, Role, usize)| {
                held.get(name).map(CpuSet::len) == Some(*count)
            };
            if held.len() == wanted.len() && wanted.iter().all(has) {
                return;
            }
            self.assignments.remove(uid);
        }
        if wanted.is_empty() {
            return;
        }
        // A pod that is not among `others` has stopped, so its CPUs are free even if `release` has
        // not been called yet.
        let unclaimed = &self.unclaimed;
        self.assignments
            .retain(|uid, _| unclaimed.contains(uid) || others.iter().any(|it| it.uid() == uid));
        if let Some(cpus) = self.allocate(pod, &self.free(|_| true)) {
            self.assignments.insert(uid.into(), cpus);
        }
    }

    pub(super) fn release(&mut self, uid: &str) {
        self.unclaimed.remove(uid);
        self.assignments.remove(uid);
    }

    fn free(&self, holds: impl Fn(&str) -> bool) -> CpuSet {
        let held = self.assignments.iter().filter(|(uid, _)| holds(uid));
        &(&self.topology.all - &self.reserved) - &union(held.flat_map(|(_, pod)| pod.values()))
    }

    fn allocate(&self, pod: &ParsedPod, free: &CpuSet) -> Option<PodCpus> {
        let mut free =
            if self.full_pcpus_only { self.topology.whole_cores(free) } else { free.clone() };
        // An init container has ended before the next container starts, which can have its CPUs.
        let mut reusable = CpuSet::default();
        let mut cpus = PodCpus::new();
        for (name, role, count) in guaranteed_cpus(pod) {
            let reused = self.topology.take(&reusable, count.min(reusable.len()))?;
            let own = &reused | &self.topology.take(&free, count - reused.len())?;
            free = &free - &own;
            reusable = if role == Role::Init { &reusable | &own } else { &reusable - &own };
            cpus.insert(name, own);
        }
        Some(cpus)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;
    use crate::spec::Resources;

    /// A Guaranteed pod with the init containers `i0`, `i1`... and the containers `c0`, `c1`...
    fn pod(uid: &str, init: &[&str], regular: &[&str]) -> ParsedPod {
        let containers = |prefix: &str, cpus: &[&str]| -> Value {
            let container = |(index, cpu)| json!({"name": format!("{prefix}{index}"), "resources": {"limits": {"cpu": cpu, "memory": "1Mi"}}});
            cpus.iter().enumerate().map(container).collect()
        };
        let spec = json!({"initContainers": containers("i", init), "containers": containers("c", regular)});
        ParsedPod::new(
            serde_json::from_value::<Pod>(json!({"metadata": {"uid": uid}, "spec": spec})).unwrap(),
        )
    }

    fn state(stored: Assignments) -> CpuState {
        CpuState::new(Topology::dual_socket(), "0".parse().unwrap(), stored)
    }

    fn enter(state: &mut CpuState, pod: &ParsedPod, others: &[&ParsedPod]) -> Verdict {
        let allocatable = Resources::default();
        let candidate = Candidate::new(pod, others, &allocatable);
        let verdict = state.admit(&candidate);
        if verdict == Verdict::Admit {
            state.reserve(&candidate);
        }
        verdict
    }

    #[test]
    fn whole_cpus_leave_the_pool_and_those_of_init_containers_are_used_again() {
        let mut state = state(Assignments::new());
        assert_eq!(enter(&mut state, &pod("a", &["2"], &["2", "1500m"]), &[]), Verdict::Admit);
        let cpus = ["i0", "c0", "c1"].map(|name| state.cpus("a", name).to_string());
        assert_eq!(cpus, ["1,7", "1,7", "0,2-6,8-11"]);
        state.strict_cpu_reservation = true;
        state.release("a");
        assert_eq!(state.cpus("b", "c0").to_string(), "1-11");
    }

    #[test]
    fn full_pcpus_only_gives_no_part_of_a_core() {
        let mut state = state(Assignments::new());
        state.full_pcpus_only = true;
        assert!(matches!(enter(&mut state, &pod("a", &[], &["1"]), &[]), Verdict::Reject(_)));
        assert_eq!(enter(&mut state, &pod("a", &[], &["10"]), &[]), Verdict::Admit);
        assert_eq!(state.cpus("b", "c0").to_string(), "0,6");
    }

    #[test]
    fn what_an_earlier_agent_gave_is_held_until_its_pod_is_released() {
        let entry = |uid: &str, cpus: &str| {
            (uid.to_owned(), PodCpus::from([("c0".into(), cpus.parse().unwrap())]))
        };
        let stored = [entry("old", "1-10"), entry("overlaps", "10"), entry("reserved", "0")];
        let mut state = state(stored.into());
        assert_eq!(Vec::from_iter(state.assignments.keys()), ["old"]);
        let new = pod("new", &[], &["2"]);
        assert!(matches!(enter(&mut state, &new, &[]), Verdict::Wait(_)));
        state.release("old");
        assert_eq!(enter(&mut state, &new, &[]), Verdict::Admit);
    }

    #[test]
    fn a_resize_must_leave_exclusive_cpus_as_they_are() {
        let state = state(Assignments::new());
        let allocatable = Resources::default();
        for (from, to, fits) in [("1", "2", false), ("500m", "1", false), ("500m", "600m", true)] {
            let [from, to] = [from, to].map(|cpu| pod("a", &[], &[cpu]));
            let candidate =
                Candidate { allocated: Some(&from), ..Candidate::new(&to, &[], &allocatable) };
            assert_eq!(state.admit(&candidate) == Verdict::Admit, fits);
        }
    }

    #[test]
    fn no_cpu_is_given_twice_through_churn_and_restarts() {
        let mut random = fastrand::Rng::with_seed(20);
        let mut state = state(Assignments::new());
        let mut running: Vec<ParsedPod> = Vec::new();
        let mut refused = 0;
        for step in 0..400 {
            let mut count = || ["1", "2", "3", "5"][random.usize(..4)];
            let new = pod(&step.to_string(), &[count()], &[count(), count()]);
            let in_use: i64 = running.iter().map(|it| it.requests().cpu_millis()).sum();
            let before = state.assignments.clone();
            let verdict = enter(&mut state, &new, &Vec::from_iter(&running));
            assert_eq!(verdict == Verdict::Admit, in_use + new.requests().cpu_millis() <= 11_000);
            assert!(running.iter().all(|it| state.assignments[it.uid()] == before[it.uid()]));
            if verdict == Verdict::Admit {
                running.push(new);
            } else {
                refused += 1;
                // Stopped pods are not always released before the next arrives.
                running.swap_remove(random.usize(..running.len()));
            }
            let mut seen = state.cpus("shared", "c0");
            for (pod, name) in running.iter().flat_map(|it| [(it, "c0"), (it, "c1")]) {
                let own = state.cpus(pod.uid(), name);
                assert_eq!(
                    own.len() as i64 * 1000,
                    pod.container(name).unwrap().resources.requests.cpu_millis()
                );
                assert!((&own & &seen).is_empty(), "step {step}: {:?}", state.assignments);
                seen = &seen | &own;
            }
            if step % 40 == 0 {
                state = self::state(state.assignments);
                let allocatable = Resources::default();
                running.iter().for_each(|it| state.reserve(&Candidate::new(it, &[], &allocatable)));
                state.unclaimed.clone().iter().for_each(|uid| state.release(uid));
            }
        }
        assert!(refused > 50);
    }
}
