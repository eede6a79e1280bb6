//! One file of a log, read a chunk at a time. Blocks.

use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use tokio::time::Instant;

use super::cursor::{END, Fingerprint, Position};
use super::files::{self, Kind, LogFile};
use super::gzip;

const CHUNK: usize = 256 << 10;

pub(super) struct Source {
    pub log: LogFile,
    /// For a compressed file: the decoder, created at the first read, and how many bytes it has
    /// produced.
    decoder: Option<(gzip::Decoder<'static>, u64)>,
    /// The end of the previous file. An empty file has no fingerprint yet, so this serves as its
    /// start position.
    pub preceded_by: Position,
    /// Just after the last newline read.
    pub offset: u64,
    /// The incomplete record after `offset`. It is read from the file again each time, because a
    /// writer that restarts may truncate it.
    pub torn: Vec<u8>,
    /// Each stream's records before this offset are passed over.
    pub starts: [u64; 2],
    /// Where reading stops, however far the file grows.
    pub end: Option<u64>,
    /// Whether this is the rotated file in the resumed cursor's `late`, which may have had more
    /// writes since.
    pub is_late: bool,
    /// Whether files may be missing between the one before and this one.
    pub follows_gap: bool,
    /// For a waiting file, when the reader may move on to it. For the previous file, when to close
    /// it.
    pub due: Instant,
}

impl Source {
    pub fn new(log: LogFile, due: Instant) -> Self {
        Self {
            log,
            decoder: None,
            preceded_by: Fingerprint::NONE.at(0),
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
        self.log.fingerprint.map_or(self.preceded_by, |fingerprint| fingerprint.at(offset))
    }

    /// The fingerprint, which a file that was empty may have got since.
    pub fn fingerprint(&mut self) -> io::Result<Option<Fingerprint>> {
        if self.log.fingerprint.is_none() {
            self.log.fingerprint = files::fingerprint(&self.log.file)?;
        }
        Ok(self.log.fingerprint)
    }

    /// The bytes from `offset` on, and whether more follow them.
    pub fn read(&mut self) -> io::Result<(Bytes, bool)> {
        let (chunk, more) = match self.log.kind {
            Kind::Compressed => self.decompress().inspect_err(|_| self.decoder = None)?,
            _ => self.read_plain()?,
        };
        if !chunk.is_empty() {
            self.fingerprint()?;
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
            let fingerprint = files::fingerprint(&self.log.file)?;
            // The file has shrunk. If its first record has changed too, it was emptied in place, as
            // by logrotate's `copytruncate`, and is read from the start.
            self.offset =
                if fingerprint.is_some() && fingerprint == self.log.fingerprint { size } else { 0 };
            self.preceded_by = self.position(END);
            self.log.fingerprint = fingerprint;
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
