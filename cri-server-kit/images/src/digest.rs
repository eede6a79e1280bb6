//! Content digests.

use std::fmt::{self, Write};
use std::io;

use cri_api::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256, Sha512};

/// `sha256:` or `sha512:` and lower-case hex, so it is safe in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn sha256(content: &[u8]) -> Self {
        Self::from_hash("sha256", &Sha256::digest(content))
    }

    fn from_hash(algorithm: &str, hash: &[u8]) -> Self {
        let mut text = format!("{algorithm}:");
        for byte in hash {
            let _ = write!(text, "{byte:02x}");
        }
        Self(text)
    }

    pub fn verify(&self, content: &[u8]) -> Result<()> {
        let mut verifier = Verifier::new(self);
        verifier.update(content);
        verifier.finish().map_err(|error| Error::new(ErrorKind::DataLoss, error.to_string()))
    }

    /// The OCI `ChainID` of each layer, which stands for it and all below it.
    pub fn chain_ids<'a>(diff_ids: impl IntoIterator<Item = &'a Self>) -> Vec<Self> {
        let mut chain: Vec<Self> = Vec::new();
        for diff_id in diff_ids {
            chain.push(match chain.last() {
                Some(below) => Self::sha256(format!("{below} {diff_id}").as_bytes()),
                None => diff_id.clone(),
            });
        }
        chain
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let is_hex = |hex: &str| hex.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        match text.split_once(':').filter(|(_, hex)| is_hex(hex)).map(|(a, hex)| (a, hex.len())) {
            Some(("sha256", 64) | ("sha512", 128)) => Ok(Self(text)),
            _ => Err(Error::invalid_argument(format!("{text:?} is not a sha256 or sha512 digest"))),
        }
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks content that comes in pieces.
pub struct Verifier<'a> {
    expected: &'a Digest,
    hasher: Hasher,
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl<'a> Verifier<'a> {
    pub fn new(expected: &'a Digest) -> Self {
        let hasher = if expected.0.starts_with("sha512") {
            Hasher::Sha512(Sha512::new())
        } else {
            Hasher::Sha256(Sha256::new())
        };
        Self { expected, hasher }
    }

    pub fn update(&mut self, piece: &[u8]) {
        match &mut self.hasher {
            Hasher::Sha256(hasher) => hasher.update(piece),
            Hasher::Sha512(hasher) => hasher.update(piece),
        }
    }

    pub fn finish(self) -> io::Result<()> {
        let actual = match self.hasher {
            Hasher::Sha256(hasher) => Digest::from_hash("sha256", &hasher.finalize()),
            Hasher::Sha512(hasher) => Digest::from_hash("sha512", &hasher.finalize()),
        };
        if actual != *self.expected {
            let message = format!("the content has digest {actual}, not {}", self.expected);
            return Err(io::Error::new(io::ErrorKind::InvalidData, message));
        }
        Ok(())
    }
}
