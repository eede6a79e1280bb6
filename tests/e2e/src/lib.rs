//! What tests and benchmarks use to start real peers in the lab and to drive them.
//!
//! Everything here panics on failure, and refuses to start anything outside the lab. Nothing needs
//! cleaning up: every process ends with its lab.

mod command;
mod critest;
mod csi;
mod daemon;
mod leftovers;
mod oci_runtime;
mod registry;
mod vm_image;
mod wait;

pub use command::{Outcome, apply, have, kubectl, program, run, sh, try_sh};
pub use critest::{Critest, critest};
pub use csi::{HostPathDriver, bind_claim};
pub use daemon::{Containerd, Daemon};
pub use leftovers::{keeper_pid, oci_shim_leftovers};
pub use oci_runtime::{hide_cgroup_v2, oci_runtime_of};
pub use registry::{digest, has_image, push_image};
pub use vm_image::make_vm_image;
pub use wait::{eventually, eventually_within};

/// The lab's registry, which answers for every registry name.
pub const REGISTRY: &str = "http://127.0.0.1:5000";
/// The same images for the user `lab` with the password `open-sesame`, once that is started.
pub const PRIVATE_REGISTRY: &str = "127.0.0.1:5001";
/// The name of the lab's node.
pub const NODE_NAME: &str = "lab-node";
/// The address of the lab's node.
pub const NODE_IP: &str = "192.0.2.1";
/// Admin credentials for the API server, once that is up.
pub const KUBECONFIG: &str = "/run/lab/kubeconfig";
/// The CA that signed the certificate with which the API server calls nodes.
pub const CLIENT_CA: &str = "/run/lab/ca.crt";
/// The kubelet's directory of static pods.
pub const MANIFESTS: &str = "/run/lab/manifests";
/// Scratch space that supports overlayfs.
pub const SCRATCH: &str = "/var/lib/lab";

fn assert_in_lab() {
    assert!(
        std::env::var_os("IN_LAB").is_some(),
        "this needs the lab: start it through tests/e2e/run"
    );
}
