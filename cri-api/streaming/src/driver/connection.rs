//! A connection's handle, and the task that keeps it going.

use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::inbox::End;
use super::outbox::{Framing, Outbox};
use super::receive::Receiver;
use super::shared::{Lease, Shared};
use super::stream::Stream;
use super::transport::{Sink, Source, Transport};
use crate::channel::Protocol;
use crate::lock::lock;
use crate::spdy::{Frame, Headers};

/// How long to spend flushing and shutting down our side after the peer has closed the connection.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_STREAM_ID: u32 = (1 << 31) - 1;

/// An open connection, served by a task of its own. It closes once this and all its streams are
/// dropped.
pub struct Connection {
    lease: Arc<Lease>,
    incoming: mpsc::Receiver<Stream>,
}

impl Connection {
    /// Starts speaking SPDY, on a bare transport or tunnelled in WebSocket messages.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn spdy(transport: Transport) -> Self {
        Self::start(transport, Framing::Spdy, 0).0
    }

    /// Starts speaking a channel protocol, and returns the channels below `count`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the transport is not WebSocket, or `count` is over
    /// [`Protocol::max_channels`].
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn channels(
        transport: Transport,
        protocol: Protocol,
        count: u8,
    ) -> io::Result<(Self, Vec<Stream>)> {
        if !matches!(transport.sink, Sink::WebSocket { .. }) {
            return Err(invalid_input("channels need a WebSocket transport"));
        }
        if count > protocol.max_channels() {
            return Err(invalid_input("the protocol cannot number that many channels"));
        }
        Ok(Self::start(transport, Framing::Channels(protocol), count))
    }

    fn start(transport: Transport, framing: Framing, channel_count: u8) -> (Self, Vec<Stream>) {
        let shared = Arc::new(Shared {
            role: transport.role,
            idle_timeout: transport.idle_timeout,
            linger: transport.linger,
            budget: Arc::default(),
            framing,
            outbox: Mutex::new(Outbox::new(transport.sink, framing)),
            last_stream: AtomicU32::new(0),
            closed: CancellationToken::new(),
            inboxes: Mutex::default(),
            end: OnceLock::new(),
            released: CancellationToken::new(),
        });
        let lease = Arc::new(Lease(shared.clone()));
        let channels = (0..channel_count)
            .map(|id| Stream::new(lease.clone(), id.into(), Headers::new()))
            .collect();
        let (opened, incoming) = mpsc::channel(16);
        let receiver = Receiver::new(shared.clone(), Arc::downgrade(&lease), opened, channel_count);
        tokio::spawn(drive(Running(shared), receiver, transport.source));
        (Self { lease, incoming }, channels)
    }

    /// Opens a SPDY stream. Wait until it is [`accepted`](Stream::accepted) before you write: Go
    /// drops data that comes sooner.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if this is not a SPDY client, or `headers` has over 100 entries or 16 KiB.
    /// `BrokenPipe` if the connection has ended.
    pub fn open(&self, headers: Headers) -> io::Result<Stream> {
        let shared = &self.lease.0;
        if shared.framing != Framing::Spdy || !shared.role.is_client() {
            return Err(invalid_input("only a SPDY client opens streams"));
        }
        if !headers.are_within_limits() {
            return Err(invalid_input("the stream's headers are too many or too long"));
        }
        // SPDY requires stream ids to reach the peer in rising order, so the id is chosen and sent
        // under one hold of the outbox's lock.
        let mut outbox = lock(&shared.outbox);
        let id = (shared.last_stream.load(Relaxed) + 1) | 1;
        if id > MAX_STREAM_ID {
            return Err(io::Error::other("the connection has used up its stream ids"));
        }
        shared.last_stream.store(id, Relaxed);
        let stream = Stream::new(self.lease.clone(), id, Headers::new());
        let sent = outbox.send_frame(&Frame::Open(id, headers));
        drop(outbox);
        sent.map(|_| stream)
    }

    /// The next SPDY stream that the peer opens, or `None` once the connection is gone. Cancel
    /// safe.
    pub async fn incoming(&mut self) -> Option<Stream> {
        self.lease.0.closed.run_until_cancelled(self.incoming.recv()).await.flatten()
    }

    /// Refuses every stream that the peer opens from now on.
    pub fn refuse_incoming(&mut self) {
        self.incoming.close();
        while self.incoming.try_recv().is_ok() {}
    }

    /// Waits until the peer is gone or the connection has failed.
    pub async fn closed(&self) {
        self.lease.0.closed.cancelled().await;
    }

    /// Whether [`closed`](Self::closed) is ready.
    pub fn is_closed(&self) -> bool {
        self.lease.0.closed.is_cancelled()
    }

    /// Why the connection ended, unless it is still open or was closed in good order.
    pub fn failure(&self) -> Option<&str> {
        match self.lease.0.end.get()? {
            End::Failed(kind, cause) if *kind != io::ErrorKind::ConnectionAborted => Some(cause),
            _ => None,
        }
    }

    /// Tells the peer that we are closing, and waits until it has read everything, however slow it
    /// is.
    ///
    /// Closing sooner would lose output: a socket that is closed answers the peer's next ping with
    /// a TCP reset, which destroys what is still in transit. A proxy on the way does the same once
    /// it sees our FIN.
    pub async fn close(&mut self) {
        self.refuse_incoming();
        self.lease.0.begin_close();
        self.closed().await;
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("framing", &self.lease.0.framing)
            .field("closed", &self.is_closed())
            .finish_non_exhaustive()
    }
}

fn invalid_input(problem: &'static str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, problem)
}

/// Ends every stream when the connection's task ends, also if the tokio runtime drops that task.
struct Running(Arc<Shared>);

impl Drop for Running {
    fn drop(&mut self) {
        lock(&self.0.outbox).shut();
        self.0.end(io::ErrorKind::Other, "the connection's task has stopped".into());
    }
}

async fn drive(running: Running, receiver: Receiver, mut source: Source) {
    let shared = &*running.0;
    let send = async {
        poll_fn(|cx| lock(&shared.outbox).poll_run(cx)).await;
        // Sending has failed, but reading goes on: the peer's last frames may still be in the
        // socket.
        shared.closed.cancel();
        pending().await
    };
    let linger = async {
        shared.released.cancelled().await;
        shared.begin_close();
        sleep(shared.linger).await;
    };
    let outcome = tokio::select! {
        biased;
        never = send => never,
        () = linger => Err(io::ErrorKind::TimedOut.into()),
        error = idle(shared) => Err(error),
        outcome = receiver.run(&mut source) => outcome,
    };
    let sink = lock(&shared.outbox).shut();
    match outcome {
        Err(error) => shared.end(error.kind(), error.to_string()),
        Ok(()) => {
            shared.end(io::ErrorKind::ConnectionAborted, "the peer closed the connection".into());
            if let Some(sink) = sink {
                let _ = timeout(CLOSE_TIMEOUT, sink.close()).await;
            }
        }
    }
}

async fn idle(shared: &Shared) -> io::Error {
    let Some(idle_timeout) = shared.idle_timeout else { return pending().await };
    loop {
        let quiet = Instant::now() - lock(&shared.outbox).last_active;
        if quiet >= idle_timeout {
            return io::Error::new(
                io::ErrorKind::TimedOut,
                format!("the connection was idle for {idle_timeout:?}"),
            );
        }
        sleep(idle_timeout - quiet).await;
    }
}
