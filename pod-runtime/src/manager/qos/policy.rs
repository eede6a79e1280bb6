//! From requests and limits to cgroup settings and OOM scores. Nothing here does I/O.

use std::collections::BTreeMap;

use cri_api::v1::{HugepageLimit, LinuxContainerResources};

use super::huge_pages::PageSize;
use crate::cgroup::{Limits, NO_LIMIT, Quota, shares};
use crate::spec::{ParsedPod, PodContainer, QosClass, Quantity, Resources, Role};

/// The kubelet's `guaranteedOOMScoreAdj` and `besteffortOOMScoreAdj`.
const PROTECTED_OOM_SCORE: i64 = -997;
const BEST_EFFORT_OOM_SCORE: i64 = 1000;
/// The kubelet's `MinQuotaPeriod`.
const MIN_QUOTA_MICROS: i64 = 1000;

#[derive(Debug)]
pub(super) struct Policy {
    pub node_memory: i64,
    pub enforces_cpu_limits: bool,
    pub period_micros: i64,
    pub pod_pids_limit: Option<u32>,
    pub page_sizes: Vec<PageSize>,
    /// Files of cgroup v2 that every container gets.
    pub unified: BTreeMap<String, String>,
}

impl Policy {
    /// The kubelet's `ResourceConfigForPod`. A quota would only throttle a pod that has `exclusive`
    /// CPUs, so it gets none.
    pub(super) fn pod(&self, pod: &ParsedPod, exclusive: bool) -> Limits {
        let limit = |name| pod.cgroup_limit(name);
        let or_none = |limit| if limit > 0 { limit } else { NO_LIMIT };
        let is_best_effort = pod.qos_class() == QosClass::BestEffort;
        let micros = or_none(self.quota(limit("cpu"), exclusive));
        Limits {
            cpu_shares: Some(shares(if is_best_effort { 0 } else { pod.requests().cpu_millis() })),
            cpu_quota: Some(Quota { micros, period: self.period_micros }),
            memory: Some(or_none(limit("memory").units())),
            pids: self.pod_pids_limit.map(Into::into),
            huge_pages: self.huge_pages(|name| pod.requests().get(name)),
        }
    }

    /// The limits for these amounts: the kubelet's `getCgroupConfig`.
    pub(super) fn reservation(&self, amounts: &Resources) -> Limits {
        let amount_of = |name| amounts.iter().find(|it| it.0 == name).map(|it| it.1);
        let listed =
            self.page_sizes.iter().filter(|size| amounts.get(&size.resource()).units() > 0);
        let bytes = |size: &PageSize| amounts.get(&size.resource()).units().unsigned_abs();
        Limits {
            cpu_shares: amount_of("cpu").map(|cpu| shares(cpu.millis())),
            cpu_quota: None,
            memory: amount_of("memory").map(Quantity::units),
            pids: amount_of("pid").map(Quantity::units),
            huge_pages: listed.map(|size| (size.name(), bytes(size))).collect(),
        }
    }

    /// The sandbox's resources and its overhead, from which a runtime can size a virtual machine.
    pub(super) fn sandbox(
        &self,
        pod: &ParsedPod,
        exclusive: bool,
    ) -> (LinuxContainerResources, LinuxContainerResources) {
        let overhead = pod.overhead();
        let cpu = overhead.get("cpu");
        let request = pod.requests().get("cpu").saturating_sub(cpu);
        let own = self.cpu_and_memory(request, pod.limit("cpu"), pod.limit("memory"), exclusive);
        match overhead.is_empty() {
            true => (own, LinuxContainerResources::new()),
            false => (own, self.cpu_and_memory(cpu, cpu, overhead.get("memory"), false)),
        }
    }

