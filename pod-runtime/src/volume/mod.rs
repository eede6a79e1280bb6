//! The seam for kinds of volume, and the built-in kinds.
//!
//! ```text
//! <root>/pods/<uid>/volumes/<volume>/               what a plugin is offered
//!                   containers/<name>/<attempt>     termination messages
//!                   sub-paths/<name>/<index>        pinned sub-paths
//!                   hosts
//! ```

mod atomic_writer;
mod container_mounts;
mod empty_dir;
mod host_path;
mod image;
mod mount;
mod projected;
mod seam;
mod set;
#[cfg(target_os = "linux")]
mod sub_path;

pub(crate) use container_mounts::{Sources, devices, mounts};
pub(crate) use empty_dir::EmptyDir;
pub(crate) use host_path::HostPath;
pub(crate) use image::{ImageVolume, VolumeImages, images_of};
pub(crate) use projected::Projected;
pub use seam::{Mounted, SetUp, TearDown, VolumePlugin};
pub(crate) use set::{Ready, Volumes};
