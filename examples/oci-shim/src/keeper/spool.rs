//! Holds output between a container's pipe and its log, so that a keeper can be killed at any point
//! without losing or repeating a byte.
//!
//! A spool is a file in memory, which the guardian holds too. `splice` moves output from the pipe
//! into it in one step. Before each write to the log, the spool's header notes the log's size and
//! the records' time. From those the next keeper makes the same records again, and writes the ones
//! that are missing. An unfinished line stays in the spool, which is otherwise empty when idle.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use cri_api::log::{Encoder, Stream};
use cri_server_kit::log::LogWriter;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};
use rustix::io::Errno;
use rustix::pipe::{SpliceFlags, splice};

use super::pipe::{CHUNK, read_chunk};

const HEADER_BYTES: u64 = 32;

pub struct Spool {
    file: File,
    stream: Stream,
}

/// The first bytes of a spool. It has no version, since all keepers that read it are forks of one
/// guardian.
#[derive(Clone, Copy)]
struct Header {
    /// The offset of the first byte that is not known to be in the log.
    start: u64,
    write: Option<LogWrite>,
}

/// A write to the log that has begun.
#[derive(Clone, Copy)]
struct LogWrite {
    log_size: u64,
    unix_nanos: u64,
    /// Whether the unfinished line is written too.
    last: bool,
}

impl Spool {
    /// Uses the `inherited` spool of an earlier keeper, or makes one.
    pub fn open(stream: Stream, inherited: Option<OwnedFd>) -> io::Result<Self> {
        let fd = inherited.map_or_else(|| memfd_create("spool", MemfdFlags::CLOEXEC), Ok)?;
        Ok(Self { file: fd.into(), stream })
    }

    /// Moves output here from `source`, without waiting for any. Returns how many bytes.
    pub fn fill(&self, source: BorrowedFd<'_>) -> io::Result<usize> {
        let mut end = self.file.metadata()?.len().max(HEADER_BYTES);
        match splice(source, None, &self.file, Some(&mut end), CHUNK, SpliceFlags::NONBLOCK) {
            Ok(count) => Ok(count),
            Err(Errno::AGAIN) => Err(io::ErrorKind::WouldBlock.into()),
            // A terminal cannot be spliced, so its output is unprotected between these two calls.
            // Output for which there is no memory is dropped, or the container would stall.
            Err(_) => {
                let chunk = read_chunk(source)?;
                let _ = self.file.write_all_at(&chunk, end);
                Ok(chunk.len())
            }
        }
    }

    /// Whether an earlier keeper died while it wrote this spool's output to the log.
    pub fn was_interrupted(&self) -> bool {
        self.header().is_ok_and(|header| header.write.is_some())
    }

    /// Writes the finished lines to `log`, and with `last` the unfinished one too. Returns all that
    /// the spool held, and whether the write worked. If it did not, that output is dropped.
    pub fn drain(&self, log: &mut LogWriter, last: bool) -> (Bytes, io::Result<()>) {
        let mut output = Vec::new();
        let outcome = self.write_out(log, last, &mut output).and_then(|kept| self.keep(kept));
        if outcome.is_err() {
            let _ = self.keep(0);
        }
        (output.into(), outcome)
    }

    /// Returns how many bytes at the end of `output` were left out.
    fn write_out(&self, log: &mut LogWriter, last: bool, output: &mut Vec<u8>) -> io::Result<u64> {
        let Header { start, write } = self.header()?;
        *output = vec![0; self.file.metadata()?.len().saturating_sub(start) as usize];
        self.file.read_exact_at(output, start)?;
        if output.is_empty() {
            return Ok(0);
        }
        let log_size = log.size()?;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let write = write.unwrap_or(LogWrite { log_size, unix_nanos: now.as_nanos() as u64, last });
        self.set_header(Header { start, write: Some(write) })?;

        let time = UNIX_EPOCH + Duration::from_nanos(write.unix_nanos);
        let mut encoder = Encoder::new(self.stream);
        let mut records = Vec::with_capacity(output.len() * 2);
        encoder.push(time, output, &mut records);
        if write.last {
            encoder.finish(time, &mut records);
        }
        let written = log_size.saturating_sub(write.log_size) as usize;
        log.append(records.get(written..).unwrap_or_default())?;
        Ok(if write.last { 0 } else { unfinished(output) as u64 })
    }

