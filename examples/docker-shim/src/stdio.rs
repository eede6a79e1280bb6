//! Docker's hijacked connections, as the separate streams that the kit wants.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bollard::container::LogOutput;
use bollard::query_parameters::AttachContainerOptions;
use cri_api::{Error, Result};
use cri_server_kit::backend::{Container, Stdio};
use futures::{Stream, StreamExt};
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream, ReadBuf,
};
use tokio::net::UnixStream;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::Engine;
use crate::error::OrFail;

/// A detach sequence that nobody types. Docker cannot be told to have none, and its default, ctrl-p
/// ctrl-q, swallows a shell's ctrl-p.
pub const DETACH_KEYS: &str = "ctrl-^,ctrl-_,ctrl-^,ctrl-_,ctrl-^";
const PIPE_SIZE: usize = 64 * 1024;
const MAX_HEAD_SIZE: u64 = 16 * 1024;

pub async fn attach(engine: &Engine, container: &Container, stdin: bool) -> Result<Stdio> {
    let api = engine.api().await?;
    let name = engine.find(container.id()).await?;
    if container.config().tty {
        let keys = DETACH_KEYS.replace('^', "%5E");
        let query = format!("stream=1&stdout=1&stderr=1&stdin={stdin}&detachKeys={keys}");
        let target = format!("/v{}/containers/{name}/attach?{query}", api.client_version());
        let (output, input) = tokio::io::split(hijack(engine, &target).await?);
        let stdio = Stdio::new().with_stdout(output);
        return Ok(if stdin { stdio.with_stdin(input) } else { stdio });
    }
    let options = AttachContainerOptions {
        stream: true,
        stdin,
        stdout: true,
        stderr: true,
        ..Default::default()
    };
    let attached = api.attach_container(&name, Some(options)).await.or_fail("cannot attach")?;
    let stdio = split(attached.output);
    Ok(if stdin { stdio.with_stdin(attached.input) } else { stdio })
}

/// Makes the attach request by hand and returns the raw connection. A terminal's output has no
/// frames, but bollard guesses from the first byte, and takes one below 3 for a frame header.
async fn hijack(engine: &Engine, target: &str) -> Result<BufReader<UnixStream>> {
    let mut stream = BufReader::new(UnixStream::connect(engine.socket.path()).await?);
    let headers = "Host: docker\r\nConnection: Upgrade\r\nUpgrade: tcp\r\nContent-Length: 0\r\n";
    stream.write_all(format!("POST {target} HTTP/1.1\r\n{headers}\r\n").as_bytes()).await?;
    let mut head = String::new();
    let mut limited = (&mut stream).take(MAX_HEAD_SIZE);
    while !head.ends_with("\r\n\r\n") && limited.read_line(&mut head).await? > 0 {}
    match head.lines().next().unwrap_or_default() {
        status if status.starts_with("HTTP/1.1 101") => Ok(stream),
        status => Err(Error::internal(format!("cannot attach: Docker answered {status:?}"))),
    }
}

/// Separates framed output into `stdout` and `stderr`. Dropping both closes the connection.
pub fn split<E: Send>(
    mut frames: impl Stream<Item = Result<LogOutput, E>> + Send + Unpin + 'static,
) -> Stdio {
    let (mut to_stdout, stdout) = tokio::io::duplex(PIPE_SIZE);
    let (mut to_stderr, stderr) = tokio::io::duplex(PIPE_SIZE);
    let pump = Arc::new(AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(Ok(frame)) = frames.next().await {
            let is_stderr = matches!(frame, LogOutput::StdErr { .. });
            let pipe = if is_stderr { &mut to_stderr } else { &mut to_stdout };
            // A failed write is ignored, since the other stream may still have a reader.
            let _ = pipe.write_all(frame.as_ref()).await;
        }
    })));
    Stdio::new()
        .with_stdout(Output { pipe: stdout, _pump: pump.clone() })
        .with_stderr(Output { pipe: stderr, _pump: pump })
}

struct Output {
    pipe: DuplexStream,
    _pump: Arc<AbortOnDropHandle<()>>,
}

impl AsyncRead for Output {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.pipe).poll_read(cx, buffer)
    }
}
