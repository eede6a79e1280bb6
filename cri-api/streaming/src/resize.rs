//! Terminal sizes: a stream of JSON objects that ignores frame boundaries.

use serde_json::{Deserializer, Map, Value};

use crate::error::DecodeError;

const MAX_OBJECT_LEN: usize = 1024;

/// One terminal size, in columns and rows, as the resize stream carries it.
pub fn encode_resize(width: u16, height: u16) -> Vec<u8> {
    format!("{{\"Width\":{width},\"Height\":{height}}}\n").into_bytes()
}

/// Reads terminal sizes from the pieces of a resize stream.
#[derive(Debug, Default)]
pub struct ResizeDecoder {
    partial: Vec<u8>,
}

impl ResizeDecoder {
    /// A decoder at the start of a stream.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns each `(width, height)` that `bytes` completes, leaving out those with a zero side.
    ///
    /// # Errors
    ///
    /// If the stream is not JSON objects, a side is not a `u16`, or an unfinished object passes 1
    /// KiB.
    pub fn decode(&mut self, bytes: &[u8]) -> Result<Vec<(u16, u16)>, DecodeError> {
        self.partial.extend_from_slice(bytes);
        let mut sizes = Vec::new();
        let mut objects = Deserializer::from_slice(&self.partial).into_iter::<Map<String, Value>>();
        for object in &mut objects {
            match object {
                Ok(object) => sizes.push((side(&object, "width")?, side(&object, "height")?)),
                Err(error) if error.is_eof() => break,
                Err(error) => return Err(DecodeError::new(format!("bad terminal size: {error}"))),
            }
        }
        let used = objects.byte_offset();
        self.partial.drain(..used);
        if self.partial.trim_ascii_start().first().is_some_and(|first| *first != b'{') {
            return Err(DecodeError::new("a terminal size is not a JSON object"));
        }
        if self.partial.len() > MAX_OBJECT_LEN {
            return Err(DecodeError::new(format!(
                "a terminal size is longer than {MAX_OBJECT_LEN} bytes"
            )));
        }
        sizes.retain(|&(width, height)| width > 0 && height > 0);
        Ok(sizes)
    }
}

fn side(object: &Map<String, Value>, name: &str) -> Result<u16, DecodeError> {
    let Some((_, value)) = object.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)) else {
        return Ok(0);
    };
    value.as_u64().and_then(|value| value.try_into().ok()).ok_or_else(|| {
        DecodeError::new(format!("the terminal {name} is not a number from 0 to 65535"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_survive_any_split() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let sizes: Vec<_> =
                (0..rng.usize(1..60)).map(|_| (rng.u16(1..), rng.u16(1..))).collect();
            let wire: Vec<u8> =
                sizes.iter().flat_map(|&(width, height)| encode_resize(width, height)).collect();
            let mut decoder = ResizeDecoder::new();
            let decoded: Vec<_> = wire
                .chunks(rng.usize(1..=wire.len()))
                .flat_map(|piece| decoder.decode(piece).unwrap())
                .collect();
            assert_eq!(decoded, sizes);
        }
    }

    #[test]
    fn keys_ignore_case_and_zero_sizes_are_skipped() {
        let wire =
            br#"{"width":1,"HEIGHT":2}{"Width":0,"Height":9} {} {"Height":4,"x":[1],"Width":3}"#;
        assert_eq!(ResizeDecoder::new().decode(wire), Ok(vec![(1, 2), (3, 4)]));
    }

    #[test]
    fn bad_sizes_are_refused() {
        let endless = format!("{{\"Width{}", "a".repeat(MAX_OBJECT_LEN));
        for bad in [
            "80x24 ",
            "\r\r2.",
            "\"80",
            "[80,24]",
            r#"{"Width":65536,"Height":1}"#,
            r#"{"Width":"1","Height":1}"#,
            &endless,
        ] {
            assert!(ResizeDecoder::new().decode(bad.as_bytes()).is_err(), "{bad}");
        }
    }
}
