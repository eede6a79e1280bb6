//! The settings of the resource managers: cgroups, CPUs, eviction and node shutdown.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use cri_api::v1::CgroupDriver;
use pod_runtime::Builder;
use pod_runtime::manager::{
    CgroupSettings, CpuManager, CpuSet, EvictionManager, EvictionSettings, NodeShutdown,
    ReservedCpus, Signal, Threshold, ThresholdValue,
};
use pod_runtime::spec::{Quantity, Resources};
use serde::Deserialize;

use super::scalar::{GoDuration, Parsed};

/// The kubelet's `KubeletOOMScoreAdj`.
const OWN_OOM_SCORE: i16 = -999;

/// As in Go, an empty string or a duration of zero asks for the default.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Settings {
    #[serde(rename = "cgroupsPerQOS")]
    cgroups_per_qos: Option<bool>,
    cgroup_root: String,
    cgroup_driver: String,
    kube_reserved: BTreeMap<String, Parsed<Quantity>>,
    system_reserved: BTreeMap<String, Parsed<Quantity>>,
    kube_reserved_cgroup: String,
    system_reserved_cgroup: String,
    enforce_node_allocatable: Option<Vec<String>>,
    pod_pids_limit: i64,
    #[serde(rename = "cpuCFSQuota")]
    cpu_cfs_quota: Option<bool>,
    #[serde(rename = "cpuCFSQuotaPeriod")]
    cpu_cfs_quota_period: Parsed<GoDuration>,
    #[serde(rename = "singleProcessOOMKill")]
    single_process_oom_kill: bool,
    oom_score_adj: Option<i16>,

    cpu_manager_policy: String,
    cpu_manager_policy_options: BTreeMap<String, Parsed<bool>>,
    #[serde(rename = "reservedSystemCPUs")]
    reserved_system_cpus: Parsed<CpuSet>,

    eviction_hard: Option<BTreeMap<String, Parsed<ThresholdValue>>>,
    merge_default_eviction_settings: bool,
    eviction_soft: BTreeMap<String, Parsed<ThresholdValue>>,
    eviction_soft_grace_period: BTreeMap<String, Parsed<GoDuration>>,
    eviction_minimum_reclaim: BTreeMap<String, Parsed<ThresholdValue>>,
    eviction_pressure_transition_period: Parsed<GoDuration>,
    eviction_max_pod_grace_period: i64,
    local_storage_capacity_isolation: Option<bool>,
    volume_stats_agg_period: Parsed<GoDuration>,

    shutdown_grace_period: Parsed<GoDuration>,
    shutdown_grace_period_critical_pods: Parsed<GoDuration>,
    shutdown_grace_period_by_pod_priority: Vec<PriorityPeriod>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct PriorityPeriod {
    priority: i32,
    shutdown_grace_period_seconds: u32,
}

impl Settings {
    /// The settings of an agent with no `--config`, which may run beside a kubelet. A kubelet kills
    /// the pods in `kubepods` that it does not know, so this agent's cgroups go under another root.
    pub fn beside_a_kubelet() -> Self {
        Self { cgroup_root: "/node_agent".into(), ..Self::default() }
    }

    /// Fails, with the field's name, on what the types alone do not catch.
    pub fn validate(&self) -> Result<()> {
        self.cgroups()?;
        self.cpu_manager()?;
        self.eviction()?;
        self.shutdown()?;
        let is_in_range = self.oom_score_adj.is_none_or(|score| (-1000..=1000).contains(&score));
        ensure!(is_in_range, "oomScoreAdj: must be from -1000 to 1000");
        Ok(())
    }

