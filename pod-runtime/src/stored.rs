//! The agent's state directory, and the versioned JSON files in it.
//!
//! Everything here blocks.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The format version that most of the files have.
pub(crate) const VERSION: u64 = 1;

/// What a crash can leave beside a file: `cri_fs::Replace`'s draft, or that of the first release.
pub(crate) const DRAFT_EXTENSIONS: [&str; 2] = ["new", "tmp"];

/// A state directory that no other agent is using. It stays locked while a clone exists.
#[derive(Clone, Debug)]
pub struct StateDir {
    path: PathBuf,
    _lock: Arc<File>,
}

impl StateDir {
    /// Makes the directory if it is missing, and locks it.
    ///
    /// # Errors
    ///
    /// It cannot be written, another agent holds it, or a newer release has laid it out.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        #[derive(Deserialize, Serialize)]
        struct Layout {}

        let requested = path.as_ref();
        let path = fs::create_dir_all(requested).and_then(|()| requested.canonicalize());
        let path = path.map_err(Error::state(requested))?;
        let lock = File::create(path.join("lock")).map_err(Error::state(&path))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked(path.clone()),
            TryLockError::Error(error) => Error::state(&path)(error),
        })?;
        // This version covers what has none of its own: the pods' directories, and the labels and
        // annotations on this agent's containers.
        let marker = path.join("layout.json");
        if read::<Layout>(&marker, VERSION)?.is_none() {
            write(&marker, VERSION, &Layout {})?;
        }
        // Only the agent's user may enter these. They hold Secrets, and world-writable volumes.
        for private in ["pods", "starts", "status"].map(|name| path.join(name)) {
            let made = DirBuilder::new().recursive(true).mode(0o700).create(&private);
            made.map_err(Error::state(private))?;
        }
        Ok(Self { path, _lock: Arc::new(lock) })
    }

    /// Its canonical path.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

/// Reads a file that [`write()`] wrote. A missing or damaged one gives `None`.
///
/// # Errors
///
/// It cannot be read, or its version is above `newest`, so that it must not be written over.
pub(crate) fn read<T: DeserializeOwned>(path: &Path, newest: u64) -> Result<Option<T>, Error> {
    #[derive(Deserialize)]
    struct Head {
        version: u64,
    }
    let json = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        read => read.map_err(Error::state(path))?,
    };
    let json = str::from_utf8(&json).unwrap_or_default();
    let Ok(Head { version }) = serde_json::from_str(json) else { return Ok(None) };
    if version > newest {
        return Err(Error::NewerFormat { path: path.into(), version });
    }
    Ok(serde_json::from_str(json).ok())
}

/// Replaces a file in one step with a struct's fields and a `version`. It then survives a power
/// cut.
///
/// # Errors
///
/// It cannot be written. The old contents are intact then.
pub(crate) fn write(path: &Path, version: u64, content: &impl Serialize) -> Result<(), Error> {
    let write = || cri_fs::Replace::new().write(path, &encode(version, content)?);
    write().map_err(Error::state(path))
}

pub(crate) fn encode(version: u64, content: impl Serialize) -> serde_json::Result<Vec<u8>> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u64,
        #[serde(flatten)]
        content: T,
    }
    serde_json::to_vec(&Versioned { version, content })
}

/// Removes a file, with any draft of it that a crash left.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    for extension in DRAFT_EXTENSIONS {
        cri_fs::remove_all(path.with_added_extension(extension))?;
    }
    cri_fs::remove_all(path)
}
