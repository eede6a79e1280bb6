//! The store's records on disk.

use std::collections::HashMap;
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cri_api::{Error, Result};
use cri_fs::Replace;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Entry, Record};
use super::layers::{Contents, Layer, Layers};
use crate::layer::Needs;
use crate::util::failed;

const INDEX: &str = "index.json";
const INDEX_VERSION: u32 = 2;
const LEASE_VERSION: u32 = 1;
/// How long to wait for the lock. A process that was killed a moment ago may still hold it.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    images: Vec<StoredImage>,
}

#[derive(Serialize, Deserialize)]
pub struct StoredImage {
    #[serde(flatten)]
    pub record: Record,
    pub layers: Vec<StoredLayer>,
}

#[derive(Serialize, Deserialize)]
struct Lease {
    version: u32,
    layers: Vec<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredLayer {
    pub number: u64,
    pub contents: Contents,
}

pub struct Disk {
    dir: PathBuf,
    /// Only one process may have the store open, because each deletes the layers that it does not
    /// know of.
    _lock: File,
}

impl Disk {
    pub fn open(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir).map_err(failed("create", dir))?;
        let lock = lock_directory(dir)?;
        let prepare = || {
            let disk = Self { dir: std::path::absolute(dir)?, _lock: lock };
            // Layers hold set-uid programs and device nodes.
            fs::set_permissions(dir, Permissions::from_mode(0o700))?;
            for part in [disk.layers_dir(), disk.leases_dir(), disk.mounts_dir(), disk.empty_dir()]
            {
                fs::create_dir_all(part)?;
            }
            fs::set_permissions(disk.empty_dir(), Permissions::from_mode(0o755))?;
            Ok(disk)
        };
        prepare().map_err(failed("create", dir))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn layers_dir(&self) -> PathBuf {
        self.dir.join("layers")
    }

    /// Stands in for the layers of an image that has none.
    pub fn empty_dir(&self) -> PathBuf {
        self.dir.join("empty")
    }

    fn leases_dir(&self) -> PathBuf {
        self.dir.join("leases")
    }

    fn mounts_dir(&self) -> PathBuf {
        self.dir.join("mounts")
    }

    pub fn mount_dir(&self, owner: &str) -> Result<PathBuf> {
        Ok(self.mounts_dir().join(checked(owner)?))
    }

    /// One flush of the filesystem is far cheaper than one for each unpacked file.
    pub fn sync(&self) -> Result<()> {
        let sync = || Ok(rustix::fs::syncfs(File::open(&self.dir)?)?);
        sync().map_err(failed("flush", &self.dir))
    }

    pub fn load_images(&self) -> Result<Vec<StoredImage>> {
        let index = read::<Index>(&self.dir.join(INDEX), INDEX_VERSION)?;
        Ok(index.map(|index| index.images).unwrap_or_default())
    }

    pub fn restore_catalog(&self, images: Vec<StoredImage>, layers: &Layers) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        let mut dropped_any = false;
        for StoredImage { record, layers: stored } in images {
            match stored.into_iter().map(|layer| restore(layer, layers)).collect() {
                Some(layers) => catalog.insert(Entry { record, layers }),
                None => {
                    tracing::warn!(id = %record.id, "forgetting an image whose layers are gone");
                    dropped_any = true;
                }
            }
        }
        // The index is rewritten now, because a new layer could otherwise be given a missing
        // layer's number while the index still lists it.
        if dropped_any {
            self.save_catalog(&catalog)?;
        }
        Ok(catalog)
    }

    pub fn save_catalog(&self, catalog: &Catalog) -> Result<()> {
        let store = |image: &Entry| StoredImage {
            record: image.record.clone(),
            layers: describe(&image.layers),
        };
        self.save_images(catalog.entries().map(store).collect())
    }

    pub fn save_images(&self, images: Vec<StoredImage>) -> Result<()> {
        let index = Index { version: INDEX_VERSION, images };
        let path = self.dir.join(INDEX);
        write(&path, &index, Replace::new()).map_err(failed("write", &path))
    }

