//! What an agent can choose about eviction.

use std::time::Duration;

use super::threshold::{Signal, Threshold, ThresholdValue};
use crate::spec::Quantity;

/// The settings of [`EvictionManager`](super::EvictionManager), with the defaults of
/// `KubeletConfiguration`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EvictionSettings {
    /// `evictionHard`, `evictionSoft`, and their grace periods and minimum reclaims.
    pub thresholds: Vec<Threshold>,
    /// How long a pressure condition outlasts its cause.
    pub pressure_transition_period: Duration,
    /// The most time that a pod gets to stop at a soft threshold.
    pub max_pod_grace_period: Duration,
    /// Whether `ephemeral-storage` limits and `sizeLimit` are enforced.
    pub local_storage_capacity_isolation: bool,
    /// How often the `emptyDir` volumes of pods with such limits are measured.
    pub volume_stats_agg_period: Duration,
    /// How long an image is kept after a pod asked for it, however full the disk. `None` keeps all.
    pub image_minimum_gc_age: Option<Duration>,
}

impl Default for EvictionSettings {
    fn default() -> Self {
        Self {
            // The kubelet's `DefaultEvictionHard`.
            thresholds: vec![
                Threshold::hard(
                    Signal::MemoryAvailable,
                    ThresholdValue::Quantity(Quantity::from_units(100 << 20)),
                ),
                Threshold::hard(Signal::NodeFsAvailable, ThresholdValue::Percent(10.0)),
                Threshold::hard(Signal::NodeFsInodesFree, ThresholdValue::Percent(5.0)),
                Threshold::hard(Signal::ImageFsAvailable, ThresholdValue::Percent(15.0)),
                Threshold::hard(Signal::ImageFsInodesFree, ThresholdValue::Percent(5.0)),
            ],
            pressure_transition_period: Duration::from_secs(300),
            max_pod_grace_period: Duration::ZERO,
            local_storage_capacity_isolation: true,
            volume_stats_agg_period: Duration::from_secs(60),
            image_minimum_gc_age: Some(Duration::from_secs(120)),
        }
    }
}
