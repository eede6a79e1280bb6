#![no_main]

use cri_streaming::spdy::{Decoder, Encoder, Frame};

/// The frames before the first error, with data listed byte by byte, and whether there was one.
fn decode(wire: &[u8], piece_len: usize) -> (Vec<Frame<'_>>, bool) {
    let mut decoder = Decoder::new();
    let mut frames = Vec::new();
    for mut piece in wire.chunks(piece_len) {
        loop {
            match decoder.decode(&mut piece) {
                Ok(Some(Frame::Data(id, data))) => {
                    frames.extend(data.chunks(1).map(|byte| Frame::Data(id, byte)))
                }
                Ok(Some(frame)) => frames.push(frame),
                Ok(None) => break assert!(piece.is_empty()),
                Err(_) => return (frames, true),
            }
        }
    }
    (frames, false)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [cut, rest @ ..] = input else { return };
    // Half the inputs follow a first header block, so that the fuzzer need not guess the zlib
    // preamble.
    let mut wire = Vec::new();
    if cut % 2 == 1 {
        Encoder::new().encode(&Frame::Accept(1), &mut wire);
    }
    wire.extend_from_slice(rest);
    let whole = decode(&wire, usize::MAX);
    assert_eq!(decode(&wire, usize::from(cut / 2) + 1), whole);

    let mut encoder = Encoder::new();
    let mut again = Vec::new();
    whole.0.iter().for_each(|frame| encoder.encode(frame, &mut again));
    // Replacing bytes that are not UTF-8 can take a header block past the limit.
    let (frames, refused) = decode(&again, usize::MAX);
    assert!(if refused { whole.0.starts_with(&frames) } else { frames == whole.0 });
});
