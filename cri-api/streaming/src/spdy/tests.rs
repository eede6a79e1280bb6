use fastrand::Rng;
use flate2::{Compress, Compression, FlushCompress};

use super::wire::{FLAG_FIN, HEADERS, STREAM_ID_MASK, SYN_STREAM};
use super::*;
use crate::DecodeError;

/// Data is listed byte by byte, so that the result does not depend on how the input was cut.
fn decode_all(wire: &[u8], piece_len: usize) -> (Vec<Frame<'_>>, Result<bool, DecodeError>) {
    let mut decoder = Decoder::new();
    let mut frames = Vec::new();
    for mut piece in wire.chunks(piece_len) {
        loop {
            match decoder.decode(&mut piece) {
                Ok(Some(frame)) => frames.extend(bytewise(frame)),
                Ok(None) => break assert!(piece.is_empty()),
                Err(error) => return (frames, Err(error)),
            }
        }
    }
    (frames, Ok(decoder.is_between_frames()))
}

fn bytewise(frame: Frame<'_>) -> Vec<Frame<'_>> {
    match frame {
        Frame::Data(stream, data) => data.chunks(1).map(|byte| Frame::Data(stream, byte)).collect(),
        other => vec![other],
    }
}

fn encode_all(frames: &[Frame<'_>]) -> Vec<u8> {
    let (mut encoder, mut wire) = (Encoder::new(), Vec::new());
    frames.iter().for_each(|frame| encoder.encode(frame, &mut wire));
    wire
}

fn random_frames(rng: &mut Rng) -> Vec<Frame<'static>> {
    let frame = |_| {
        let stream = rng.u32(1..=STREAM_ID_MASK);
        match rng.u8(..7) {
            0 => Frame::Data(stream, &b"\x80\x03\x00\x07 looks like a frame"[..rng.usize(..20)]),
            1 => Frame::Finish(stream),
            2 => Frame::Open(
                stream,
                (0..rng.u8(..4)).fold(Headers::new(), |headers, n| {
                    headers.with(&format!("Name{n}"), "é".repeat(rng.usize(..9)))
                }),
            ),
            3 => Frame::Accept(stream),
            4 => Frame::Reset(stream, rng.u32(1..12)),
            5 => Frame::Ping(rng.u32(1..)),
            _ => Frame::GoAway(stream),
        }
    };
    (0..12).map(frame).collect()
}

/// Writes control frames with a real compressor, as Go does.
struct Compressing(Compress);

impl Compressing {
    fn new() -> Self {
        let mut compress = Compress::new(Compression::best(), true);
        assert_eq!(compress.set_dictionary(&dictionary::build()).unwrap(), dictionary::ID);
        Self(compress)
    }

    fn frame(&mut self, kind: u16, flags: u8, stream: u8, block: &[u8]) -> Vec<u8> {
        let mut payload = Vec::with_capacity(30_000);
        payload.extend([0, 0, 0, stream]);
        payload.resize(if kind == SYN_STREAM { 10 } else { 4 }, 0);
        self.0.compress_vec(block, &mut payload, FlushCompress::Sync).unwrap();
        [&[0x80, 3, 0, kind as u8, flags, 0][..], &(payload.len() as u16).to_be_bytes(), &payload]
            .concat()
    }
}

#[test]
fn the_first_reply_has_the_known_bytes() {
    let known = b"\x80\x03\0\x02\0\0\0\x18\0\0\0\x01\x78\xf9\xe3\xc6\xa7\xc2\0\x04\0\xfb\xff\0\0\0\0\0\0\0\xff\xff";
    assert_eq!(encode_all(&[Frame::Accept(1)]), known);
}

#[test]
fn frames_survive_any_split() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..300 {
        let frames = random_frames(&mut rng);
        let wire = encode_all(&frames);
        let expected = frames.into_iter().flat_map(bytewise).collect();
        assert_eq!(decode_all(&wire, rng.usize(1..80)), (expected, Ok(true)));
    }
}

#[test]
fn damaged_input_decodes_alike_however_it_is_cut() {
    let mut rng = Rng::with_seed(5);
    let mut refused = 0;
    for _ in 0..1000 {
        let mut wire = encode_all(&random_frames(&mut rng));
        for _ in 0..rng.u8(1..5) {
            let at = rng.usize(..wire.len());
            wire[at] = rng.u8(..);
        }
        let whole = decode_all(&wire, wire.len());
        refused += usize::from(whole.1.is_err());
        assert_eq!(decode_all(&wire, rng.usize(1..20)), whole);
    }
    assert!(refused > 300, "{refused}");
}

#[test]
fn a_cut_frame_is_noticed() {
    for frame in
        [Frame::Data(1, b"abc"), Frame::Open(1, Headers::new().with("a", "b")), Frame::Ping(1)]
    {
        let wire = encode_all(&[frame]);
        for len in 1..wire.len() {
            assert_eq!(decode_all(&wire[..len], 3).1, Ok(false));
        }
    }
}

#[test]
fn compressed_blocks_share_one_stream_even_when_ignored() {
    let headers =
        Headers::new().with("streamType", "error\0second").with("content-type", "text/plain");
    let mut peer = Compressing::new();
    let block = headers.to_block();
    let window_update = b"\x80\x03\0\x09\0\0\0\x08\0\0\0\x01\0\0\x10\0".to_vec();
    let wire = [
        peer.frame(HEADERS, 0, 1, &block),
        EMPTY_SETTINGS.to_vec(),
        window_update,
        peer.frame(SYN_STREAM, FLAG_FIN, 3, &block),
    ]
    .concat();
    assert_eq!(headers.get("STREAMTYPE"), Some("error"));
    assert_eq!(decode_all(&wire, 7), (vec![Frame::Open(3, headers), Frame::Finish(3)], Ok(true)));
}

#[test]
fn bad_frames_are_refused_by_name() {
    let open = |block: &[u8]| Compressing::new().frame(SYN_STREAM, 0, 1, block);
    let sized = |len: usize| open(&Headers::new().with("a", "x".repeat(len - 13)).to_block());
    assert_eq!(decode_all(&sized(16 * 1024), 100).1, Ok(true));
    let cases: [(&[u8], &str); 10] = [
        (b"\x80\x02\0\x06\0\0\0\x04", "version 2"),
        (b"\x80\x03\0\x05\0\0\0\0", "type 5"),
        (b"\x80\x03\0\x01\0\xff\xff\xff", "16777215 bytes"),
        (b"\x80\x03\0\x06\0\0\0\x05", "5 bytes"),
        (b"\0\0\0\0\0\0\0\x01", "stream 0"),
        (b"\x80\x03\0\x02\0\0\0\x08\0\0\0\x01junk", "does not inflate"),
        (&sized(16 * 1024 + 1), "inflates past"),
        (&open(b"\xff\xff\xff\xff"), "the limit is 100"),
        (&open(b"\0\0\0\x01\xff\xff\xff\xff"), "truncated"),
        (&open(b"\0\0\0\0!"), "after its last header"),
    ];
    for (wire, cause) in cases {
        let error = decode_all(wire, 100).1.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
