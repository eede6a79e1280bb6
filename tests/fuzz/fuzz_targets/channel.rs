#![no_main]

use cri_streaming::channel::Protocol;
use cri_streaming::{ResizeDecoder, Status};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for protocol in [Protocol::V4, Protocol::V4Base64, Protocol::V5] {
        if let Ok(Some(message)) = protocol.decode(input) {
            assert_eq!(protocol.encode(&message), input);
        }
    }

    if let Ok(status) = Status::from_json(input) {
        let again = Status::from_json(&status.to_json()).unwrap();
        assert_eq!(again == Status::Exited(0), status == Status::Exited(0));
    }

    // A longer input may be refused only when it is cut, for the limit is on an unfinished object.
    if input.len() <= 1024
        && let Ok(whole) = ResizeDecoder::new().decode(input)
    {
        let mut decoder = ResizeDecoder::new();
        let pieces: Vec<_> =
            input.chunks(3).flat_map(|piece| decoder.decode(piece).unwrap()).collect();
        assert_eq!(pieces, whole);
    }
});
