//! OCI runtime specs from CRI configs, and the command line of runc and its like.
//!
//! A backend mounts a root file system and makes the pod's namespaces. [`SpecBuilder`] does the
//! rest: the user, capabilities, seccomp, AppArmor, SELinux, mounts, devices, CDI and limits.
//!
//! ```no_run
//! # use cri_server_kit::backend::{Container, Spawned};
//! # async fn example(container: &Container) -> cri_api::Result<Spawned> {
//! use cri_server_kit::oci::{self, Host, Runtime, SpecBuilder};
//!
//! let host = Host::detect("my-shim").await?;
//! let runc = Runtime::find("runc", "/run/my-shim", &host)?;
//!
//! let bundle = container.dir();
//! let pod = container.sandbox().dir();
//! let spec = SpecBuilder::for_container(&host, container)
//!     .pod_namespaces(&pod)
//!     .pod_shm(pod.join("shm"))
//!     .build(bundle.join("rootfs"))
//!     .await?;
//! oci::write_spec(&bundle, &spec).await?;
//! runc.run(&host, container, &bundle).await
//! # }
//! ```
//!
//! A spec holds the container's environment, and its `Debug` prints it. Never log one.

mod builder;
mod bundle;
mod capabilities;
mod cdi;
mod devices;
mod error;
mod foreground;
mod host;
mod lsm;
mod mounts;
mod namespaces;
mod process;
mod resources;
mod rootfs;
mod runtime;
mod seccomp;
mod seccomp_file;
mod sysctl;
#[cfg(test)]
mod tests;
mod user;
mod volumes;

/// The version of `oci-spec` whose types this module takes and returns.
pub use oci_spec;

pub use self::builder::SpecBuilder;
pub use self::bundle::{read_spec, write_spec};
pub use self::host::Host;
pub use self::lsm::SelinuxLabels;
pub use self::namespaces::{IdRange, PodNamespaces, UserMapping};
pub use self::process::{exec_process, user_of};
pub use self::resources::resources;
pub use self::rootfs::resolve_in;
pub use self::runtime::{Runtime, RuntimeKind};
pub use self::seccomp::default_seccomp_profile;
pub use self::sysctl::Sysctl;
