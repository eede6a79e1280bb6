//! The image store: pulls from registries and keeps layers unpacked, ready for overlayfs.
//!
//! ```text
//! index.json      the images, their names and their layers
//! layers/<n>/     one unpacked layer; numbered, because mount options must fit in a page
//! leases/<owner>  the layers that a container holds
//! ```
//!
//! A layer stays while an image, a lease or a pull holds it. Whatever else is in `layers/` is
//! rubbish and is deleted, so a crash at any point costs at most a download.

mod archive;
mod catalog;
mod credentials;
mod digest;
mod disk;
mod layers;
mod manifest;
mod pull;
mod registry;
#[cfg(test)]
mod tests;
mod unpack;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cri_api::v1::{
    FilesystemIdentifier, FilesystemUsage, ImageFsInfoResponse, PullImageRequest, UInt64Value,
};
use cri_api::{Error, ImageId, Result};
use cri_server_kit::backend::ImageInfo;
use cri_server_kit::image_ref::ImageRef;

use self::catalog::Catalog;
use self::disk::Disk;
use self::layers::{Layer, Layers};
pub use self::manifest::ImageConfig;
use self::registry::Registries;
pub use self::registry::RegistryOptions;

/// An image whose layers stay on disk until its owner is [released](ImageStore::release).
#[derive(Clone, Debug)]
pub struct LeasedImage {
    pub config: ImageConfig,
    /// In the order of overlayfs's `lowerdir`: top first. Never empty, and free of repeats.
    pub lower_dirs: Vec<PathBuf>,
}

#[derive(Clone)]
pub struct ImageStore(Arc<Inner>);

struct Inner {
    disk: Disk,
    registries: Registries,
    layers: Arc<Layers>,
    /// Readers take a snapshot, so they never wait for the disk.
    catalog: Mutex<Arc<Catalog>>,
    /// Held from reading the catalog until its successor is stored and published.
    catalog_writer: Mutex<()>,
    leases: Mutex<HashMap<String, Vec<Arc<Layer>>>>,
    pinned: Mutex<BTreeSet<String>>,
}

impl ImageStore {
    /// Opens or creates the store in `dir` and clears away what interrupted pulls left there.
    pub async fn open(dir: &Path, options: RegistryOptions) -> Result<Self> {
        let dir = dir.to_owned();
        blocking(move || {
            let registries = Registries::new(options)?;
            let disk = Disk::open(&dir)?;
            let layers = Arc::new(Layers::scan(disk.layers_dir())?);
            let catalog = disk.load_catalog(&layers)?;
            let leases = disk.load_leases(&layers)?;
            layers.delete_unused();
            Ok(Self(Arc::new(Inner {
                disk,
                registries,
                layers,
                catalog: Mutex::new(Arc::new(catalog)),
                catalog_writer: Mutex::default(),
                leases: Mutex::new(leases),
                pinned: Mutex::default(),
            })))
        })
        .await
    }

    /// Fetches an image. If this fails or is dropped, the layers that only it needed are deleted.
    pub async fn pull(&self, request: &PullImageRequest) -> Result<ImageId> {
        let name: ImageRef = request.image().image.parse()?;
        let registry = self.0.registries.connect(&name, request.auth()).await?;
        let pulled = pull::pull(&registry, &name, &self.0.layers).await?;
        let store = self.0.clone();
        blocking(move || {
            if pulled.layers.iter().any(|held| !held.is_synced()) {
                store.disk.sync()?;
                pulled.layers.iter().for_each(|held| held.mark_synced());
            }
            store.change_catalog(|catalog| catalog.add(&name, &pulled))?;
            tracing::info!(image = %name, id = %pulled.id, "pulled");
            Ok(pulled.id.to_string().into())
        })
        .await
    }

    /// Looks up an image by id, unique id prefix, tag or digest.
    pub fn find(&self, reference: &str) -> Result<Option<ImageInfo>> {
        let catalog = self.0.catalog();
        Ok(catalog.find(reference)?.map(|image| image.info(&lock(&self.0.pinned))))
    }

