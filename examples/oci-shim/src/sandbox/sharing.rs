//! Which namespaces a pod has of its own.

use cri_api::v1::{IdMapping, NamespaceMode, NamespaceOption, PodSandboxConfig};
use cri_api::{Error, Result};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    /// A pod with its own network also has its own host name.
    pub network: bool,
    pub ipc: bool,
    /// `Pod`, `Container` or `Node`.
    pub pid: NamespaceMode,
    pub users: Option<Users>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Users {
    pub uids: IdRange,
    pub gids: IdRange,
}

/// The node's ids that stand for the pod's ids from 0 up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct IdRange {
    pub root: u32,
    pub length: u32,
}

impl Sharing {
    pub fn of(config: &PodSandboxConfig) -> Result<Self> {
        let options = config.linux().security_context().namespace_options();
        let own = |kind: &str, mode| match mode {
            NamespaceMode::Pod | NamespaceMode::Container => Ok(true),
            NamespaceMode::Node => Ok(false),
            _ => Err(Error::invalid_argument(format!(
                "a sandbox's {kind} namespace cannot have the mode {mode:?}"
            ))),
        };
        let (network, ipc, pid) =
            (own("network", options.network)?, own("IPC", options.ipc)?, own("PID", options.pid)?);
        let users = Self::users_of(options)?;
        if users.is_some() && !(network && ipc && pid) {
            return Err(Error::invalid_argument(
                "a pod with a user namespace cannot share the node's other namespaces",
            ));
        }
        Ok(Self { network, ipc, pid: options.pid, users })
    }

    pub fn users_of(options: &NamespaceOption) -> Result<Option<Users>> {
        let Some(wanted) = &options.userns_options else { return Ok(None) };
        match wanted.mode {
            NamespaceMode::Node if wanted.uids.is_empty() && wanted.gids.is_empty() => Ok(None),
            NamespaceMode::Pod => Ok(Some(Users {
                uids: IdRange::new(&wanted.uids)?,
                gids: IdRange::new(&wanted.gids)?,
            })),
            _ => Err(Error::invalid_argument(
                "a user namespace has the mode POD with mappings, or NODE without",
            )),
        }
    }
}

impl IdRange {
    fn new(mappings: &[IdMapping]) -> Result<Self> {
        match mappings {
            [one]
                if one.container_id == 0
                    && one.length > 0
                    && one.host_id.checked_add(one.length).is_some() =>
            {
                Ok(Self { root: one.host_id, length: one.length })
            }
            _ => Err(Error::invalid_argument(
                "a user namespace needs exactly one range of ids, starting at 0",
            )),
        }
    }

    pub fn to_json(self) -> Value {
        json!({"containerID": 0, "hostID": self.root, "size": self.length})
    }
}
