//! Collects the exit of every child, and of every orphan that is reparented to the keeper.
//!
//! The keeper has one executor thread, so no process is reaped between two awaits. A pid that has
//! not been reaped cannot be reused, so it is safe to signal until the next await.

use std::collections::HashMap;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, Weak};

use examples_common::lock;
use rustix::process::{getpid, set_child_subreaper};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::exits::{self, ExitNote};

type Codes = Mutex<HashMap<u32, i32>>;

/// Yields the exit code, or 128 plus the signal.
pub type ExitCode = oneshot::Receiver<i32>;

#[derive(Default)]
pub struct Reaper {
    awaited: Mutex<HashMap<u32, Waiter>>,
    recorders: Mutex<Vec<Weak<Codes>>>,
}

struct Waiter {
    sender: oneshot::Sender<i32>,
    /// Only a container has one.
    note: Option<ExitNote>,
}

impl Waiter {
    fn tell(self, code: i32) {
        self.note.inspect(|note| note.write(code));
        let _ = self.sender.send(code);
    }
}

/// Records the exits that nobody awaits yet. A container can exit, and be reaped, before its pid
/// file has been read.
pub struct EarlyExits(Arc<Codes>);

impl Reaper {
    pub fn start() -> io::Result<Arc<Self>> {
        set_child_subreaper(Some(getpid()))?;
        let mut child_ended = signal(SignalKind::child())?;
        let reaper = Arc::new(Self::default());
        let this = reaper.clone();
        tokio::spawn(async move {
            while child_ended.recv().await.is_some() {
                exits::reap(|pid, code| this.deliver(pid, code));
            }
        });
        Ok(reaper)
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<(u32, ExitCode)> {
        let pid = command.spawn()?.id();
        let (sender, code) = oneshot::channel();
        lock(&self.awaited).insert(pid, Waiter { sender, note: None });
        Ok((pid, code))
    }

    pub fn record_early_exits(&self) -> EarlyExits {
        let early_exits = Arc::default();
        let mut recorders = lock(&self.recorders);
        recorders.retain(|early_exits| early_exits.strong_count() > 0);
        recorders.push(Arc::downgrade(&early_exits));
        EarlyExits(early_exits)
    }

    /// Awaits a process that was started after `early_exits` was made. It may have exited already.
    pub fn claim(&self, early_exits: EarlyExits, pid: u32, note: Option<ExitNote>) -> ExitCode {
        let (sender, code) = oneshot::channel();
        let waiter = Waiter { sender, note };
        match lock(&early_exits.0).remove(&pid) {
            Some(early) => waiter.tell(early),
            None => drop(lock(&self.awaited).insert(pid, waiter)),
        }
        code
    }

    fn deliver(&self, pid: u32, code: i32) {
        if let Some(waiter) = lock(&self.awaited).remove(&pid) {
            return waiter.tell(code);
        }
        for early_exits in lock(&self.recorders).iter().filter_map(Weak::upgrade) {
            lock(&early_exits).insert(pid, code);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_early_exit_is_kept_but_an_older_one_with_the_same_pid_is_not() {
        let reaper = Reaper::default();
        let earlier = reaper.record_early_exits();
        reaper.deliver(7, 1);
        let mut reused = reaper.claim(reaper.record_early_exits(), 7, None);
        assert!(reused.try_recv().is_err());
        reaper.deliver(7, 2);
        assert_eq!(reused.try_recv(), Ok(2));
        assert_eq!(reaper.claim(earlier, 7, None).try_recv(), Ok(1));
    }
}
