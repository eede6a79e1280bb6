//! The image store.
//!
//! ```text
//! index.json       the images, their names and their layers
//! layers/<n>/      one unpacked layer
//! leases/<owner>   the layers that a container holds
//! mounts/<owner>/  a root file system and its writable layer
//! ```
//!
//! A layer stays while an image, a lease or a pull holds it. Anything else in `layers/` is deleted,
//! so a crash at any point costs at most a download.

mod attempt;
mod catalog;
mod disk;
mod import;
mod layers;
mod progress;
mod pull;
mod rootfs;
mod state;
mod tarball;
mod upgrade;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs, io};

use cri_api::v1::{FilesystemIdentifier, FilesystemUsage, UInt64Value};
use cri_api::{Error, ErrorKind, Result};

#[cfg(test)]
pub use self::attempt::FAILED_PULL_RETENTION;
pub use self::catalog::Image;
use self::catalog::{Entry, listed_name};
pub use self::progress::{LayerProgress, LayerState, Progress};
pub use self::pull::Pull;
pub use self::rootfs::RootFs;
use self::state::State;
use crate::manifest::ImageConfig;
use crate::reference::ImageRef;
use crate::registry::RegistryOptions;
use crate::util::{failed, lock, unblock};

/// An image whose layers stay on disk until its owner is [released](ImageStore::release).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeasedImage {
    /// What the image says about running it.
    pub config: ImageConfig,
    /// For an [`Overlay`](crate::Overlay): top first, never empty, and free of repeats.
    pub lower_dirs: Vec<PathBuf>,
}

/// The images in one directory, unpacked and ready for overlayfs. Clones share it.
///
/// An *owner* is any name of ASCII letters, digits, `-` and `_`, such as a container's id. The
/// calls for one owner must not overlap.
#[derive(Clone)]
pub struct ImageStore(Arc<State>);

impl ImageStore {
    /// Opens or creates the store in `dir`, and clears away what interrupted pulls left there.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for bad options. `FailedPrecondition` if the store is open elsewhere, or
    /// was written by a newer release.
    pub async fn open(dir: impl AsRef<Path>, options: RegistryOptions) -> Result<Self> {
        let dir = dir.as_ref().to_owned();
        unblock(move || Ok(Self(Arc::new(State::open(&dir, options)?)))).await
    }

    /// Fetches an image, when awaited. Once that has returned, the image survives a power cut.
    pub fn pull(&self, name: impl Into<String>) -> Pull {
        Pull::new(self.0.clone(), name.into())
    }

    /// Adds this platform's images from an OCI or `docker save` archive, which may be compressed
    /// with gzip or zstd. An image that the archive does not name can be given a [tag](Self::tag).
    ///
    /// # Errors
    ///
    /// If any of the images is not whole and valid. None is added then.
    pub async fn import(&self, archive: impl AsRef<Path>) -> Result<Vec<Image>> {
        import::import(self.0.clone(), archive.as_ref()).await
    }

    /// [Imports](Self::import) and [pins](Self::pin) an archive, or every archive in a directory:
    /// the files that end in `.tar`, `.tgz`, `.gz` or `.zst`. For a node that cannot pull again
    /// what the kubelet's garbage collector would remove.
    ///
    /// # Errors
    ///
    /// The first that an import gives.
    pub async fn preload(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref().to_owned();
        for archive in
            unblock(move || import::archives(&path).map_err(failed("read", &path))).await?
        {
            for image in self.import(&archive).await? {
                tracing::info!(id = %image.id, tags = ?image.repo_tags, ?archive, "imported");
                lock(&self.0.pinned).insert(image.id.to_string());
            }
        }
        Ok(())
    }

    /// Looks up an image by id, unique id prefix, tag or digest. Never pulls.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if several ids start with `reference`.
    pub fn find(&self, reference: &str) -> Result<Option<Image>> {
        Ok(self.0.catalog().find(reference)?.map(|entry| self.0.describe(entry)))
    }

    /// Every image, once each.
    pub fn list(&self) -> Vec<Image> {
        self.0.catalog().entries().map(|entry| self.0.describe(entry)).collect()
    }

    /// Gives an image another tag, which is taken from any image that had it.
    ///
    /// # Errors
    ///
    /// `NotFound` if the image is not in the store, and `InvalidArgument` unless `name` is a tag.
    pub async fn tag(&self, reference: &str, name: &str) -> Result<()> {
        let name: ImageRef = name.parse()?;
        if name.digest().is_some() {
            return Err(Error::invalid_argument(format!("{name} is not a tag")));
        }
        let mut entry = self.entry(reference)?;
        entry.record.add_name(&name, None);
        let state = self.0.clone();
        unblock(move || state.commit(&[entry]).map(drop)).await
    }

