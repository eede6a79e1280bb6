//! The kernel's notifications of memory pressure.
//!
//! cgroup v1 signals when a cgroup's usage crosses a level. cgroup v2 has no such levels, and
//! signals when tasks stall for want of memory.

#[cfg(not(target_os = "linux"))]
pub(super) use elsewhere::Notifier;
#[cfg(target_os = "linux")]
pub(super) use linux::Notifier;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::{self, File};
    use std::io::{self, Write};
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use cri_server_kit::cgroup::Cgroup;
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;
    use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

    /// 10 ms of stalls within 2 s, the shortest window that needs no privilege.
    const STALL_TRIGGER: &[u8] = b"some 10000 2000000\0";

    pub(crate) enum Notifier {
        Usage(AsyncFd<EventFd>),
        Stalls(AsyncFd<File>),
    }

    #[allow(deprecated, reason = "its successor is unsafe, and both descriptors are owned")]
    impl Notifier {
        /// For v1: fires when the cgroup's usage crosses `level`. This blocks.
        pub(crate) fn at_usage(cgroup: &Cgroup, level: u64) -> io::Result<Self> {
            let mut dir = Path::new("/sys/fs/cgroup/memory").to_owned();
            dir.extend(cgroup.path().components().skip(1));
            let events = EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK)?;
            let usage = File::open(dir.join("memory.usage_in_bytes"))?;
            let request = format!("{} {} {level}", events.as_raw_fd(), usage.as_raw_fd());
            fs::write(dir.join("cgroup.event_control"), request)?;
            AsyncFd::with_interest(events, Interest::READABLE).map(Self::Usage)
        }

        /// For v2. This blocks.
        pub(crate) fn on_stalls() -> io::Result<Self> {
            let mut file = File::options().read(true).write(true).open("/proc/pressure/memory")?;
            file.write_all(STALL_TRIGGER)?;
            AsyncFd::with_interest(file, Interest::PRIORITY).map(Self::Stalls)
        }

        pub(crate) async fn fired(&self) -> io::Result<()> {
            match self {
                Self::Usage(events) => {
                    events.async_io(Interest::READABLE, EventFd::read).await.map(drop)
                }
                Self::Stalls(file) => {
                    file.ready(Interest::PRIORITY).await.map(|mut it| it.clear_ready())
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::io;

    pub(crate) enum Notifier {}

    impl Notifier {
        pub(crate) fn at_usage(_: &cri_server_kit::cgroup::Cgroup, _: u64) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn on_stalls() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) async fn fired(&self) -> io::Result<()> {
            match *self {}
        }
    }
}
