//! Where a read begins: in the live file, or wherever a cursor's files have gone. Blocks.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::time::Duration;

use cri_api::time::from_nanos;
use tokio::time::Instant;

use super::cursor::{Cursor, END, Gap, Head};
use super::files::{self, Kind, LogFile};
use super::source::Source;
use super::{Options, gzip, tail};

/// containerd creates the new file before its last write to the old one. Moving on waits this long.
pub(super) const SETTLE: Duration = Duration::from_millis(100);
/// A write later still is delivered out of order, for this long.
pub(super) const LINGER: Duration = Duration::from_secs(10);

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
    if source.log.head.is_none() {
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
    let find = |head| files.iter().position(|file| file.head == Some(head));

    // For each stream, the index of a file and an offset in it.
    let mut places = [(0, 0); 2];
    let mut first_after_gap = None;
    for (place, position) in places.iter_mut().zip(&mut cursor.streams) {
        if let Some(index) = find(position.file) {
            *place = (index, position.offset);
        } else if position.file != Head::NONE {
            if !gzip::ENABLED && files.iter().any(|file| file.kind == Kind::Compressed) {
                return Err(gzip::needs_feature());
            }
            let next = files::count_older(&files, position.file);
            let head = files.get(next).and_then(|file| file.head);
            *place = if next > last { (last, END) } else { (next, 0) };
            *position = head.map_or(files::end_of(&files[..next]), |head| head.at(0));
            first_after_gap = Some(head);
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
        let age = file.head.and_then(|head| from_nanos(head.time)?.elapsed().ok());
        let has_settled = age.is_some_and(|age| age > LINGER);
        let mut source = Source::new(file, if has_settled { now } else { now + SETTLE });
        source.preceded_by = preceded_by;
        // Up to there the file is read in order. What follows is read once it has been left.
        source.is_late = late == Some(index);
        source.end = source.is_late.then_some(cursor.late.1);
        source.start_at(places.map(|(file, offset)| match index.cmp(&file) {
            std::cmp::Ordering::Less => END,
            std::cmp::Ordering::Equal => offset,
            std::cmp::Ordering::Greater => 0,
        }));
        sources.push_back(source);
    }
    Ok(Start { sources, cursor, gap: first_after_gap.map(|head| Gap::new(cursor, head)) })
}
