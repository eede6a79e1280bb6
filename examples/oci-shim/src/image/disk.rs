//! The store's records on disk.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cri_api::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Image, Record};
use super::layers::{Contents, Layer, Layers};

const VERSION: u32 = 1;
const INDEX: &str = "index.json";

#[derive(Serialize, Deserialize)]
struct Index {
    version: u32,
    images: Vec<StoredImage>,
}

#[derive(Serialize, Deserialize)]
struct StoredImage {
    #[serde(flatten)]
    record: Record,
    layers: Vec<StoredLayer>,
}

#[derive(Serialize, Deserialize)]
struct Lease {
    version: u32,
    layers: Vec<u64>,
}

#[derive(Serialize, Deserialize)]
struct StoredLayer {
    number: u64,
    contents: Option<Contents>,
}

pub struct Disk {
    dir: PathBuf,
}

impl Disk {
    pub fn open(dir: &Path) -> Result<Self> {
        let prepare = || {
            let disk = Self { dir: std::path::absolute(dir)? };
            fs::create_dir_all(dir)?;
            // Layers hold set-uid programs and device nodes.
            fs::set_permissions(dir, Permissions::from_mode(0o700))?;
            for folder in [disk.layers_dir(), disk.leases_dir(), disk.empty_dir()] {
                fs::create_dir_all(folder)?;
            }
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

    /// One flush of the filesystem is far cheaper than one for each unpacked file.
    pub fn sync(&self) -> Result<()> {
        let sync = || Ok(rustix::fs::syncfs(File::open(&self.dir)?)?);
        sync().map_err(failed("flush", &self.dir))
    }

    pub fn load_catalog(&self, layers: &Layers) -> Result<Catalog> {
        let mut catalog = Catalog::default();
        let stored = read::<Index>(&self.dir.join(INDEX))?.map(|index| index.images);
        let mut dropped_any = false;
        for StoredImage { record, layers: stored } in stored.unwrap_or_default() {
            match stored.into_iter().map(|layer| restore(layer, layers)).collect() {
                Some(layers) => catalog.insert(Image { record, layers }),
                None => {
                    tracing::warn!(id = %record.id, "forgetting an image whose layers are gone");
                    dropped_any = true;
                }
            }
        }
        // The numbers of the missing layers may be given out again.
        if dropped_any {
            self.save_catalog(&catalog)?;
        }
        Ok(catalog)
    }

    pub fn save_catalog(&self, catalog: &Catalog) -> Result<()> {
        let store = |image: &Image| StoredImage {
            record: image.record.clone(),
            layers: describe(&image.layers),
        };
        let index = Index { version: VERSION, images: catalog.images().map(store).collect() };
        let path = self.dir.join(INDEX);
        replace(&path, &index, File::sync_all)
            .and_then(|()| File::open(&self.dir)?.sync_all())
            .map_err(failed("write", &path))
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
            let stored = read::<Lease>(&path)?.map(|lease| lease.layers).unwrap_or_default();
            let held = stored.into_iter().filter_map(|number| layers.get(number));
            leases.insert(owner.to_owned(), held.collect());
        }
        Ok(leases)
    }

    /// Not flushed: a lease need not outlive the mounts that it protects.
    pub fn save_lease(&self, owner: &str, layers: &[Arc<Layer>]) -> Result<()> {
        let path = self.lease_path(owner)?;
        let lease = Lease { version: VERSION, layers: layers.iter().map(|l| l.number).collect() };
        replace(&path, &lease, |_| Ok(())).map_err(failed("write", &path))
    }

    pub fn remove_lease(&self, owner: &str) -> Result<()> {
        let path = self.lease_path(owner)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.map_err(failed("remove", &path)),
        }
    }

    fn lease_path(&self, owner: &str) -> Result<PathBuf> {
        if !is_owner(owner) {
            return Err(Error::invalid_argument(format!("{owner:?} cannot own an image lease")));
        }
        Ok(self.leases_dir().join(owner))
    }
}

fn is_owner(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}

fn describe(layers: &[Arc<Layer>]) -> Vec<StoredLayer> {
    let describe =
        |l: &Arc<Layer>| StoredLayer { number: l.number, contents: l.contents().cloned() };
    layers.iter().map(describe).collect()
}

fn restore(stored: StoredLayer, layers: &Layers) -> Option<Arc<Layer>> {
    let layer = layers.get(stored.number)?;
    layer.complete(stored.contents?);
    layer.mark_synced();
    Some(layer)
}

/// A damaged record counts as missing, as images can be pulled again. One from a newer shim is an
/// error, because carrying on would delete its layers.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        outcome => outcome.map_err(failed("read", path))?,
    };
    if let Ok(Versioned { version }) = serde_json::from_slice(&json)
        && version != VERSION
    {
        return Err(Error::failed_precondition(format!(
            "{} has format version {version}, and this shim reads only {VERSION}",
            path.display()
        )));
    }
    let parsed = serde_json::from_slice(&json);
    if let Err(error) = &parsed {
        let (path, line, column) = (path.display(), error.line(), error.column());
        tracing::warn!(%path, line, column, "ignoring a damaged record");
    }
    Ok(parsed.ok())
}

fn replace(
    path: &Path,
    record: &impl Serialize,
    flush: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let temporary = path.with_extension("tmp");
    let write = || {
        let mut file = File::create(&temporary)?;
        file.write_all(&serde_json::to_vec(record)?)?;
        flush(&file)?;
        fs::rename(&temporary, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&temporary)))
}

fn failed(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        Error::caused_by(ErrorKind::Internal, format!("cannot {verb} {}", path.display()), error)
    }
}