    /// Removes an image with all its names, if it is there. Leased layers stay until released.
    ///
    /// # Errors
    ///
    /// As [`find`](Self::find), or if the index cannot be written.
    pub async fn remove(&self, reference: &str) -> Result<()> {
        let Some(image) = self.find(reference)? else { return Ok(()) };
        let state = self.0.clone();
        unblock(move || {
            state.change_catalog(|catalog| catalog.remove(&image.id))?;
            state.layers.delete_unused();
            Ok(())
        })
        .await
    }

    /// Reports the image of this name as pinned, whenever it is present, until the store closes.
    /// The kubelet's garbage collector leaves such images alone.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if `name` is not an image reference.
    pub fn pin(&self, name: &str) -> Result<()> {
        let name = listed_name(&name.parse()?);
        lock(&self.0.pinned).insert(name);
        Ok(())
    }

    /// The space that the layers take, and where. It reads nothing from disk.
    pub fn usage(&self) -> FilesystemUsage {
        let usage = self.0.layers.usage();
        let dir = FilesystemIdentifier::new().with_mountpoint(self.0.disk.dir().to_string_lossy());
        FilesystemUsage::new()
            .with_timestamp(cri_api::time::now_nanos())
            .with_fs_id(dir)
            .with_used_bytes(UInt64Value::new().with_value(usage.bytes))
            .with_inodes_used(UInt64Value::new().with_value(usage.inodes))
    }

    /// Keeps an image's layers for `owner`, through removal of the image and restarts of the
    /// program. An owner may lease several images. Never pulls.
    ///
    /// # Errors
    ///
    /// `NotFound` if the image is not in the store.
    pub async fn lease(&self, owner: &str, reference: &str) -> Result<LeasedImage> {
        let entry = self.entry(reference)?;
        let layers = layers::visible(&entry.layers);
        let mut lower_dirs = self.0.layers.paths(&layers);
        if lower_dirs.is_empty() {
            lower_dirs.push(self.0.disk.empty_dir());
        }
        let leased = LeasedImage { config: entry.record.config, lower_dirs };
        let state = self.0.clone();
        let owner = owner.to_owned();
        unblock(move || {
            let mut held = lock(&state.leases).get(&owner).cloned().unwrap_or_default();
            held.extend(layers);
            state.disk.save_lease(&owner, &held)?;
            lock(&state.leases).insert(owner, held);
            Ok(leased)
        })
        .await
    }

    /// [Leases](Self::lease) an image and mounts it with a fresh writable layer. The mount
    /// outlives the program. Call [`release`](Self::release) in the end, also after an error.
    ///
    /// # Errors
    ///
    /// `NotFound` if the image is not in the store, and `AlreadyExists` if `owner` has a mount.
    pub async fn mount(&self, owner: &str, reference: &str) -> Result<RootFs> {
        let dir = self.0.disk.mount_dir(owner)?;
        let LeasedImage { config, lower_dirs } = self.lease(owner, reference).await?;
        let taken = Error::new(ErrorKind::AlreadyExists, format!("{owner:?} has a mount already"));
        unblock(move || match fs::create_dir(&dir) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Err(taken),
            created => created
                .and_then(|()| rootfs::mount(&dir, &lower_dirs, config))
                .map_err(failed("mount an image in", &dir)),
        })
        .await
    }

    /// Ends the leases of `owner`, and deletes its mount with all that was written there. It is
    /// no error if there are none.
    ///
    /// # Errors
    ///
    /// If the mount or the lease's file cannot be removed. The call can be repeated.
    pub async fn release(&self, owner: &str) -> Result<()> {
        let dir = self.0.disk.mount_dir(owner)?;
        let state = self.0.clone();
        let owner = owner.to_owned();
        unblock(move || {
            rootfs::remove(&dir).map_err(failed("remove", &dir))?;
            state.disk.remove_lease(&owner)?;
            lock(&state.leases).remove(&owner);
            state.layers.delete_unused();
            Ok(())
        })
        .await
    }

    fn entry(&self, reference: &str) -> Result<Entry> {
        let found = self.0.catalog().find(reference)?.map(Entry::without_names);
        found.ok_or_else(|| Error::not_found(format!("image {reference:?} is not on this node")))
    }
}

impl fmt::Debug for ImageStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ImageStore").field(&self.0.disk.dir()).finish()
    }
}
