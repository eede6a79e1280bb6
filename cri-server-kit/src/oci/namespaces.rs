//! Which namespaces a pod has of its own, and which a container joins.

use std::path::Path;

use cri_api::v1::{
    IdMapping, LinuxContainerSecurityContext, NamespaceMode, NamespaceOption, PodSandboxConfig,
};
use cri_api::{Error, Result};
use oci_spec::runtime::{
    LinuxIdMapping, LinuxIdMappingBuilder, LinuxNamespace, LinuxNamespaceType as Kind,
};

use super::error::build_error;
use super::host::Host;

/// The namespaces that a backend has to make for a pod.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PodNamespaces {
    /// Whether it has a network namespace, and with it a UTS namespace.
    pub network: bool,
    /// Whether it has an IPC namespace, and with it a `/dev/shm`.
    pub ipc: bool,
    /// `Pod` if its containers share a PID namespace; otherwise `Container` or `Node`.
    pub pid: NamespaceMode,
    /// The ids of its user namespace, if it has one.
    pub user: Option<UserMapping>,
}

/// The node's ids that a user namespace maps to.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct UserMapping {
    /// Those of users.
    pub uids: IdRange,
    /// Those of groups.
    pub gids: IdRange,
}

/// The node's ids that stand for the pod's ids from 0 up.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct IdRange {
    /// The one that stands for 0.
    pub root: u32,
    /// How many there are.
    pub length: u32,
}

impl PodNamespaces {
    /// Reads them from a sandbox's config.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for a mode that a sandbox cannot have, and for a user namespace that has
    /// other than one range of ids or comes with one of the node's namespaces.
    pub fn of(config: &PodSandboxConfig) -> Result<Self> {
        let options = config.linux().security_context().namespace_options();
        let own = |kind: &str, mode| match mode {
            NamespaceMode::Pod | NamespaceMode::Container => Ok(true),
            NamespaceMode::Node => Ok(false),
            _ => Err(Error::invalid_argument(format!(
                "a sandbox's {kind} namespace cannot have the mode {mode:?}"
            ))),
        };
        let network = own("network", options.network)?;
        let ipc = own("IPC", options.ipc)?;
        let pid = own("PID", options.pid)?;
        let user = UserMapping::of(options)?;
        if user.is_some() && !(network && ipc && pid) {
            return Err(Error::invalid_argument(
                "a pod with a user namespace cannot share the node's other namespaces",
            ));
        }
        Ok(Self { network, ipc, pid: options.pid, user })
    }
}

impl UserMapping {
    fn of(options: &NamespaceOption) -> Result<Option<Self>> {
        let Some(wanted) = &options.userns_options else { return Ok(None) };
        match wanted.mode {
            NamespaceMode::Node if wanted.uids.is_empty() && wanted.gids.is_empty() => Ok(None),
            NamespaceMode::Pod => Ok(Some(Self {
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

    pub(super) fn to_oci(self) -> Result<LinuxIdMapping> {
        id_mapping(&IdMapping::new().with_host_id(self.root).with_length(self.length))
    }
}

pub(super) fn id_mapping(ids: &IdMapping) -> Result<LinuxIdMapping> {
    let mapping = LinuxIdMappingBuilder::default().container_id(ids.container_id);
    mapping.host_id(ids.host_id).size(ids.length).build().map_err(build_error)
}

/// A container's namespaces. For each kind that is not listed, it has the node's.
pub(super) fn namespaces(
    host: &Host,
    security: &LinuxContainerSecurityContext,
    pod: &PodNamespaces,
    pod_dir: Option<&Path>,
    target: Option<&Path>,
) -> Result<Vec<LinuxNamespace>> {
    let wanted = security.namespace_options();
    let namespace = |kind, path| {
        let mut namespace = LinuxNamespace::default();
        namespace.set_typ(kind).set_path(path);
        Some(namespace)
    };
    let private = |kind| namespace(kind, None);
    let choose = |kind: Kind, mode, pod_has_one: bool| match (mode, pod_dir) {
        (NamespaceMode::Pod, _) if !pod_has_one => Ok(None),
        // A kind is displayed as its name in `/proc/PID/ns`.
        (NamespaceMode::Pod, Some(dir)) => Ok(namespace(kind, Some(dir.join(kind.to_string())))),
        (NamespaceMode::Pod, None) => {
            Err(Error::unimplemented(format!("this runtime makes no {kind} namespace for a pod")))
        }
        (NamespaceMode::Container, _) => Ok(private(kind)),
        (NamespaceMode::Node, _) if pod.user.is_none() => Ok(None),
        _ => Err(Error::invalid_argument(format!(
            "the {kind} namespace cannot have the mode {mode:?} here"
        ))),
    };
    let pid = match (wanted.pid, pod.pid, target) {
        (NamespaceMode::Target, _, Some(target)) => namespace(Kind::Pid, Some(target.into())),
        // The container asks for the pod's PID namespace, but the sandbox has none. It gets its
        // own, since the node's would give it more access than it asked for.
        (NamespaceMode::Pod, NamespaceMode::Container, _) => private(Kind::Pid),
        (mode, pod_mode, _) => choose(Kind::Pid, mode, pod_mode == NamespaceMode::Pod)?,
    };
    if wanted.userns_options.is_some() && UserMapping::of(wanted)? != pod.user {
        return Err(Error::invalid_argument(
            "a container's user namespace must be that of its sandbox",
        ));
    }
    let all = [
        choose(Kind::User, NamespaceMode::Pod, pod.user.is_some())?,
        private(Kind::Mount),
        pid,
        choose(Kind::Network, wanted.network, pod.network)?,
        choose(Kind::Ipc, wanted.ipc, pod.ipc)?,
        choose(Kind::Uts, NamespaceMode::Pod, pod.network)?,
        private(Kind::Cgroup).filter(|_| host.cgroup_v2 && !security.privileged),
    ];
    Ok(all.into_iter().flatten().collect())
}
