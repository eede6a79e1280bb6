//! Overwrites `:authority` inside an HPACK block (RFC 7541) without decoding the block.
//!
//! Later blocks refer to earlier fields by their position in a table that both ends keep, and
//! entries leave that table according to their decoded lengths. A replacement of the same decoded
//! length therefore keeps both ends in step, and each later reference yields the replacement too.

const NAME: &[u8] = b":authority";
const NAME_IN_HUFFMAN: &[u8] = &[0xb8, 0x3b, 0x53, 0x39, 0xec, 0x32, 0x7d, 0x7f];
const STATIC_INDEX: usize = 1;
const FIRST_DYNAMIC_INDEX: usize = 62;

/// How many Huffman codes have each length from 1 to 30 bits. The code is canonical, so this is
/// enough to find where each symbol ends.
const CODES_OF_LENGTH: [u32; 30] = [
    0, 0, 0, 0, 10, 26, 32, 6, 0, 5, 3, 2, 6, 2, 3, 0, 0, 0, 3, 8, 13, 26, 29, 12, 4, 15, 19, 29,
    0, 4,
];

#[derive(Debug)]
pub(super) struct Malformed;

#[derive(Default)]
pub(super) struct Masker {
    /// Bit n says whether the nth newest table entry is named `:authority`. The table's 4096 bytes
    /// hold at most 128 entries, and evicting the oldest does not move the others.
    authority_entries: u128,
}

impl Masker {
    /// Returns the block with its authority masked, or `None` if it spells out no authority.
    pub fn mask(&mut self, block: &[u8]) -> Result<Option<Vec<u8>>, Malformed> {
        let mut masked = Vec::new();
        let mut copied = 0;
        let mut rest = block;
        while let Some(&first) = rest.first() {
            let (index_bits, has_value, enters_table) = match first {
                0x80.. => (7, false, false),
                0x40.. => (6, true, true),
                0x20.. => (5, false, false), // a new table size
                _ => (4, true, false),
            };
            let index = read_integer(&mut rest, index_bits)?;
            if !has_value {
                continue;
            }
            let is_authority = match index {
                0 => read_string(&mut rest)?.is_authority_name(),
                _ => self.is_authority_index(index),
            };
            let value_start = block.len() - rest.len();
            let value = read_string(&mut rest)?;
            if is_authority {
                masked.extend_from_slice(&block[copied..value_start]);
                write_mask(value.decoded_len(), &mut masked);
                copied = block.len() - rest.len();
            }
            if enters_table {
                self.authority_entries = self.authority_entries << 1 | u128::from(is_authority);
            }
        }
        Ok((copied > 0).then(|| [&masked, &block[copied..]].concat()))
    }

    fn is_authority_index(&self, index: usize) -> bool {
        match index.checked_sub(FIRST_DYNAMIC_INDEX) {
            None => index == STATIC_INDEX,
            Some(age) => age < 128 && self.authority_entries >> age & 1 == 1,
        }
    }
}

struct Literal<'a> {
    huffman: bool,
    bytes: &'a [u8],
}

impl Literal<'_> {
    fn is_authority_name(&self) -> bool {
        self.bytes == if self.huffman { NAME_IN_HUFFMAN } else { NAME }
    }

    fn decoded_len(&self) -> usize {
        if !self.huffman {
            return self.bytes.len();
        }
        let bits = self.bytes.iter().flat_map(|byte| (0..8).rev().map(move |n| byte >> n & 1));
        // `rank` orders the bits read so far among all prefixes of that length that end no shorter
        // code.
        let mut symbols = 0;
        let mut length = 0;
        let mut rank = 0;
        for bit in bits {
            rank = rank * 2 + u32::from(bit);
            match CODES_OF_LENGTH.get(length).and_then(|&codes| rank.checked_sub(codes)) {
                Some(beyond) => (length, rank) = (length + 1, beyond),
                None => (symbols, length, rank) = (symbols + 1, 0, 0),
            }
        }
        symbols
    }
}

fn read_integer(input: &mut &[u8], prefix_bits: u32) -> Result<usize, Malformed> {
    let mut next = || input.split_off_first().map(|&byte| usize::from(byte)).ok_or(Malformed);
    let prefix_max = (1 << prefix_bits) - 1;
    let mut value = next()? & prefix_max;
    if value < prefix_max {
        return Ok(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = next()?;
        value += (byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(Malformed)
}

fn read_string<'a>(input: &mut &'a [u8]) -> Result<Literal<'a>, Malformed> {
    let huffman = input.first().is_some_and(|&byte| byte >= 0x80);
    let len = read_integer(input, 7)?;
    Ok(Literal { huffman, bytes: input.split_off(..len).ok_or(Malformed)? })
}

/// Writes a plain string of `len` bytes that is a valid host name.
fn write_mask(len: usize, output: &mut Vec<u8>) {
    output.push(len.min(0x7f) as u8);
    if let Some(mut rest) = len.checked_sub(0x7f) {
        while rest >= 0x80 {
            output.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        output.push(rest as u8);
    }
    output.resize(output.len() + len, b'x');
}
