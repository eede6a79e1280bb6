//! The [`ResourceManager`] trait, which shares the node's resources out among pods, and the
//! built-in managers.

mod affinity;
mod cpu;
#[cfg(feature = "devices")]
mod devices;
mod eviction;
mod fit;
mod pids;
mod qos;
mod resource_manager;
mod shutdown;
mod user_namespaces;

pub use affinity::NodeAffinity;
pub use cpu::{CpuManager, ReservedCpus};
#[cfg(feature = "devices")]
pub use devices::DeviceManager;
pub use eviction::{
    EvictionManager, EvictionSettings, ParseThresholdError, Signal, Threshold, ThresholdValue,
};
pub(crate) use fit::Fit;
pub use qos::CgroupSettings;
pub(crate) use qos::Qos;
pub use resource_manager::{Candidate, ResourceManager, RunningPod, Verdict};
pub use shutdown::NodeShutdown;
pub(crate) use user_namespaces::UserNamespaces;

pub use crate::cgroup::{CpuSet, ParseCpuSetError};
