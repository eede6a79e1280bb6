//! `mount_setattr(2)`, which rustix does not wrap.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

/// Changes the attributes of the mount that `mount` refers to and, if `recursive`, of those below.
///
/// # Errors
///
/// The system call's.
#[allow(unsafe_code)]
pub fn mount_setattr(
    mount: impl AsFd,
    attributes: &libc::mount_attr,
    recursive: bool,
) -> io::Result<()> {
    let fd = mount.as_fd().as_raw_fd();
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let size = size_of_val(attributes);
    // SAFETY: the call reads an empty C string and `size` bytes of `attributes`, which outlive it.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            fd,
            c"".as_ptr(),
            flags,
            std::ptr::from_ref(attributes),
            size,
        )
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
