//! Carries a container's output to its log and to attached clients.

use std::mem;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use cri_api::Result;
use cri_api::log::Stream;
use cri_server_kit::log::LogWriter;
use examples_common::{lock, unblock};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};

use super::pipe::{Pipe, read_chunk};
use super::spool::Spool;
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
    log: Option<Arc<Log>>,
    /// For stdout and for stderr.
    clients: [Clients; 2],
}

struct Log {
    /// For stdout and for stderr.
    spools: [Spool; 2],
    file: Mutex<LogFile>,
}

struct LogFile {
    writer: LogWriter,
    failing: bool,
}

/// Output that has left the pipe.
enum Chunk {
    /// This many bytes at the end of the stream's spool.
    Spooled(usize),
    /// The bytes themselves, for a container that has no log and so no spool.
    Read(Vec<u8>),
}

impl Output {
    /// `spools` are those of an earlier keeper, if there was one. Output left in them is written to
    /// the log.
    pub async fn open(path: Option<PathBuf>, spools: [Option<OwnedFd>; 2]) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let log = unblock(move || {
            let writer = LogWriter::open(&path).cannot_at("open", &path)?;
            let [stdout, stderr] = spools;
            let spool = |stream, inherited| Spool::open(stream, inherited).cannot("make a spool");
            let spools = [spool(Stream::Stdout, stdout)?, spool(Stream::Stderr, stderr)?];
            let log = Log { spools, file: Mutex::new(LogFile { writer, failing: false }) };
            // An interrupted write is finished first: its progress is worked out from the log's
            // size, which a write of the other stream would change.
            let mut streams = [Stream::Stdout, Stream::Stderr];
            streams.sort_by_key(|stream| !log.spools[index(*stream)].was_interrupted());
            for stream in streams {
                log.drain(stream, false);
            }
            Ok(log)
        });
        Ok(Self { log: Some(Arc::new(log.await?)), ..Self::default() })
    }

    pub fn spools(&self) -> [Option<BorrowedFd<'_>>; 2] {
        [0, 1].map(|index| Some(self.log.as_ref()?.spools[index].as_fd()))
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
                chunk = self.take(stream, &pipe) => chunk,
            };
            let Some(chunk) = chunk else { return };
            self.publish(stream, chunk).await;
        }
        // The grace period may have passed only because writing the log was slow, so the bytes that
        // are in the pipe by now are still copied.
        let mut left = pipe.backlog();
        while left > 0
            && let Ok(Some(chunk)) =
                tokio::time::timeout(DRAIN_GRACE, self.take(stream, &pipe)).await
        {
            left = left.saturating_sub(chunk.len());
            self.publish(stream, chunk).await;
        }
    }

    /// The next output, or `None` at its end. Nothing is allocated while the pipe is empty.
    async fn take(&self, stream: Stream, pipe: &Pipe) -> Option<Chunk> {
        let chunk = pipe.read_with(|source| match &self.log {
            Some(log) => log.spools[index(stream)].fill(source).map(Chunk::Spooled),
            None => read_chunk(source).map(Chunk::Read),
        });
        chunk.await.ok().filter(|chunk| chunk.len() > 0)
    }

    async fn publish(&self, stream: Stream, chunk: Chunk) {
        let chunk = match chunk {
            Chunk::Read(bytes) => Bytes::from(bytes),
            Chunk::Spooled(count) => {
                let spooled = self.with_log(move |log| log.drain(stream, false)).await;
                spooled.slice(spooled.len().saturating_sub(count)..)
            }
        };
        let clients = lock(self.clients_of(stream)).clone();
        for client in clients {
            if client.send_timeout(chunk.clone(), CLIENT_WRITE_TIMEOUT).await.is_err() {
                lock(self.clients_of(stream)).retain(|other| !other.same_channel(&client));
            }
        }
    }

    /// Writes unfinished lines, and ends the attached clients' streams.
    pub async fn finish(&self) {
        self.with_log(|log| [Stream::Stdout, Stream::Stderr].map(|it| log.drain(it, true))).await;
        self.clients.iter().for_each(|clients| lock(clients).clear());
    }

    pub async fn reopen(&self) -> Result<()> {
        let Some(log) = self.log.clone() else { return Ok(()) };
        unblock(move || lock(&log.file).writer.reopen().cannot("reopen the log")).await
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

    /// Runs `work` on a thread, so that a slow disk holds back only the containers that write.
    async fn with_log<T: Default + Send + 'static>(
        &self,
        work: impl FnOnce(&Log) -> T + Send + 'static,
    ) -> T {
        let Some(log) = self.log.clone() else { return T::default() };
        tokio::task::spawn_blocking(move || work(&log)).await.unwrap_or_default()
    }

    fn clients_of(&self, stream: Stream) -> &Clients {
        &self.clients[index(stream)]
    }
}

impl Log {
    /// Output that cannot be written is dropped: a full disk must not stall the container.
    fn drain(&self, stream: Stream, last: bool) -> Bytes {
        let mut file = lock(&self.file);
        let (output, outcome) = self.spools[index(stream)].drain(&mut file.writer, last);
        if let (false, Err(error)) = (mem::replace(&mut file.failing, outcome.is_err()), outcome) {
            tracing::warn!(%error, "dropping output that cannot be logged");
        }
        output
    }
}

impl Chunk {
    fn len(&self) -> usize {
        match self {
            Self::Spooled(count) => *count,
            Self::Read(bytes) => bytes.len(),
        }
    }
}

fn index(stream: Stream) -> usize {
    usize::from(stream == Stream::Stderr)
}

#[cfg(test)]
mod tests {
    use std::io::{self, Write};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pipe_that_is_held_open_does_not_hold_back_the_exit() {
        let dir = tempfile::tempdir().unwrap();
        let output = Output::open(Some(dir.path().join("0.log")), [None, None]).await.unwrap();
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
            output.publish(Stream::Stdout, Chunk::Read(vec![0; 64 * 1024])).await;
        }
        assert!(lock(output.clients_of(Stream::Stdout)).is_empty());
    }
}