    /// Adds the managers. `image_min_age` is `None` if every image is to be kept.
    pub fn apply(&self, builder: Builder, image_min_age: Option<Duration>) -> Result<Builder> {
        let score = self.oom_score_adj.unwrap_or(OWN_OOM_SCORE);
        if let Err(error) = std::fs::write("/proc/self/oom_score_adj", score.to_string()) {
            tracing::debug!(%error, "cannot set the agent's own OOM score");
        }
        let mut eviction = self.eviction()?;
        eviction.image_minimum_gc_age = image_min_age;
        let mut builder = builder.cgroups(self.cgroups()?).manager(EvictionManager::new(eviction));
        if let Some(cpus) = self.cpu_manager()? {
            builder = builder.manager(cpus);
        }
        if let Some(shutdown) = self.shutdown()? {
            builder = builder.manager(shutdown);
        }
        Ok(builder)
    }

    /// `kubeReserved` and `systemReserved`. `reservedSystemCPUs` replaces the CPU in both.
    fn reservations(&self) -> Result<[Resources; 2]> {
        let read = |field: &str, list: &BTreeMap<String, Parsed<Quantity>>| {
            let mut amounts = Resources::default();
            for (name, amount) in list {
                let is_known = matches!(&**name, "cpu" | "memory" | "ephemeral-storage" | "pid");
                ensure!(is_known, "{field}: {name} cannot be reserved");
                if name != "cpu" || self.reserved_system_cpus.0.is_empty() {
                    amounts.set(name, amount.0);
                }
            }
            Ok(amounts)
        };
        let mut system = read("systemReserved", &self.system_reserved)?;
        if !self.reserved_system_cpus.0.is_empty() {
            system.set("cpu", Quantity::from_units(self.reserved_system_cpus.0.len() as u64));
        }
        Ok([read("kubeReserved", &self.kube_reserved)?, system])
    }

    fn cgroups(&self) -> Result<CgroupSettings> {
        let mut cgroups = CgroupSettings::default();
        cgroups.cgroups_per_qos = self.cgroups_per_qos.unwrap_or(true);
        ensure!(!self.cgroup_root.contains(".."), "cgroupRoot: must not contain `..`");
        cgroups.cgroup_root.clone_from(&self.cgroup_root);
        cgroups.cgroup_driver = match &*self.cgroup_driver {
            "" => None,
            "cgroupfs" => Some(CgroupDriver::Cgroupfs),
            "systemd" => Some(CgroupDriver::Systemd),
            other => bail!("cgroupDriver: must be cgroupfs or systemd, not {other:?}"),
        };
        let [kube, system] = self.reservations()?;
        cgroups.reserved.add(&kube);
        cgroups.reserved.add(&system);
        cgroups.enforce_node_allocatable = self.enforce_node_allocatable.is_none();
        for word in self.enforce_node_allocatable.iter().flatten() {
            let stem = word.strip_suffix("-compressible");
            let (field, cgroup, amounts) = match stem.unwrap_or(word) {
                "kube-reserved" => ("kubeReservedCgroup", &self.kube_reserved_cgroup, &kube),
                "system-reserved" => {
                    ("systemReservedCgroup", &self.system_reserved_cgroup, &system)
                }
                _ if word == "none" || word == "pods" => {
                    cgroups.enforce_node_allocatable |= word == "pods";
                    continue;
                }
                _ => bail!("enforceNodeAllocatable: {word:?} is not known"),
            };
            ensure!(!cgroup.is_empty(), "{field}: is needed to enforce {word}");
            let mut enforced = Resources::default();
            let kept = amounts.iter().filter(|(name, _)| stem.is_none() || *name == "cpu");
            kept.for_each(|(name, amount)| enforced.set(name, amount));
            cgroups.reserved_cgroups.push((cgroup.clone(), enforced));
        }
        let pids = Some(self.pod_pids_limit).filter(|limit| *limit > 0);
        // The kernel's `PID_MAX_LIMIT`, above which it refuses the value.
        cgroups.pod_pids_limit = pids.map(|limit| limit.min(1 << 22) as u32);
        cgroups.cpu_cfs_quota = self.cpu_cfs_quota.unwrap_or(true);
        cgroups.cpu_cfs_quota_period = self.cpu_cfs_quota_period.0.or(cgroups.cpu_cfs_quota_period);
        let periods = Duration::from_millis(1)..=Duration::from_secs(1);
        ensure!(
            periods.contains(&cgroups.cpu_cfs_quota_period),
            "cpuCFSQuotaPeriod: must be from 1ms to 1s"
        );
        cgroups.single_process_oom_kill = self.single_process_oom_kill;
        Ok(cgroups)
    }

