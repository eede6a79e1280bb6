//! Learning that a log may have changed: from inotify where that can be had, and from the clock.

use std::path::Path;
use std::time::Duration;

use tokio::time::{sleep, timeout};

const POLL_UNWATCHED: Duration = Duration::from_millis(100);
/// Some filesystems accept a watch and then report nothing.
const POLL_WATCHED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Change {
    Possible,
    /// A writer closed the file, as runtimes do when the container exits.
    Closed,
}

#[derive(Default)]
pub(super) struct Watch(Option<Inotify>);

impl Watch {
    /// Blocks. A user gets 128 inotify instances by default, so failing to get one is no error.
    pub fn new(file: &Path) -> Self {
        Self(
            Inotify::new(file)
                .inspect_err(|error| tracing::debug!(%error, "polling the log for changes"))
                .ok(),
        )
    }

    /// Cancel safe.
    pub async fn changed(&mut self) -> Change {
        match &self.0 {
            Some(inotify) => match timeout(POLL_WATCHED, inotify.changed()).await {
                Ok(Ok(change)) => return change,
                Ok(Err(_)) => self.0 = None,
                Err(_) => {}
            },
            None => sleep(POLL_UNWATCHED).await,
        }
        Change::Possible
    }
}

#[cfg(target_os = "linux")]
use linux::Inotify;

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use super::Change;

    pub(super) struct Inotify {
        /// Taken only on drop.
        events: Option<AsyncFd<OwnedFd>>,
        name: Vec<u8>,
    }

    impl Inotify {
        #[allow(deprecated, reason = "sound for an `OwnedFd`, and its successor is unsafe")]
        pub fn new(file: &Path) -> io::Result<Self> {
            let (directory, name) =
                file.parent().zip(file.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            let changes = WatchFlags::MODIFY
                | WatchFlags::CREATE
                | WatchFlags::MOVED_TO
                | WatchFlags::CLOSE_WRITE;
            inotify::add_watch(&events, directory, changes)?;
            Ok(Self {
                events: Some(AsyncFd::with_interest(events, Interest::READABLE)?),
                name: name.as_bytes().into(),
            })
        }

        pub async fn changed(&self) -> io::Result<Change> {
            let events = self.events.as_ref().ok_or(io::ErrorKind::NotConnected)?;
            loop {
                if let Some(change) =
                    events.async_io(Interest::READABLE, |events| self.read(events)).await?
                {
                    return Ok(change);
                }
            }
        }

        /// Reads one buffer of events, and sums up those about the log and its rotated files.
        fn read(&self, events: &OwnedFd) -> io::Result<Option<Change>> {
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(events, &mut buffer);
            let mut change = None;
            loop {
                let event = reader.next()?;
                if event.file_name().is_none_or(|name| name.to_bytes().starts_with(&self.name)) {
                    let closed = event.events().contains(ReadFlags::CLOSE_WRITE);
                    change = if closed {
                        Some(Change::Closed)
                    } else {
                        change.or(Some(Change::Possible))
                    };
                }
                if reader.is_buffer_empty() {
                    return Ok(change);
                }
            }
        }
    }

    impl Drop for Inotify {
        /// Closing an inotify descriptor waits on the kernel for milliseconds.
        fn drop(&mut self) {
            if let (Some(events), Ok(runtime)) =
                (self.events.take(), tokio::runtime::Handle::try_current())
            {
                let descriptor = events.into_inner();
                runtime.spawn_blocking(move || drop(descriptor));
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
enum Inotify {}

#[cfg(not(target_os = "linux"))]
impl Inotify {
    fn new(_: &Path) -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    async fn changed(&self) -> std::io::Result<Change> {
        match *self {}
    }
}
