//! Asks the kernel whether a file is still being written.

use std::path::Path;

/// Whether it is certain that no process has the file open for writing.
///
/// Linux grants a read lease only on such a file. The lease ends when the file is closed.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub(super) fn has_no_writer(path: &Path) -> bool {
    use std::os::fd::AsRawFd;

    /// From `asm-generic/fcntl.h`; the libc crate lacks it.
    const F_SETSIG: libc::c_int = 10;

    let Ok(file) = std::fs::File::open(path) else { return false };
    // A writer that opens the file during the lease sends this process a signal. The usual one,
    // SIGIO, would end it, so SIGURG is asked for, which is ignored.
    // SAFETY: both commands take an integer and touch no memory, and the descriptor is open.
    unsafe {
        libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) == 0
            && libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) == 0
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn has_no_writer(_: &Path) -> bool {
    false
}
