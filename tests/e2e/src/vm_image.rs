//! The guest image for `vm-shim`.

use crate::{SCRATCH, program, sh};

/// Makes the image from the kernel that `lab/vm-setup` unpacked, and gives the path for `--kernel`.
pub async fn make_vm_image() -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/vm-shim/make-image");
    let guest = program("vm-guest");
    let guest = guest.display();
    // With this PATH it takes Debian's crun, as a user would, and not the lab's newer one.
    let kernel = r#""$LAB_HOME"/vm-kernel/boot/vmlinuz-*"#;
    sh(&format!("PATH=/usr/bin '{script}' '{guest}' {kernel} {SCRATCH}/vm-image")).await;
    format!("{SCRATCH}/vm-image/vmlinux")
}
