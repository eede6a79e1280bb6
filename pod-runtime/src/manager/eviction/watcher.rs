//! The loops that watch memory, disks and PIDs, and pods' own disk limits.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tokio::time::{Instant, sleep};

use super::measure::Meter;
use super::memory_monitor::{MIN_POLL_INTERVAL, MONITORING_PERIOD, MemoryMonitor};
use super::policy::{Storage, exceeded_limit, has_storage_limits};
use super::reclaim::{Victim, evict_one, evictable, remove_dead_containers};
use super::settings::EvictionSettings;
use super::threshold::{Pressure, Signal, Threshold};
use super::tracker::{Breach, Readings, Tracker};
use crate::node_status::NodeStatus;
use crate::pods::Pods;
use crate::reason::{Failure, Reason};
use crate::spec::{PodExt, Quantity, Resources};
use crate::status::now;
use crate::util::lock;

pub(super) const NAME: &str = "eviction";
const MEMORY: &[Pressure] = &[Pressure::Memory];
const DISK_AND_PID: &[Pressure] = &[Pressure::Disk, Pressure::Pid];
/// The pause under pressure. It also gives a runtime time to free what it was told to remove.
const RECHECK: Duration = Duration::from_secs(1);

pub(super) struct Watcher {
    settings: EvictionSettings,
    meter: Meter,
    /// The hard thresholds, which pods cannot request.
    reserved: Resources,
    /// Whether each holds, and since when.
    conditions: Mutex<BTreeMap<Pressure, (bool, Time)>>,
}

impl Watcher {
    /// Measures once before it returns, so that the first pods are not admitted to a node that is
    /// already under pressure.
    pub(super) async fn new(pods: &Pods, mut settings: EvictionSettings) -> Result<Self> {
        let node = pods.node_status();
        let mut reserved = Resources::default();
        for threshold in settings.thresholds.clone().into_iter().filter(Threshold::is_hard) {
            let signal = threshold.signal;
            if matches!(signal, Signal::MemoryAvailable | Signal::NodeFsAvailable) {
                let name = signal.resource();
                let amount = threshold.amount.of(node.capacity.get(name).units().unsigned_abs());
                let amount = Quantity::from_units(amount);
                let left = node.allocatable().get(name);
                ensure!(amount <= left, "evictionHard: {signal} is more than the node's {left}");
                reserved.set(name, amount);
            }
            // The kubelet's `addAllocatableThresholds`: pods must not reach their common limit
            // either.
            if signal == Signal::MemoryAvailable {
                let signal = Signal::AllocatableMemoryAvailable;
                settings.thresholds.push(Threshold { signal, ..threshold });
            }
        }
        let meter = Meter::new(pods.clone());
        let watcher = Self { settings, meter, reserved, conditions: Mutex::default() };
        let mut readings = watcher.meter.memory().await;
        readings.extend(watcher.meter.disks_and_pids().await);
        watcher.observe(&mut watcher.tracker(&Pressure::ALL), &Pressure::ALL, &readings);
        Ok(watcher)
    }

    pub(super) fn pressures(&self) -> Vec<Pressure> {
        lock(&self.conditions).iter().filter(|(_, (holds, _))| *holds).map(|(it, _)| *it).collect()
    }

    pub(super) async fn watch_memory(self: Arc<Self>) {
        let mut tracker = self.tracker(MEMORY);
        let mut monitor = MemoryMonitor::new(self.meter.pods.clone()).await;
        let mut victim = None;
        loop {
            let readings = self.meter.memory().await;
            if let Some(breach) = self.observe(&mut tracker, MEMORY, &readings)
                && (self.must_wait(&victim, &breach) || self.evict(&breach, &mut victim).await)
            {
                sleep(MIN_POLL_INTERVAL).await;
                continue;
            }
            let headroom = |signal: &Signal| Some((*signal, tracker.headroom(*signal, &readings)?));
            let headrooms = Vec::from_iter(readings.keys().filter_map(headroom));
            let limit = if tracker.has(Pressure::Memory) { RECHECK } else { MONITORING_PERIOD };
            monitor.wait(&headrooms, limit).await;
        }
    }

    pub(super) async fn watch_disks_and_pids(self: Arc<Self>) {
        let mut tracker = self.tracker(DISK_AND_PID);
        let mut victim = None;
        let mut has_reclaimed = false;
        loop {
            let readings = self.meter.disks_and_pids().await;
            let is_busy = match self.observe(&mut tracker, DISK_AND_PID, &readings) {
                None => false,
                Some(breach) if self.must_wait(&victim, &breach) => true,
                // First remove dead containers and unused images. A pod is evicted only if the next
                // measurement shows that this was not enough.
                Some(breach)
                    if breach.threshold.signal.pressure() == Pressure::Disk && !has_reclaimed =>
                {
                    self.reclaim(&breach).await;
                    has_reclaimed = true;
                    sleep(RECHECK).await;
                    continue;
                }
                Some(breach) => self.evict(&breach, &mut victim).await,
            };
            has_reclaimed = false;
            sleep(if is_busy { RECHECK } else { MONITORING_PERIOD }).await;
        }
    }

