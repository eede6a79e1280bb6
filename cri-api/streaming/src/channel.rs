//! The `channel.k8s.io` protocols, and the WebSocket messages that carry their numbered channels.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::error::DecodeError;

/// The channel of standard input.
pub const STDIN: u8 = 0;
/// The channel of standard output.
pub const STDOUT: u8 = 1;
/// The channel of standard error.
pub const STDERR: u8 = 2;
/// The channel of the [`Status`](super::Status).
pub const ERROR: u8 = 3;
/// The channel of terminal sizes.
pub const RESIZE: u8 = 4;

/// Kubernetes' `StreamClose`: the first byte of a v5 message that closes a channel.
const CLOSE_SIGNAL: u8 = 0xff;

/// A version and form of the channel protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Protocol {
    /// `channel.k8s.io`.
    V1,
    /// `base64.channel.k8s.io`: v1 in WebSocket text messages.
    V1Base64,
    /// `v2.channel.k8s.io`: adds the end of stdin over SPDY.
    V2,
    /// `v3.channel.k8s.io`: adds terminal sizes over SPDY.
    V3,
    /// `v4.channel.k8s.io`: adds exit codes.
    V4,
    /// `v4.base64.channel.k8s.io`: v4 in WebSocket text messages.
    V4Base64,
    /// `v5.channel.k8s.io`: adds the end of stdin over WebSocket.
    V5,
}

/// One WebSocket message of a channel protocol.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message<'a> {
    /// Bytes on a channel.
    Data(u8, Cow<'a, [u8]>),
    /// The sender will write no more on a channel. Only v5 has it.
    Close(u8),
}

impl Protocol {
    /// The name used in negotiation.
    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "channel.k8s.io",
            Self::V1Base64 => "base64.channel.k8s.io",
            Self::V2 => "v2.channel.k8s.io",
            Self::V3 => "v3.channel.k8s.io",
            Self::V4 => "v4.channel.k8s.io",
            Self::V4Base64 => "v4.base64.channel.k8s.io",
            Self::V5 => "v5.channel.k8s.io",
        }
    }

    /// The version number, from 1.
    pub fn version(self) -> u8 {
        match self {
            Self::V1 | Self::V1Base64 => 1,
            Self::V2 => 2,
            Self::V3 => 3,
            Self::V4 | Self::V4Base64 => 4,
            Self::V5 => 5,
        }
    }

    /// Whether messages are text rather than binary.
    pub fn is_base64(self) -> bool {
        matches!(self, Self::V1Base64 | Self::V4Base64)
    }

    /// How many channels the protocol can number. Text has only the ASCII characters from `0` up.
    pub fn max_channels(self) -> u8 {
        if self.is_base64() { 0x80 - b'0' } else { CLOSE_SIGNAL }
    }

    /// The payload of the WebSocket message for `message`, whose channel must be below
    /// [`max_channels`](Self::max_channels).
    pub fn encode(self, message: &Message<'_>) -> Vec<u8> {
        match message {
            Message::Close(channel) => vec![CLOSE_SIGNAL, *channel],
            Message::Data(channel, data) if self.is_base64() => {
                [&[channel.wrapping_add(b'0')], STANDARD.encode(data).as_bytes()].concat()
            }
            Message::Data(channel, data) => [&[*channel], &**data].concat(),
        }
    }

    /// Reads the payload of one WebSocket message. An empty one means nothing.
    ///
    /// # Errors
    ///
    /// If the base64 or the close signal is malformed.
    pub fn decode(self, payload: &[u8]) -> Result<Option<Message<'_>>, DecodeError> {
        Ok(Some(match payload {
            [] => return Ok(None),
            [CLOSE_SIGNAL, channel] if self.version() >= 5 => Message::Close(*channel),
            [CLOSE_SIGNAL, ..] if self.version() >= 5 => {
                return Err(DecodeError::new("a close signal must be two bytes long"));
            }
            [channel, text @ ..] if self.is_base64() => {
                let data = STANDARD
                    .decode(text)
                    .map_err(|_| DecodeError::new("a channel message is not padded base64"))?;
                Message::Data(channel.wrapping_sub(b'0'), data.into())
            }
            [channel, data @ ..] => Message::Data(*channel, data.into()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMS: [Protocol; 5] =
        [Protocol::V1, Protocol::V1Base64, Protocol::V4, Protocol::V4Base64, Protocol::V5];

    #[test]
    fn wire_forms() {
        let hi = Message::Data(STDOUT, b"hi".into());
        assert_eq!(Protocol::V4.encode(&hi), b"\x01hi");
        assert_eq!(Protocol::V4Base64.encode(&hi), b"1aGk=");
        assert_eq!(Protocol::V5.decode(b"\xff\x00"), Ok(Some(Message::Close(STDIN))));
        assert_eq!(Protocol::V4.decode(b"\xff\x00"), Ok(Some(Message::Data(255, b"\0".into()))));
        assert_eq!(Protocol::V5.decode(b""), Ok(None));
        assert!(Protocol::V5.decode(b"\xff").is_err());
        assert!(Protocol::V5.decode(b"\xff\0\0").is_err());
        assert!(Protocol::V1Base64.decode(b"0a*k=").is_err());
    }

    #[test]
    fn data_survives_and_text_stays_ascii() {
        let mut rng = fastrand::Rng::with_seed(2);
        for protocol in FORMS.repeat(200) {
            let data: Vec<u8> = (0..rng.usize(..50)).map(|_| rng.u8(..)).collect();
            let message = Message::Data(rng.u8(..protocol.max_channels()), data.into());
            let wire = protocol.encode(&message);
            assert!(wire.is_ascii() || !protocol.is_base64());
            assert_eq!(protocol.decode(&wire), Ok(Some(message)));
        }
    }

    #[test]
    fn whatever_decodes_encodes_to_the_same_bytes() {
        let mut rng = fastrand::Rng::with_seed(3);
        for protocol in FORMS.repeat(2000) {
            let wire: Vec<u8> =
                (0..rng.usize(..7)).map(|_| rng.choice(*b"\0\x01\xff01AQg=*").unwrap()).collect();
            if let Ok(Some(message)) = protocol.decode(&wire) {
                assert_eq!(protocol.encode(&message), wire);
            }
        }
    }
}
