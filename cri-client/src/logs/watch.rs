//! Learning that one log may have changed: from inotify where that can be had, and from the clock.

use std::io;
use std::path::Path;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::inotify::{Inotify, InotifyEvent};

pub(super) const POLL_UNWATCHED: Duration = Duration::from_millis(100);
/// A watched log is polled too, because some filesystems accept a watch and then report nothing.
pub(super) const POLL_WATCHED: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    Possible,
    /// A writer closed the file, as runtimes do when the container exits.
    Closed,
}

/// Whether a file with this name is the log at `path` or one of its rotated files.
pub(super) fn belongs_to(name: &[u8], path: &Path) -> bool {
    name.starts_with(path.file_name().unwrap_or_default().as_encoded_bytes())
}

#[derive(Default)]
pub(super) struct Watch(Option<(Inotify, Box<Path>)>);

impl Watch {
    /// Falls back to polling if inotify fails, as it does beyond `fs.inotify.max_user_instances`
    /// (128 by default). Blocks.
    pub fn new(file: &Path) -> Self {
        let watching =
            Inotify::new().and_then(|inotify| inotify.watch(file).map(|_| (inotify, file.into())));
        Self(
            watching
                .inspect_err(|error| tracing::debug!(%error, "polling the log for changes"))
                .ok(),
        )
    }

    /// Cancel safe.
    pub async fn changed(&mut self) -> Change {
        match &self.0 {
            Some((inotify, path)) => match timeout(POLL_WATCHED, next(inotify, path)).await {
                Ok(Ok(change)) => return change,
                Ok(Err(_)) => self.0 = None,
                Err(_) => {}
            },
            None => sleep(POLL_UNWATCHED).await,
        }
        Change::Possible
    }
}

async fn next(inotify: &Inotify, path: &Path) -> io::Result<Change> {
    loop {
        inotify.wait().await?;
        let mut change = None;
        inotify.drain(|event| {
            change = change.max(match event {
                InotifyEvent::File { name, .. } if !belongs_to(name, path) => None,
                InotifyEvent::File { closed: true, .. } => Some(Change::Closed),
                _ => Some(Change::Possible),
            });
        });
        if let Some(change) = change {
            return Ok(change);
        }
    }
}
