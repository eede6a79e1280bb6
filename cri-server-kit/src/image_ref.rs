//! Image references such as `busybox` or `registry.example:5000/team/app:1.2@sha256:…`.
//!
//! The kubelet passes on names as a pod spells them, so a runtime must expand them before it
//! compares or pulls.
//!
//! ```
//! use cri_server_kit::image_ref::ImageRef;
//!
//! let image: ImageRef = "busybox".parse()?;
//! assert_eq!(image.to_string(), "docker.io/library/busybox:latest");
//! assert_eq!(image.familiar(), "busybox:latest");
//! # Ok::<(), cri_api::Error>(())
//! ```

pub use cri_images::ImageRef;
