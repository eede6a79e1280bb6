//! Which images exist and what they are called.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cri_api::{Error, ImageId, Result};
use serde::{Deserialize, Serialize};

use super::layers::Layer;
use crate::digest::Digest;
use crate::manifest::ImageConfig;
use crate::reference::ImageRef;

/// Keeps a short name such as `db` from being taken for the start of an id.
const MIN_BARE_PREFIX: usize = 4;

/// An image in the store.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Image {
    /// The digest of its config, which is the same whichever registry served it.
    pub id: ImageId,
    /// Its size as downloaded, in bytes.
    pub size: u64,
    /// Its names with tags.
    pub repo_tags: Vec<String>,
    /// Its names with digests. For an image from an index, the digest is the index's.
    pub repo_digests: Vec<String>,
    /// Whether it is [pinned](crate::ImageStore::pin).
    pub pinned: bool,
    /// What it says about running it.
    pub config: ImageConfig,
}

#[derive(Clone, Default)]
pub struct Catalog(BTreeMap<String, Arc<Entry>>);

#[derive(Clone)]
pub struct Entry {
    pub record: Record,
    /// Bottom first.
    pub layers: Vec<Arc<Layer>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub id: Digest,
    size: u64,
    /// Each is `name:tag` or `name@digest`.
    names: BTreeSet<String>,
    pub config: ImageConfig,
    /// Format version 1 missed keys in another case, such as `"user"`, and kept no copy of the
    /// config. Until this is true, a pull reads the config again.
    #[serde(default)]
    config_is_whole: bool,
}

impl Record {
    pub fn new(id: Digest, size: u64, config: ImageConfig) -> Self {
        Self { id, size, names: BTreeSet::new(), config, config_is_whole: true }
    }

    pub fn add_name(&mut self, name: &ImageRef, manifest: Option<&Digest>) {
        self.names.insert(listed_name(name));
        self.names.extend(manifest.map(|digest| format!("{}@{digest}", name.name())));
    }
}

/// The name under which a pull of `name` is listed. If it has both a tag and a digest, the tag is
/// dropped.
pub fn listed_name(name: &ImageRef) -> String {
    name.repo_digest().unwrap_or_else(|| name.to_string())
}

impl Catalog {
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.values().map(|entry| &**entry)
    }

    pub fn get(&self, id: &str) -> Option<&Entry> {
        self.0.get(id).map(|entry| &**entry)
    }

    /// The stored image with this config digest, without its names, so that a pull can add its own.
    pub fn with_config(&self, id: &Digest) -> Option<Entry> {
        self.get(&id.to_string()).filter(|it| it.record.config_is_whole).map(Entry::without_names)
    }

    /// As [`with_config`](Self::with_config), for the digest of a manifest or an index.
    pub fn with_manifest(&self, digest: &Digest) -> Option<Entry> {
        let suffix = format!("@{digest}");
        let has_it = |it: &&Entry| it.record.names.iter().any(|name| name.ends_with(&suffix));
        self.with_config(&self.entries().find(has_it)?.record.id)
    }

    pub fn insert(&mut self, entry: Entry) {
        self.0.insert(entry.record.id.to_string(), Arc::new(entry));
    }

    /// Adds an image, or more names for one. A tag that has moved is taken from the image that
    /// had it. Returns whether anything changed.
    pub fn add(&mut self, new: &Entry) -> bool {
        let names = &new.record.names;
        let mut merged = new.clone();
        if let Some(old) = self.get(&new.record.id.to_string()) {
            if old.record.config_is_whole {
                if names.is_subset(&old.record.names) {
                    return false;
                }
                merged = old.clone();
            }
            merged.record.names = names | &old.record.names;
        }
        for other in self.0.values_mut().filter(|other| !other.record.names.is_disjoint(names)) {
            Arc::make_mut(other).record.names.retain(|name| !names.contains(name));
        }
        self.insert(merged);
        true
    }

    pub fn remove(&mut self, id: &str) -> bool {
        self.0.remove(id).is_some()
    }

    pub fn find(&self, reference: &str) -> Result<Option<&Entry>> {
        if let Ok(name) = reference.parse().map(|name| listed_name(&name))
            && let Some(image) = self.entries().find(|image| image.record.names.contains(&name))
        {
            return Ok(Some(image));
        }
        let mut matches = self.0.iter().filter(|(id, _)| is_prefix_of_id(reference, id));
        match (matches.next(), matches.next()) {
            (Some(_), Some(_)) => {
                Err(Error::invalid_argument(format!("several image ids start with {reference:?}")))
            }
            (only, _) => Ok(only.map(|(_, image)| &**image)),
        }
    }
}

fn is_prefix_of_id(text: &str, id: &str) -> bool {
    match (text.split_once(':'), id.split_once(':')) {
        (Some((_, hex)), _) => !hex.is_empty() && id.starts_with(text),
        (None, Some((_, hex))) => text.len() >= MIN_BARE_PREFIX && hex.starts_with(text),
        (None, None) => false,
    }
}

impl Entry {
    pub fn describe(&self, pinned: &BTreeSet<String>) -> Image {
        let Record { id, size, names, config, .. } = &self.record;
        let (repo_digests, repo_tags) = names.iter().cloned().partition(|name| name.contains('@'));
        Image {
            id: id.to_string().into(),
            size: *size,
            repo_tags,
            repo_digests,
            pinned: pinned.contains(&id.to_string()) || !names.is_disjoint(pinned),
            config: config.clone(),
        }
    }

    /// A copy with no names, to add new ones to and commit. If it kept the old ones, committing it
    /// could take back a tag that has moved to another image meanwhile.
    pub fn without_names(&self) -> Self {
        let mut entry = self.clone();
        entry.record.names.clear();
        entry
    }
}
