//! Decompressing rotated files, if the feature `gzip` is on.

use std::io::{self, Read};

use cri_api::Error;

pub(super) const ENABLED: bool = cfg!(feature = "gzip");

pub(super) type Decoder<'a> = Box<dyn Read + Send + 'a>;

#[cfg(feature = "gzip")]
pub(super) fn decoder<'a>(compressed: impl Read + Send + 'a) -> io::Result<Decoder<'a>> {
    // A small buffer, since every container of a node may be in a compressed file at once.
    let compressed = io::BufReader::with_capacity(8 << 10, compressed);
    Ok(Box::new(flate2::bufread::MultiGzDecoder::new(compressed)))
}

#[cfg(not(feature = "gzip"))]
pub(super) fn decoder<'a>(_: impl Read + Send + 'a) -> io::Result<Decoder<'a>> {
    Err(needs_feature())
}

pub(super) fn needs_feature() -> io::Error {
    let problem = "a rotated file is compressed, and reading it needs cri-client's feature `gzip`";
    io::Error::other(Error::failed_precondition(problem))
}

/// Whether a decoder's error is in the file's content, so that trying again cannot help.
pub(super) fn is_damage(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
    matches!(error.kind(), InvalidData | InvalidInput | UnexpectedEof)
}
