//! From a file's records to the lines that the caller asked for.

use std::borrow::Cow;
use std::time::SystemTime;

use bytes::Bytes;

use super::format::Piece;
use super::{LogRecord, Options, Stream};

pub(super) struct Lines {
    options: Options,
    /// The start of each stream's current line.
    unfinished: [Option<(SystemTime, Vec<u8>)>; 2],
    ready: Vec<LogRecord>,
}

impl Lines {
    pub fn new(options: Options) -> Self {
        Self { options, unfinished: [None, None], ready: Vec::new() }
    }

    /// Takes the next record. If it borrows its content, that is from `chunk`.
    #[inline]
    pub fn push(&mut self, piece: Piece<'_>, chunk: &Bytes) {
        let Piece { time, stream, partial, content } = piece;
        if !self.options.wants(stream) {
            return;
        }
        let limit = self.options.max_line_size;
        if self.unfinished[stream as usize]
            .as_ref()
            .is_some_and(|(_, start)| start.len() + content.len() > limit)
        {
            self.flush(stream, true);
        }
        let unfinished = &mut self.unfinished[stream as usize];
        if unfinished.is_none() && (!partial || content.len() >= limit) {
            let content = match content {
                Cow::Borrowed(content) => chunk.slice_ref(content),
                Cow::Owned(content) => content.into(),
            };
            return self.emit(LogRecord { time, stream, content, partial });
        }
        unfinished.get_or_insert_with(|| (time, Vec::new())).1.extend_from_slice(&content);
        if !partial {
            self.flush(stream, false);
        }
    }

    /// Gives up waiting for the ends of lines.
    pub fn finish(&mut self) {
        let mut streams = [Stream::Stdout, Stream::Stderr];
        streams.sort_by_key(|&stream| {
            self.unfinished[stream as usize].as_ref().map(|(time, _)| *time)
        });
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
        if let Some((time, content)) = self.unfinished[stream as usize].take() {
            self.emit(LogRecord { time, stream, content: content.into(), partial });
        }
    }

    #[inline]
    fn emit(&mut self, mut record: LogRecord) {
        if self.reached_limit() || self.options.since.is_some_and(|since| record.time < since) {
            return;
        }
        if let Some(budget) = &mut self.options.limit_bytes {
            let size = record.content.len() as u64 + u64::from(!record.partial);
            if size > *budget {
                record.content.truncate(*budget as usize);
                record.partial = true;
            }
            *budget = budget.saturating_sub(size);
        }
        self.ready.push(record);
    }
}
