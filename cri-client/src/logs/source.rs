//! One file of a log, read a chunk at a time. Blocks.

use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use tokio::time::Instant;

use super::cursor::{END, Head, Position};
use super::files::{self, Kind, LogFile};
use super::gzip;

const CHUNK: usize = 256 << 10;

pub(super) struct Source {
    pub log: LogFile,
    /// Made at the first read, with the number of bytes that it has given.
    decoder: Option<(gzip::Decoder<'static>, u64)>,
    /// The end of the file before. It stands for the start of this one until that has a head.
    pub preceded_by: Position,
    /// Just after the last newline read.
    pub offset: u64,
    /// What followed it. It is read again each time, since a writer that crashed may take it back.
    pub torn: Vec<u8>,
    /// Each stream's records before this offset are passed over.
    pub starts: [u64; 2],
    /// Where reading stops, however far the file grows.
    pub end: Option<u64>,
    /// Whether the cursor that was resumed is still looking for late writes to this file.
    pub is_late: bool,
    /// Whether files may be missing between the one before and this one.
    pub follows_gap: bool,
    /// When to move on to it, or once it has been left, when to close it.
    pub due: Instant,
}

impl Source {
    pub fn new(log: LogFile, due: Instant) -> Self {
        Self {
            log,
            decoder: None,
            preceded_by: Head::NONE.at(0),
            offset: 0,
            torn: Vec::new(),
            starts: [0; 2],
            end: None,
            is_late: false,
            follows_gap: false,
            due,
        }
    }

    /// Sets `starts`, and goes to the earlier of them.
    pub fn start_at(&mut self, starts: [u64; 2]) {
        // A power cut can leave a file shorter than a cursor says.
        let size = if self.log.kind == Kind::Compressed { END } else { self.log.size };
        self.starts = starts.map(|start| if start == END { END } else { start.min(size) });
        self.offset = starts[0].min(starts[1]).min(size).min(self.end.unwrap_or(END));
    }

    #[inline]
    pub fn position(&self, offset: u64) -> Position {
        self.log.head.map_or(self.preceded_by, |head| head.at(offset))
    }

    /// The head, which a file that was empty may have got since.
    pub fn head(&mut self) -> io::Result<Option<Head>> {
        if self.log.head.is_none() {
            self.log.head = files::head(&self.log.file)?;
        }
        Ok(self.log.head)
    }

    /// The bytes from `offset` on, and whether more follow them.
    pub fn read(&mut self) -> io::Result<(Bytes, bool)> {
        let (chunk, more) = match self.log.kind {
            Kind::Compressed => self.decompress().inspect_err(|_| self.decoder = None)?,
            _ => self.read_plain()?,
        };
        if !chunk.is_empty() {
            self.head()?;
        }
        Ok((chunk.into(), more))
    }

    fn chunk_size(&self, size: u64) -> (u64, u64) {
        let available = self.end.unwrap_or(size).min(size).saturating_sub(self.offset);
        (available.min(CHUNK.max(2 * self.torn.len()) as u64), available)
    }

    fn read_plain(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let size = self.log.file.metadata()?.len();
        if size < self.offset && self.end.is_none() {
            let head = files::head(&self.log.file)?;
            // With another head it was emptied in place, as by logrotate's `copytruncate`.
            self.offset = if head.is_some() && head == self.log.head { size } else { 0 };
            self.preceded_by = self.position(END);
            self.log.head = head;
            self.starts = [0; 2];
        }
        let (wanted, available) = self.chunk_size(size);
        let mut chunk = vec![0; wanted as usize];
        let count = if wanted == 0 { 0 } else { self.log.file.read_at(&mut chunk, self.offset)? };
        chunk.truncate(count);
        Ok((chunk, count > 0 && (count as u64) < available))
    }

    fn decompress(&mut self) -> io::Result<(Vec<u8>, bool)> {
        let (wanted, _) = self.chunk_size(END);
        if wanted == 0 {
            return Ok((Vec::new(), false));
        }
        let (decoder, given) = match &mut self.decoder {
            Some(decoder) => decoder,
            unstarted => {
                let mut file = self.log.file.try_clone()?;
                file.rewind()?;
                unstarted.insert((gzip::decoder(file)?, 0))
            }
        };
        let behind = (self.offset + self.torn.len() as u64).saturating_sub(*given);
        *given += io::copy(&mut decoder.take(behind), &mut io::sink())?;

        let mut chunk = Vec::with_capacity(wanted as usize);
        chunk.extend_from_slice(&self.torn);
        let room = wanted.saturating_sub(self.torn.len() as u64);
        let outcome = decoder.take(room).read_to_end(&mut chunk);
        let count = (chunk.len() - self.torn.len()) as u64;
        *given += count;
        match outcome {
            Ok(_) => Ok((chunk, count > 0 && count == room)),
            Err(error) if count == 0 => Err(error),
            // What came before the damage is good. A new decoder meets the damage at the next read.
            Err(_) => {
                self.decoder = None;
                Ok((chunk, true))
            }
        }
    }
}
