//! Which images exist and what they are called.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cri_api::{Error, Result};
use cri_server_kit::backend::{ImageDefaults, ImageInfo};
use cri_server_kit::image_ref::ImageRef;
use serde::{Deserialize, Serialize};

use super::ImageConfig;
use super::digest::Digest;
use super::layers::Layer;
use super::pull::Pulled;

/// Keeps a short name such as `db` from being taken for the start of an id.
const MIN_BARE_PREFIX: usize = 4;

#[derive(Clone, Default)]
pub struct Catalog(BTreeMap<String, Arc<Image>>);

#[derive(Clone)]
pub struct Image {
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
}

/// The name under which a pull of `name` is listed. A tag beside a digest is only a comment.
pub fn listed_name(name: &ImageRef) -> String {
    name.repo_digest().unwrap_or_else(|| name.to_string())
}

impl Catalog {
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.0.values().map(|image| &**image)
    }

    pub fn insert(&mut self, image: Image) {
        self.0.insert(image.record.id.to_string(), Arc::new(image));
    }

    /// Records a pull. A tag that has moved is taken from the image that had it.
    pub fn add(&mut self, name: &ImageRef, pulled: &Pulled) -> bool {
        let id = pulled.id.to_string();
        let names = [listed_name(name), format!("{}@{}", name.name(), pulled.manifest_digest)];
        let has = |image: &Image, name: &String| image.record.names.contains(name);
        if self.0.get(&id).is_some_and(|image| names.iter().all(|name| has(image, name))) {
            return false;
        }
        for image in self.0.values_mut().filter(|image| names.iter().any(|name| has(image, name))) {
            Arc::make_mut(image).record.names.retain(|name| !names.contains(name));
        }
        let image = self.0.entry(id).or_insert_with(|| {
            let record = Record {
                id: pulled.id.clone(),
                size: pulled.size,
                names: BTreeSet::new(),
                config: pulled.config.clone(),
            };
            Arc::new(Image { record, layers: pulled.layers.iter().map(|l| l.share()).collect() })
        });
        Arc::make_mut(image).record.names.extend(names);
        true
    }

    pub fn remove(&mut self, id: &str) -> bool {
        self.0.remove(id).is_some()
    }

    pub fn find(&self, reference: &str) -> Result<Option<&Image>> {
        if let Ok(name) = reference.parse().map(|name| listed_name(&name))
            && let Some(image) = self.images().find(|image| image.record.names.contains(&name))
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

impl Image {
    pub fn info(&self, pinned: &BTreeSet<String>) -> ImageInfo {
        let Record { id, size, names, config } = &self.record;
        let (digests, tags): (Vec<_>, Vec<_>) = names.iter().partition(|name| name.contains('@'));
        let defaults = ImageDefaults::new()
            .with_entrypoint(&config.entrypoint)
            .with_cmd(&config.cmd)
            .with_env(&config.env)
            .with_working_dir(&config.working_dir)
            .with_user(&config.user)
            .with_stop_signal(config.stop_signal.parse().ok());
        ImageInfo::new(id.to_string(), *size)
            .with_repo_tags(tags)
            .with_repo_digests(digests)
            .with_pinned(!names.is_disjoint(pinned))
            .with_defaults(defaults)
    }

    /// The layers to mount, top first. overlayfs refuses a folder that appears twice, and ignores
    /// the opaque mark on a layer's root, so both are settled here.
    pub fn visible_layers(&self) -> Vec<Arc<Layer>> {
        let mut visible: Vec<Arc<Layer>> = Vec::new();
        for layer in self.layers.iter().rev() {
            if visible.iter().all(|above| above.number != layer.number) {
                visible.push(layer.clone());
            }
            if layer.contents().is_some_and(|contents| contents.unpacked.hides_lower_layers) {
                break;
            }
        }
        visible
    }
}
