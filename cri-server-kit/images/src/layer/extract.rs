//! Verifies, decompresses and unpacks a blob as it arrives. The archive never touches the disk.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread;

use bytes::{Buf, Bytes};

use super::inherit::Needs;
use super::unpack::{Unpacked, unpack};
use crate::digest::{Digest, Verifier};

const CHUNK_SIZE: usize = 128 << 10;
/// How many chunks decompression may run ahead of the files.
const CHUNKS_AHEAD: usize = 2;
/// A layer with many entries starts a `syncfs` after this many. Flushing small files takes about
/// half as long as creating them, and this overlaps the two.
const ENTRIES_PER_FLUSH: u64 = 8192;

pub struct Blob<'a, C> {
    pub chunks: C,
    pub digest: &'a Digest,
    /// The digest of the uncompressed archive.
    pub diff_id: &'a Digest,
    /// Checked for each decompressed chunk. Closing `chunks` would stop the work too late, since a
    /// little compressed input can expand to gigabytes.
    pub is_cancelled: &'a (dyn Fn() -> bool + Sync),
}

/// Creates `root` and fills it. After an error the caller deletes it.
///
/// Hashing and decompressing keep one core busy and making files another, so each has a thread.
pub fn extract(
    blob: Blob<'_, impl Iterator<Item = Bytes> + Send>,
    root: &Path,
) -> io::Result<(Unpacked, Needs)> {
    thread::scope(|scope| {
        let (sender, receiver) = sync_channel(CHUNKS_AHEAD);
        let decoder = thread::Builder::new().spawn_scoped(scope, move || decode(blob, &sender))?;
        let mut archive = Chunks::new(receiver.into_iter());
        let (flush, requests) = sync_channel(0);
        let flusher = thread::Builder::new().spawn_scoped(scope, || flush_on(requests, root))?;
        let mut entries = 0;
        let unpacked = unpack(&mut archive, root, move || {
            entries += 1;
            if entries >= ENTRIES_PER_FLUSH && flush.try_send(()).is_ok() {
                entries = 0;
            }
        });
        if unpacked.is_ok() {
            // The digest covers the padding after the last entry too, so the decoder must run to
            // the end.
            archive.rest.by_ref().for_each(drop);
        }
        drop(archive);
        let decoded = decoder.join().map_err(|_| io::Error::other("the decoder panicked"))?;
        // `syncfs` reports a failed write only once. If the flusher got that error, the pull's
        // final `syncfs` would succeed, so the error is returned here.
        flusher.join().map_err(|_| io::Error::other("the flusher panicked"))??;
        match (unpacked, decoded) {
            (Err(error), _) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            (_, Err(error)) => Err(io::Error::new(io::ErrorKind::InvalidData, error)),
            (unpacked, Ok(())) => unpacked,
        }
    })
}

fn flush_on(requests: Receiver<()>, root: &Path) -> io::Result<()> {
    requests.into_iter().try_for_each(|()| Ok(rustix::fs::syncfs(File::open(root)?)?))
}

fn decode(blob: Blob<'_, impl Iterator<Item = Bytes>>, out: &SyncSender<Bytes>) -> io::Result<()> {
    // A layer that is not compressed needs hashing only once.
    let mut compressed = (blob.digest != blob.diff_id).then(|| Verifier::new(blob.digest));
    let mut uncompressed = Verifier::new(blob.diff_id);
    let mut chunks = blob.chunks.inspect(|chunk| {
        if let Some(verifier) = &mut compressed {
            verifier.update(chunk);
        }
    });
    let (mut archive, _) = decompress(Chunks::new(&mut chunks))?;
    loop {
        let mut chunk = Vec::with_capacity(CHUNK_SIZE);
        if archive.by_ref().take(CHUNK_SIZE as u64).read_to_end(&mut chunk)? == 0 {
            break;
        }
        uncompressed.update(&chunk);
        if (blob.is_cancelled)() || out.send(chunk.into()).is_err() {
            return Err(io::Error::other("unpacking has stopped"));
        }
    }
    drop(archive);
    chunks.for_each(drop);
    compressed.map_or(Ok(()), Verifier::finish)?;
    uncompressed.finish()
}

/// Also tells whether it was compressed. Goes by the first bytes, as media types are often wrong.
pub fn decompress<'a>(mut blob: impl BufRead + 'a) -> io::Result<(Box<dyn Read + 'a>, bool)> {
    let mut magic = Vec::new();
    blob.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Read::chain(io::Cursor::new(magic.clone()), blob);
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => (Box::new(flate2::bufread::MultiGzDecoder::new(whole)), true),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            (Box::new(zstd::Decoder::with_buffer(whole)?), true)
        }
        _ => (Box::new(whole), false),
    })
}

/// Reads a series of chunks in place.
struct Chunks<I> {
    current: Bytes,
    rest: std::iter::Fuse<I>,
}

impl<I: Iterator<Item = Bytes>> Chunks<I> {
    fn new(chunks: I) -> Self {
        Self { current: Bytes::new(), rest: chunks.fuse() }
    }
}

impl<I: Iterator<Item = Bytes>> BufRead for Chunks<I> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.current.is_empty() {
            self.current = self.rest.find(|chunk| !chunk.is_empty()).unwrap_or_default();
        }
        Ok(&self.current)
    }

    fn consume(&mut self, amount: usize) {
        self.current.advance(amount);
    }
}

impl<I: Iterator<Item = Bytes>> Read for Chunks<I> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buf)?;
        self.consume(length);
        Ok(length)
    }
}
