//! The numbers of the SPDY/3.1 draft, under its names, and how it writes integers and strings.

/// The control bit and version 3, which start every control frame.
pub(super) const VERSION: [u8; 2] = [0x80, 3];
pub(super) const HEADER_LEN: usize = 8;
pub(super) const FLAG_FIN: u8 = 1;
pub(super) const STREAM_ID_MASK: u32 = 0x7fff_ffff;

// The types of control frames.
pub(super) const SYN_STREAM: u16 = 1;
pub(super) const SYN_REPLY: u16 = 2;
pub(super) const RST_STREAM: u16 = 3;
pub(super) const SETTINGS: u16 = 4;
pub(super) const PING: u16 = 6;
pub(super) const GOAWAY: u16 = 7;
pub(super) const HEADERS: u16 = 8;
pub(super) const WINDOW_UPDATE: u16 = 9;

pub(super) fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend_from_slice(&(text.len() as u32).to_be_bytes());
    out.extend_from_slice(text.as_bytes());
}

pub(super) fn take_u32(input: &mut &[u8]) -> Option<u32> {
    let (bytes, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(u32::from_be_bytes(*bytes))
}

pub(super) fn take_text(input: &mut &[u8]) -> Option<String> {
    let len = take_u32(input)? as usize;
    Some(String::from_utf8_lossy(input.split_off(..len)?).into_owned())
}
