//! Carries a container's output to its log and to attached clients.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};
use std::{io, mem};

use bytes::Bytes;
use cri_api::Result;
use cri_api::log::Stream;
use cri_server_kit::log::LogWriter;
use examples_common::{lock, unblock};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use super::pipe::Pipe;
use crate::error::Cannot;

/// Chunks that may wait for one attached client.
const CLIENT_QUEUE: usize = 16;
/// A client that takes nothing for this long is detached, so that it cannot stall the container.
const CLIENT_WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a pipe may stay open after the container has gone. Only a process that was handed the
/// pipe from inside can hold it.
const DRAIN_GRACE: Duration = Duration::from_secs(2);

type Clients = Mutex<Vec<mpsc::Sender<Bytes>>>;

#[derive(Default)]
pub struct Output {
    log: Option<Arc<Mutex<Log>>>,
    /// For stdout and for stderr.
    clients: [Clients; 2],
}

struct Log {
    writer: LogWriter,
    failing: bool,
}

impl Output {
    pub async fn open(path: Option<PathBuf>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let writer = unblock(move || LogWriter::open(&path).cannot_at("open", &path)).await?;
        Ok(Self {
            log: Some(Arc::new(Mutex::new(Log { writer, failing: false }))),
            ..Self::default()
        })
    }

    /// Copies `pipe` until its end, or until shortly after `gone` turns true.
    pub async fn pump(&self, stream: Stream, pipe: Option<Pipe>, mut gone: watch::Receiver<bool>) {
        let Some(pipe) = pipe else { return };
        let mut overdue = std::pin::pin!(async {
            let _ = gone.wait_for(|gone| *gone).await;
            tokio::time::sleep(DRAIN_GRACE).await;
        });
        loop {
            let chunk = tokio::select! {
                biased;
                () = &mut overdue => break,
                chunk = pipe.chunk() => chunk,
            };
            let Some(chunk) = chunk else { return };
            self.publish(stream, chunk).await;
        }
        // The grace period may have passed only because writing the log was slow, so the bytes that
        // are in the pipe by now are still copied.
        let mut left = pipe.backlog();
        while left > 0
            && let Ok(Some(chunk)) = tokio::time::timeout(DRAIN_GRACE, pipe.chunk()).await
        {
            left = left.saturating_sub(chunk.len());
            self.publish(stream, chunk).await;
        }
    }

    async fn publish(&self, stream: Stream, chunk: Bytes) {
        let now = SystemTime::now();
        let bytes = chunk.clone();
        self.write(move |log| log.write(stream, now, &bytes)).await;
        let clients = lock(self.clients_of(stream)).clone();
        for client in clients {
            if client.send_timeout(chunk.clone(), CLIENT_WRITE_TIMEOUT).await.is_err() {
                lock(self.clients_of(stream)).retain(|other| !other.same_channel(&client));
            }
        }
    }

    /// Writes unfinished lines, and ends the attached clients' streams.
    pub async fn finish(&self) {
        self.write(|log| log.finish(SystemTime::now())).await;
        self.clients.iter().for_each(|clients| lock(clients).clear());
    }

    pub async fn reopen(&self) -> Result<()> {
        let Some(log) = self.log.clone() else { return Ok(()) };
        unblock(move || lock(&log).writer.reopen().cannot("reopen the log")).await
    }

    /// Sends `stream` to `socket` from now on, until either side ends.
    pub fn attach(&self, stream: Stream, mut socket: UnixStream) {
        let (sender, mut chunks) = mpsc::channel::<Bytes>(CLIENT_QUEUE);
        let mut clients = lock(self.clients_of(stream));
        clients.retain(|client| !client.is_closed());
        clients.push(sender);
        tokio::spawn(async move {
            let (mut from_client, mut to_client) = socket.split();
            let copy = async {
                while let Some(chunk) = chunks.recv().await
                    && to_client.write_all(&chunk).await.is_ok()
                {}
            };
            tokio::select! {
                () = copy => {}
                _ = from_client.read_u8() => {}
            }
        });
    }

    /// Output that cannot be written is dropped: a full disk must not stall the container.
    async fn write(&self, write: impl FnOnce(&mut LogWriter) -> io::Result<()> + Send + 'static) {
        let Some(log) = self.log.clone() else { return };
        let _ = tokio::task::spawn_blocking(move || {
            let mut log = lock(&log);
            let outcome = write(&mut log.writer);
            if let (false, Err(error)) = (mem::replace(&mut log.failing, outcome.is_err()), outcome)
            {
                tracing::warn!(%error, "dropping output that cannot be logged");
            }
        })
        .await;
    }

    fn clients_of(&self, stream: Stream) -> &Clients {
        &self.clients[usize::from(stream == Stream::Stderr)]
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pipe_that_is_held_open_does_not_hold_back_the_exit() {
        let dir = tempfile::tempdir().unwrap();
        let output = Output::open(Some(dir.path().join("0.log"))).await.unwrap();
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"line\ntail").unwrap();
        let (_sender, gone) = watch::channel(true);
        output.pump(Stream::Stderr, Some(Pipe::new(reader.into()).unwrap()), gone).await;
        output.finish().await;
        let log = std::fs::read_to_string(dir.path().join("0.log")).unwrap();
        let records: Vec<_> = log.lines().map(|line| line.split_once(' ').unwrap().1).collect();
        assert_eq!(records, ["stderr F line", "stderr P tail"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_never_reads_is_detached() {
        let output = Output::default();
        let (ours, _unread) = UnixStream::pair().unwrap();
        output.attach(Stream::Stdout, ours);
        for _ in 0..100 {
            output.publish(Stream::Stdout, vec![0; 64 * 1024].into()).await;
        }
        assert!(lock(output.clients_of(Stream::Stdout)).is_empty());
    }
}
