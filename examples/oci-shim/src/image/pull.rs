//! From a name to verified, unpacked layers.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use cri_api::{Error, ErrorKind, Result};
use cri_server_kit::image_ref::ImageRef;
use tokio::sync::{Semaphore, mpsc};

use super::digest::{Digest, Verifying};
use super::layers::{Contents, HeldLayer, Layers};
use super::manifest::{Descriptor, Manifest, Platform};
use super::registry::Registry;
use super::unpack::{Unpacked, unpack};
use super::{ImageConfig, blocking};

const PARALLEL_LAYERS: usize = 4;
const MAX_INDEX_DEPTH: usize = 4;
/// overlayfs stacks no more.
const MAX_LAYERS: usize = 500;
/// How many chunks a download may run ahead of its unpacking.
const CHUNKS_AHEAD: usize = 8;
const BUFFER_SIZE: usize = 64 << 10;

pub struct Pulled {
    /// The digest of the config, which is the same whichever registry served it.
    pub id: Digest,
    /// The digest of what the name points at: the index, if there is one.
    pub manifest_digest: Digest,
    /// The size as downloaded.
    pub size: u64,
    pub config: ImageConfig,
    /// Bottom first.
    pub layers: Vec<HeldLayer>,
}

pub async fn pull(registry: &Registry, name: &ImageRef, store: &Arc<Layers>) -> Result<Pulled> {
    let (manifest_digest, config, blobs) = resolve(registry, name).await?;
    let (settings, diff_ids) = ImageConfig::parse(&registry.small_blob(&config.digest).await?)?;
    check_layers(&blobs, &diff_ids)?;

    let slots = Semaphore::new(PARALLEL_LAYERS);
    let fetches = blobs.iter().zip(&diff_ids).map(async |(blob, diff_id)| {
        let _slot = slots.acquire().await;
        let _turn = store.turn(diff_id).await;
        match store.find(diff_id) {
            Some(layer) => Ok(layer),
            None => fetch_layer(registry, blob, diff_id, store).await,
        }
    });
    let layers = futures::future::try_join_all(fetches.collect::<Vec<_>>()).await?;
    let size = blobs.iter().fold(config.size, |sum, blob| sum.saturating_add(blob.size));
    Ok(Pulled { id: config.digest, manifest_digest, size, config: settings, layers })
}

/// Follows indexes down to this platform's config and layers.
async fn resolve(
    registry: &Registry,
    name: &ImageRef,
) -> Result<(Digest, Descriptor, Vec<Descriptor>)> {
    let (top, mut json) = match name.digest() {
        Some(digest) => {
            let digest = Digest::try_from(digest.to_owned())?;
            let json = registry.manifest_by_digest(&digest).await?;
            (digest, json)
        }
        None => {
            let json = registry.manifest_by_tag(name.tag().unwrap_or("latest")).await?;
            (Digest::sha256(&json), json)
        }
    };
    for _ in 0..=MAX_INDEX_DEPTH {
        match Manifest::parse(&json)? {
            Manifest::Image { config, layers } => return Ok((top, config, layers)),
            Manifest::Index(entries) => {
                let entry = Platform::of_this_node().choose(entries)?;
                json = registry.manifest_by_digest(&entry.digest).await?;
            }
        }
    }
    Err(Error::invalid_argument(format!("indexes are nested more than {MAX_INDEX_DEPTH} deep")))
}

fn check_layers(blobs: &[Descriptor], diff_ids: &[Digest]) -> Result<()> {
    let is_unusable = |kind: &&String| !kind.contains(".tar") || kind.ends_with("+encrypted");
    let problem = if blobs.len() != diff_ids.len() {
        format!("the manifest has {} layers and the config {}", blobs.len(), diff_ids.len())
    } else if blobs.len() > MAX_LAYERS {
        format!("the image has {} layers, and at most {MAX_LAYERS} can be mounted", blobs.len())
    } else if let Some(kind) = blobs.iter().map(|blob| &blob.media_type).find(is_unusable) {
        format!("layers of type {kind:?} are not supported")
    } else {
        return Ok(());
    };
    Err(Error::invalid_argument(problem))
}

/// Unpacks a layer as it arrives. The archive itself never touches the disk.
async fn fetch_layer(
    registry: &Registry,
    blob: &Descriptor,
    diff_id: &Digest,
    store: &Arc<Layers>,
) -> Result<HeldLayer> {
    let mut download = registry.blob(&blob.digest, blob.size).await?;
    let (sender, receiver) = mpsc::channel(CHUNKS_AHEAD);
    let feed = async move {
        while let Some(chunk) = download.chunk().await? {
            if sender.send(chunk).await.is_err() {
                break;
            }
        }
        Ok(())
    };

    // The thread owns the layer, so a cancelled pull deletes it only after the last write.
    let layer = store.reserve();
    let (path, digest, diff_id) = (store.path(layer.number), blob.digest.clone(), diff_id.clone());
    let extract = blocking(move || {
        let chunks = Chunks { receiver, current: Bytes::new() };
        let unpacked = verify_and_unpack(chunks, &digest, &diff_id, &path).map_err(|error| {
            let kind = match error.kind() {
                io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => ErrorKind::DataLoss,
                io::ErrorKind::StorageFull => ErrorKind::ResourceExhausted,
                _ => ErrorKind::Internal,
            };
            Error::caused_by(kind, format!("cannot unpack layer {digest}"), error)
        })?;
        layer.complete(Contents { diff_id, unpacked });
        Ok(layer)
    });
    // A broken download fails both, and its own error is the one that explains why.
    tokio::try_join!(biased; feed, extract).map(|((), layer)| layer)
}

fn verify_and_unpack(
    blob: impl Read,
    digest: &Digest,
    diff_id: &Digest,
    folder: &Path,
) -> io::Result<Unpacked> {
    let mut blob = Verifying::new(blob, digest);
    let mut archive = Verifying::new(decompress(&mut blob)?, diff_id);
    let unpacked = unpack(BufReader::with_capacity(BUFFER_SIZE, &mut archive), folder)?;
    archive.finish()?;
    blob.finish()?;
    Ok(unpacked)
}

/// Goes by the first bytes, as media types are often wrong about compression.
fn decompress<'a>(mut blob: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    blob.by_ref().take(4).read_to_end(&mut magic)?;
    let whole: Box<dyn BufRead> = Box::new(BufReader::with_capacity(
        BUFFER_SIZE,
        Read::chain(io::Cursor::new(magic.clone()), blob),
    ));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Box::new(flate2::bufread::MultiGzDecoder::new(whole)),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Box::new(zstd::Decoder::with_buffer(whole)?)
        }
        _ => Box::new(whole),
    })
}

/// The blocking end of a download.
struct Chunks {
    receiver: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl Read for Chunks {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty() {
            let Some(chunk) = self.receiver.blocking_recv() else { return Ok(0) };
            self.current = chunk;
        }
        (&mut self.current).reader().read(buf)
    }
}
