//! How a volume plugin reports the usage of its volumes.

use cri_api::async_trait;

/// Measures volumes that lie outside the pod's directory. See
/// [`Startup::add_volume_meter`](crate::Startup::add_volume_meter).
#[async_trait]
pub trait VolumeMeter: Send + Sync {
    /// The volumes of one pod. A report waits for this, so give up within a few seconds.
    async fn measure(&self, uid: &str) -> Vec<VolumeUsage>;
}

/// How full one volume is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct VolumeUsage {
    /// Its name in the pod's spec.
    pub name: String,
    /// The name of its claim, if it has one.
    pub claim: Option<String>,
    /// Its bytes, if they could be measured.
    pub bytes: Option<Space>,
    /// Its inodes, if they could be measured.
    pub inodes: Option<Space>,
}

/// Counts of bytes or inodes. Part of the total may be neither used nor available.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Space {
    /// All that the volume has.
    pub total: u64,
    /// What is taken.
    pub used: u64,
    /// What a pod can still take.
    pub available: u64,
}
