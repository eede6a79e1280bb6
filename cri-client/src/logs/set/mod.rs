//! Many logs on one task and one inotify instance.

mod entry;
mod message;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use self::message::Command;
pub use self::message::LogEvent;
use self::table::Table;
use super::builder::Logs;
use super::inotify::Inotify;
use crate::host::unblock;

/// Reads any number of log files with one task, one inotify instance and no call to the runtime.
///
/// Followed logs take turns, a chunk each, so that a busy one cannot hold up the rest. The others are
/// read whole, in the order in which they were added. The crate `cri-node` uses this to follow every
/// container of a node.
///
/// ```no_run
/// # async fn follow() {
/// use cri_client::logs::{LogEvent, LogSet, Logs};
///
/// let (set, mut events) = LogSet::new();
/// let _web = set.add("web", Logs::from_file("/var/log/pods/web/0.log").follow());
/// let _db = set.add("db", Logs::from_file("/var/log/pods/db/0.log").follow());
/// while let Some(batch) = events.next_batch().await {
///     for (name, event) in batch {
///         match event {
///             LogEvent::Lines(lines) => println!("{name} wrote {} lines", lines.len()),
///             other => println!("{name}: {other:?}"),
///         }
///     }
/// }
/// # }
/// ```
#[derive(Debug)]
pub struct LogSet<T> {
    commands: mpsc::UnboundedSender<Command<T>>,
    next_id: AtomicU64,
}

impl<T: Clone + Send + 'static> LogSet<T> {
    /// An empty set, and the receiver of its events. Dropping the receiver stops the reading.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new() -> (Self, LogEvents<T>) {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (sender, batches) = mpsc::channel(1);
        tokio::spawn(run(inbox, sender));
        (Self { commands, next_id: AtomicU64::new(0) }, LogEvents(batches))
    }

    /// Starts reading a log. Its events carry `tag`.
    ///
    /// `logs` must name a file, through [`Logs::from_file`] or
    /// [`Client::log_file`](crate::Client::log_file); otherwise it ends with `InvalidArgument`.
    pub fn add(&self, tag: T, logs: Logs) -> LogHandle<T> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        // Sending fails only if `LogEvents` was dropped, and then nothing needs to be read.
        let _ = self.commands.send(Command::Add(id, tag, Box::new(logs)));
        LogHandle { id, commands: self.commands.clone() }
    }
}

/// Keeps a followed log of a [`LogSet`] going. Drop it when the container has exited: the log then
/// ends after its last line, and after 2 seconds for the runtime's last write.
#[derive(Debug)]
#[must_use = "a followed log ends when its handle is dropped"]
pub struct LogHandle<T> {
    id: u64,
    commands: mpsc::UnboundedSender<Command<T>>,
}

impl<T> Drop for LogHandle<T> {
    fn drop(&mut self) {
        let _ = self.commands.send(Command::Finish(self.id));
    }
}

/// The events of a [`LogSet`]. At most two batches are read ahead, however many logs it has.
#[derive(Debug)]
pub struct LogEvents<T>(mpsc::Receiver<Vec<(T, LogEvent)>>);

impl<T> LogEvents<T> {
    /// The next events, at least one. It gives `None` once the set has been dropped and all its
    /// logs have ended. Cancel safe.
    pub async fn next_batch(&mut self) -> Option<Vec<(T, LogEvent)>> {
        self.0.recv().await
    }
}

async fn run<T: Clone + Send + 'static>(
    mut commands: mpsc::UnboundedReceiver<Command<T>>,
    out: mpsc::Sender<Vec<(T, LogEvent)>>,
) {
    let mut table = Box::new(Table::new(Instant::now()));
    let mut is_open = true;
    loop {
        while let Ok(command) = commands.try_recv() {
            table.apply(command, Instant::now());
        }
        let now = Instant::now();
        let turn = unblock(move || {
            table.turn(now);
            table
        });
        // It fails only when the tokio runtime shuts down.
        let Ok(returned) = turn.await else { return };
        table = returned;
        if !is_open && table.is_done() {
            return;
        }
        let is_blocked = table.has_events();
        let inotify = table.inotify().filter(|_| !is_blocked);
        let due = table.due();
        tokio::select! {
            biased;
            () = out.closed() => return,
            Ok(permit) = out.reserve(), if is_blocked => permit.send(table.take_events()),
            command = commands.recv(), if is_open => match command {
                Some(command) => table.apply(command, Instant::now()),
                None => is_open = false,
            },
            () = notified(inotify) => {}
            () = until(due) => {}
        }
    }
}

async fn notified(inotify: Option<Arc<Inotify>>) {
    match inotify {
        Some(inotify) if inotify.wait().await.is_ok() => {}
        _ => std::future::pending().await,
    }
}

async fn until(due: Option<Instant>) {
    match due {
        // A timer would round up to the next millisecond.
        Some(due) if due <= Instant::now() => {}
        Some(due) => sleep_until(due).await,
        None => std::future::pending().await,
    }
}
