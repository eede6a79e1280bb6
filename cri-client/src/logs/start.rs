//! Where a read begins: in the live file, or wherever a cursor's files have gone. Blocks.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::Duration;

use cri_api::time::from_nanos;
use tokio::time::Instant;

use super::cursor::{Cursor, END, Fingerprint, Gap};
use super::files::{self, Kind, LogFile};
use super::options::Options;
use super::source::Source;
use super::{gzip, tail};

/// How long to wait after a rotation before moving on to the new file. containerd creates the new
/// file before its last write to the old one.
pub(super) const LAST_WRITE_DELAY: Duration = Duration::from_millis(100);
/// How long a rotated file is still checked for writes after that. Such late lines are delivered
/// out of order.
pub(super) const LATE_WRITE_WINDOW: Duration = Duration::from_secs(10);

pub(super) struct Start {
    /// Oldest first. Empty if the log has no file.
    pub sources: VecDeque<Source>,
    pub cursor: Cursor,
    pub gap: Option<Gap>,
}

pub(super) fn find(path: &Path, options: &Options, now: Instant) -> io::Result<Start> {
    match options.after {
        Some(cursor) => resume(files::list(path)?, cursor, now),
        None => in_live_file(path, options, now),
    }
}

fn in_live_file(path: &Path, options: &Options, now: Instant) -> io::Result<Start> {
    let mut start = Start { sources: VecDeque::new(), cursor: Cursor::START, gap: None };
    let Some(live) = LogFile::open(path, Kind::Live)? else { return Ok(start) };
    let mut source = Source::new(live, now);
    if source.log.fingerprint.is_none() {
        let mut earlier = files::list(path).unwrap_or_default();
        let own = earlier.iter().position(|file| file.id == source.log.id);
        earlier.truncate(own.unwrap_or(earlier.len()));
        source.preceded_by = files::end_of(&earlier);
    }
    if let Some(lines) = options.tail {
        source.start_at(tail::starts(&source.log.file, source.log.size, lines, options)?);
    }
    start.cursor.streams = source.starts.map(|offset| source.position(offset));
    start.sources.push_back(source);
    Ok(start)
}

fn resume(files: Vec<LogFile>, mut cursor: Cursor, now: Instant) -> io::Result<Start> {
    let Some(last) = files.len().checked_sub(1) else {
        return Ok(Start { sources: VecDeque::new(), cursor, gap: None });
    };
    let find = |fingerprint| files.iter().position(|file| file.fingerprint == Some(fingerprint));

    // For each stream, the index of a file and an offset in it.
    let mut places = [(0, 0); 2];
    let mut first_after_gap = None;
    for (place, position) in places.iter_mut().zip(&mut cursor.streams) {
        if let Some(index) = find(position.file) {
            *place = (index, position.offset);
        } else if position.file != Fingerprint::NONE {
            if !gzip::ENABLED && files.iter().any(|file| file.kind == Kind::Compressed) {
                return Err(gzip::needs_feature());
            }
            let next = files::count_older(&files, position.file);
            let fingerprint = files.get(next).and_then(|file| file.fingerprint);
            *place = if next > last { (last, END) } else { (next, 0) };
            *position =
                fingerprint.map_or(files::end_of(&files[..next]), |fingerprint| fingerprint.at(0));
            first_after_gap = Some(fingerprint);
        }
    }
    let late = find(cursor.late.0).filter(|&index| index < last);
    if late.is_none() {
        cursor.late = Cursor::START.late;
    }

    let first = places[0].0.min(places[1].0).min(late.unwrap_or(last));
    let preceded_by = files::end_of(&files[..first]);
    let mut sources = VecDeque::new();
    for (index, file) in files.into_iter().enumerate().skip(first) {
        let age =
            file.fingerprint.and_then(|fingerprint| from_nanos(fingerprint.time)?.elapsed().ok());
        let has_settled = age.is_some_and(|age| age > LATE_WRITE_WINDOW);
        let mut source = Source::new(file, if has_settled { now } else { now + LAST_WRITE_DELAY });
        source.preceded_by = preceded_by;
        // The part before the cursor's `late` offset is read in order. Anything after it is read as
        // late writes, once the reader has moved on to the next file.
        source.is_late = late == Some(index);
        source.end = source.is_late.then_some(cursor.late.1);
        source.start_at(places.map(|(file, offset)| match index.cmp(&file) {
            std::cmp::Ordering::Less => END,
            std::cmp::Ordering::Equal => offset,
            std::cmp::Ordering::Greater => 0,
        }));
        sources.push_back(source);
    }
    Ok(Start {
        sources,
        cursor,
        gap: first_after_gap.map(|fingerprint| Gap::new(cursor, fingerprint)),
    })
}
