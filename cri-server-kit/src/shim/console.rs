//! Sharing a running container's streams with any number of attached clients.

use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cri_api::log::Stream;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio_util::io::StreamReader;
use tokio_util::sync::CancellationToken;

use crate::backend::process::{Reader, Writer};
use crate::util::lock;

/// How many chunks a client may lag by before the container's writes wait for it.
const CHUNKS_IN_FLIGHT: usize = 4;
pub(super) const STDIN_BUFFER: usize = 32 * 1024;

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

    /// Copies one client's input to the container's stdin.
    pub(super) async fn feed(&self, mut client: DuplexStream, close_after: bool) {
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
    /// Unbounded only in type. While the container runs, each chunk holds a permit of `room`. After
    /// it has ended, `Drain` limits how much more is read.
    chunks: mpsc::UnboundedSender<(Bytes, Option<OwnedSemaphorePermit>)>,
    room: Arc<Semaphore>,
}

impl Listeners {
    fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    pub(super) fn add(&self) -> Reader {
        let (chunks, mut receiver) = mpsc::unbounded_channel();
        if let Some(listeners) = lock(&self.0).as_mut() {
            listeners.retain(|listener| !listener.chunks.is_closed());
            listeners.push(Listener { chunks, room: Arc::new(Semaphore::new(CHUNKS_IN_FLIGHT)) });
        }
        Box::new(StreamReader::new(futures::stream::poll_fn(move |cx| {
            receiver.poll_recv(cx).map(|next| next.map(|(chunk, _room)| io::Result::Ok(chunk)))
        })))
    }

    /// Sends a chunk to every client, waiting for slow ones. Once the process has `ended` it no
    /// longer waits, so that a client cannot delay the report of the exit.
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
