//! The terminal's modes and size, and the signals after which they must be put back.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use termion::raw::{IntoRawMode, RawTerminal};
use tokio::signal::unix::{SignalKind, signal};

/// Puts the terminal in raw mode until the result is dropped. It goes through standard input,
/// because the output may be redirected.
pub fn raw_mode() -> io::Result<RawTerminal<File>> {
    File::from(io::stdin().as_fd().try_clone_to_owned()?).into_raw_mode()
}

/// Columns and rows. A serial console reports none, and gets the classic 80 by 24.
pub fn size() -> (u16, u16) {
    termion::terminal_size()
        .ok()
        .filter(|&(columns, rows)| columns > 0 && rows > 0)
        .unwrap_or((80, 24))
}

/// Catches SIGTERM, SIGINT and SIGHUP from now on. When one arrives, the future gives the exit
/// status that a shell would report: 128 plus its number.
pub fn shutdown_signal() -> io::Result<impl Future<Output = i32>> {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let mut arrivals = Vec::new();
    for kind in kinds {
        let mut signals = signal(kind)?;
        arrivals.push(Box::pin(async move { signals.recv().await }));
    }
    Ok(async move { 128 + kinds[futures::future::select_all(arrivals).await.1].as_raw_value() })
}
