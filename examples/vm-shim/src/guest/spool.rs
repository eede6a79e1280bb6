//! A container's log records, kept until the host has them in its file.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cri_api::log::{Encoder, Stream};
use cri_server_kit::backend::{Reader, Stdio};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use vm_shim::service::MAX_LOG_REPLY;

/// With this many bytes waiting, as while no shim runs, the container's writes block.
const CAPACITY: usize = 1 << 20;
/// Small enough that one read, even if it is all newlines, encodes to less than half of
/// [`MAX_LOG_REPLY`].
const READ_SIZE: usize = 4 << 10;

pub struct Spool {
    state: watch::Sender<State>,
    _copiers: Vec<AbortOnDropHandle<()>>,
}

struct State {
    chunks: VecDeque<Chunk>,
    bytes: usize,
    /// The time of the newest record, made distinct as [`LOG`](vm_shim::service::LOG) describes.
    newest: SystemTime,
    open_streams: usize,
}

/// Records that were encoded with the same timestamp.
struct Chunk {
    records: Vec<u8>,
    /// The distinct time of the last record: that timestamp, plus 1 ns for each record before it.
    until: SystemTime,
}

impl Spool {
    /// Takes over the outputs in `stdio`, and leaves copies there for attached clients.
    pub fn tee(stdio: &mut Stdio) -> Arc<Self> {
        let state = watch::Sender::new(State {
            chunks: VecDeque::new(),
            bytes: 0,
            newest: SystemTime::UNIX_EPOCH,
            open_streams: stdio.stdout.iter().chain(&stdio.stderr).count(),
        });
        let outputs = [(Stream::Stdout, &mut stdio.stdout), (Stream::Stderr, &mut stdio.stderr)];
        let copiers = outputs.into_iter().filter_map(|(stream, output)| {
            let (writer, reader) = tokio::io::duplex(READ_SIZE);
            let pipe = std::mem::replace(output.as_mut()?, Box::new(reader));
            Some(AbortOnDropHandle::new(tokio::spawn(copy(state.clone(), stream, pipe, writer))))
        });
        Arc::new(Self { _copiers: copiers.collect(), state })
    }

    /// Answers [`LOG`](vm_shim::service::LOG).
    pub async fn read(&self, after: SystemTime) -> Vec<u8> {
        self.state.send_modify(|state| {
            while let Some(chunk) = state.chunks.pop_front_if(|chunk| chunk.until <= after) {
                state.bytes -= chunk.records.len();
            }
        });
        wait_for(&self.state, |state| state.bytes > 0 || state.open_streams == 0).await;
        let mut reply = Vec::new();
        for chunk in &self.state.borrow().chunks {
            if reply.len() >= MAX_LOG_REPLY / 2 {
                break;
            }
            reply.extend_from_slice(&chunk.records);
        }
        reply
    }
}

impl State {
    fn push(&mut self, encode: impl FnOnce(SystemTime, &mut Vec<u8>)) {
        let time = SystemTime::now().max(self.newest + Duration::from_nanos(1));
        let mut records = Vec::new();
        encode(time, &mut records);
        let count = records.iter().filter(|byte| **byte == b'\n').count();
        if let Some(later_records) = count.checked_sub(1) {
            self.newest = time + Duration::from_nanos(later_records as u64);
            self.bytes += records.len();
            self.chunks.push_back(Chunk { records, until: self.newest });
        }
    }
}

async fn copy(
    state: watch::Sender<State>,
    stream: Stream,
    mut pipe: Reader,
    mut copy: DuplexStream,
) {
    let mut encoder = Encoder::new(stream);
    let mut buffer = vec![0; READ_SIZE];
    // A terminal reports EOF as `EIO`, so an error ends the stream too.
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        let output = &buffer[..length];
        state.send_modify(|state| state.push(|time, out| encoder.push(time, output, out)));
        // The kit stops reading soon after the container's exit. The log still gets the rest.
        let _ = copy.write_all(output).await;
        wait_for(&state, |state| state.bytes < CAPACITY).await;
    }
    state.send_modify(|state| {
        state.push(|time, out| encoder.finish(time, out));
        state.open_streams -= 1;
    });
}

async fn wait_for(state: &watch::Sender<State>, holds: impl FnMut(&State) -> bool) {
    // It fails only when there is no sender, and `state` is one.
    let _ = state.subscribe().wait_for(holds).await;
}

#[cfg(test)]
mod tests {
    use cri_api::log::Record;

    use super::*;

    fn lines(reply: &[u8]) -> Vec<Record<'_>> {
        let lines = reply.strip_suffix(b"\n").unwrap().split(|byte| *byte == b'\n');
        lines.map(|line| Record::parse(line).unwrap()).collect()
    }

    #[tokio::test]
    async fn records_stay_until_the_host_has_the_last_of_them() {
        let spool = Spool::tee(&mut Stdio::new().with_stdout(&b"one\ntwo\n"[..]));
        let reply = spool.read(SystemTime::UNIX_EPOCH).await;
        let first = lines(&reply)[0].time;
        assert_eq!(lines(&reply).len(), 2);
        assert_eq!(spool.read(first).await, reply);
        assert_eq!(spool.read(first + Duration::from_nanos(1)).await, b"");
    }

    #[tokio::test(start_paused = true)]
    async fn a_container_waits_for_the_host_and_replies_stay_small() {
        let spool = Spool::tee(&mut Stdio::new().with_stdout(tokio::io::repeat(b'\n')));
        // The paused clock moves on only once the copier is blocked.
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!((CAPACITY..CAPACITY + MAX_LOG_REPLY / 2).contains(&spool.state.borrow().bytes));
        assert!(spool.read(SystemTime::UNIX_EPOCH).await.len() <= MAX_LOG_REPLY);
    }
}
