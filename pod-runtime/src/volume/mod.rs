//! The [`VolumePlugin`] trait, and the built-in kinds of volume.
//!
//! ```text
//! <root>/pods/<uid>/volumes/<volume>/               what a plugin is offered
//!                   containers/<name>/<attempt>     termination messages
//!                   volume-subpaths/<volume>/<name>/<index>   pinned sub-paths
//!                   hosts
//! ```

mod atomic_writer;
mod claim;
mod container_mounts;
#[cfg(feature = "csi")]
mod csi;
mod empty_dir;
mod host_path;
mod image;
mod layout;
mod mount;
mod ownership;
mod persistent;
mod plugin;
mod projected;
mod set;
#[cfg(target_os = "linux")]
mod sub_path;
#[cfg(all(test, feature = "csi"))]
mod tests;

pub(crate) use container_mounts::{Sources, devices, mounts};
pub(crate) use empty_dir::EmptyDir;
pub(crate) use host_path::HostPath;
pub(crate) use image::{ImageVolume, VolumeImages, images_of};
pub use persistent::PersistentVolumes;
pub use plugin::{Mounted, SetUp, TearDown, VolumePlugin};
pub(crate) use projected::Projected;
pub(crate) use set::{Ready, Volumes};

pub use crate::volume_usage::{Space, VolumeMeter, VolumeUsage};
