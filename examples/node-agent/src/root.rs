//! The agent's state directory.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use pod_runtime::{Error, StateDir};

use crate::options::Options;

/// Where device plugins and CSI drivers look for the node's sockets, and for pods' volumes.
pub(crate) const KUBELET_DIR: &str = "/var/lib/kubelet";

/// A directory that no other agent is using.
#[derive(Debug)]
pub struct Root {
    pub(crate) state: StateDir,
    /// Whether it is a kubelet's directory, whose pods are now this agent's.
    pub(crate) is_kubelets: bool,
    temporary: bool,
}

impl Root {
    /// Chooses the directory, makes it, and locks it.
    pub fn open(options: &Options) -> Result<Self> {
        let temporary = options.root.is_none() && options.root_dir.is_none() && options.once;
        let path = match options.root.as_ref().or(options.root_dir.as_ref()) {
            Some(path) => path.clone(),
            None if temporary => tempfile::Builder::new().prefix("node-agent-").tempdir()?.keep(),
            None if options.is_embedded() => user_state()?.join("node-agent"),
            None if options.is_kubelet() => KUBELET_DIR.into(),
            None => "/var/lib/node-agent".into(),
        };
        let state = match StateDir::open(&path) {
            Ok(state) => state,
            Err(Error::Locked(path)) => bail!(
                "another node-agent is using {}; give this one its own --root",
                path.display()
            ),
            Err(error) => {
                return Err(error).context(format!("cannot use {} as --root", path.display()));
            }
        };
        let is_shared = options.root_dir.is_some()
            || fs::canonicalize(KUBELET_DIR).is_ok_and(|usual| usual == state.path());
        if is_shared {
            let path = path.display();
            ensure!(
                !options.is_foreground(),
                "{path} is the kubelet's, whose pods would be removed"
            );
            // A kubelet takes no lock, but answers on this socket for as long as it runs.
            let is_running =
                UnixStream::connect(state.path().join("pod-resources/kubelet.sock")).is_ok();
            ensure!(!is_running, "a kubelet is using {path}; stop it first");
        }
        // `--root /var/lib/kubelet` alone does not take over from a kubelet, because that would
        // change the layout of the volumes that an earlier run has made there.
        Ok(Self { state, is_kubelets: is_shared && options.is_kubelet(), temporary })
    }
}

impl Drop for Root {
    fn drop(&mut self) {
        // A pod's directory can hold mounts of the node's files. So the tree is removed only if
        // `pods` is empty, which `remove_dir` checks.
        if self.temporary && fs::remove_dir(self.state.path().join("pods")).is_ok() {
            let _ = cri_fs::remove_all(self.state.path());
        }
    }
}

fn user_state() -> Result<PathBuf> {
    let configured = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let usual = || Some(std::env::home_dir()?.join(".local/state"));
    let state = configured.filter(|path| path.is_absolute()).or_else(usual);
    state.context("there is no home directory; give --root")
}
