//! A certificate with its key, and the kubelet's directory of them.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::time::ASN1Time;

use crate::util::crypto_provider;

#[derive(Clone)]
pub(crate) struct CertKeyPair {
    pub key: Arc<CertifiedKey>,
    not_before: SystemTime,
    not_after: SystemTime,
    /// The part of its life after which it is rotated, from 0.7 to 0.9 as in client-go's
    /// `nextRotationDeadline`. It varies, so that nodes that joined together do not all rotate at
    /// once.
    rotation_fraction: f64,
}

impl CertKeyPair {
    /// Takes the certificates and the key from one text. Unlike rustls, it accepts X.509 v1.
    pub fn parse(pem: &[u8]) -> Result<Self> {
        // The parser's error is dropped, because it can quote the key.
        let key = PrivateKeyDer::from_pem_slice(pem).ok().context("it holds no private key")?;
        let key = crypto_provider().key_provider.load_private_key(key)?;
        let chain = certificates(pem)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&chain[0])?;
        let is_pair = key.public_key().is_none_or(|public| *public == *leaf.public_key().raw);
        ensure!(is_pair, "the key is not the certificate's");
        let time =
            |it: ASN1Time| UNIX_EPOCH + Duration::from_secs(it.timestamp().try_into().unwrap_or(0));
        let not_before = time(leaf.validity().not_before);
        let not_after = time(leaf.validity().not_after);
        let chance = chain[0].last().map_or(0.0, |byte| f64::from(*byte) / 255.0);
        let key = Arc::new(CertifiedKey::new(chain, key));
        Ok(Self { key, not_before, not_after, rotation_fraction: 0.7 + 0.2 * chance })
    }

    pub fn has_expired(&self) -> bool {
        SystemTime::now() > self.not_after
    }

    /// When to request the next certificate.
    ///
    /// Signers set `notBefore` some minutes in the past, so a short-lived certificate could be due
    /// as soon as it is issued. Its life therefore counts from when it was `obtained`, if that is
    /// known.
    pub fn rotation_deadline(&self, obtained: Option<SystemTime>) -> SystemTime {
        let start = obtained.map_or(self.not_before, |time| time.max(self.not_before));
        start
            + self
                .not_after
                .duration_since(start)
                .unwrap_or_default()
                .mul_f64(self.rotation_fraction)
    }
}

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = certificates.ok().context("it is not valid PEM")?;
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(certificates)
}

/// Two PEM texts as one.
pub(crate) fn join(certificate: &[u8], key: &[u8]) -> Vec<u8> {
    [certificate, b"\n", key.strip_prefix("\u{feff}".as_bytes()).unwrap_or(key)].concat()
}

/// The node's client or serving certificates, in the layout of client-go's `fileStore`, so that the
/// agent and a kubelet can each use what the other has obtained. Its methods block.
#[derive(Clone, Debug)]
pub(crate) struct CertStore {
    pub directory: PathBuf,
    /// `kubelet-client` or `kubelet-server`.
    pub prefix: &'static str,
}

impl CertStore {
    /// A link to the newest file.
    pub fn current(&self) -> PathBuf {
        self.directory.join(format!("{}-current.pem", self.prefix))
    }

    pub fn save(&self, pem: &[u8]) -> Result<()> {
        let time = Timestamp::now().strftime("%Y-%m-%d-%H-%M-%S");
        let file = self.directory.join(format!("{}-{time}.pem", self.prefix));
        write_private(&file, pem)?;
        let link = self.directory.join(format!("{}-updated.pem", self.prefix));
        cri_fs::remove_all(&link)?;
        symlink(&file, &link)?;
        fs::rename(link, self.current())?;
        Ok(fs::File::open(&self.directory)?.sync_all()?)
    }
}

/// Replaces a file in one step with one that only its owner can read. Blocks.
pub(crate) fn write_private(path: &Path, content: &[u8]) -> Result<()> {
    let write = || {
        let path = std::path::absolute(path)?;
        let directory = path.parent().unwrap_or(&path);
        DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
        cri_fs::Replace::new().mode(0o600).write(&path, content)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    #[test]
    fn a_certificate_is_renewed_late_in_its_life_and_needs_its_own_key() {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::default();
        params.not_before = date_time_ymd(1970, 1, 1);
        params.not_after = date_time_ymd(1970, 4, 11);
        let certificate = params.self_signed(&key).unwrap().pem();
        let with = |key: &KeyPair| {
            CertKeyPair::parse(&join(certificate.as_bytes(), key.serialize_pem().as_bytes()))
        };
        let identity = with(&key).unwrap();
        let day = |obtained| {
            identity
                .rotation_deadline(obtained)
                .duration_since(UNIX_EPOCH)
                .unwrap()
                .div_duration_f32(DAY)
        };
        assert!(identity.has_expired());
        assert!((69.9..90.1).contains(&day(None)));
        assert!((96.9..99.1).contains(&day(Some(UNIX_EPOCH + 90 * DAY))));
        let error = with(&KeyPair::generate().unwrap()).err().unwrap();
        assert_eq!(error.to_string(), "the key is not the certificate's");
    }
}