    fn cpu_manager(&self) -> Result<Option<CpuManager>> {
        match &*self.cpu_manager_policy {
            "" | "none" => return Ok(None),
            "static" => {}
            other => bail!("cpuManagerPolicy: must be none or static, not {other:?}"),
        }
        let millis = self.cgroups()?.reserved.cpu_millis().unsigned_abs();
        ensure!(
            millis > 0,
            "cpuManagerPolicy: static needs reservedSystemCPUs, or cpu in kubeReserved or systemReserved"
        );
        let mut manager = CpuManager::static_policy(match &self.reserved_system_cpus.0 {
            none if none.is_empty() => ReservedCpus::Count(millis.div_ceil(1000) as usize),
            listed => ReservedCpus::Listed(listed.clone()),
        });
        for (option, &Parsed(is_on)) in &self.cpu_manager_policy_options {
            manager = match &**option {
                "full-pcpus-only" => manager.full_pcpus_only(is_on),
                "strict-cpu-reservation" => manager.strict_cpu_reservation(is_on),
                _ if !is_on => manager,
                _ => bail!("cpuManagerPolicyOptions: {option} is not supported"),
            };
        }
        Ok(Some(manager))
    }

    fn eviction(&self) -> Result<EvictionSettings> {
        let mut eviction = EvictionSettings::default();
        let thresholds = &mut eviction.thresholds;
        if let Some(hard) = &self.eviction_hard {
            let hard = by_signal("evictionHard", hard)?;
            let merges = self.merge_default_eviction_settings;
            thresholds.retain(|default| merges && !hard.contains_key(&default.signal));
            thresholds
                .extend(hard.into_iter().map(|(signal, amount)| Threshold::hard(signal, amount)));
        }
        let periods = by_signal("evictionSoftGracePeriod", &self.eviction_soft_grace_period)?;
        for (signal, amount) in by_signal("evictionSoft", &self.eviction_soft)? {
            let period = periods.get(&signal);
            let period =
                period.with_context(|| format!("evictionSoftGracePeriod: {signal} is missing"))?;
            thresholds.push(Threshold::soft(signal, amount, period.0));
        }
        // To the kubelet, 0% and 100% both disable a threshold.
        thresholds.retain(|it| {
            ![ThresholdValue::Percent(0.0), ThresholdValue::Percent(100.0)].contains(&it.amount)
        });
        let reclaims = by_signal("evictionMinimumReclaim", &self.eviction_minimum_reclaim)?;
        for threshold in thresholds {
            threshold.minimum_reclaim = reclaims.get(&threshold.signal).copied();
        }
        eviction.pressure_transition_period =
            self.eviction_pressure_transition_period.0.or(eviction.pressure_transition_period);
        // A negative number leaves each pod its own grace period.
        let max_grace = u64::try_from(self.eviction_max_pod_grace_period);
        eviction.max_pod_grace_period = max_grace.map_or(Duration::MAX, Duration::from_secs);
        eviction.local_storage_capacity_isolation =
            self.local_storage_capacity_isolation.unwrap_or(true);
        eviction.volume_stats_agg_period =
            self.volume_stats_agg_period.0.or(eviction.volume_stats_agg_period);
        Ok(eviction)
    }

    fn shutdown(&self) -> Result<Option<NodeShutdown>> {
        let Parsed(GoDuration(total)) = self.shutdown_grace_period;
        let Parsed(GoDuration(critical)) = self.shutdown_grace_period_critical_pods;
        ensure!(
            critical <= total,
            "shutdownGracePeriodCriticalPods: is longer than shutdownGracePeriod"
        );
        let by_priority = &self.shutdown_grace_period_by_pod_priority;
        if by_priority.is_empty() {
            return Ok((!total.is_zero()).then(|| NodeShutdown::new(total, critical)));
        }
        ensure!(
            total.is_zero(),
            "shutdownGracePeriodByPodPriority: cannot be given with shutdownGracePeriod"
        );
        let period = |it: &PriorityPeriod| {
            (it.priority, Duration::from_secs(it.shutdown_grace_period_seconds.into()))
        };
        Ok(Some(NodeShutdown::by_priority(by_priority.iter().map(period))))
    }
}

