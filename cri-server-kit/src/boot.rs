//! Telling one boot of the node from the next.

use std::sync::LazyLock;

/// The kernel's random id for this boot. Empty on systems other than Linux.
pub(crate) fn boot_id() -> &'static str {
    static ID: LazyLock<String> = LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default()
    });
    ID.trim()
}
