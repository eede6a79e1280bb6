//! The kernel's supply of process IDs. Everything here blocks.

/// The most tasks that the kernel allows.
#[cfg(target_os = "linux")]
pub(super) fn pid_capacity() -> Option<u64> {
    let ids = u64::try_from(procfs::sys::kernel::pid_max().ok()?).ok()?;
    Some(procfs::sys::kernel::threads_max().map_or(ids, |threads| ids.min(threads.into())))
}

/// The tasks that exist, threads included.
#[cfg(target_os = "linux")]
pub(super) fn pids_in_use() -> Option<u64> {
    Some(<procfs::LoadAverage as procfs::Current>::current().ok()?.max.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn pid_capacity() -> Option<u64> {
    None
}

#[cfg(not(target_os = "linux"))]
pub(super) fn pids_in_use() -> Option<u64> {
    None
}
