//! Sparse files in PAX archives, as bsdtar writes by default and GNU tar does with `--sparse`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};

use super::tree::invalid;

/// Go's `maxSpecialFileSize`.
const MAX_MAP_SIZE: u64 = 1 << 20;
const BLOCK_SIZE: u64 = 512;
pub const MAP_KEY: &[u8] = b"GNU.sparse.map";

/// Where the stored bytes belong in the file. The rest is holes.
pub struct Sparse {
    pub size: u64,
    /// Each an offset and a length.
    pub extents: Vec<(u64, u64)>,
}

impl Sparse {
    /// Version 1.0 has its map at the start of `content`, and earlier ones in the PAX records.
    pub fn read(
        records: &BTreeMap<Vec<u8>, Vec<u8>>,
        content: &mut impl BufRead,
    ) -> io::Result<Option<Self>> {
        let record = |key: &[u8]| records.get(key).map(Vec::as_slice);
        let Some(size) = record(b"GNU.sparse.realsize").or(record(b"GNU.sparse.size")) else {
            return Ok(None);
        };
        let size = number(size)?;
        let numbers: Vec<u64> = match (record(b"GNU.sparse.major"), record(MAP_KEY)) {
            (Some(b"1"), _) => read_map(content)?,
            (_, map) => {
                let fields = map.unwrap_or_default().split(|&byte| byte == b',');
                fields.filter(|field| !field.is_empty()).map(number).collect::<io::Result<_>>()?
            }
        };
        let (pairs, []) = numbers.as_chunks::<2>() else { return Err(malformed()) };
        let mut end = 0;
        for &[offset, length] in pairs {
            let next = offset.checked_add(length).filter(|&next| offset >= end && next <= size);
            end = next.ok_or_else(malformed)?;
        }
        let extents = pairs.iter().map(|&[offset, length]| (offset, length)).collect();
        Ok(Some(Self { size, extents }))
    }
}

/// A count and that many pairs, one number on each line, padded to a whole block.
fn read_map(content: &mut impl BufRead) -> io::Result<Vec<u64>> {
    let mut map = content.take(MAX_MAP_SIZE);
    let mut next = || {
        let mut line = Vec::new();
        map.read_until(b'\n', &mut line)?;
        number(line.strip_suffix(b"\n").ok_or_else(malformed)?)
    };
    let count = next()?.saturating_mul(2);
    let numbers = (0..count).map(|_| next()).collect::<io::Result<_>>()?;
    let padding = map.limit() % BLOCK_SIZE;
    io::copy(&mut map.take(padding), &mut io::sink())?;
    Ok(numbers)
}

fn number(text: &[u8]) -> io::Result<u64> {
    str::from_utf8(text).ok().and_then(|text| text.parse().ok()).ok_or_else(malformed)
}

fn malformed() -> io::Error {
    invalid("the map of a sparse file is malformed")
}
