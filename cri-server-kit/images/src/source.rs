//! Where an image's parts come from: a registry or an archive.

use bytes::Bytes;
use cri_api::{Error, Result, async_trait};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use crate::digest::Digest;
use crate::manifest::{Descriptor, ImageManifest, Manifest, Platform};

/// For manifests, configs and tokens, which are read into memory.
pub const MAX_DOCUMENT_SIZE: u64 = 8 << 20;
const MAX_INDEX_DEPTH: usize = 4;

#[async_trait]
pub trait Source: Sync {
    /// A manifest or an index, checked against its digest.
    async fn manifest(&self, digest: &Digest) -> Result<Vec<u8>>;

    /// The caller verifies the content.
    fn blob<'a>(&'a self, blob: &'a Descriptor) -> BoxStream<'a, Result<Bytes>>;

    /// A blob that is small enough to hold, checked against its digest.
    async fn document(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        if blob.size > MAX_DOCUMENT_SIZE {
            let message = format!("{} is over {MAX_DOCUMENT_SIZE} bytes", blob.digest);
            return Err(Error::invalid_argument(message));
        }
        let mut content = Vec::new();
        let mut chunks = self.blob(blob);
        while let Some(chunk) = chunks.try_next().await? {
            content.extend_from_slice(&chunk);
        }
        blob.digest.verify(&content).map(|()| content)
    }

    /// Follows indexes from the document `json` down to this platform's image.
    async fn resolve_platform(&self, mut json: Vec<u8>) -> Result<ImageManifest> {
        for _ in 0..=MAX_INDEX_DEPTH {
            match Manifest::parse(&json)? {
                Manifest::Image(image) => return Ok(image),
                Manifest::Index(entries) => {
                    let entry = Platform::of_this_node().choose(entries)?;
                    json = self.manifest(&entry.digest).await?;
                }
            }
        }
        Err(Error::invalid_argument(format!("indexes are nested more than {MAX_INDEX_DEPTH} deep")))
    }
}