/// The kubelet accepts `containerfs` signals, and uses those of `nodefs` or `imagefs` in their
/// place.
fn by_signal<T: Copy>(
    field: &str,
    map: &BTreeMap<String, Parsed<T>>,
) -> Result<BTreeMap<Signal, T>> {
    let used = map.iter().filter(|(name, _)| {
        !matches!(&***name, "containerfs.available" | "containerfs.inodesFree")
    });
    used.map(|(name, value)| {
        Ok((name.parse().with_context(|| format!("{field}: {name}"))?, value.0))
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(yaml: &str) -> Result<Settings> {
        let value: serde_json::Value = serde_saphyr::from_str(yaml)?;
        let settings: Settings = serde_path_to_error::deserialize(value)?;
        settings.validate().map(|()| settings)
    }

    #[test]
    fn a_bad_setting_is_named() {
        for yaml in [
            "cgroupDriver: system",
            "cgroupRoot: /a/../b",
            "kubeReserved: {memory: 1GB}",
            "systemReserved: {gpu: 1}",
            "enforceNodeAllocatable: [pod]",
            "kubeReservedCgroup: ''\nenforceNodeAllocatable: [kube-reserved]",
            "cpuCFSQuotaPeriod: 2s",
            "oomScoreAdj: -1001",
            "cpuManagerPolicy: static",
            "cpuManagerPolicyOptions: {align-by-socket: 'true'}\ncpuManagerPolicy: static\nreservedSystemCPUs: 0",
            "reservedSystemCPUs: 3-1",
            "evictionHard: {memory.free: 1Gi}",
            "evictionHard: {memory.available: 110%}",
            "evictionSoftGracePeriod: {}\nevictionSoft: {memory.available: 1Gi}",
            "evictionPressureTransitionPeriod: -5s",
            "shutdownGracePeriodCriticalPods: 10s",
        ] {
            let error = format!("{:#}", read(yaml).unwrap_err());
            assert!(error.starts_with(yaml.split(':').next().unwrap()), "{yaml}: {error}");
        }
    }

    #[test]
    fn given_thresholds_replace_the_defaults_unless_they_are_merged() {
        let signals = |yaml| {
            let thresholds = read(yaml).unwrap().eviction().unwrap().thresholds;
            Vec::from_iter(thresholds.iter().map(|it| it.signal.to_string())).join(" ")
        };
        assert_eq!(
            signals("evictionHard: {pid.available: 100, nodefs.available: 0%}"),
            "pid.available"
        );
        assert_eq!(signals("evictionHard: {}"), "");
        assert_eq!(
            signals("{evictionHard: {nodefs.available: 100%}, mergeDefaultEvictionSettings: true}"),
            "memory.available nodefs.inodesFree imagefs.available imagefs.inodesFree"
        );
    }

    #[test]
    fn the_zeroes_that_kubeadm_writes_mean_the_defaults() {
        let settings =
            read("{evictionPressureTransitionPeriod: 0s, shutdownGracePeriod: 0s}").unwrap();
        assert_eq!(settings.eviction().unwrap().pressure_transition_period.as_secs(), 300);
        assert!(settings.shutdown().unwrap().is_none());
    }

    #[test]
    fn reserved_cpus_replace_the_amounts_of_cpu() {
        let yaml = "{reservedSystemCPUs: '0,2', kubeReserved: {cpu: 3, memory: 1Ki}, systemReserved: {memory: 1Ki}}";
        let reserved = read(yaml).unwrap().cgroups().unwrap().reserved;
        assert_eq!((reserved.cpu_millis(), reserved.memory()), (2000, 2048));
    }
}
