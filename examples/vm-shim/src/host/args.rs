//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, value_parser};
use cri_api::Endpoint;
use cri_images::RegistryOptions;

/// A container runtime for Kubernetes that runs each pod in a virtual machine of its own.
#[derive(Debug, Parser)]
#[command(name = "vm-shim", version)]
pub struct Args {
    /// The socket to serve: a path or a unix:// URL.
    #[arg(long, value_name = "SOCK")]
    pub listen: Endpoint,
    /// Where images, containers and records are kept. It must be able to hold an overlay's
    /// writable layer.
    #[arg(long, value_name = "DIR")]
    pub root: PathBuf,
    #[command(flatten)]
    pub registry: RegistryOptions,
    /// Where the CNI network is configured.
    #[arg(long, value_name = "DIR", default_value = "/etc/cni/net.d")]
    pub cni_conf_dir: PathBuf,
    /// Where the CNI plugins are. Separate several directories with colons.
    #[arg(long, value_name = "DIR", default_value = "/opt/cni/bin")]
    pub cni_bin_dir: PathBuf,
    /// The kernel that make-image wrote. Its initrd.img is in the same directory.
    #[arg(long, value_name = "FILE", default_value = "/usr/local/lib/vm-shim/vmlinux")]
    pub kernel: PathBuf,
    /// The hypervisor: a name on PATH, or a path.
    #[arg(long, value_name = "PROGRAM", default_value = "qemu-system-x86_64")]
    pub qemu: PathBuf,
    /// The file server: a name on PATH, or a path.
    #[arg(long, value_name = "PROGRAM", default_value = "/usr/lib/qemu/virtiofsd")]
    pub virtiofsd: PathBuf,
    /// How machines run [default: kvm if the node has it, else tcg, which emulates]
    #[arg(long, value_name = "NAME")]
    pub accel: Option<Accel>,
    /// The memory for the containers of a pod that has no memory limit.
    #[arg(long, value_name = "MIB", default_value_t = 512)]
    pub default_memory: u32,
    /// How long a machine may leave a ping unanswered before it is killed.
    #[arg(long, value_name = "SECONDS", default_value_t = 30, value_parser = value_parser!(u32).range(1..))]
    pub hang_timeout: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Accel {
    Kvm,
    Tcg,
}
