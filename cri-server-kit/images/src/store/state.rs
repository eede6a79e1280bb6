//! What the clones of a store share.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex};

use cri_api::Result;

use super::catalog::{Catalog, Entry, Image};
use super::disk::Disk;
use super::layers::{Layer, Layers};
use super::upgrade::upgrade;
use crate::registry::{Registries, RegistryOptions};
use crate::util::{failed, io_error, lock};

pub struct State {
    pub disk: Disk,
    pub registries: Registries,
    pub layers: Arc<Layers>,
    /// Readers take a snapshot, so they never wait for the disk.
    catalog: Mutex<Arc<Catalog>>,
    /// Held from reading the catalog until its successor is stored and published.
    catalog_writer: Mutex<()>,
    pub leases: Mutex<HashMap<String, Vec<Arc<Layer>>>>,
    pub pinned: Mutex<BTreeSet<String>>,
}

impl State {
    /// Blocks.
    pub fn open(dir: &Path, options: RegistryOptions) -> Result<Self> {
        let registries = Registries::new(options)?;
        let disk = Disk::open(dir)?;
        let layers = Layers::scan(disk.layers_dir()).map_err(failed("read", dir))?;
        let leases = disk.load_leases(&layers)?;
        let mut images = disk.load_images()?;
        if upgrade(&mut images, &layers) {
            // A node whose disk is full must still start, with whichever index is in place.
            if let Err(error) = disk.sync().and_then(|()| disk.save_images(images)) {
                tracing::warn!(%error, "cannot upgrade the image store");
            }
            images = disk.load_images()?;
        }
        let catalog = disk.restore_catalog(images, &layers)?;
        layers.delete_unused();
        Ok(Self {
            disk,
            registries,
            layers: Arc::new(layers),
            catalog: Mutex::new(Arc::new(catalog)),
            catalog_writer: Mutex::default(),
            leases: Mutex::new(leases),
            pinned: Mutex::default(),
        })
    }

    /// A snapshot keeps all its layers from being deleted, so do not hold one for long.
    pub fn catalog(&self) -> Arc<Catalog> {
        lock(&self.catalog).clone()
    }

    pub fn describe(&self, entry: &Entry) -> Image {
        entry.describe(&lock(&self.pinned))
    }

    /// Publishes a change only once it is on disk. `change` returns whether it changed anything.
    pub fn change_catalog(
        &self,
        change: impl FnOnce(&mut Catalog) -> bool,
    ) -> Result<Arc<Catalog>> {
        let _writer = lock(&self.catalog_writer);
        let mut next = Catalog::clone(&self.catalog());
        if change(&mut next) {
            self.disk.save_catalog(&next)?;
            *lock(&self.catalog) = Arc::new(next);
        }
        Ok(self.catalog())
    }

    /// Adds images under the names in their records, all or none, so that they survive a power
    /// cut. Blocks.
    pub fn commit(&self, entries: &[Entry]) -> Result<Vec<Image>> {
        for Entry { record, layers } in entries {
            let what = || format!("cannot stack the layers of {}", record.id);
            self.layers.inherit_all(layers).map_err(|error| io_error(what(), error))?;
        }
        let layers = || entries.iter().flat_map(|entry| &entry.layers);
        if layers().any(|layer| !layer.is_synced()) {
            self.disk.sync()?;
            layers().for_each(|layer| layer.mark_synced());
        }
        let catalog = self.change_catalog(|catalog| {
            entries.iter().fold(false, |changed, entry| catalog.add(entry) | changed)
        })?;
        let ids: BTreeSet<_> = entries.iter().map(|entry| entry.record.id.to_string()).collect();
        Ok(ids.iter().filter_map(|id| catalog.get(id)).map(|it| self.describe(it)).collect())
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.layers.close();
    }
}
