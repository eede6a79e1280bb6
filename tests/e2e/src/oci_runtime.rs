//! The OCI runtime under `oci-shim`.

use crate::{SCRATCH, sh};

/// Hides the v2 half of a hybrid cgroup hierarchy from this lab. crun refuses one that has
/// controllers there, and `oci-shim` then defaults to runc.
pub async fn hide_cgroup_v2() {
    sh("! mountpoint -q /sys/fs/cgroup/unified || mount -t tmpfs none /sys/fs/cgroup/unified")
        .await;
}

/// The file name of the runtime that started a container, from the keeper's record.
pub fn oci_runtime_of(id: &str) -> String {
    let record =
        std::fs::read_to_string(format!("{SCRATCH}/oci-shim/bundles/{id}/keeper.json")).unwrap();
    let program = record.split_once(r#""program":""#).unwrap().1.split('"').next().unwrap();
    program.rsplit('/').next().unwrap().into()
}
