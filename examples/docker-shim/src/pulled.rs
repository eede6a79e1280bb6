//! Which of Docker's images this shim brought to the node, and so may remove.
//!
//! Docker does not note who pulled an image. So the shim keeps a list, and whatever is in doubt
//! counts as another user's.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use examples_common::lock;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

pub struct Pulled {
    path: PathBuf,
    stored: Arc<Mutex<Stored>>,
    /// Held while the file is replaced, so that an older list cannot land on a newer one.
    writing: Arc<Mutex<()>>,
    /// The names that the shim is pulling now.
    in_progress: Mutex<Vec<String>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    version: u32,
    /// By image id.
    images: BTreeMap<String, Image>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Image {
    /// True if Docker did not have the image until the shim pulled it, and nobody else has pulled
    /// it since.
    ours: bool,
    /// The names that the shim's pulls added.
    names: BTreeSet<String>,
    /// When the last of those pulls ended, in nanoseconds since 1970.
    pulled_at: i64,
}

/// Marks a pull as under way until it is dropped.
pub struct PullGuard<'a> {
    pulled: &'a Pulled,
    name: String,
    began: i64,
}

impl Pulled {
    pub fn open(root: &Path) -> anyhow::Result<Self> {
        let path = root.join("images.json");
        let bytes = match std::fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => b"{}".to_vec(),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let version = json["version"].as_u64().unwrap_or_default();
        ensure!(version <= VERSION.into(), "{} has the newer version {version}", path.display());
        let mut stored = Stored::deserialize(json).unwrap_or_else(|_| {
            tracing::warn!(path = %path.display(), "damaged; the images that it listed are kept");
            Stored::default()
        });
        stored.version = VERSION;
        let stored = Arc::new(Mutex::new(stored));
        Ok(Self { path, stored, writing: Arc::default(), in_progress: Mutex::default() })
    }

    /// Whether the image is the shim's alone. A name that it did not add is another user's claim.
    pub fn is_ours(&self, id: &str, names: &BTreeSet<String>) -> bool {
        let stored = lock(&self.stored);
        stored.images.get(id).is_some_and(|image| image.ours && names.is_subset(&image.names))
    }

    pub fn begin(&self, name: String) -> PullGuard<'_> {
        lock(&self.in_progress).push(name.clone());
        PullGuard { pulled: self, name, began: cri_api::time::now_nanos() }
    }

    /// Takes note of Docker's report that `name` was pulled at `time`, by the shim or by another.
    pub async fn reported(&self, name: &str, time: i64) {
        if lock(&self.in_progress).iter().any(|own| own == name) {
            return;
        }
        let mut changed = false;
        for image in lock(&self.stored).images.values_mut() {
            if image.pulled_at < time && image.names.contains(name) {
                changed |= std::mem::take(&mut image.ours);
            }
        }
        if changed {
            self.save().await;
        }
    }

    pub async fn removed(&self, id: &str) {
        lock(&self.stored).images.remove(id);
        self.save().await;
    }

    /// A failure only warns: the list in memory stays right, and the next change writes it whole.
    async fn save(&self) {
        let path = self.path.clone();
        let stored = self.stored.clone();
        let writing = self.writing.clone();
        let saved = tokio::task::spawn_blocking(move || -> io::Result<()> {
            let _guard = lock(&writing);
            let json = serde_json::to_vec(&*lock(&stored))?;
            cri_fs::Replace::new().mode(0o600).write(&path, &json)
        });
        if let Err(error) = saved.await.unwrap_or_else(|panic| Err(panic.into())) {
            tracing::warn!(%error, path = %self.path.display(), "cannot save the pulled images");
        }
    }
}

impl PullGuard<'_> {
    /// Notes the pull's image and the names that it added. Docker had `ids_before` when it began.
    pub async fn finish(self, ids_before: &HashSet<String>, id: &str, added: BTreeSet<String>) {
        {
            let images = &mut lock(&self.pulled.stored).images;
            // Forgets the images that someone else has removed from Docker.
            images.retain(|id, image| ids_before.contains(id) || image.pulled_at >= self.began);
            let image = images.entry(id.into()).or_default();
            image.ours |= !ids_before.contains(id);
            image.names.extend(added);
            image.pulled_at = cri_api::time::now_nanos();
        }
        self.pulled.save().await;
    }
}

impl Drop for PullGuard<'_> {
    fn drop(&mut self) {
        let mut in_progress = lock(&self.pulled.in_progress);
        if let Some(index) = in_progress.iter().position(|name| *name == self.name) {
            in_progress.swap_remove(index);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(names: &[&str]) -> BTreeSet<String> {
        names.iter().map(|&name| name.into()).collect()
    }

    #[tokio::test]
    async fn only_what_the_shim_alone_pulled_is_its_own() {
        let root = tempfile::tempdir().unwrap();
        let pulled = Pulled::open(root.path()).unwrap();
        let before = HashSet::from(["theirs".to_owned()]);
        pulled.begin("t".into()).finish(&before, "theirs", names(&["t"])).await;
        let pull = pulled.begin("a".into());
        let own_event = cri_api::time::now_nanos();
        pull.finish(&before, "new", names(&["a"])).await;
        pulled.reported("a", own_event).await;

        let pulled = Pulled::open(root.path()).unwrap();
        assert!(pulled.is_ours("new", &names(&["a"])) && pulled.is_ours("new", &names(&[])));
        assert!(!pulled.is_ours("new", &names(&["a", "tagged-by-another"])));
        assert!(!pulled.is_ours("theirs", &names(&["t"])) && !pulled.is_ours("built", &names(&[])));
        pulled.reported("a", i64::MAX).await;
        assert!(!Pulled::open(root.path()).unwrap().is_ours("new", &names(&["a"])));
    }

    #[test]
    fn version_one_opens_a_newer_one_is_refused_and_damage_claims_nothing() {
        let root = tempfile::tempdir().unwrap();
        let open = |text: &str| {
            std::fs::write(root.path().join("images.json"), text).unwrap();
            Pulled::open(root.path()).map(|pulled| pulled.is_ours("id", &names(&["a"])))
        };
        let sample = r#"{"version":1,"images":{"id":{"ours":true,"names":["a"],"pulled_at":5}}}"#;
        assert!(open(sample).unwrap() && !open(&sample[..30]).unwrap());
        assert!(open(r#"{"version":2,"images":[]}"#).is_err());
    }
}
