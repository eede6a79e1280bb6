//! Standard output and standard error.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};
use cri_client::cri_api::escape_controls;
use serde::Serialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Nothing reads the output any more.
#[derive(Debug)]
pub struct Closed;

impl Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output is closed")
    }
}

impl std::error::Error for Closed {}

#[derive(Clone, Copy, Debug)]
pub struct Output {
    pub json: bool,
}

impl Output {
    pub fn write(self, bytes: &[u8]) -> Result<()> {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
            written => written.context("cannot write the output"),
        }
    }

    /// Writes one line, with control characters as text.
    pub fn line(self, text: impl Display) -> Result<()> {
        self.write(format!("{}\n", escape_controls(&text.to_string())).as_bytes())
    }

    /// Writes each value as JSON on a line of its own.
    pub fn objects(self, values: impl IntoIterator<Item = impl Serialize>) -> Result<()> {
        let mut text = Vec::new();
        for value in values {
            serde_json::to_writer(&mut text, &value)?;
            text.push(b'\n');
        }
        self.write(&text)
    }
}

/// Writes one line to standard error. With that closed, there is nowhere left to complain.
pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "cri: {}", escape_controls(&message.to_string()));
}

/// Ends `work` when the reader of a pipe goes. A write would show that, but the next may be hours away.
pub async fn until_closed(work: impl Future<Output = Result<i32>>) -> Result<i32> {
    #[allow(deprecated, reason = "standard output stays open, and its successor is unsafe")]
    let closed = async {
        // A file cannot be watched, and has no reader to lose.
        AsyncFd::with_interest(io::stdout(), Interest::ERROR)?
            .ready(Interest::ERROR)
            .await
            .map(drop)
    };
    tokio::select! {
        outcome = work => outcome,
        Ok(()) = closed => Err(Closed.into()),
    }
}
