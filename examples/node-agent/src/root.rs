//! The agent's state folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::Options;
use crate::stored::{self, Nothing};

/// A folder that no other agent is using.
#[derive(Debug)]
pub struct Root {
    pub(crate) path: PathBuf,
    temporary: bool,
    _lock: File,
}

impl Root {
    /// Chooses the folder, makes it, and locks it.
    pub fn open(options: &Options) -> Result<Self> {
        let temporary = options.root.is_none() && options.once;
        let path = match &options.root {
            Some(path) => path.clone(),
            None if temporary => tempfile::Builder::new().prefix("node-agent-").tempdir()?.keep(),
            None if options.is_embedded() => user_state()?.join("node-agent"),
            None => "/var/lib/node-agent".into(),
        };
        let unusable = format!("cannot use {} as --root", path.display());
        let open = || {
            fs::create_dir_all(&path)?;
            std::io::Result::Ok((path.canonicalize()?, File::create(path.join("lock"))?))
        };
        let (path, lock) = open().context(unusable.clone())?;
        match lock.try_lock() {
            Ok(()) => {
                lay_out(&path).context(unusable)?;
                Ok(Self { path, temporary, _lock: lock })
            }
            Err(TryLockError::WouldBlock) => {
                bail!(
                    "another node-agent is using {}; give this one its own --root",
                    path.display()
                )
            }
            Err(TryLockError::Error(error)) => Err(error).context("cannot lock the state folder"),
        }
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        // Only once no pod is left, because a pod's folder can hold mounts of the node's files.
        if self.temporary && fs::remove_dir(self.path.join("pods")).is_ok() {
            let _ = fs::remove_dir_all(&self.path);
        }
    }
}

/// The version in `layout.json` covers what has none of its own: the pods' folders, and the labels
/// and annotations on this root's containers.
fn lay_out(root: &Path) -> Result<()> {
    let marker = root.join("layout.json");
    if stored::read::<Nothing>(&marker)?.is_none() {
        stored::replace(&marker, &stored::encode(Nothing {})?)?;
    }
    // They hold Secrets, and folders that any container's user can write to.
    for folder in ["pods", "status"] {
        DirBuilder::new().recursive(true).mode(0o700).create(root.join(folder))?;
    }
    Ok(())
}

fn user_state() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    let state = configured.filter(|path| path.is_absolute()).or_else(usual);
    state.context("there is no home folder; give --root")
}
