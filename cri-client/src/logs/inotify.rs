//! One inotify instance, which can watch many directories. Other systems have none.

/// Something that happened in a watched directory.
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) enum InotifyEvent<'a> {
    File {
        watch: i32,
        name: &'a [u8],
        /// A writer closed the file, as runtimes do when the container exits.
        closed: bool,
    },
    /// Any file may have changed: the kernel's queue overflowed, or a watched directory was
    /// removed.
    Unknown,
}

#[cfg(target_os = "linux")]
pub(super) use linux::Inotify;

#[cfg(target_os = "linux")]
mod linux {
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::OwnedFd;
    use std::path::Path;

    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use tokio::io::Interest;
    use tokio::io::unix::AsyncFd;

    use crate::logs::inotify::InotifyEvent;

    /// The most events that one `drain` reads, so that a busy writer cannot keep it going for ever.
    /// It is the default of `fs.inotify.max_queued_events`.
    const MAX_EVENTS: usize = 16_384;

    /// The option is `None` only during `drop`.
    pub(in crate::logs) struct Inotify(Option<AsyncFd<OwnedFd>>);

    impl Inotify {
        #[allow(deprecated, reason = "sound for an `OwnedFd`, and its successor is unsafe")]
        pub fn new() -> io::Result<Self> {
            let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            Ok(Self(Some(AsyncFd::with_interest(events, Interest::READABLE)?)))
        }

        fn events(&self) -> io::Result<&AsyncFd<OwnedFd>> {
            self.0.as_ref().ok_or_else(|| io::ErrorKind::NotConnected.into())
        }

        /// Watches the directory of `file`. Files of one directory get the same number. Blocks.
        pub fn watch(&self, file: &Path) -> io::Result<i32> {
            let directory = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
            let changes = WatchFlags::MODIFY
                | WatchFlags::CREATE
                | WatchFlags::MOVED_TO
                | WatchFlags::CLOSE_WRITE;
            Ok(inotify::add_watch(self.events()?, directory, changes)?)
        }

        pub fn unwatch(&self, watch: i32) {
            // It fails if the directory has gone, which has ended the watch already.
            let _ = self.events().map(|events| inotify::remove_watch(events, watch));
        }

        /// Waits for events that have arrived since the last wait. Cancel safe.
        pub async fn wait(&self) -> io::Result<()> {
            self.events()?.readable().await?.clear_ready();
            Ok(())
        }

        /// Takes the events that have arrived.
        pub fn drain(&self, mut visit: impl FnMut(InotifyEvent<'_>)) {
            let Ok(events) = self.events() else { return };
            let mut buffer = [MaybeUninit::uninit(); 4096];
            let mut reader = inotify::Reader::new(events, &mut buffer);
            for _ in 0..MAX_EVENTS {
                let Ok(event) = reader.next() else { return };
                let closed = event.events().contains(ReadFlags::CLOSE_WRITE);
                visit(event.file_name().map_or(InotifyEvent::Unknown, |name| InotifyEvent::File {
                    watch: event.wd(),
                    name: name.to_bytes(),
                    closed,
                }));
            }
            visit(InotifyEvent::Unknown);
        }
    }

    impl Drop for Inotify {
        /// Closing an inotify descriptor blocks for milliseconds, so it is done off the executor.
        fn drop(&mut self) {
            if let (Some(events), Ok(runtime)) =
                (self.0.take(), tokio::runtime::Handle::try_current())
            {
                let descriptor = events.into_inner();
                runtime.spawn_blocking(move || drop(descriptor));
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) enum Inotify {}

#[cfg(not(target_os = "linux"))]
impl Inotify {
    pub fn new() -> std::io::Result<Self> {
        Err(std::io::ErrorKind::Unsupported.into())
    }

    pub fn watch(&self, _: &std::path::Path) -> std::io::Result<i32> {
        match *self {}
    }

    pub fn unwatch(&self, _: i32) {
        match *self {}
    }

    pub async fn wait(&self) -> std::io::Result<()> {
        match *self {}
    }

    pub fn drain(&self, _: impl FnMut(InotifyEvent<'_>)) {
        match *self {}
    }
}
