//! How far a pull has come.

use tokio::sync::watch;

use crate::manifest::Descriptor;

/// The state of a pull at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    /// The image's layers, bottom first.
    pub layers: Vec<LayerProgress>,
}

/// The state of one layer in a pull.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LayerProgress {
    /// The digest of its blob.
    pub digest: String,
    /// The size of its blob, in bytes.
    pub size: u64,
    /// How many of those bytes are no longer to be fetched.
    pub done: u64,
    /// What is happening to it.
    pub state: LayerState,
}

/// What is happening to a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LayerState {
    /// It waits for its turn, or for another pull that is fetching it.
    Waiting,
    /// It is being downloaded and unpacked.
    Fetching,
    /// It has been unpacked and verified.
    Fetched,
    /// The store had it already.
    Present,
}

impl Progress {
    /// The size of all layers' blobs, in bytes.
    pub fn size(&self) -> u64 {
        self.layers.iter().map(|layer| layer.size).fold(0, u64::saturating_add)
    }

    /// How many of those bytes are no longer to be fetched.
    pub fn done(&self) -> u64 {
        self.layers.iter().map(|layer| layer.done).fold(0, u64::saturating_add)
    }
}

/// Holds only the latest state, so a slow reader costs neither memory nor time.
#[derive(Debug, Default)]
pub struct Reporter(watch::Sender<Progress>);

impl Reporter {
    pub fn subscribe(&self) -> watch::Receiver<Progress> {
        self.0.subscribe()
    }

    pub fn begin(&self, blobs: &[Descriptor]) {
        let waiting = |blob: &Descriptor| LayerProgress {
            digest: blob.digest.to_string(),
            size: blob.size,
            done: 0,
            state: LayerState::Waiting,
        };
        self.0.send_replace(Progress { layers: blobs.iter().map(waiting).collect() });
    }

    pub fn advance(&self, index: usize, bytes: usize) {
        self.0.send_modify(|progress| {
            progress.layers[index].state = LayerState::Fetching;
            progress.layers[index].done += bytes as u64;
        });
    }

    pub fn finish(&self, index: usize, state: LayerState) {
        self.0.send_modify(|progress| {
            progress.layers[index].state = state;
            progress.layers[index].done = progress.layers[index].size;
        });
    }
}
