//! The unpacked layers, shared between images, leases and concurrent pulls.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fs, io};

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use weak_table::WeakValueHashMap;

use crate::digest::Digest;
use crate::layer::{Needs, Unpacked, Usage, inherit};
use crate::util::lock;

/// A directory under `layers/`. It is in use while anyone but [`Layers`] has an `Arc` of it.
#[derive(Default)]
pub struct Layer {
    pub number: u64,
    /// Unset until it is unpacked and verified.
    contents: OnceLock<Contents>,
    /// What it has yet to take from the layers below.
    needs: Mutex<Needs>,
    synced: AtomicBool,
    /// Set by a pull that failed, so that the next one finds the layer.
    kept_until: Mutex<Option<Instant>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    /// The digest of the uncompressed archive.
    pub diff_id: Digest,
    #[serde(default)]
    pub valid_on: ValidOn,
    pub unpacked: Unpacked,
}

/// Which layers may lie below one.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ValidOn {
    /// It is from format version 1, and no pull uses it.
    #[default]
    Unknown,
    /// It took nothing from them, which is so for most layers.
    Any,
    /// Only those with which it has this `ChainID`.
    Chain(Digest),
}

impl Layer {
    fn new(number: u64) -> Arc<Self> {
        Arc::new(Self { number, ..Self::default() })
    }

    pub fn contents(&self) -> Option<&Contents> {
        self.contents.get()
    }

    /// Offers the layer to other pulls.
    pub fn complete(&self, contents: Contents, needs: Needs) {
        *lock(&self.needs) = needs;
        self.contents.get_or_init(|| contents);
    }

    /// Whether its files would survive a power cut.
    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire)
    }

    pub fn mark_synced(&self) {
        self.synced.store(true, Ordering::Release);
    }

    pub fn keep_until(&self, deadline: Option<Instant>) {
        *lock(&self.kept_until) = deadline;
    }
}

/// The layers to mount for a stack, top first. It leaves out repeats, which overlayfs refuses, and
/// everything below an opaque root, whose mark overlayfs ignores.
pub fn visible(bottom_first: &[Arc<Layer>]) -> Vec<Arc<Layer>> {
    let mut visible: Vec<Arc<Layer>> = Vec::new();
    for layer in bottom_first.iter().rev() {
        if visible.iter().all(|above| above.number != layer.number) {
            visible.push(layer.clone());
        }
        if layer.contents().is_some_and(|contents| contents.unpacked.hides_lower_layers) {
            break;
        }
    }
    visible
}

pub struct Layers {
    dir: PathBuf,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_number: BTreeMap<u64, Arc<Layer>>,
    next_number: u64,
    closed: bool,
    downloads: WeakValueHashMap<Digest, Weak<tokio::sync::Mutex<()>>>,
}

impl Layers {
    pub fn scan(dir: PathBuf) -> io::Result<Self> {
        let mut state = State::default();
        for entry in fs::read_dir(&dir)? {
            if let Some(number) = entry?.file_name().to_str().and_then(|name| name.parse().ok()) {
                state.by_number.insert(number, Layer::new(number));
                state.next_number = state.next_number.max(number + 1);
            }
        }
        Ok(Self { dir, state: Mutex::new(state) })
    }

    pub fn path(&self, number: u64) -> PathBuf {
        self.dir.join(number.to_string())
    }

    pub fn paths(&self, layers: &[Arc<Layer>]) -> Vec<PathBuf> {
        layers.iter().map(|layer| self.path(layer.number)).collect()
    }

    pub fn get(&self, number: u64) -> Option<Arc<Layer>> {
        lock(&self.state).by_number.get(&number).cloned()
    }

    /// Locks `diff_id`, so that only one pull at a time looks for that layer and fetches it. If it
    /// fails, the next pull tries.
    pub async fn lock_download(&self, diff_id: &Digest) -> tokio::sync::OwnedMutexGuard<()> {
        let download =
            lock(&self.state).downloads.entry(diff_id.clone()).or_insert_with(Arc::default);
        download.lock_owned().await
    }

    pub fn find(&self, diff_id: &Digest, chain_id: &Digest) -> Option<Arc<Layer>> {
        let fits = |contents: &Contents| match &contents.valid_on {
            ValidOn::Unknown => false,
            ValidOn::Any => contents.diff_id == *diff_id,
            ValidOn::Chain(chain) => chain == chain_id,
        };
        let state = lock(&self.state);
        state.by_number.values().find(|layer| layer.contents().is_some_and(fits)).cloned()
    }

    /// Names a new layer. Its directory is not made yet.
    pub fn reserve(&self) -> Arc<Layer> {
        let mut state = lock(&self.state);
        let layer = Layer::new(state.next_number);
        state.next_number += 1;
        state.by_number.insert(layer.number, layer.clone());
        layer
    }

    /// Gives each layer of an image, bottom first, what it needs from those below. Blocks.
    pub fn inherit_all(&self, stack: &[Arc<Layer>]) -> io::Result<()> {
        for (index, layer) in stack.iter().enumerate() {
            let mut needs = lock(&layer.needs);
            if !needs.is_empty() {
                inherit(&self.path(layer.number), &needs, &self.paths(&visible(&stack[..index])))?;
                *needs = Needs::default();
            }
        }
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        let state = lock(&self.state);
        let each = state.by_number.values().filter_map(|layer| layer.contents());
        each.fold(Usage::default(), |sum, contents| sum + contents.unpacked.usage)
    }

    /// Releases the layers that failed pulls have kept, so that `delete_unused` frees their space.
    pub fn release_kept(&self) {
        lock(&self.state).by_number.values().for_each(|layer| layer.keep_until(None));
    }

    /// Disables `delete_unused`. Once the store's catalog and leases are dropped, every layer would
    /// look unused.
    pub fn close(&self) {
        lock(&self.state).closed = true;
    }

    /// Blocks. What it fails to delete is found again at the next start.
    pub fn delete_unused(&self) {
        let now = Instant::now();
        let is_unused = |layer: &Arc<Layer>| {
            Arc::strong_count(layer) == 1 && lock(&layer.kept_until).is_none_or(|end| end <= now)
        };
        let unused: Vec<_> = {
            let State { by_number, closed, .. } = &mut *lock(&self.state);
            by_number.extract_if(.., |_, layer| !*closed && is_unused(layer)).collect()
        };
        for path in unused.iter().map(|(number, _)| self.path(*number)) {
            if let Err(error) = cri_fs::remove_all(&path) {
                tracing::warn!(%error, path = %path.display(), "cannot delete a layer");
            }
        }
    }
}
