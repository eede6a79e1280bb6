//! The volumes that their plugins measure: claims, shares and inline CSI volumes.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::convert::now;
use super::exposition::{Exposition, Labels};
use super::summary::{FsStats, PvcReference, VolumeStats};
use crate::pods::Pods;
use crate::spec::PodExt;
use crate::volume_usage::VolumeUsage;

/// The kubelet's `volumeStatsAggPeriod`.
const AGE: Duration = Duration::from_secs(60);

/// The latest stats, by pod.
#[derive(Default)]
pub(super) struct Volumes(Mutex<HashMap<String, (Instant, Vec<VolumeStats>)>>);

impl Volumes {
    /// Pods are measured side by side, so that a driver that hangs costs its timeout only once.
    pub(super) async fn measure(&self, pods: &Pods) -> HashMap<String, Vec<VolumeStats>> {
        let mut known = self.0.lock().await;
        let listed = pods.list();
        known.retain(|uid, (measured, _)| {
            measured.elapsed() < AGE && listed.iter().any(|(pod, _)| pod.uid() == uid)
        });
        let mut readings = Vec::new();
        for (pod, _) in listed {
            if !known.contains_key(pod.uid()) {
                readings.push(async move { (pods.volume_usage(pod.uid()).await, pod) });
            }
        }
        for (usage, pod) in join_all(readings).await {
            // A pod whose volumes are not set up yet is asked again next time.
            if !usage.is_empty() {
                let stats = usage.into_iter().filter_map(|it| stats(it, pod.namespace()));
                known.insert(pod.uid().into(), (Instant::now(), stats.collect()));
            }
        }
        known.iter().map(|(uid, (_, stats))| (uid.clone(), stats.clone())).collect()
    }
}

fn stats(usage: VolumeUsage, namespace: &str) -> Option<VolumeStats> {
    let VolumeUsage { name, claim, bytes, inodes } = usage;
    let fs = FsStats {
        time: now(),
        available_bytes: bytes.map(|it| it.available),
        capacity_bytes: bytes.map(|it| it.total),
        used_bytes: bytes.map(|it| it.used),
        inodes_free: inodes.map(|it| it.available),
        inodes: inodes.map(|it| it.total),
        inodes_used: inodes.map(|it| it.used),
    };
    let pvc_ref = claim.map(|name| PvcReference { name, namespace: namespace.into() });
    bytes.or(inodes).map(|_| VolumeStats { name, fs, pvc_ref })
}

/// A claim that several pods use is listed once.
pub(super) fn series<'a>(volumes: impl Iterator<Item = &'a VolumeStats>) -> String {
    let claims = volumes.filter_map(|volume| {
        let claim = volume.pvc_ref.as_ref()?;
        Some(((&claim.namespace, &claim.name), &volume.fs))
    });
    let mut text = Exposition::default();
    for ((namespace, name), fs) in BTreeMap::from_iter(claims) {
        let labels =
            Labels::default().with("namespace", namespace).with("persistentvolumeclaim", name);
        for (metric, value) in [
            ("kubelet_volume_stats_available_bytes", fs.available_bytes),
            ("kubelet_volume_stats_capacity_bytes", fs.capacity_bytes),
            ("kubelet_volume_stats_used_bytes", fs.used_bytes),
            ("kubelet_volume_stats_inodes_free", fs.inodes_free),
            ("kubelet_volume_stats_inodes", fs.inodes),
            ("kubelet_volume_stats_inodes_used", fs.inodes_used),
        ] {
            text.add(metric, &labels, value.map(|value| value as f64), &None);
        }
    }
    text.finish()
}
