//! The system calls that have no safe wrapper. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use examples_common::mount_setattr;
use rustix::fs::{Mode, OFlags, open};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use tokio::io::unix::AsyncFd;

/// A process that a signal ended has this plus the signal's number as its exit code.
pub const SIGNALLED: i32 = 128;

/// Moves the calling thread into new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can invalidate what other threads hold.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Brings up `lo` in the calling thread's network namespace.
pub fn loopback_up() -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name[..2].copy_from_slice(&[b'l' as libc::c_char, b'o' as libc::c_char]);
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request = libc::ifreq { ifr_name, ..unsafe { std::mem::zeroed() } };
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: SIOCSIFFLAGS reads one `ifreq`, which outlives the call.
    check(
        unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) }
            .into(),
    )
}

/// Makes a detached mount show its files' owners as `userns` maps them.
pub fn map_ids(mount: BorrowedFd<'_>, userns: BorrowedFd<'_>) -> io::Result<()> {
    let attr_set = libc::MOUNT_ATTR_IDMAP | libc::MOUNT_ATTR_RDONLY;
    set_attributes(mount, attr_set, userns.as_raw_fd() as u64)
}

/// Makes a detached mount read-only.
pub fn make_read_only(mount: BorrowedFd<'_>) -> io::Result<()> {
    set_attributes(mount, libc::MOUNT_ATTR_RDONLY, 0)
}

fn set_attributes(mount: BorrowedFd<'_>, attr_set: u64, userns_fd: u64) -> io::Result<()> {
    let attributes = libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd };
    mount_setattr(mount, &attributes, false)
}

/// Sends any signal, real-time ones included, to the process behind a pidfd.
pub fn send_signal(pidfd: BorrowedFd<'_>, signal: i32) -> io::Result<()> {
    let no_info = std::ptr::null::<libc::siginfo_t>();
    // SAFETY: with a null `siginfo_t` the call touches no memory of ours.
    check(unsafe {
        libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, no_info, 0)
    })
}

/// Returns the child's pid, or `None` in the child. The process must have only one thread.
pub fn fork() -> io::Result<Option<u32>> {
    // SAFETY: with no other thread, no lock is held that the child could wait for.
    let pid = unsafe { libc::fork() };
    check(pid.into()).map(|()| (pid > 0).then_some(pid.cast_unsigned()))
}

/// Makes `command` start with this `oom_score_adj`.
pub fn set_oom_score_adj(command: &mut Command, score: i32) {
    let score = score.to_string();
    let write = move || {
        let flags = OFlags::WRONLY | OFlags::CLOEXEC;
        let file = open(c"/proc/self/oom_score_adj", flags, Mode::empty())?;
        Ok(rustix::io::write(file, score.as_bytes()).map(drop)?)
    };
    // SAFETY: the closure only makes system calls. It neither allocates nor takes a lock.
    unsafe { command.pre_exec(write) };
}

/// A child that has ended, and its exit code or 128 plus the signal. It is left unreaped.
pub fn peek_ended_child() -> Option<(Pid, i32)> {
    // SAFETY: all zeros is a valid `siginfo_t`. `waitid` writes one, with the fields of `SIGCHLD`.
    let (pid, how, status) = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_ALL, 0, &raw mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
        (info.si_pid(), info.si_code, info.si_status())
    };
    Some((Pid::from_raw(pid)?, if how == libc::CLD_EXITED { status } else { SIGNALLED + status }))
}

/// The exit code of a process that its parent has reaped. Linux tells it from 6.15.
pub fn exit_code_of_reaped(pidfd: BorrowedFd<'_>) -> Option<i32> {
    // SAFETY: all zeros is a valid `pidfd_info`.
    let mut info: libc::pidfd_info = unsafe { std::mem::zeroed() };
    info.mask = libc::PIDFD_INFO_EXIT.into();
    // SAFETY: the call reads and writes one `pidfd_info`, which outlives it.
    check(unsafe { libc::ioctl(pidfd.as_raw_fd(), libc::PIDFD_GET_INFO, &raw mut info) }.into())
        .ok()?;
    let status = ExitStatus::from_raw(info.exit_code);
    let code = status.code().or_else(|| Some(SIGNALLED + status.signal()?));
    code.filter(|_| info.mask & u64::from(libc::PIDFD_INFO_EXIT) != 0)
}

/// A descriptor that is readable after a `SIGCHLD`. The signal is blocked while this lives.
pub struct ChildSignals(OwnedFd);

impl ChildSignals {
    pub fn block() -> io::Result<Self> {
        let set = mask_child_signal(libc::SIG_BLOCK);
        // SAFETY: the call reads one `sigset_t`, which outlives it.
        let fd =
            unsafe { libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) };
        check(fd.into())?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Waits for the signal, or until `other` is readable. It may return early.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let fds = [self.0.as_raw_fd(), other.map_or(-1, |fd| fd.as_raw_fd())];
        let mut fds = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        // SAFETY: the call writes to two `pollfd`s, which outlive it. It skips a negative `fd`.
        let polled = check(unsafe { libc::poll(fds.as_mut_ptr(), 2, -1) }.into());
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        match polled {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            polled => polled,
        }
    }
}

impl Drop for ChildSignals {
    fn drop(&mut self) {
        mask_child_signal(libc::SIG_UNBLOCK);
    }
}

fn mask_child_signal(how: libc::c_int) -> libc::sigset_t {
    // SAFETY: all zeros is the empty `sigset_t`, and the calls touch only that one.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&raw mut set, libc::SIGCHLD);
        libc::sigprocmask(how, &raw const set, std::ptr::null_mut());
        set
    }
}

/// Lets the executor wait for `fd`.
pub fn watch(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as its owner holds it.
    Ok(unsafe { AsyncFd::register(fd) }?)
}

fn check(result: libc::c_long) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