    /// The kubelet's `generateLinuxContainerResources`.
    pub(super) fn container(
        &self,
        pod: &ParsedPod,
        container: &PodContainer<'_>,
        exclusive: bool,
    ) -> LinuxContainerResources {
        let of_pod = pod.pod_level().limits;
        let limit = |name: &str| match container.resources.limits.get(name) {
            Quantity::ZERO => of_pod.get(name),
            own => own,
        };
        let request = container.resources.requests.iter().find(|(name, _)| *name == "cpu");
        let request = request.map_or(limit("cpu"), |(_, amount)| amount);
        let pages = self.huge_pages(limit).into_iter();
        let pages =
            pages.map(|(size, bytes)| HugepageLimit::new().with_page_size(size).with_limit(bytes));
        self.cpu_and_memory(request, limit("cpu"), limit("memory"), exclusive)
            .with_memory_swap_limit_in_bytes(limit("memory").units())
            .with_oom_score_adj(self.oom_score(pod, container))
            .with_hugepage_limits(pages)
            .with_unified(self.unified.clone())
    }

    fn cpu_and_memory(
        &self,
        cpu_request: Quantity,
        cpu_limit: Quantity,
        memory: Quantity,
        exclusive: bool,
    ) -> LinuxContainerResources {
        LinuxContainerResources::new()
            .with_cpu_shares(shares(cpu_request.millis()))
            .with_cpu_period(if self.enforces_cpu_limits { self.period_micros } else { 0 })
            .with_cpu_quota(self.quota(cpu_limit, exclusive))
            .with_memory_limit_in_bytes(memory.units())
    }

    /// The kubelet's `MilliCPUToQuota`.
    fn quota(&self, limit: Quantity, exclusive: bool) -> i64 {
        match limit.millis() {
            _ if !self.enforces_cpu_limits => 0,
            _ if exclusive => NO_LIMIT,
            0 => 0,
            millis => (millis.saturating_mul(self.period_micros) / 1000).max(MIN_QUOTA_MICROS),
        }
    }

    /// Every size is listed, because one that is left out would have no limit.
    fn huge_pages(&self, amount: impl Fn(&str) -> Quantity) -> Vec<(String, u64)> {
        let bytes = |size: &PageSize| amount(&size.resource()).units().unsigned_abs();
        self.page_sizes.iter().map(|size| (size.name(), bytes(size))).collect()
    }

