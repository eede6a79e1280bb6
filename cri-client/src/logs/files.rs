//! Finding a log's files, and putting them in order. Blocks.

use std::cmp::Reverse;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use cri_api::log::Parser;

use super::cursor::{END, Fingerprint, Position};
use super::{format, gzip};

/// How many bytes of a file's first record go into its fingerprint. Changing it breaks stored
/// cursors.
const FINGERPRINT_SIZE: u64 = 32 << 10;
/// A scan takes well under a millisecond, and is repeated only if a rotation overlaps it.
const MAX_SCANS: usize = 100;

/// A device and an inode. It names one file only for as long as that file is held open.
pub(super) type FileId = (u64, u64);

fn id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Live,
    Rotated,
    Compressed,
}

pub(super) struct LogFile {
    pub file: File,
    pub id: FileId,
    pub kind: Kind,
    /// Its size when it was opened.
    pub size: u64,
    /// `None` until the file has one whole record.
    pub fingerprint: Option<Fingerprint>,
}

impl LogFile {
    /// Returns `None` if there is no such file.
    pub fn open(path: &Path, kind: Kind) -> io::Result<Option<Self>> {
        let Some(metadata) = if_present(path.metadata())? else { return Ok(None) };
        // Opening a FIFO would block for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let Some(file) = if_present(File::open(path))? else { return Ok(None) };
        let metadata = file.metadata()?;
        let fingerprint = if kind == Kind::Compressed {
            // A corrupt archive has no readable first record. It is identified by its name instead,
            // so that a cursor can move past it.
            let by_name =
                || Fingerprint::new(path.file_name().unwrap_or_default().as_encoded_bytes(), None);
            let fingerprint = gzip::decoder(FromStart(&file, 0)).and_then(read_fingerprint);
            Some(fingerprint.ok().flatten().unwrap_or_else(by_name))
        } else {
            fingerprint(&file)?
        };
        Ok(Some(Self { file, id: id(&metadata), kind, size: metadata.len(), fingerprint }))
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub(super) fn live_id(path: &Path) -> io::Result<Option<FileId>> {
    Ok(if_present(path.metadata())?.as_ref().map(id))
}

/// The fingerprint of a file that is not compressed.
pub(super) fn fingerprint(file: &File) -> io::Result<Option<Fingerprint>> {
    read_fingerprint(FromStart(file, 0))
}

fn read_fingerprint(content: impl Read) -> io::Result<Option<Fingerprint>> {
    let mut record = Vec::new();
    BufReader::with_capacity(1024, content.take(FINGERPRINT_SIZE))
        .read_until(b'\n', &mut record)?;
    if record.pop_if(|last| *last == b'\n').is_none() && (record.len() as u64) < FINGERPRINT_SIZE {
        return Ok(None);
    }
    let time = format::parse(&mut Parser::new(), &record).map(|piece| piece.time);
    Ok(Some(Fingerprint::new(&record, time)))
}

/// Reads without moving the file's own offset.
struct FromStart<'a>(&'a File, u64);

impl Read for FromStart<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read_at(buffer, self.1)?;
        self.1 += count as u64;
        Ok(count)
    }
}

/// The position after all of these files.
pub(super) fn end_of(files: &[LogFile]) -> Position {
    files
        .iter()
        .rev()
        .find_map(|file| file.fingerprint)
        .map_or(Fingerprint::NONE.at(0), |fingerprint| fingerprint.at(END))
}

/// How many of `files` are older than the deleted file with the fingerprint `gone`.
pub(super) fn count_older(files: &[LogFile], gone: Fingerprint) -> usize {
    let is_older = |file: &LogFile| {
        file.kind != Kind::Live
            && file.fingerprint.is_some_and(|fingerprint| fingerprint.time < gone.time)
    };
    files.iter().rposition(is_older).map_or(0, |last| last + 1)
}

/// Opens the files of a log as they were at one moment: the rotated ones, oldest first, and then the
/// live one. Between the rename and the reopening there is no live one.
pub(super) fn list(path: &Path) -> io::Result<Vec<LogFile>> {
    for _ in 0..MAX_SCANS {
        let live = LogFile::open(path, Kind::Live)?;
        let names = rotated_names(path)?;
        let mut files = Vec::new();
        for name in &names {
            files.extend(LogFile::open(&name.path, name.kind())?);
        }
        if files.len() == names.len()
            && names == rotated_names(path)?
            && live.as_ref().map(|live| live.id) == live_id(path)?
        {
            return Ok(in_order(files).chain(live).collect());
        }
    }
    Err(io::Error::other("its files are rotated faster than they can be listed"))
}

/// The kubelet puts the local time in a rotated file's name, and that can go back an hour. So files
/// are sorted by the time of their first record. Names decide only if that is equal or unreadable.
fn in_order(by_name: Vec<LogFile>) -> impl Iterator<Item = LogFile> {
    let mut time = 0;
    let mut files = Vec::new();
    for file in by_name.into_iter().filter(|file| file.size > 0) {
        time = file
            .fingerprint
            .map(|fingerprint| fingerprint.time)
            .filter(|&time| time != 0)
            .unwrap_or(time);
        files.push((time, file));
    }
    files.sort_by_key(|(time, _)| *time);
    files.into_iter().map(|(_, file)| file)
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    suffix: Suffix,
    compressed: bool,
    path: PathBuf,
}

impl Name {
    fn kind(&self) -> Kind {
        if self.compressed { Kind::Compressed } else { Kind::Rotated }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Suffix {
    /// Docker's and logrotate's `.1`, `.2`: the higher, the older.
    Generation(Reverse<u16>),
    /// The kubelet's `.20260102-030405`.
    Timestamp(String),
}

impl Suffix {
    /// Refuses a suffix with letters, such as the kubelet's `.tmp` for a file that it is
    /// compressing.
    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            return None;
        }
        Some(
            text.parse()
                .map_or_else(|_| Self::Timestamp(text.into()), |n| Self::Generation(Reverse(n))),
        )
    }
}

fn rotated_names(path: &Path) -> io::Result<Vec<Name>> {
    let Some((directory, live)) = path.parent().zip(path.file_name()) else {
        return Ok(Vec::new());
    };
    let mut names = Vec::new();
    for entry in if_present(directory.read_dir())?.into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name();
        let rest = name.as_encoded_bytes().strip_prefix(live.as_encoded_bytes());
        let Some(rest) = rest.and_then(|rest| str::from_utf8(rest).ok()?.strip_prefix('.')) else {
            continue;
        };
        let inner = rest.strip_suffix(".gz");
        if let Some(suffix) = Suffix::parse(inner.unwrap_or(rest))
            && entry.path().is_file()
        {
            names.push(Name { suffix, compressed: inner.is_some(), path: entry.path() });
        }
    }
    names.sort();
    // While a file is being compressed both forms exist, and only the plain one is sure to be whole.
    names.dedup_by(|later, earlier| later.suffix == earlier.suffix);
    Ok(names)
}
