//! A running exec or attach.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, io};

use cri_api::{Error, ErrorKind, Result};
use cri_streaming::{Reader, Status, Stream, Writer, encode_resize};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::Mutex;

const MAX_STATUS_LEN: u64 = 4 << 20;

/// The status that the runtime sends on the error stream when the command ends, or why none came.
type SharedStatus = Shared<BoxFuture<'static, Result<Status>>>;

/// A running exec or attach, in the manner of `tokio::process::Child`.
///
/// The streams share one connection with no flow control, so one that is neither read nor dropped
/// holds up the others once 256 KiB wait on it, as a full pipe would.
///
/// The connection closes when this and all that was taken from it are dropped. Runtimes built on
/// `cri-server-kit` then kill an exec; containerd may let it run on.
#[non_exhaustive]
pub struct Child {
    /// Standard input, if it was asked for.
    pub stdin: Option<ChildStdin>,
    /// Standard output, if it was asked for.
    pub stdout: Option<ChildOutput>,
    /// Standard error, if it was asked for and there is no terminal.
    pub stderr: Option<ChildOutput>,
    terminal: Option<Terminal>,
    status: SharedStatus,
}

impl Child {
    pub(super) fn new([stdin, stdout, stderr, error, resize]: [Option<Stream>; 5]) -> Self {
        // Dropping both halves of a stream resets it, and Go's server then stops reading that
        // output from the process. So the unused halves are kept until the status arrives.
        let mut unused_writers = Vec::new();
        let [stdout, stderr, error] = [stdout, stderr, error].map(|stream| {
            let Stream { reader, writer, .. } = stream?;
            unused_writers.push(writer);
            Some(reader)
        });
        let (unused_reader, stdin) =
            stdin.map(|stream| (stream.reader, ChildStdin(stream.writer))).unzip();
        let status = async move {
            let _unused = (unused_writers, unused_reader);
            read_status(error).await
        };
        let status = status.boxed().shared();
        let output = |reader| ChildOutput { reader, status: Some(status.clone()) };
        let terminal = resize.map(|stream| Terminal(Arc::new(Mutex::new(stream.writer))));
        Self { stdin, stdout: stdout.map(output), stderr: stderr.map(output), terminal, status }
    }

    /// A handle that resizes the terminal, if there is one.
    pub fn terminal(&self) -> Option<Terminal> {
        self.terminal.clone()
    }

    /// Closes [`stdin`](Self::stdin) unless it was taken, and waits for the end. Output that has
    /// arrived can still be read afterwards. An attach that ends well reports 0, whatever the
    /// container's exit code.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the connection ends with no status, and `Unknown`, with the runtime's
    /// message, if the runtime could not run the command. A non-zero exit is not an error.
    ///
    /// # Cancel safety
    ///
    /// Cancel safe, and it can be called again.
    pub async fn wait(&mut self) -> Result<ExitStatus> {
        self.stdin = None;
        match self.status.clone().await? {
            Status::Exited(code) => Ok(ExitStatus(code)),
            failure => Err(Error::new(ErrorKind::Unknown, failure.to_text())),
        }
    }

    /// Like [`wait`](Self::wait), and collects in memory the outputs that were not taken.
    ///
    /// # Errors
    ///
    /// As for `wait`.
    pub async fn wait_with_output(mut self) -> Result<Output> {
        let stdout = collect(self.stdout.take());
        let stderr = collect(self.stderr.take());
        let (status, stdout, stderr) = tokio::join!(self.wait(), stdout, stderr);
        Ok(Output { status: status?, stdout: stdout?, stderr: stderr? })
    }
}

impl fmt::Debug for Child {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Child")
            .field("stdin", &self.stdin)
            .field("stdout", &self.stdout)
            .field("stderr", &self.stderr)
            .finish_non_exhaustive()
    }
}

async fn collect(output: Option<ChildOutput>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(mut output) = output {
        output.read_to_end(&mut bytes).await?;
    }
    Ok(bytes)
}

