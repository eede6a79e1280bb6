//! The file format of a record: a header, then frames that are only ever appended.
//!
//! ```text
//! header  "CRIKIT" version:u16
//! frame   length:u32  !length:u32  part:u8  payload  checksum:u32
//! ```
//!
//! Numbers are little-endian. The last frame of each part counts. A change is one small append
//! with no rename and no sync, and a write cut short costs only that change.

use std::collections::BTreeMap;

const MAGIC: &[u8; 6] = b"CRIKIT";
const VERSION: u16 = 1;

/// What a frame holds. Parts with other numbers are kept and ignored.
#[derive(Clone, Copy)]
pub(super) enum Part {
    /// The client's config, as protobuf.
    Config = 1,
    /// What else was fixed at creation, as JSON.
    Origin = 2,
    /// The lifecycle state, as JSON.
    State = 3,
    /// Updated limits, as protobuf.
    Resources = 4,
    /// The backend's own state, as JSON.
    Backend = 5,
    /// The time of the last log record before the latest rotation, as JSON.
    RotatedLogTime = 6,
}

/// What could be read from a file.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Contents {
    parts: BTreeMap<u8, Vec<u8>>,
    /// How many bytes from the start of the file are valid.
    pub(super) length: usize,
    pub(super) flaw: Option<Flaw>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Flaw {
    /// The last write was cut short.
    Torn,
    Corrupt,
    Version(u16),
}

impl Contents {
    pub(super) fn parse(file: &[u8]) -> Self {
        let mut contents = Self::default();
        contents.flaw = contents.read(file).err();
        contents
    }

    fn read(&mut self, file: &[u8]) -> Result<(), Flaw> {
        let mut rest = file;
        if take(&mut rest)? != *MAGIC {
            return Err(Flaw::Corrupt);
        }
        let version = u16::from_le_bytes(take(&mut rest)?);
        if version != VERSION {
            return Err(Flaw::Version(version));
        }
        loop {
            self.length = file.len() - rest.len();
            if rest.is_empty() {
                return Ok(());
            }
            // After a power cut a file can have its new length but zeros in place of the last
            // write.
            if rest.iter().all(|byte| *byte == 0) {
                return Err(Flaw::Torn);
            }
            let length = u32::from_le_bytes(take(&mut rest)?);
            if !length != u32::from_le_bytes(take(&mut rest)?) {
                return Err(Flaw::Corrupt);
            }
            let [part] = take(&mut rest)?;
            let payload = rest.split_off(..length as usize).ok_or(Flaw::Torn)?;
            if checksum(part, payload) != u32::from_le_bytes(take(&mut rest)?) {
                return Err(Flaw::Corrupt);
            }
            self.parts.insert(part, payload.to_vec());
        }
    }

    pub(super) fn get(&self, part: Part) -> Option<&[u8]> {
        self.parts.get(&(part as u8)).map(Vec::as_slice)
    }

    /// The same contents with no outdated frames.
    pub(super) fn compacted(&self) -> Vec<u8> {
        let mut file = header();
        for (part, payload) in &self.parts {
            push_frame(&mut file, *part, payload);
        }
        file
    }
}

pub(super) fn file(parts: &[(Part, Vec<u8>)]) -> Vec<u8> {
    let mut file = header();
    for (part, payload) in parts {
        push_frame(&mut file, *part as u8, payload);
    }
    file
}

pub(super) fn frame(part: Part, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    push_frame(&mut frame, part as u8, payload);
    frame
}

fn header() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

fn push_frame(out: &mut Vec<u8>, part: u8, payload: &[u8]) {
    let length = payload.len() as u32;
    out.extend(length.to_le_bytes());
    out.extend((!length).to_le_bytes());
    out.push(part);
    out.extend(payload);
    out.extend(checksum(part, payload).to_le_bytes());
}

fn take<const N: usize>(rest: &mut &[u8]) -> Result<[u8; N], Flaw> {
    let (taken, after) = rest.split_first_chunk().ok_or(Flaw::Torn)?;
    *rest = after;
    Ok(*taken)
}

/// 32-bit FNV-1a.
fn checksum(part: u8, payload: &[u8]) -> u32 {
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    payload.iter().fold(step(0x811c_9dc5, &part), step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> (Vec<u8>, usize) {
        let first = file(&[(Part::Config, b"config".to_vec()), (Part::State, b"old".to_vec())]);
        let length = first.len();
        ([first, frame(Part::State, b"new")].concat(), length)
    }

    #[test]
    fn the_last_frame_of_a_part_counts_and_compaction_keeps_it() {
        let contents = Contents::parse(&sample().0);
        assert_eq!((contents.get(Part::State), &contents.flaw), (Some(&b"new"[..]), &None));
        let compacted = Contents::parse(&contents.compacted());
        assert_eq!(compacted.parts, contents.parts);
        assert!(compacted.length < contents.length);
    }

    #[test]
    fn an_append_cut_at_any_byte_leaves_the_earlier_state() {
        let (file, before) = sample();
        for cut in before + 1..file.len() {
            let contents = Contents::parse(&file[..cut]);
            assert_eq!(contents.get(Part::State), Some(&b"old"[..]));
            assert_eq!((contents.length, contents.flaw), (before, Some(Flaw::Torn)));
        }
    }

    #[test]
    fn any_flipped_bit_is_noticed_and_never_taken_for_a_cut() {
        let (file, _) = sample();
        for bit in 0..file.len() * 8 {
            let mut file = file.clone();
            file[bit / 8] ^= 1 << (bit % 8);
            let flaw = Contents::parse(&file).flaw;
            assert!(matches!(flaw, Some(Flaw::Corrupt | Flaw::Version(_))), "bit {bit}: {flaw:?}");
        }
    }

    #[test]
    fn version_one_keeps_its_bytes() {
        let expected = b"CRIKIT\x01\0\x02\0\0\0\xfd\xff\xff\xff\x03{}\xa2\x24\xd0\x9e";
        assert_eq!(file(&[(Part::State, b"{}".to_vec())]), expected);
    }
}