    pub fn load_leases(&self, layers: &Layers) -> Result<HashMap<String, Vec<Arc<Layer>>>> {
        let mut leases = HashMap::new();
        let dir = self.leases_dir();
        for entry in fs::read_dir(&dir).map_err(failed("read", &dir))? {
            let path = entry.map_err(failed("read", &dir))?.path();
            let owner = path.file_name().and_then(|name| name.to_str()).filter(|n| is_owner(n));
            let Some(owner) = owner else {
                // The temporary file of a write that was cut short.
                let _ = fs::remove_file(&path);
                continue;
            };
            let stored =
                read::<Lease>(&path, LEASE_VERSION)?.map(|lease| lease.layers).unwrap_or_default();
            let held = stored.into_iter().filter_map(|number| layers.get(number));
            leases.insert(owner.to_owned(), held.collect());
        }
        Ok(leases)
    }

    /// Not flushed to disk: a power cut also ends the mounts that the lease protects.
    pub fn save_lease(&self, owner: &str, layers: &[Arc<Layer>]) -> Result<()> {
        let path = self.lease_path(owner)?;
        let lease =
            Lease { version: LEASE_VERSION, layers: layers.iter().map(|l| l.number).collect() };
        write(&path, &lease, Replace::new().sync(false)).map_err(failed("write", &path))
    }

    pub fn remove_lease(&self, owner: &str) -> Result<()> {
        let path = self.lease_path(owner)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(failed("remove", &path)),
        }
    }

    fn lease_path(&self, owner: &str) -> Result<PathBuf> {
        Ok(self.leases_dir().join(checked(owner)?))
    }
}

fn lock_directory(dir: &Path) -> Result<File> {
    let handle = File::open(dir).map_err(failed("open", dir))?;
    match cri_fs::try_lock_for(&handle, LOCK_TIMEOUT) {
        Ok(()) => Ok(handle),
        Err(TryLockError::Error(error)) => Err(failed("lock", dir)(error)),
        Err(TryLockError::WouldBlock) => {
            let message = format!("the image store in {} is open elsewhere", dir.display());
            Err(Error::failed_precondition(message))
        }
    }
}

fn checked(owner: &str) -> Result<&str> {
    let bad = || Error::invalid_argument(format!("{owner:?} cannot own an image lease"));
    Some(owner).filter(|owner| is_owner(owner)).ok_or_else(bad)
}

fn is_owner(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}

fn describe(layers: &[Arc<Layer>]) -> Vec<StoredLayer> {
    let describe = |layer: &Arc<Layer>| {
        Some(StoredLayer { number: layer.number, contents: layer.contents()?.clone() })
    };
    layers.iter().filter_map(describe).collect()
}

fn restore(stored: StoredLayer, layers: &Layers) -> Option<Arc<Layer>> {
    let layer = layers.get(stored.number)?;
    layer.complete(stored.contents, Needs::default());
    layer.mark_synced();
    Some(layer)
}

/// A damaged record counts as missing, as images can be pulled again. One from a newer release is
/// an error, because carrying on would delete its layers.
fn read<T: DeserializeOwned>(path: &Path, newest: u32) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(failed("read", path))?,
    };
    if let Ok(Versioned { version }) = serde_json::from_slice(&json)
        && version > newest
    {
        return Err(Error::failed_precondition(format!(
            "{} has format version {version}, and this release reads only up to {newest}",
            path.display()
        )));
    }
    let parsed = serde_json::from_slice(&json);
    if let Err(error) = &parsed {
        let path = path.display();
        let line = error.line();
        let column = error.column();
        tracing::warn!(%path, line, column, "ignoring a damaged record");
    }
    Ok(parsed.ok())
}

fn write(path: &Path, record: &impl Serialize, replace: Replace) -> io::Result<()> {
    replace.write(path, &serde_json::to_vec(record)?)
}
