//! Content digests.

use std::fmt::{self, Write};
use std::io::{self, Read};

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
        Verifying::new(content, self)
            .finish()
            .map_err(|e| Error::new(ErrorKind::DataLoss, e.to_string()))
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

/// Hashes what is read through it.
pub struct Verifying<'a, R> {
    inner: R,
    expected: &'a Digest,
    hasher: Hasher,
}

enum Hasher {
    Sha256(Sha256),
    Sha512(Sha512),
}

impl<'a, R: Read> Verifying<'a, R> {
    pub fn new(inner: R, expected: &'a Digest) -> Self {
        let hasher = if expected.0.starts_with("sha512") {
            Hasher::Sha512(Sha512::new())
        } else {
            Hasher::Sha256(Sha256::new())
        };
        Self { inner, expected, hasher }
    }

    /// Reads what is left, and fails unless the whole has the expected digest.
    pub fn finish(mut self) -> io::Result<()> {
        io::copy(&mut self, &mut io::sink())?;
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

impl<R: Read> Read for Verifying<'_, R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let len = self.inner.read(buf)?;
        match &mut self.hasher {
            Hasher::Sha256(hasher) => hasher.update(&buf[..len]),
            Hasher::Sha512(hasher) => hasher.update(&buf[..len]),
        }
        Ok(len)
    }
}
