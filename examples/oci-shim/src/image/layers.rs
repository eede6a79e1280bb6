//! The unpacked layers, shared between images, leases and concurrent pulls.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::digest::Digest;
use super::lock;
use super::unpack::{Unpacked, Usage};

/// A folder under `layers/`. It is in use while anyone but [`Layers`] has an `Arc` of it.
pub struct Layer {
    pub number: u64,
    /// Unset until it is unpacked and verified.
    contents: OnceLock<Contents>,
    synced: AtomicBool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Contents {
    /// The digest of the uncompressed archive.
    pub diff_id: Digest,
    pub unpacked: Unpacked,
}

impl Layer {
    fn new(number: u64) -> Arc<Self> {
        Arc::new(Self { number, contents: OnceLock::new(), synced: AtomicBool::new(false) })
    }

    pub fn contents(&self) -> Option<&Contents> {
        self.contents.get()
    }

    /// Offers the layer to other pulls.
    pub fn complete(&self, contents: Contents) {
        self.contents.get_or_init(|| contents);
    }

    /// Whether its files would survive a power cut.
    pub fn is_synced(&self) -> bool {
        self.synced.load(Ordering::Acquire)
    }

    pub fn mark_synced(&self) {
        self.synced.store(true, Ordering::Release);
    }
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
    downloads: HashMap<Digest, Weak<tokio::sync::Mutex<()>>>,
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

    pub fn get(&self, number: u64) -> Option<Arc<Layer>> {
        lock(&self.state).by_number.get(&number).cloned()
    }

    /// Lets one pull at a time look for and fetch a layer. If it fails, the next has its turn.
    pub async fn turn(&self, diff_id: &Digest) -> tokio::sync::OwnedMutexGuard<()> {
        let download = {
            let downloads = &mut lock(&self.state).downloads;
            downloads.retain(|_, download| download.strong_count() > 0);
            let download = downloads.get(diff_id).and_then(Weak::upgrade).unwrap_or_default();
            downloads.insert(diff_id.clone(), Arc::downgrade(&download));
            download
        };
        download.lock_owned().await
    }

    pub fn find(self: &Arc<Self>, diff_id: &Digest) -> Option<HeldLayer> {
        let is_it = |layer: &&Arc<Layer>| layer.contents().is_some_and(|c| c.diff_id == *diff_id);
        let layer = lock(&self.state).by_number.values().find(is_it).cloned()?;
        Some(HeldLayer { layer, _tidy: Tidy(self.clone()) })
    }

    /// Names a new layer. Its folder is not made yet.
    pub fn reserve(self: &Arc<Self>) -> HeldLayer {
        let mut state = lock(&self.state);
        let layer = Layer::new(state.next_number);
        state.next_number += 1;
        state.by_number.insert(layer.number, layer.clone());
        HeldLayer { layer, _tidy: Tidy(self.clone()) }
    }

    pub fn usage(&self) -> Usage {
        let state = lock(&self.state);
        let each = state.by_number.values().filter_map(|layer| layer.contents());
        each.fold(Usage::default(), |sum, contents| sum + contents.unpacked.usage)
    }

    /// Ends all deleting. Once the store's catalog and leases are dropped, every layer looks unused.
    pub fn close(&self) {
        lock(&self.state).closed = true;
    }

    /// Blocks. What it fails to delete is found again at the next start.
    pub fn delete_unused(&self) {
        let unused: Vec<_> = {
            let State { by_number, closed, .. } = &mut *lock(&self.state);
            by_number.extract_if(.., |_, layer| !*closed && Arc::strong_count(layer) == 1).collect()
        };
        for path in unused.iter().map(|(number, _)| self.path(*number)) {
            match fs::remove_dir_all(&path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!(%error, path = %path.display(), "cannot delete a layer");
                }
                _ => {}
            }
        }
    }
}

/// A pull's hold on a layer. Dropping it deletes the layer unless something else has come to use it.
pub struct HeldLayer {
    layer: Arc<Layer>,
    // Dropped after `layer`.
    _tidy: Tidy,
}

impl HeldLayer {
    pub fn share(&self) -> Arc<Layer> {
        self.layer.clone()
    }
}

impl Deref for HeldLayer {
    type Target = Layer;

    fn deref(&self) -> &Layer {
        &self.layer
    }
}

struct Tidy(Arc<Layers>);

impl Drop for Tidy {
    fn drop(&mut self) {
        let layers = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn_blocking(move || layers.delete_unused());
        }
    }
}
