//! Moves bytes between a client's streams and a process until one of them is done.

use std::future::pending;
use std::io;
use std::pin::pin;
use std::time::Duration;

use cri_streaming::{Connection, MAX_WRITE_LEN, Stream};
use cri_streaming::{ResizeDecoder, Status};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::session::{Kind, Resize, Session};
use crate::backend::{Reader, Stdio, Writer};

/// How long a terminal may be silent, after its command has exited, before its output counts as
/// ended.
const TERMINAL_QUIET: Duration = Duration::from_secs(1);
/// An attached client is detached if one write takes this long, because the container and its log
/// are blocked meanwhile.
const ATTACH_WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for each step after a client has left: a start that hangs, the kill, or the
/// close of stdin.
pub(super) const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Client {
    pub(super) stdin: Option<Stream>,
    pub(super) stdout: Option<Stream>,
    pub(super) stderr: Option<Stream>,
    pub(super) resize: Option<Stream>,
    pub(super) tty: bool,
    /// Before v5, a WebSocket client can end its input only by closing the connection.
    pub(super) close_ends_stdin: bool,
    pub(super) idle_timeout: Duration,
}

pub(super) async fn run(session: Session, client: &mut Client, connection: &Connection) -> Status {
    let Session { stdio: Stdio { mut stdin, mut stdout, mut stderr, .. }, resize, mut kind } =
        session;
    let tty = client.tty;
    let close_ends_stdin = client.close_ends_stdin && client.stdin.is_some();
    let closes_stdin = match kind {
        Kind::Exec { .. } => true,
        Kind::Attach { stdin_once } => stdin_once && !tty && client.stdin.is_some(),
    };
    let is_attach = matches!(kind, Kind::Attach { .. });
    let write_timeout = is_attach.then_some(ATTACH_WRITE_TIMEOUT);
    // Before v5 a WebSocket client closes the connection to end its input, and the command may
    // still need long to process that input. On a terminal, closing is a hang-up.
    let time_after_close = if tty { GRACE } else { client.idle_timeout };
    let exited = CancellationToken::new();

    let input = async {
        match &mut client.stdin {
            Some(stream) => match feed(stream, &mut stdin, close_ends_stdin).await {
                Err(_) => return None,
                Ok(()) if !closes_stdin => return Some(Status::Exited(0)),
                Ok(()) => close(&mut stdin).await,
            },
            None if closes_stdin => close(&mut stdin).await,
            None => {}
        }
        if is_attach {
            connection.closed().await;
            return None;
        }
        pending().await
    };
    let output = async {
        let exit = async {
            let Kind::Exec { exit, .. } = &mut kind else { return Ok(0) };
            let code = exit.await;
            exited.cancel();
            code
        };
        let ended = tokio::try_join!(
            exit,
            drain(&mut stdout, &mut client.stdout, tty, write_timeout, &exited),
            drain(&mut stderr, &mut client.stderr, tty, write_timeout, &exited)
        );
        Some(ended.map_or_else(
            |error| Status::Failed(error.message().to_owned()),
            |(code, (), ())| Status::Exited(code),
        ))
    };
    let client_left = async {
        connection.closed().await;
        if close_ends_stdin && connection.failure().is_none() {
            sleep(time_after_close).await;
        }
    };
    let status = tokio::select! {
        biased;
        () = client_left => None,
        error = apply_sizes(&mut client.resize, resize) => Some(Status::Failed(error.to_string())),
        status = input => status,
        status = output => status,
    };

    match kind {
        Kind::Exec { kill: Some(kill), .. } if !exited.is_cancelled() => {
            drop(timeout(GRACE, kill).await)
        }
        Kind::Attach { .. } if closes_stdin => drop(timeout(GRACE, close(&mut stdin)).await),
        Kind::Exec { exit, .. } => drop(exit),
        Kind::Attach { .. } => {}
    }
    status.unwrap_or_else(|| Status::Failed("the client left before the end".into()))
}

/// Copies the client's input until it ends, and fails if it is cut short. What the process will not
/// take is discarded.
async fn feed(
    stream: &mut Stream,
    stdin: &mut Option<Writer>,
    close_ends_stdin: bool,
) -> io::Result<()> {
    loop {
        let data = match stream.reader.fill_buf().await {
            Ok([]) => return Ok(()),
            Err(error) if close_ends_stdin && error.kind() == io::ErrorKind::ConnectionAborted => {
                return Ok(());
            }
            other => other?,
        };
        if let Some(writer) = stdin
            && (writer.write_all(data).await.is_err() || writer.flush().await.is_err())
        {
            *stdin = None;
        }
        let len = data.len();
        stream.reader.consume(len);
    }
}

async fn close(stdin: &mut Option<Writer>) {
    if let Some(writer) = stdin {
        let _ = writer.shutdown().await;
    }
    *stdin = None;
}

/// Copies one output to its end. If the client has gone, the output is discarded, so that the
/// process is not blocked. Fails if one write takes longer than `write_timeout`.
async fn drain(
    output: &mut Option<Reader>,
    stream: &mut Option<Stream>,
    tty: bool,
    write_timeout: Option<Duration>,
    exited: &CancellationToken,
) -> cri_api::Result<()> {
    let Some(output) = output else { return Ok(()) };
    let mut buffer = Vec::with_capacity(MAX_WRITE_LEN);
    let mut exited = pin!(exited.cancelled());
    loop {
        buffer.clear();
        let abandoned = async {
            exited.as_mut().await;
            sleep(TERMINAL_QUIET).await;
        };
        let read = tokio::select! {
            biased;
            read = output.read_buf(&mut buffer) => read,
            () = abandoned, if tty => return Ok(()),
        };
        match read {
            Ok(0) => return Ok(()),
            // A terminal's master side ends with EIO.
            Err(_) if tty => return Ok(()),
            Err(error) => {
                return Err(cri_api::Error::from(error).context("reading the command's output"));
            }
            Ok(_) => match (&mut *stream, write_timeout) {
                (Some(open), None) => drop(open.writer.write_all(&buffer).await),
                (Some(open), Some(limit)) => {
                    if timeout(limit, open.writer.write_all(&buffer)).await.is_err() {
                        let why = format!("detached: the client took no output for {limit:?}");
                        return Err(cri_api::Error::new(cri_api::ErrorKind::TimedOut, why));
                    }
                }
                (None, _) => tokio::task::coop::consume_budget().await,
            },
        }
    }
}

/// Returns only if the client sends a malformed size.
async fn apply_sizes(stream: &mut Option<Stream>, mut resize: Option<Resize>) -> io::Error {
    let mut decoder = ResizeDecoder::new();
    while let Some(Stream { reader, .. }) = stream
        && let Ok(data @ [_, ..]) = reader.fill_buf().await
    {
        let sizes = decoder.decode(data);
        let len = data.len();
        reader.consume(len);
        match (sizes.map(|mut sizes| sizes.pop()), &mut resize) {
            (Err(error), _) => return error.into(),
            (Ok(Some((columns, rows))), Some(resize)) => resize(columns, rows).await,
            (Ok(_), _) => {}
        }
    }
    pending().await
}
