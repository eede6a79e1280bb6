//! cri-images with real registries, archives and mounts, and beside containerd.

mod changesets;
mod differential;
mod store;

use std::path::Path;

use cri_e2e::{Daemon, REGISTRY, SCRATCH};
use cri_images::{ImageStore, RegistryOptions};

async fn open_store(name: &str) -> ImageStore {
    let options = RegistryOptions::new().mirror(REGISTRY);
    ImageStore::open(Path::new(SCRATCH).join(name), options).await.unwrap()
}

/// The start of a command for containerd's own client, on the images that CRI has pulled.
fn ctr(containerd: &Daemon) -> String {
    let program = std::fs::read_link(format!("/proc/{}/exe", containerd.pid())).unwrap();
    format!("{} -n k8s.io", program.with_file_name("ctr").display())
}