    /// The kubelet's `GetContainerOOMScoreAdjust`: the kernel first takes those that asked for
    /// least.
    fn oom_score(&self, pod: &ParsedPod, container: &PodContainer<'_>) -> i64 {
        match pod.qos_class() {
            _ if pod.is_node_critical() => return PROTECTED_OOM_SCORE,
            QosClass::Guaranteed => return PROTECTED_OOM_SCORE,
            QosClass::BestEffort => return BEST_EFFORT_OOM_SCORE,
            QosClass::Burstable => {}
        }
        let containers = pod.containers();
        let mut request = container.resources.requests.memory();
        // A sidecar must not be killed before the containers that it serves.
        if container.role == Role::Sidecar {
            let regular = containers.iter().filter(|it| it.role == Role::Regular);
            request =
                request.max(regular.map(|it| it.resources.requests.memory()).min().unwrap_or(0));
        }
        // What the pod requests beyond its containers is shared out among them.
        let spare = pod.pod_level().requests.memory().saturating_sub(pod.peak_requests().memory());
        let sharers = containers.iter().filter(|it| it.role != Role::Ephemeral).count().max(1);
        let request = request.saturating_add(spare.max(0) / sharers as i64);
        let score = 1000 - request.saturating_mul(1000) / self.node_memory.max(1);
        score.clamp(1000 + PROTECTED_OOM_SCORE, BEST_EFFORT_OOM_SCORE - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    const MIB: i64 = 1 << 20;

    fn policy() -> Policy {
        Policy {
            node_memory: 1000 * MIB,
            enforces_cpu_limits: true,
            period_micros: 100_000,
            pod_pids_limit: Some(50),
            page_sizes: vec![PageSize(64), PageSize(2048), PageSize(1 << 20)],
            unified: BTreeMap::new(),
        }
    }

    #[test]
    #[rustfmt::skip]
    fn the_first_containers_shares_quota_memory_and_score() {
        for (spec, expected) in [
            ("containers: [{name: a}]", (2, 0, 0, 1000)),
            ("{priorityClassName: system-node-critical, containers: [{name: a}]}", (2, 0, 0, -997)),
            ("containers: [{name: a, resources: {limits: {cpu: 1, memory: 1Mi}}}]", (1024, 100_000, MIB, -997)),
            ("containers: [{name: a, resources: {limits: {cpu: 1m}}}]", (2, 1000, 0, 999)),
            ("containers: [{name: a, resources: {requests: {cpu: 300, memory: 2Gi}}}]", (262_144, 0, 0, 3)),
            ("containers: [{name: a, resources: {limits: {cpu: 500m}, requests: {cpu: 250m, memory: 250Mi}}}]", (256, 50_000, 0, 750)),
            ("{initContainers: [{name: s, restartPolicy: Always}], containers: [{name: a, resources: {requests: {memory: 100Mi}}}]}", (2, 0, 0, 900)),
            ("{resources: {requests: {memory: 300Mi}, limits: {cpu: 1, memory: 400Mi}},
               containers: [{name: a}, {name: b, resources: {requests: {memory: 100Mi}}}]}", (1024, 100_000, 400 * MIB, 900)),
        ] {
            let pod = test_pod(spec);
            let got = policy().container(&pod, &pod.containers()[0], false);
            let got = (got.cpu_shares, got.cpu_quota, got.memory_limit_in_bytes, got.oom_score_adj);
            assert_eq!(got, expected, "{spec}");
        }
    }

    #[test]
    #[rustfmt::skip]
    fn the_pods_shares_quota_and_memory() {
        for (spec, expected) in [
            ("{overhead: {cpu: 1, memory: 1Mi}, containers: [{name: a}]}", (2, -1, -1)),
            ("{overhead: {cpu: 1, memory: 1Mi}, containers: [LIMITED]}", (1536, 150_000, 5 * MIB)),
            ("containers: [LIMITED, LIMITED]", (1024, 100_000, 8 * MIB)),
            ("containers: [LIMITED, {name: b}]", (512, -1, -1)),
            ("{initContainers: [{name: i}], containers: [LIMITED]}", (512, -1, -1)),
            ("{ephemeralContainers: [{name: e}], containers: [LIMITED]}", (512, 50_000, 4 * MIB)),
            ("{initContainers: [{name: i, resources: {limits: {cpu: 2, memory: 1Mi}}}], containers: [LIMITED]}", (2048, 200_000, 4 * MIB)),
            ("{resources: {limits: {memory: 9Mi}}, containers: [LIMITED, {name: b}]}", (512, -1, 9 * MIB)),
        ] {
            let spec = spec.replace("LIMITED", "{name: a, resources: {limits: {cpu: 500m, memory: 4Mi}}}");
            let got = policy().pod(&test_pod(&spec), false);
            let values = (got.cpu_shares.unwrap(), got.cpu_quota.unwrap().micros, got.memory.unwrap());
            assert_eq!((values, got.pids), (expected, Some(50)), "{spec}");
        }
    }

    #[test]
    fn there_is_no_quota_with_exclusive_cpus_or_when_quotas_are_off() {
        let pod = test_pod("containers: [{name: a, resources: {limits: {cpu: 1, memory: 1Mi}}}]");
        let off = Policy { enforces_cpu_limits: false, ..policy() };
        for (policy, exclusive, of_container) in [(policy(), true, NO_LIMIT), (off, false, 0)] {
            assert_eq!(policy.pod(&pod, exclusive).cpu_quota.unwrap().micros, NO_LIMIT);
            assert_eq!(
                policy.container(&pod, &pod.containers()[0], exclusive).cpu_quota,
                of_container
            );
        }
    }

    #[test]
    fn huge_pages_that_were_not_asked_for_are_denied() {
        let pod = test_pod("containers: [{name: a, resources: {limits: {hugepages-2Mi: 4Mi}}}]");
        let expected = [("64KB".to_owned(), 0), ("2MB".into(), 4 << 20), ("1GB".into(), 0)];
        assert_eq!(policy().pod(&pod, false).huge_pages, expected);
        let of_container = policy().container(&pod, &pod.containers()[0], false).hugepage_limits;
        assert_eq!(
            Vec::from_iter(of_container.into_iter().map(|it| (it.page_size, it.limit))),
            expected
        );
    }
}