/// Reads to the end of the stream, which over WebSocket is also the end of all output.
async fn read_status(reader: Option<Reader>) -> Result<Status> {
    const MISSING: &str = "the connection ended with no exit status";
    let mut bytes = Vec::new();
    let ended = reader
        .ok_or_else(|| Error::unavailable(MISSING))?
        .take(MAX_STATUS_LEN)
        .read_to_end(&mut bytes)
        .await;
    Status::from_json(&bytes).map_err(|malformed| match ended {
        Err(error) => Error::caused_by(ErrorKind::Unavailable, MISSING, error),
        Ok(0) => Error::unavailable(MISSING),
        Ok(_) => Error::new(ErrorKind::MalformedReply, malformed.to_string()),
    })
}

/// How a command ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ExitStatus(i32);

impl ExitStatus {
    /// The exit code, or 128 plus the number of the signal that ended the command.
    pub fn code(self) -> i32 {
        self.0
    }

    /// Whether the code is 0.
    pub fn success(self) -> bool {
        self.0 == 0
    }
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}", self.0)
    }
}

/// All that a command wrote, and how it ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output.
    pub stdout: Vec<u8>,
    /// Its standard error.
    pub stderr: Vec<u8>,
}

/// Resizes a [`Child`]'s terminal. Clones share it.
#[derive(Debug, Clone)]
pub struct Terminal(Arc<Mutex<Writer>>);

impl Terminal {
    /// Sends a new size. Runtimes ignore one with a zero side. Cancel safe: a size is sent whole or
    /// not at all.
    ///
    /// # Errors
    ///
    /// `Unavailable` if the session has ended.
    pub async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let sent = self.0.lock().await.write_all(&encode_resize(columns, rows)).await;
        sent.map_err(|error| {
            Error::caused_by(ErrorKind::Unavailable, "cannot resize the terminal", error)
        })
    }
}

/// A [`Child`]'s standard input. It needs no flush. Shutting it down or dropping it ends the input.
///
/// Over WebSocket v4, which cannot end input, a shutdown fails with `Unsupported`.
#[derive(Debug)]
pub struct ChildStdin(Writer);

impl AsyncWrite for ChildStdin {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// A [`Child`]'s standard output or error. Once it is dropped, that output is discarded.
///
/// If the connection breaks, a read fails instead of reporting the end.
pub struct ChildOutput {
    reader: Reader,
    /// `None` once the runtime is known to have sent a status, and so all of the output.
    status: Option<SharedStatus>,
}

impl AsyncBufRead for ChildOutput {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let this = self.get_mut();
        let error = match ready!(Pin::new(&mut this.reader).poll_fill_buf(cx)) {
            Ok(data) => return Poll::Ready(Ok(data)),
            Err(error) => error,
        };
        // A read error can follow complete output: WebSocket channels have no end-of-stream frame,
        // and Go's SPDY server may reset a finished stream. If the runtime sent a status, the
        // output was complete, so report a clean end.
        if let Some(status) = &mut this.status {
            // A `Shared` that has finished cannot be polled again, but its clone can.
            let unpolled = status.clone();
            if ready!(status.poll_unpin(cx)).is_err() {
                *status = unpolled;
                return Poll::Ready(Err(error));
            }
            this.status = None;
        }
        Poll::Ready(Ok(&[]))
    }

    fn consume(mut self: Pin<&mut Self>, amount: usize) {
        Pin::new(&mut self.reader).consume(amount);
    }
}

impl AsyncRead for ChildOutput {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        read_buffered(self, cx, out)
    }
}

pub(super) fn read_buffered(
    mut reader: Pin<&mut impl AsyncBufRead>,
    cx: &mut Context<'_>,
    out: &mut ReadBuf<'_>,
) -> Poll<io::Result<()>> {
    let data = ready!(reader.as_mut().poll_fill_buf(cx))?;
    let len = data.len().min(out.remaining());
    out.put_slice(&data[..len]);
    reader.consume(len);
    Poll::Ready(Ok(()))
}

impl fmt::Debug for ChildOutput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChildOutput").finish_non_exhaustive()
    }
}
