//! The RuntimeClass handlers, each with its OCI runtime.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cri_api::v1::{ContainerConfig, Mount, RuntimeHandler, RuntimeHandlerFeatures};
use cri_api::{Error, Result};
use cri_server_kit::backend::Sandbox;
use cri_server_kit::oci::{Host, Runtime, RuntimeKind};

pub struct Handlers {
    by_name: BTreeMap<String, Handler>,
    /// The default handler's other runtime, which may still have containers of an earlier shim.
    former_default: Option<Runtime>,
    /// runc, if the shim chose crun over it and it has recursively read-only and id-mapped mounts.
    /// Those need `mount_setattr`. A crun that was built with old kernel headers, as conda-forge's
    /// is, lists both among its features and then fails the start.
    for_mount_attributes: Option<Runtime>,
}

pub struct Handler {
    pub runtime: Runtime,
    pub features: RuntimeHandlerFeatures,
}

impl Handlers {
    /// Each runtime keeps its state in a directory of its own in `volatile`. If `programs` has no
    /// default handler, one is chosen, and also answers to its name, as does runc.
    pub async fn find(
        programs: BTreeMap<String, PathBuf>,
        volatile: &Path,
        host: &Host,
    ) -> Result<Self> {
        let find = |name: &str, program: &Path| {
            Runtime::find(program, volatile.join(format!("runtime-{name}")), host)
        };
        let mut runtimes = BTreeMap::new();
        for (name, program) in programs {
            runtimes.insert(name.clone(), find(&name, &program)?);
        }
        // The default handler's own directory holds runc's state on a node that has been upgraded,
        // so crun gets another. No handler's name has an `@`.
        let mut former_default = find("@crun", "crun".as_ref()).ok();
        let mut for_mount_attributes = None;
        if !runtimes.contains_key("") {
            let runc = find("", "runc".as_ref());
            let default = match former_default.clone() {
                Some(crun) if prefers(&crun, runc.as_ref().ok(), host).await => {
                    runtimes.entry("crun".into()).or_insert(find("crun", crun.program())?);
                    former_default = runc.ok();
                    if let Some(runc) = &former_default
                        && runc.check(host).await.is_ok()
                    {
                        for_mount_attributes = Some(runc.clone());
                    }
                    crun
                }
                _ => runc?,
            };
            tracing::info!(program = %default.program().display(), "the default OCI runtime");
            runtimes.insert(String::new(), default);
            if let Ok(runc) = find("runc", "runc".as_ref()) {
                runtimes.entry("runc".into()).or_insert(runc);
            }
        }
        let mut by_name = BTreeMap::new();
        for (name, runtime) in runtimes {
            by_name.insert(name, Handler { features: runtime.features().await, runtime });
        }
        Ok(Self { by_name, former_default, for_mount_attributes })
    }

    pub fn of(&self, sandbox: &Sandbox) -> Result<&Handler> {
        let name = sandbox.runtime_handler();
        self.by_name.get(name).ok_or_else(|| {
            Error::failed_precondition(format!("the handler {name:?} is no longer configured"))
        })
    }

    /// The runtime that is to start a container.
    pub fn runtime_for(&self, sandbox: &Sandbox, config: &ContainerConfig) -> Result<&Runtime> {
        let has_attributes =
            |mount: &Mount| mount.recursive_read_only || !mount.uid_mappings.is_empty();
        let is_default = sandbox.runtime_handler().is_empty();
        match &self.for_mount_attributes {
            Some(runc) if is_default && config.mounts.iter().any(has_attributes) => Ok(runc),
            _ => Ok(&self.of(sandbox)?.runtime),
        }
    }

    pub fn describe(&self) -> impl Iterator<Item = RuntimeHandler> {
        self.by_name.iter().map(|(name, handler)| {
            RuntimeHandler::new().with_name(name).with_features(handler.features.clone())
        })
    }

    /// Kills a container that an OCI runtime still has although the keeper does not run it, which
    /// happens when its record is lost or damaged. Returns whether there was one.
    pub async fn delete_stray(&self, id: &str) -> Result<bool> {
        let current = self.by_name.values().map(|handler| &handler.runtime);
        for runtime in current.chain(&self.former_default).collect::<Vec<_>>() {
            if runtime.delete(id).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Whether to run containers with crun, which is the faster.
async fn prefers(crun: &Runtime, runc: Option<&Runtime>, host: &Host) -> bool {
    let verdict = match runc {
        // Whoever installed the wrapper expects it to see every container.
        Some(runc) if runc.kind() != Some(RuntimeKind::Runc) => {
            Err(Error::failed_precondition("the runc on PATH is a wrapper"))
        }
        _ => crun.check(host).await,
    };
    verdict.inspect_err(|error| tracing::info!(%error, "not using crun by default")).is_ok()
}
