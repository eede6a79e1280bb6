//! What `vm-shim` on the host and `vm-guest` in each machine agree on.
//!
//! A virtio serial port carries one HTTP/2 connection, which begins after a [`greeting`]. On it the
//! guest serves the CRI, and one more [`service`] for logs and streams. What the CRI has no field
//! for travels as an annotation: see [`setup`].

pub mod greeting;
pub mod service;
pub mod setup;

/// The version of all that this library describes, and of what the shim stores about a machine.
pub const VERSION: u8 = 1;

/// The virtiofs tag of the one directory that the host shares with a machine.
pub const SHARE_TAG: &str = "pod";
/// Where the guest mounts that directory.
pub const SHARE: &str = "/share";
