//! Sharing a running container's streams with any number of attached clients.

use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use cri_api::log::Stream;
use cri_api::v1::Signal;
use cri_api::{Error, Result, async_trait};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use super::entry::Live;
use super::{Core, lock};
use crate::backend::{AttachSpec, Container, Exit, Process, Reader, Spawned, Stdio, Writer};

/// How many chunks a client may lag by before the container's writes wait for it.
const CHUNKS_IN_FLIGHT: usize = 4;
const STDIN_BUFFER: usize = 32 * 1024;

/// The streams of a container whose pipes the kit holds.
pub(super) struct Console {
    stdin: tokio::sync::Mutex<Option<Writer>>,
    stdout: Listeners,
    stderr: Listeners,
}

impl Console {
    pub(super) fn new(stdin: Option<Writer>) -> Self {
        Self { stdin: stdin.into(), stdout: Listeners::new(), stderr: Listeners::new() }
    }

    pub(super) fn listeners(&self, stream: Stream) -> &Listeners {
        if stream == Stream::Stderr { &self.stderr } else { &self.stdout }
    }

    async fn feed(&self, mut client: DuplexStream, close_after: bool) {
        let mut chunk = Vec::with_capacity(STDIN_BUFFER);
        while client.read_buf(&mut chunk).await.is_ok_and(|read| read > 0) {
            let mut stdin = self.stdin.lock().await;
            let Some(stdin) = stdin.as_mut() else { return };
            if stdin.write_all(&chunk).await.is_err() || stdin.flush().await.is_err() {
                return;
            }
            chunk.clear();
        }
        if close_after && let Some(mut stdin) = self.stdin.lock().await.take() {
            // Fails only if the container has closed its end already.
            let _ = stdin.shutdown().await;
        }
    }
}

/// The clients of one output stream, or `None` once it has ended.
pub(super) struct Listeners(Mutex<Option<Vec<Listener>>>);

#[derive(Clone)]
struct Listener {
    /// Bounded by `room` while the container runs, and by the drain's limit afterwards.
    chunks: mpsc::UnboundedSender<(Bytes, Option<OwnedSemaphorePermit>)>,
    room: Arc<Semaphore>,
}

impl Listeners {
    fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    fn add(&self) -> Reader {
        let (chunks, mut receiver) = mpsc::unbounded_channel();
        if let Some(listeners) = lock(&self.0).as_mut() {
            listeners.retain(|listener| !listener.chunks.is_closed());
            listeners.push(Listener { chunks, room: Arc::new(Semaphore::new(CHUNKS_IN_FLIGHT)) });
        }
        Box::new(StreamReader::new(futures::stream::poll_fn(move |cx| {
            receiver.poll_recv(cx).map(|next| next.map(|(chunk, _room)| io::Result::Ok(chunk)))
        })))
    }

    /// Waits for slow clients, but not once the process has `ended`: they must not delay its exit.
    pub(super) async fn send(&self, chunk: &Bytes, ended: &CancellationToken) {
        let listeners = lock(&self.0).as_mut().map_or_else(Vec::new, |listeners| {
            listeners.retain(|listener| !listener.chunks.is_closed());
            listeners.clone()
        });
        for listener in listeners {
            let room = ended.run_until_cancelled(listener.room.acquire_owned()).await;
            // Fails only if the client has left.
            let _ = listener.chunks.send((chunk.clone(), room.and_then(Result::ok)));
        }
    }

    pub(super) fn close(&self) {
        lock(&self.0).take();
    }
}

impl Core {
    /// Connects a client to a running container. Dropping the result detaches it, and its
    /// [`Process::wait`] returns when the container has exited.
    pub(crate) async fn attach(&self, container: &Container, stdin: bool) -> Result<Spawned> {
        let live = container.0.require_running()?;
        let (stdin, once) = (stdin && container.config().stdin, container.config().stdin_once);
        let mut stdio = Stdio::new();
        if let Some(console) = &live.console {
            stdio.stdout = Some(console.stdout.add());
            stdio.stderr = (!container.config().tty).then(|| console.stderr.add());
            stdio.stdin = stdin.then(|| self.share_stdin(live.clone(), once));
        } else {
            stdio = self.backend.attach(container, &AttachSpec::new().with_stdin(stdin)).await?;
            if !once {
                stdio.stdin = stdio.stdin.map(|stdin| Box::new(KeepOpen(stdin)) as Writer);
            }
        }
        Ok(Spawned::new(Attachment { container: container.clone(), live }).with_stdio(stdio))
    }

    fn share_stdin(&self, live: Arc<Live>, close_after: bool) -> Writer {
        let (writer, reader) = tokio::io::duplex(STDIN_BUFFER);
        self.spawn(async move {
            if let Some(console) = &live.console {
                live.exited.run_until_cancelled(console.feed(reader, close_after)).await;
            }
        });
        Box::new(writer)
    }
}

struct Attachment {
    container: Container,
    live: Arc<Live>,
}

#[async_trait]
impl Process for Attachment {
    async fn wait(&self) -> Result<Exit> {
        self.live.exited.cancelled().await;
        Ok(Exit::code(self.container.0.progress().exit_code))
    }

    async fn signal(&self, _signal: Signal) -> Result<()> {
        Err(Error::failed_precondition("an attached client cannot signal the container"))
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.live.process.resize(columns, rows).await
    }
}

/// Input that outlasts one client's end of file.
struct KeepOpen(Writer);

impl AsyncWrite for KeepOpen {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
