//! Brings the layers of format version 1 up to today's rules, with no download.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;

use super::disk::{StoredImage, StoredLayer};
use super::layers::{Layers, ValidOn};
use crate::digest::Digest;
use crate::layer::{has_implied_directories, relink, reset_root};

/// Returns whether anything changed. An image that cannot be upgraded still runs as it did, and
/// is tried again at the next start. Blocks.
pub fn upgrade(images: &mut [StoredImage], layers: &Layers) -> bool {
    let mut upgrade = Upgrade { layers, is_independent: HashMap::new(), relinked: HashMap::new() };
    let mut changed = false;
    for image in images {
        match upgrade.image(&image.layers) {
            Ok(Some(upgraded)) => {
                image.layers = upgraded;
                changed = true;
            }
            Ok(None) => {}
            Err(error) => tracing::warn!(id = %image.record.id, %error, "cannot upgrade an image"),
        }
    }
    changed
}

struct Upgrade<'a> {
    layers: &'a Layers,
    /// By layer number: whether the layer needs nothing from those below. Any other gets a new
    /// directory for each chain that it is in.
    is_independent: HashMap<u64, bool>,
    /// The numbers of those directories, by `ChainID`.
    relinked: HashMap<Digest, u64>,
}

impl Upgrade<'_> {
    fn image(&mut self, stored: &[StoredLayer]) -> io::Result<Option<Vec<StoredLayer>>> {
        if stored.iter().all(|layer| layer.contents.valid_on != ValidOn::Unknown) {
            return Ok(None);
        }
        let chain_ids = Digest::chain_ids(stored.iter().map(|layer| &layer.contents.diff_id));
        let mut upgraded = stored.to_vec();
        let mut lower_dirs = Vec::new();
        for (layer, chain_id) in upgraded.iter_mut().zip(chain_ids) {
            let old = self.layers.path(layer.number);
            if let Entry::Vacant(unknown) = self.is_independent.entry(layer.number) {
                reset_root(&old)?;
                unknown.insert(!has_implied_directories(&old)?);
            }
            if self.is_independent[&layer.number] {
                layer.contents.valid_on = ValidOn::Any;
            } else {
                layer.number = match self.relinked.get(&chain_id) {
                    Some(&number) => number,
                    None => {
                        let number = self.layers.reserve().number;
                        relink(&old, &self.layers.path(number), &lower_dirs)?;
                        number
                    }
                };
                self.relinked.insert(chain_id.clone(), layer.number);
                layer.contents.valid_on = ValidOn::Chain(chain_id);
            }
            if layer.contents.unpacked.hides_lower_layers {
                lower_dirs.clear();
            }
            lower_dirs.insert(0, self.layers.path(layer.number));
        }
        Ok(Some(upgraded))
    }
}
