//! One try at a pull or an import: from a manifest to verified, unpacked layers.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::{Error, ErrorKind, Result};
use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use super::catalog::{Entry, Image, Record};
use super::layers::{Contents, Layer, Layers, ValidOn};
use super::progress::{LayerState, Reporter};
use super::state::State;
use crate::digest::Digest;
use crate::layer::{Blob, extract};
use crate::manifest::{Descriptor, ImageConfig, ImageManifest};
use crate::source::Source;
use crate::util::{io_error, join, lock};

/// containerd's `max_concurrent_downloads`.
const PARALLEL_LAYERS: usize = 3;
/// overlayfs's `OVL_MAX_STACK`.
const MAX_LAYERS: usize = 500;
/// How many chunks, of up to about 400 KiB, a download may run ahead of its unpacking.
const CHUNKS_AHEAD: usize = 1;
/// How long the finished layers of a failed pull wait for the next try. The kubelet's back-off
/// (`MaxImageBackOff`) is five minutes at most, and the pull may then queue behind others.
pub const FAILED_PULL_RETENTION: Duration = Duration::from_secs(30 * 60);

/// Dropping it unfinished deletes the half-unpacked layers, and keeps the finished ones for the
/// next try.
pub struct Attempt {
    state: Arc<State>,
    progress: Reporter,
    /// Its threads, which may still be writing when it is dropped.
    workers: TaskTracker,
    finished: Mutex<Vec<Arc<Layer>>>,
}

/// One layer of the image that is being fetched.
struct Wanted<'a> {
    index: usize,
    blob: &'a Descriptor,
    diff_id: &'a Digest,
    chain_id: Digest,
}

impl Attempt {
    pub fn new(state: Arc<State>, progress: Reporter) -> Self {
        Self { state, progress, workers: TaskTracker::new(), finished: Mutex::default() }
    }

    /// Gets whatever the store lacks of an image. The result has no names yet.
    pub async fn fetch(&self, source: &impl Source, manifest: &ImageManifest) -> Result<Entry> {
        let ImageManifest { config, layers: blobs } = manifest;
        self.progress.begin(blobs);
        let known = self.state.catalog().with_config(&config.digest);
        if let Some(entry) = known {
            (0..blobs.len()).for_each(|index| self.progress.finish(index, LayerState::Present));
            return Ok(entry);
        }
        let (settings, diff_ids) = ImageConfig::parse(&source.document(config).await?)?;
        check_layers(blobs, &diff_ids)?;

        let slots = Semaphore::new(PARALLEL_LAYERS);
        let mut fetches = Vec::new();
        for (index, chain_id) in Digest::chain_ids(&diff_ids).into_iter().enumerate() {
            let wanted = Wanted { index, blob: &blobs[index], diff_id: &diff_ids[index], chain_id };
            fetches.push(self.find_or_fetch(source, wanted, &slots));
        }
        let layers = futures::future::try_join_all(fetches).await?;
        let size = blobs.iter().fold(config.size, |sum, blob| sum.saturating_add(blob.size));
        Ok(Entry { record: Record::new(config.digest.clone(), size, settings), layers })
    }

    async fn find_or_fetch(
        &self,
        source: &impl Source,
        wanted: Wanted<'_>,
        slots: &Semaphore,
    ) -> Result<Arc<Layer>> {
        let find = || self.state.layers.find(wanted.diff_id, &wanted.chain_id);
        let (layer, state) = match find() {
            Some(layer) => (layer, LayerState::Present),
            None => {
                let _slot = slots.acquire().await;
                let _guard = self.state.layers.lock_download(wanted.diff_id).await;
                match find() {
                    Some(layer) => (layer, LayerState::Present),
                    None => (self.fetch_layer(source, &wanted).await?, LayerState::Fetched),
                }
            }
        };
        lock(&self.finished).push(layer.clone());
        self.progress.finish(wanted.index, state);
        Ok(layer)
    }

    async fn fetch_layer(&self, source: &impl Source, wanted: &Wanted<'_>) -> Result<Arc<Layer>> {
        let (sender, mut receiver) = mpsc::channel(CHUNKS_AHEAD);
        let feed = async move {
            let mut chunks = source.blob(wanted.blob);
            while let Some(chunk) = chunks.try_next().await? {
                self.progress.advance(wanted.index, chunk.len());
                if sender.send(chunk).await.is_err() {
                    break;
                }
            }
            Ok(())
        };

        let layer = self.state.layers.reserve();
        let root = self.state.layers.path(layer.number);
        let digest = wanted.blob.digest.clone();
        let diff_id = wanted.diff_id.clone();
        let chain_id = wanted.chain_id.clone();
        let (cancellation, _cancel_on_drop) = oneshot::channel::<()>();
        // The thread holds the layer too, so it is deleted only after the last write.
        let held = layer.clone();
        let worker = self.workers.spawn_blocking(move || {
            let blob = Blob {
                chunks: std::iter::from_fn(move || receiver.blocking_recv()),
                digest: &digest,
                diff_id: &diff_id,
                is_cancelled: &|| cancellation.is_closed(),
            };
            let (unpacked, needs) = extract(blob, &root)
                .map_err(|error| io_error(format!("cannot unpack layer {digest}"), error))?;
            let valid_on = if needs.is_empty() { ValidOn::Any } else { ValidOn::Chain(chain_id) };
            held.complete(Contents { diff_id, valid_on, unpacked }, needs);
            Ok(())
        });
        // A broken download fails both, and its own error is the one that explains why.
        tokio::try_join!(biased; feed, join(worker)).map(|_| layer)
    }

    /// Commits the fetched images, or passes on the error. Returns once unused layers have been
    /// deleted.
    pub async fn finish(self, fetched: Result<Vec<Entry>>) -> Result<Vec<Image>> {
        let state = self.state.clone();
        let outcome = join(self.workers.spawn_blocking(move || state.commit(&fetched?))).await;
        let keep = match outcome.as_ref().map_err(Error::kind) {
            Err(ErrorKind::ResourceExhausted) => {
                self.state.layers.release_kept();
                false
            }
            // After a success, or an error that would only recur, there is no next try to keep
            // layers for.
            Ok(_) | Err(ErrorKind::DataLoss | ErrorKind::InvalidArgument | ErrorKind::Internal) => {
                false
            }
            Err(_) => true,
        };
        let _ = self.clean_up(&Handle::current(), keep).await;
        outcome
    }

    fn clean_up(&self, runtime: &Handle, keep: bool) -> JoinHandle<()> {
        let finished = std::mem::take(&mut *lock(&self.finished));
        let layers = self.state.layers.clone();
        let workers = self.workers.clone();
        workers.close();
        runtime.spawn(async move {
            workers.wait().await;
            let deadline =
                (keep && !finished.is_empty()).then(|| Instant::now() + FAILED_PULL_RETENTION);
            // A synced layer already belongs to an image. It gets no deadline, so that removing
            // that image deletes it.
            for layer in finished {
                layer.keep_until(deadline.filter(|_| !layer.is_synced()));
            }
            delete_unused(layers.clone()).await;
            if let Some(deadline) = deadline {
                tokio::spawn(async move {
                    tokio::time::sleep_until(deadline).await;
                    delete_unused(layers).await;
                });
            }
        })
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !self.workers.is_closed()
            && let Ok(runtime) = Handle::try_current()
        {
            self.clean_up(&runtime, true);
        }
    }
}

async fn delete_unused(layers: Arc<Layers>) {
    let _ = tokio::task::spawn_blocking(move || layers.delete_unused()).await;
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
