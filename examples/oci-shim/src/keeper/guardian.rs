//! The guardian: the keeper's parent, which replaces a keeper that dies.
//!
//! It holds a copy of each container's descriptors, so that no pipe closes and no terminal hangs up
//! meanwhile. As a subreaper it inherits the containers, so it learns their exit codes. A new keeper
//! is a fork of it, and so starts with all that it holds.
//!
//! It has one thread and no async runtime, and wakes only when a container starts or ends.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use cri_api::{Error, Result};
use examples_common::{if_present, lock};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, socketpair};
use rustix::process::{getpid, set_child_subreaper};
use serde::{Deserialize, Serialize};

use super::channel::{SocketDir, receive_with_fds, send_with_fds};
use super::exits::{self, ExitNotes};
use super::protocol::{LOCK, SOCKET};
use crate::error::Cannot;
use crate::sys::{self, ChildSignals, SIGNALLED};

/// The least time between the starts of two keepers, so that one that cannot start does not spin.
const RESTART_INTERVAL: Duration = Duration::from_millis(200);
/// How long the keeper waits for a guardian that has been stopped and no longer reads.
const SEND_TIMEOUT: Duration = Duration::from_secs(1);
/// Above a message with the longest path, even if JSON escapes every byte of it.
const MAX_MESSAGE: usize = 32 << 10;

/// A container's stdout, stderr and stdin, then the spools of stdout and stderr. With a terminal,
/// stdout and stdin are its master side.
pub type Descriptors<Fd = OwnedFd> = [Option<Fd>; 5];
const STDIN: usize = 2;

#[derive(Deserialize, Serialize)]
enum Message {
    /// Comes with the descriptors that are `present`.
    Hold {
        bundle: PathBuf,
        pid: u32,
        present: [bool; 5],
    },
    CloseStdin(PathBuf),
    Release(PathBuf),
}

/// Each container's pid and descriptors, by bundle.
type Held = HashMap<PathBuf, (u32, Descriptors)>;

/// The keeper's side of the guardian.
pub struct Guardian {
    socket: OwnedFd,
    inherited: Mutex<Held>,
    pub exits: ExitNotes,
    _lock: File,
}

/// Becomes the guardian of the keeper in `dir`. As with `fork`, it returns in each new keeper, with
/// the socket to serve. In the guardian it returns `None`, once no keeper is needed.
///
/// The process must have only one thread.
pub fn fork_keepers(dir: &Path) -> Result<Option<(Guardian, UnixListener)>> {
    let lock = File::create(dir.join(LOCK)).cannot_at("write in", dir)?;
    if lock.try_lock().is_err() {
        return Ok(None);
    }
    if_present(fs::remove_file(dir.join(SOCKET)))?;
    // Bound here, so that a request waits for the next keeper and does not fail.
    let listener = SocketDir::open(dir)
        .and_then(|sockets| UnixListener::bind(sockets.address(SOCKET)))
        .cannot_at("listen in", dir)?;
    let exits = ExitNotes::create(dir.join("exits")).cannot_at("write in", dir)?;
    set_child_subreaper(Some(getpid())).cannot("become a subreaper")?;
    let signals = ChildSignals::block().cannot("listen for signals")?;
    let mut held = Held::new();
    loop {
        let began = Instant::now();
        let (ours, socket) = connect().cannot("make a socket")?;
        let Some(keeper) = sys::fork().cannot("start the keeper")? else {
            let guardian = Guardian { socket, inherited: Mutex::new(held), exits, _lock: lock };
            return Ok(Some((guardian, listener)));
        };
        drop(socket);
        let code = guard(keeper, &ours, &signals, &exits, &mut held).cannot("watch the keeper")?;
        match code {
            0 => return Ok(None),
            // The keeper exited with an error, not by a signal, and no container needs it. It is
            // not restarted, and the shim reports the failure.
            ..SIGNALLED if held.is_empty() => {
                return Err(Error::internal(format!("the keeper ended with code {code}")));
            }
            _ => std::thread::sleep(RESTART_INTERVAL.saturating_sub(began.elapsed())),
        }
    }
}

fn connect() -> io::Result<(OwnedFd, OwnedFd)> {
    let (guardian, keeper) =
        socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
    set_socket_timeout(&keeper, Timeout::Send, Some(SEND_TIMEOUT))?;
    Ok((guardian, keeper))
}

/// Serves one keeper, and returns its exit code.
fn guard(
    keeper: u32,
    socket: &OwnedFd,
    signals: &ChildSignals,
    exits: &ExitNotes,
    held: &mut Held,
) -> io::Result<i32> {
    let mut connected = true;
    loop {
        signals.wait(connected.then(|| socket.as_fd()))?;
        connected = apply_messages(socket, held);
        let mut keeper_code = None;
        exits::reap(|pid, code| {
            // The keeper may have sent `Hold` for this pid just before it died.
            apply_messages(socket, held);
            if pid == keeper {
                keeper_code = Some(code);
            } else if let Some((bundle, _)) = held.iter().find(|(_, (known, _))| *known == pid) {
                exits.of(bundle).write(code);
            }
        });
        if let Some(code) = keeper_code {
            return Ok(code);
        }
    }
}

/// Applies the queued messages. Returns whether the socket is still open.
fn apply_messages(socket: &OwnedFd, held: &mut Held) -> bool {
    let mut buffer = [0; MAX_MESSAGE];
    loop {
        let (length, fds) = match receive_with_fds(socket, &mut buffer, RecvFlags::DONTWAIT) {
            Ok((0, _)) => return false,
            Ok(received) => received,
            Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
        };
        match serde_json::from_slice(&buffer[..length]) {
            Ok(Message::Hold { bundle, pid, present }) => {
                let mut fds = fds.into_iter();
                held.insert(bundle, (pid, present.map(|is| is.then(|| fds.next()).flatten())));
            }
            Ok(Message::CloseStdin(bundle)) => {
                held.entry(bundle).and_modify(|(_, fds)| fds[STDIN] = None);
            }
            Ok(Message::Release(bundle)) => drop(held.remove(&bundle)),
            Err(_) => {}
        }
    }
}

impl Guardian {
    /// The containers that the previous keeper ran, and that this one has not taken over yet.
    pub fn inherited(&self) -> Vec<PathBuf> {
        lock(&self.inherited).keys().cloned().collect()
    }

    pub fn take_inherited(&self, bundle: &Path) -> Option<Descriptors> {
        lock(&self.inherited).remove(bundle).map(|(_, fds)| fds)
    }

    pub fn hold(&self, bundle: &Path, pid: u32, fds: Descriptors<BorrowedFd<'_>>) {
        let present = fds.map(|fd| fd.is_some());
        let fds: Vec<_> = fds.into_iter().flatten().collect();
        self.send(&Message::Hold { bundle: bundle.into(), pid, present }, &fds);
    }

    pub fn close_stdin(&self, bundle: &Path) {
        self.send(&Message::CloseStdin(bundle.into()), &[]);
    }

    /// Forgets a container whose exit has been saved in its record.
    pub fn release(&self, bundle: &Path) {
        self.take_inherited(bundle);
        self.send(&Message::Release(bundle.into()), &[]);
        self.exits.of(bundle).remove();
    }

    /// A failure is only logged, since containers keep running without a guardian.
    fn send(&self, message: &Message, fds: &[BorrowedFd<'_>]) {
        let text = serde_json::to_vec(message).map_err(io::Error::from);
        if let Err(error) = text.and_then(|text| send_with_fds(self.socket.as_fd(), &text, fds)) {
            tracing::warn!(%error, "cannot reach the guardian");
        }
    }
}