    /// Drops all but the last `count` bytes, and clears the header's `write`. One system call
    /// commits both, so a keeper that is killed here leaves either the old state or the new.
    fn keep(&self, count: u64) -> io::Result<()> {
        if count == 0 {
            return self.file.set_len(0);
        }
        let start = self.file.metadata()?.len() - count;
        self.set_header(Header { start, write: None })?;
        if start > HEADER_BYTES {
            let free = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(&self.file, free, HEADER_BYTES, start - HEADER_BYTES)?;
        }
        Ok(())
    }

    /// An empty file, or zeros, stand for a spool of which nothing has been written.
    fn header(&self) -> io::Result<Header> {
        let mut fields = [[0; 8]; 4];
        self.file.read_at(fields.as_flattened_mut(), 0)?;
        let [start, log_size, unix_nanos, last] = fields.map(u64::from_ne_bytes);
        let write = (unix_nanos != 0).then_some(LogWrite { log_size, unix_nanos, last: last != 0 });
        Ok(Header { start: start.max(HEADER_BYTES), write })
    }

    fn set_header(&self, Header { start, write }: Header) -> io::Result<()> {
        let fields = match write {
            Some(write) => [start, write.log_size, write.unix_nanos, write.last.into()],
            None => [start, 0, 0, 0],
        };
        self.file.write_all_at(fields.map(u64::to_ne_bytes).as_flattened(), 0)
    }
}

impl AsFd for Spool {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// How many bytes an [`Encoder`] holds back: the last line, less the full records cut from it.
fn unfinished(output: &[u8]) -> usize {
    let line = output.iter().rev().take_while(|byte| **byte != b'\n').count();
    line.checked_sub(1).map_or(0, |rest| rest % Encoder::MAX_CONTENT + 1)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;
    use std::os::unix::fs::MetadataExt;
    use std::path::Path;

    use super::*;

    fn fill(spool: &Spool, output: &[u8]) {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(output).unwrap();
        assert_eq!(spool.fill(reader.as_fd()).unwrap(), output.len());
    }

    fn records(log: &Path) -> Vec<String> {
        let log = fs::read_to_string(log).unwrap();
        log.lines().map(|line| line.split_once(" stdout ").unwrap().1.into()).collect()
    }

    #[test]
    fn a_write_that_is_cut_short_anywhere_is_completed() {
        let dir = tempfile::tempdir().unwrap();
        for (last, cut) in (0..170).flat_map(|cut| [(false, cut), (true, cut)]) {
            let path = dir.path().join(format!("{last}-{cut}.log"));
            let mut log = LogWriter::open(&path).unwrap();
            let spool = Spool::open(Stream::Stdout, None).unwrap();
            fill(&spool, b"one\ntw");
            spool.drain(&mut log, false).1.unwrap();
            let before = log.size().unwrap();
            fill(&spool, b"o\nthree\nfo");
            spool.write_out(&mut log, last, &mut Vec::new()).unwrap();
            let size = log.size().unwrap().min(before + cut);
            File::options().write(true).open(&path).unwrap().set_len(size).unwrap();

            let spool = Spool::open(Stream::Stdout, Some(spool.file.into())).unwrap();
            let mut log = LogWriter::open(&path).unwrap();
            assert!(spool.was_interrupted());
            spool.drain(&mut log, false).1.unwrap();
            spool.drain(&mut log, true).1.unwrap();
            assert_eq!(records(&path), ["F one", "F two", "F three", "P fo"], "{last} {cut}");
        }
    }

    #[test]
    fn an_endless_line_is_cut_into_records_and_takes_little_memory() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("0.log");
        let mut log = LogWriter::open(&path).unwrap();
        let spool = Spool::open(Stream::Stdout, None).unwrap();
        for _ in 0..400 {
            fill(&spool, &[b'x'; Encoder::MAX_CONTENT / 4]);
            spool.drain(&mut log, false).1.unwrap();
        }
        assert!(spool.file.metadata().unwrap().blocks() * 512 <= 256 << 10);
        fill(&spool, b"\n");
        spool.drain(&mut log, false).1.unwrap();
        let full = "x".repeat(Encoder::MAX_CONTENT);
        let mut expected = vec![format!("P {full}"); 99];
        expected.push(format!("F {full}"));
        assert!(records(&path) == expected);
        assert_eq!(spool.file.metadata().unwrap().blocks(), 0);
    }
}
