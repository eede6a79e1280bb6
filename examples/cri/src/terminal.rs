//! The terminal's modes and size, and the signals after which they must be put back.

use std::io;

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

/// Passes every key on untouched, until it is dropped.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Columns and rows. A serial console reports none, and gets the classic 80 by 24.
pub fn size() -> (u16, u16) {
    let size = tcgetwinsize(io::stdout()).map(|size| (size.ws_col, size.ws_row));
    size.ok().filter(|&(columns, rows)| columns > 0 && rows > 0).unwrap_or((80, 24))
}

/// Catches the signals that end a program, from now on. The future gives the shell's status for one.
pub fn ending_signal() -> io::Result<impl Future<Output = i32>> {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let mut arrivals = Vec::new();
    for kind in kinds {
        let mut signals = signal(kind)?;
        arrivals.push(Box::pin(async move { signals.recv().await }));
    }
    Ok(async move { 128 + kinds[futures::future::select_all(arrivals).await.1].as_raw_value() })
}
