//! What the node and its pods use, in the three forms that the kubelet serves.
//!
//! Nothing is gathered until a method of [`Stats`] is called.

mod convert;
mod disk;
mod exposition;
mod kernel;
mod sample;
mod series;
mod summary;
mod volumes;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use self::disk::DirUsage;
use self::sample::Sample;
pub use self::summary::*;
use self::volumes::Volumes;
use crate::error::Error;
use crate::pods::Pods;
use crate::spec::PodExt;
use crate::util::unblock;

/// Callers within this time share a sample, so that many scrapers cost no more than one.
const SAMPLE_AGE: Duration = Duration::from_secs(1);
/// The kubelet's `volumeStatsAggPeriod`.
const DIR_USAGE_AGE: Duration = Duration::from_secs(60);

/// Measures a node on request. Keep one, since CPU rates are worked out between two calls.
pub struct Stats {
    pods: Pods,
    latest: Mutex<Option<(Instant, Arc<Sample>)>>,
    /// By pod UID. It has a lock of its own, so that a long walk does not delay a request for CPU
    /// and memory.
    dir_usage: Mutex<HashMap<String, (Instant, DirUsage)>>,
    volumes: Volumes,
}

impl Stats {
    /// Measures the node and these pods.
    pub fn new(pods: Pods) -> Self {
        Self {
            pods,
            latest: Mutex::default(),
            dir_usage: Mutex::default(),
            volumes: Volumes::default(),
        }
    }

    /// Everything in `/stats/summary`. The stats of volumes and logs may be a minute old.
    ///
    /// # Errors
    ///
    /// The runtime does not list its containers' stats. The same goes for the other methods.
    pub async fn summary(&self) -> Result<Summary, Error> {
        let sample = self.sample().await?;
        let mut summary = summarize(&sample);
        let runtime = self.pods.client().image_fs_info().await.ok();
        let root = self.pods.host().root.clone();
        (summary.node.fs, summary.node.runtime) = unblock(move || {
            let runtime = runtime.map(|info| {
                let image_fs = info.image_filesystems.first().map(disk::reported);
                let container_fs = info.container_filesystems.first().map(disk::reported);
                RuntimeStats { container_fs: container_fs.or(image_fs.clone()), image_fs }
            });
            (disk::file_system(&root), runtime)
        })
        .await;

        let mut volumes = self.volumes.measure(&self.pods).await;
        let mut dir_usage = self.dir_usage.lock().await;
        dir_usage.retain(|_, (measured, _)| measured.elapsed() < DIR_USAGE_AGE);
        for (pod, stats) in sample.pods.iter().zip(&mut summary.pods) {
            let uid = pod.pod.uid();
            if !dir_usage.contains_key(uid) {
                let host = self.pods.host.clone();
                let pod = pod.pod.clone();
                let measured = unblock(move || DirUsage::measure(&host, &pod)).await;
                dir_usage.insert(uid.into(), (Instant::now(), measured));
            }
            dir_usage[uid].1.add_to(stats, summary.node.fs.as_ref());
            stats.volume.extend(volumes.remove(uid).unwrap_or_default());
        }
        Ok(summary)
    }

    /// The summary without the stats that take a walk of the disk.
    pub async fn cpu_and_memory(&self) -> Result<Summary, Error> {
        Ok(summarize(&*self.sample().await?))
    }

    /// The text of `/metrics/resource`, which metrics-server reads.
    pub async fn resource_metrics(&self) -> Result<String, Error> {
        Ok(series::resource(&*self.sample().await?))
    }

    /// The text of `/metrics/cadvisor`, which dashboards read.
    pub async fn cadvisor_metrics(&self) -> Result<String, Error> {
        Ok(series::cadvisor(&*self.sample().await?, self.pods.host().capacity))
    }

    /// The `kubelet_volume_stats_*` series of `/metrics`, for each claim. They may be a minute old.
    pub async fn volume_metrics(&self) -> String {
        volumes::series(self.volumes.measure(&self.pods).await.values().flatten())
    }

    async fn sample(&self) -> Result<Arc<Sample>, Error> {
        let mut latest = self.latest.lock().await;
        if let Some((taken, sample)) = &*latest
            && taken.elapsed() < SAMPLE_AGE
        {
            return Ok(sample.clone());
        }
        let earlier = latest.as_ref().map(|(_, sample)| &**sample);
        let sample = Arc::new(Sample::take(&self.pods, earlier).await?);
        *latest = Some((Instant::now(), sample.clone()));
        Ok(sample)
    }
}

fn summarize(sample: &Sample) -> Summary {
    let pods = sample.pods.iter().map(|pod| PodStats {
        containers: pod.containers.iter().map(|container| container.stats.clone()).collect(),
        ..pod.stats.clone()
    });
    Summary { node: sample.node.clone(), pods: pods.collect() }
}

impl fmt::Debug for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stats").finish_non_exhaustive()
    }
}