    pub fn list(&self) -> Vec<ImageInfo> {
        let (catalog, pinned) = (self.0.catalog(), lock(&self.0.pinned));
        catalog.images().map(|image| image.info(&pinned)).collect()
    }

    /// Removes an image with all its names. Leased layers stay until they are released.
    pub async fn remove(&self, image: &ImageInfo) -> Result<()> {
        let (store, id) = (self.0.clone(), image.id.clone());
        blocking(move || {
            store.change_catalog(|catalog| catalog.remove(&id))?;
            store.layers.delete_unused();
            Ok(())
        })
        .await
    }

    /// Reports the image of this name as pinned, whenever it is present, until the shim exits.
    pub fn pin(&self, name: &str) -> Result<()> {
        lock(&self.0.pinned).insert(catalog::listed_name(&name.parse()?));
        Ok(())
    }

    pub fn fs_info(&self) -> ImageFsInfoResponse {
        let usage = self.0.layers.usage();
        let folder =
            FilesystemIdentifier::new().with_mountpoint(self.0.disk.dir().to_string_lossy());
        ImageFsInfoResponse::new().with_image_filesystems([FilesystemUsage::new()
            .with_timestamp(cri_api::time::now_nanos())
            .with_fs_id(folder)
            .with_used_bytes(UInt64Value::new().with_value(usage.bytes))
            .with_inodes_used(UInt64Value::new().with_value(usage.inodes))])
    }

    /// Keeps an image's layers for `owner`, through removal of the image and restarts of the shim.
    /// An owner may lease several images, one call at a time. Never pulls.
    pub async fn lease(&self, owner: &str, reference: &str) -> Result<LeasedImage> {
        let catalog = self.0.catalog();
        let image = catalog
            .find(reference)?
            .ok_or_else(|| Error::not_found(format!("image {reference:?} is not on this node")))?;
        let layers = image.visible_layers();
        let mut lower_dirs: Vec<_> = layers.iter().map(|l| self.0.layers.path(l.number)).collect();
        if lower_dirs.is_empty() {
            lower_dirs.push(self.0.disk.empty_dir());
        }
        let leased = LeasedImage { config: image.record.config.clone(), lower_dirs };
        drop(catalog);

        let (store, owner) = (self.0.clone(), owner.to_owned());
        blocking(move || {
            let mut held = lock(&store.leases).get(&owner).cloned().unwrap_or_default();
            held.extend(layers);
            store.disk.save_lease(&owner, &held)?;
            lock(&store.leases).insert(owner, held);
            Ok(leased)
        })
        .await
    }

    /// Ends all leases of `owner`, if it has any.
    pub async fn release(&self, owner: &str) -> Result<()> {
        let (store, owner) = (self.0.clone(), owner.to_owned());
        blocking(move || {
            store.disk.remove_lease(&owner)?;
            lock(&store.leases).remove(&owner);
            store.layers.delete_unused();
            Ok(())
        })
        .await
    }
}

impl std::fmt::Debug for ImageStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ImageStore").field(&self.0.disk.dir()).finish()
    }
}

impl Inner {
    fn catalog(&self) -> Arc<Catalog> {
        lock(&self.catalog).clone()
    }

    /// Publishes a change only once it is on disk. `change` returns whether it changed anything.
    fn change_catalog(&self, change: impl FnOnce(&mut Catalog) -> bool) -> Result<()> {
        let _writer = lock(&self.catalog_writer);
        let mut next = Catalog::clone(&self.catalog());
        if change(&mut next) {
            self.disk.save_catalog(&next)?;
            *lock(&self.catalog) = Arc::new(next);
        }
        Ok(())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.layers.close();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `work` to its end, even if the caller is dropped.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.map_err(|error| Error::internal(format!("the image store failed: {error}")))?
}
