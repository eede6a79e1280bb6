//! From a file's records to the lines that the caller asked for, each with its cursor.

use std::borrow::Cow;
use std::time::SystemTime;

use bytes::Bytes;
use cri_api::log::Stream;

use super::cursor::{Cursor, END, Position};
use super::format::Piece;
use super::options::Options;
use super::record::LogRecord;
use super::source::Source;

/// A line whose last piece has not been read yet.
struct Unfinished {
    time: SystemTime,
    content: Vec<u8>,
    after: Position,
}

pub(super) struct Lines {
    options: Options,
    /// The place after the lines made so far. A stream with an unfinished line stays at its start.
    pub cursor: Cursor,
    /// How much of each stream's next content was delivered before the read was resumed.
    to_skip: [u64; 2],
    unfinished: [Option<Unfinished>; 2],
    ready: Vec<LogRecord>,
}

impl Lines {
    pub fn new(options: Options, cursor: Cursor) -> Self {
        let to_skip = cursor.streams.map(|position| position.skip);
        Self { options, cursor, to_skip, unfinished: [None, None], ready: Vec::new() }
    }

    /// Notes that a stream has no further record before `position`.
    #[inline]
    pub fn reach(&mut self, stream: usize, position: Position) {
        if self.unfinished[stream].is_none() && self.cursor.streams[stream].skip == 0 {
            self.cursor.streams[stream] = position;
        }
    }

    /// Takes the next record, which ends at `after`. If it borrows its content, that is from `chunk`.
    #[inline]
    pub fn push(&mut self, mut piece: Piece<'_>, chunk: &Bytes, after: Position) {
        let index = piece.stream as usize;
        if !self.options.wants(piece.stream)
            || (self.to_skip[index] > 0 && !self.drop_delivered(&mut piece, after))
        {
            return;
        }
        let Piece { time, stream, partial, content } = piece;
        let limit = self.options.max_line_size;
        if self.unfinished[index]
            .as_ref()
            .is_some_and(|it| it.content.len() + content.len() > limit)
        {
            self.flush(stream, true);
        }
        let unfinished = &mut self.unfinished[index];
        if unfinished.is_none() && (!partial || content.len() >= limit) {
            return self.emit(time, stream, share(content, chunk), partial, Some(after));
        }
        let line =
            unfinished.get_or_insert_with(|| Unfinished { time, content: Vec::new(), after });
        line.content.extend_from_slice(&content);
        line.after = after;
        if !partial {
            self.flush(stream, false);
        }
    }

    /// Cuts off what was delivered before the read was resumed. Returns false if that is all of it.
    #[cold]
    fn drop_delivered(&mut self, piece: &mut Piece<'_>, after: Position) -> bool {
        let index = piece.stream as usize;
        let count = self.to_skip[index].min(piece.content.len() as u64);
        piece.content.to_mut().drain(..count as usize);
        self.to_skip[index] = if piece.partial { self.to_skip[index] - count } else { 0 };
        let is_spent = piece.partial && piece.content.is_empty();
        if is_spent && self.to_skip[index] == 0 {
            self.cursor.streams[index] = after;
        }
        !is_spent
    }

    /// Takes a record that the runtime wrote to a rotated file after the reader had moved on. It is
    /// delivered by itself, because the pieces around it are already gone.
    pub fn push_late(&mut self, piece: Piece<'_>, chunk: &Bytes, after: Position) {
        self.cursor.late = (after.file, after.offset);
        if self.options.wants(piece.stream) {
            self.emit(piece.time, piece.stream, share(piece.content, chunk), piece.partial, None);
        }
    }

    /// Moves the cursor up to where `source` is, and gives up on the lines that began in earlier files.
    pub fn leave_files_before(&mut self, source: &Source) {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let index = stream as usize;
            let here = source.position(source.offset.max(source.starts[index]));
            let is_ahead = source.starts[index] == END;
            let is_here = self.cursor.streams[index].file == here.file && here.offset != END;
            if !is_ahead && !is_here {
                self.flush(stream, true);
                self.to_skip[index] = 0;
                self.cursor.streams[index] = here;
            }
        }
    }

    /// Gives up waiting for the ends of lines.
    pub fn finish(&mut self) {
        let mut streams = [Stream::Stdout, Stream::Stderr];
        streams.sort_by_key(|&stream| self.unfinished[stream as usize].as_ref().map(|it| it.time));
        for stream in streams {
            self.flush(stream, true);
        }
    }

    pub fn take(&mut self) -> Vec<LogRecord> {
        std::mem::take(&mut self.ready)
    }

    pub fn reserve(&mut self, records: usize) {
        self.ready.reserve(records);
    }

    pub fn reached_limit(&self) -> bool {
        self.options.limit_bytes == Some(0)
    }

    fn flush(&mut self, stream: Stream, partial: bool) {
        if let Some(Unfinished { time, content, after }) = self.unfinished[stream as usize].take() {
            self.emit(time, stream, content.into(), partial, Some(after));
        }
    }

    /// `after` is the stream's position after this line. It is `None` for a late record, which does
    /// not move that position.
    #[inline]
    fn emit(
        &mut self,
        time: SystemTime,
        stream: Stream,
        mut content: Bytes,
        mut partial: bool,
        mut after: Option<Position>,
    ) {
        if self.reached_limit() {
            return;
        }
        let index = stream as usize;
        let is_wanted = self.options.since.is_none_or(|since| time >= since);
        if let Some(budget) = self.options.limit_bytes.as_mut().filter(|_| is_wanted) {
            let size = content.len() as u64 + u64::from(!partial);
            if size > *budget {
                content.truncate(*budget as usize);
                partial = true;
                let start = self.cursor.streams[index];
                after =
                    after.map(|_| Position { skip: start.skip.saturating_add(*budget), ..start });
            }
            *budget = budget.saturating_sub(size);
        }
        if let Some(after) = after {
            self.cursor.streams[index] = after;
            let other = self.unfinished[1 - index].as_ref();
            self.cursor.time = Some(other.map_or(time, |other| other.time.min(time)));
        }
        if is_wanted {
            self.ready.push(LogRecord { time, stream, content, partial, cursor: self.cursor });
        }
    }
}

#[inline]
fn share(content: Cow<'_, [u8]>, chunk: &Bytes) -> Bytes {
    match content {
        Cow::Borrowed(content) => chunk.slice_ref(content),
        Cow::Owned(content) => content.into(),
    }
}
