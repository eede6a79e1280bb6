//! The agent's state folder.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use pod_runtime::{Error, StateDir};

use crate::options::Options;

/// A folder that no other agent is using.
#[derive(Debug)]
pub struct Root {
    pub(crate) state: StateDir,
    temporary: bool,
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
        match StateDir::open(&path) {
            Ok(state) => Ok(Self { state, temporary }),
            Err(Error::Locked(path)) => bail!(
                "another node-agent is using {}; give this one its own --root",
                path.display()
            ),
            Err(error) => Err(error).context(format!("cannot use {} as --root", path.display())),
        }
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        // Only once no pod is left, because a pod's folder can hold mounts of the node's files.
        if self.temporary && fs::remove_dir(self.state.path().join("pods")).is_ok() {
            let _ = cri_fs::remove_all(self.state.path());
        }
    }
}

fn user_state() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    let state = configured.filter(|path| path.is_absolute()).or_else(usual);
    state.context("there is no home folder; give --root")
}
