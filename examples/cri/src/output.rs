//! Standard output and standard error.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Context, Result};
use cri_client::cri_api::escape_controls;
use serde::Serialize;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Nothing reads the output any more.
#[derive(Debug, thiserror::Error)]
#[error("the output is closed")]
pub struct Closed;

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

/// Writes one line to standard error. A failure is ignored, since there is nowhere to report it.
pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "cri: {}", escape_controls(&message.to_string()));
}

/// Cancels `work` when the reader of standard output's pipe exits. The next write would fail too,
/// but a quiet log may not write for hours.
pub async fn until_closed(work: impl Future<Output = Result<i32>>) -> Result<i32> {
    #[allow(deprecated, reason = "standard output stays open, and its successor is unsafe")]
    let closed = async {
        // This fails if the output is a regular file, and `work` then just runs to its end.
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
