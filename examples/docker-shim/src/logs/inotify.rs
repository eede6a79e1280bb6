//! Waking a log's reader when Docker writes. One inotify instance serves all containers, because
//! a user may have only 128.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::path::Path;
use std::sync::{Arc, Mutex};

use examples_common::lock;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::oneshot;

pub struct Inotify {
    /// The inotify descriptor, wrapped in tokio's pipe type, which can wait on any descriptor.
    fd: Receiver,
    waiting: Mutex<HashMap<i32, oneshot::Sender<()>>>,
}

impl Inotify {
    pub fn new() -> io::Result<Self> {
        let fd = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { fd: Receiver::from_owned_fd_unchecked(fd)?, waiting: Mutex::default() })
    }

    /// Ends at the next write in `dir`. A watch fires once, so a burst of lines is one event.
    pub fn next_write(&self, dir: &Path) -> io::Result<oneshot::Receiver<()>> {
        let mut waiting = lock(&self.waiting);
        let flags = WatchFlags::MODIFY | WatchFlags::ONESHOT;
        let watch = inotify::add_watch(&self.fd, dir, flags)?;
        let (sender, receiver) = oneshot::channel();
        waiting.insert(watch, sender);
        Ok(receiver)
    }

    pub async fn dispatch(self: Arc<Self>) {
        let mut buffer = vec![MaybeUninit::uninit(); 4096];
        while self.fd.readable().await.is_ok() {
            let mut events = inotify::Reader::new(&self.fd, &mut buffer);
            while let Ok(watch) = self.fd.try_io(|| Ok(events.next()?.wd())) {
                // Dropping the sender wakes the receiver.
                lock(&self.waiting).remove(&watch);
            }
        }
    }
}
