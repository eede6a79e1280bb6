//! Writing a container's log file in the format that the kubelet reads.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cri_api::log::{Encoder, Record, Stream};

/// How much of the end of a log is read to find its last whole record. A record is up to 16 KiB and
/// a prefix, and a torn one may follow it.
const TAIL: u64 = 40 * 1024;

/// Turns a container's raw output into records in a file.
///
/// It blocks and needs no async runtime, so a small monitor process can use it. Inside a shim the
/// kit runs one for you: see [`Backend::start_container`](crate::Backend::start_container).
///
/// Lines longer than 16 KiB are split into partial records. Each call makes at most one write, of
/// whole records, so the two streams never interleave within one.
///
/// ```
/// # use std::time::SystemTime;
/// # use cri_api::log::Stream;
/// # use cri_server_kit::log::LogWriter;
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("0.log");
/// let mut log = LogWriter::open(&path)?;
/// log.write(Stream::Stdout, SystemTime::now(), b"hel")?;
/// log.write(Stream::Stdout, SystemTime::now(), b"lo\n")?;
/// log.finish(SystemTime::now())?;
/// assert!(std::fs::read_to_string(&path)?.ends_with(" stdout F hello\n"));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct LogWriter {
    path: PathBuf,
    file: File,
    stdout: Encoder,
    stderr: Encoder,
    /// Whether the file may end in the middle of a record.
    torn: bool,
}

impl LogWriter {
    /// Opens the file for appending. It is created with mode 0640, and its parents with 0755.
    ///
    /// # Errors
    ///
    /// If the file cannot be created or opened.
    pub fn open(path: impl Into<PathBuf>) -> io::Result<Self> {
        let path = path.into();
        let file = open(&path)?;
        let stdout = Encoder::new(Stream::Stdout);
        let stderr = Encoder::new(Stream::Stderr);
        Ok(Self { path, file, stdout, stderr, torn: true })
    }

    /// Appends output produced at `time`. An unfinished line is held back until it is finished,
    /// fills a record, or [`finish`](Self::finish) is called.
    ///
    /// # Errors
    ///
    /// If the write fails. That output is lost, but later calls work and leave the file readable.
    pub fn write(&mut self, stream: Stream, time: SystemTime, output: &[u8]) -> io::Result<()> {
        let encoder = if stream == Stream::Stderr { &mut self.stderr } else { &mut self.stdout };
        // Allocated for each call, so that an idle container holds no buffer.
        let mut records = Vec::with_capacity(output.len() * 2);
        encoder.push(time, output, &mut records);
        self.append(&records)
    }

    /// Writes each stream's unfinished line as a partial record, so that a reader gets back
    /// exactly the bytes that the container wrote.
    ///
    /// # Errors
    ///
    /// If the write fails.
    pub fn finish(&mut self, time: SystemTime) -> io::Result<()> {
        let mut records = Vec::new();
        self.stdout.finish(time, &mut records);
        self.stderr.finish(time, &mut records);
        self.append(&records)
    }

    /// Opens the path afresh, after the file has been renamed for rotation.
    ///
    /// # Errors
    ///
    /// If the new file cannot be opened. The old one then stays in use.
    pub fn reopen(&mut self) -> io::Result<()> {
        self.file = open(&self.path)?;
        self.torn = true;
        Ok(())
    }

    pub(crate) fn last_time(&self) -> Option<SystemTime> {
        last_time(&self.file)
    }

    /// The file's size, after a record that was cut short has been dropped from its end. A writer
    /// that notes it before a write can tell after a crash how much of that write arrived.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or truncated.
    pub fn size(&mut self) -> io::Result<u64> {
        if self.torn {
            self.drop_torn_record()?;
            self.torn = false;
        }
        Ok(self.file.metadata()?.len())
    }

    /// Appends whole records that an [`Encoder`] has made.
    ///
    /// # Errors
    ///
    /// As for [`write`](Self::write).
    pub fn append(&mut self, records: &[u8]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        if self.torn {
            self.drop_torn_record()?;
        }
        let written = self.file.write_all(records);
        self.torn = written.is_err();
        written
    }

    /// Truncates the file after its last newline. A full disk or a kill can cut a write short, and
    /// the next record would otherwise be appended to the partial one.
    fn drop_torn_record(&mut self) -> io::Result<()> {
        let (start, tail) = read_tail(&self.file)?;
        match tail.iter().rposition(|byte| *byte == b'\n') {
            Some(last) if last + 1 == tail.len() => Ok(()),
            Some(last) => self.file.set_len(start + last as u64 + 1),
            None if tail.is_empty() => Ok(()),
            None if start == 0 => self.file.set_len(0),
            None => self.file.write_all(b"\n"),
        }
    }
}

/// Encodes records, splitting any that is longer than readers expect.
pub(crate) fn encode(records: &[Record<'_>]) -> Vec<u8> {
    let mut encoded = Vec::new();
    for mut record in records.iter().copied() {
        while record.content.len() > Encoder::MAX_CONTENT {
            let (piece, rest) = record.content.split_at(Encoder::MAX_CONTENT);
            Record::new(record.time, record.stream, piece)
                .with_partial(true)
                .write_to(&mut encoded);
            record.content = rest;
        }
        record.write_to(&mut encoded);
    }
    encoded
}

pub(crate) fn last_time_at(path: &Path) -> Option<SystemTime> {
    last_time(&File::open(path).ok()?)
}

/// The time of the last whole record.
fn last_time(file: &File) -> Option<SystemTime> {
    let (_, tail) = read_tail(file).ok()?;
    let mut lines = tail.rsplit(|byte| *byte == b'\n').skip(1);
    lines.find_map(|line| Record::parse(line).ok()).map(|record| record.time)
}

fn read_tail(file: &File) -> io::Result<(u64, Vec<u8>)> {
    let length = file.metadata()?.len();
    let start = length.saturating_sub(TAIL);
    let mut tail = vec![0; (length - start) as usize];
    file.read_exact_at(&mut tail, start)?;
    Ok((start, tail))
}

fn open(path: &Path) -> io::Result<File> {
    if let Some(parent) = path.parent() {
        DirBuilder::new().recursive(true).mode(0o755).create(parent)?;
    }
    OpenOptions::new().read(true).append(true).create(true).mode(0o640).open(path)
}