    /// Only pods that have a limit are measured.
    pub(super) async fn watch_storage_limits(self: Arc<Self>) {
        let pods = &self.meter.pods;
        let volume_period = self.settings.volume_stats_agg_period;
        let mut measured = HashMap::<String, (Option<Instant>, Storage)>::new();
        loop {
            sleep(volume_period.clamp(RECHECK, MONITORING_PERIOD)).await;
            let mut limited = evictable(pods, None);
            limited.retain(|pod| has_storage_limits(pod));
            measured.retain(|uid, _| limited.iter().any(|pod| pod.uid() == uid));
            for pod in limited {
                let (walked, storage) = measured.entry(pod.uid().into()).or_default();
                if walked.is_none_or(|at| at.elapsed() >= volume_period) {
                    *walked = Some(Instant::now());
                    self.meter.measure_volumes(&pod, storage).await;
                }
                self.meter.measure_containers(&pod, storage).await;
                if let Some(message) = exceeded_limit(&pod, storage) {
                    tracing::warn!(pod = pod.full_name(), "evicting: {message}");
                    let why = Failure::new(Reason::Evicted, message);
                    drop(pods.evict(&pod.uid().into(), why, Some(Duration::ZERO)));
                }
            }
            if let Err(error) = remove_dead_containers(pods, false).await {
                tracing::warn!("cannot remove an evicted pod's containers: {error:#}");
            }
        }
    }

    fn tracker(&self, pressures: &[Pressure]) -> Tracker {
        let thresholds = self.settings.thresholds.iter().copied();
        let own = thresholds.filter(|it| pressures.contains(&it.signal.pressure()));
        Tracker::new(own, self.settings.pressure_transition_period)
    }

    /// Updates the tracker with the readings, and reports any of these conditions that has changed.
    fn observe(
        &self,
        tracker: &mut Tracker,
        pressures: &[Pressure],
        readings: &Readings,
    ) -> Option<Breach> {
        let breach = tracker.observe(Instant::now(), readings);
        let mut conditions = lock(&self.conditions);
        let mut has_changed = false;
        for &pressure in pressures {
            let holds = tracker.has(pressure);
            if conditions.get(&pressure).map(|(held, _)| *held) != Some(holds) {
                if holds {
                    tracing::warn!("the node has {}", pressure.condition());
                }
                conditions.insert(pressure, (holds, now()));
                has_changed = true;
            }
        }
        if has_changed {
            let conditions = conditions.iter().map(|(pressure, (holds, since))| NodeCondition {
                type_: pressure.condition().into(),
                status: if *holds { "True" } else { "False" }.into(),
                reason: Some(pressure.reason(*holds).into()),
                message: Some(format!(
                    "an eviction threshold is {}met",
                    if *holds { "" } else { "not " }
                )),
                last_transition_time: Some(since.clone()),
                last_heartbeat_time: Some(now()),
            });
            let reserved = self.reserved.clone();
            let status =
                NodeStatus { reserved, conditions: conditions.collect(), ..NodeStatus::default() };
            self.meter.pods.report_node_status(NAME, status);
        }
        breach
    }

    fn must_wait(&self, victim: &Option<Victim>, breach: &Breach) -> bool {
        victim.as_ref().is_some_and(|victim| victim.is_pending(breach, &self.meter.pods))
    }

    /// Returns whether there was a pod to evict.
    async fn evict(&self, breach: &Breach, victim: &mut Option<Victim>) -> bool {
        *victim =
            evict_one(&self.meter, breach, self.settings.max_pod_grace_period, victim.as_ref())
                .await;
        victim.is_some()
    }

    /// The kubelet's `reclaimNodeLevelResources`. Dead containers go first, since each keeps its
    /// image in use.
    async fn reclaim(&self, breach: &Breach) {
        let pods = &self.meter.pods;
        let signal = breach.threshold.signal;
        if let Err(error) = remove_dead_containers(pods, true).await {
            tracing::warn!("cannot remove dead containers: {error:#}");
        }
        let images_count = signal.is_of_images() || !self.meter.has_dedicated_image_fs().await;
        if let Some(min_idle) = self.settings.image_minimum_gc_age.filter(|_| images_count) {
            // Remove every unused image, as the kubelet does. An image's size includes layers that
            // others share, so it does not tell how much its removal frees.
            if let Err(error) = pods.reclaim_images(u64::MAX, min_idle).await {
                tracing::warn!("{:#}", anyhow::Error::from(error));
            }
        }
    }
}
