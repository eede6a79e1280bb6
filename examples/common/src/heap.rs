//! Keeps glibc's allocator from holding on to memory that a daemon has freed.

use std::time::Duration;

const TRIM_PERIOD: Duration = Duration::from_secs(30);

/// By default each thread gets an arena of its own, and what one has freed no other can use.
/// Call this before any thread starts.
#[allow(unsafe_code)]
pub fn use_one_arena() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` takes two integers, and only changes a setting.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// A burst of pods leaves freed pages between live ones, which glibc keeps unless it is asked.
#[allow(unsafe_code)]
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `malloc_trim` has no preconditions, and releases only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(crate) async fn trim_periodically() {
    loop {
        tokio::time::sleep(TRIM_PERIOD).await;
        trim();
    }
}
