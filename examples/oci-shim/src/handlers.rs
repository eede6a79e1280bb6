//! The RuntimeClass handlers, each with its OCI runtime.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cri_api::v1::{RuntimeHandler, RuntimeHandlerFeatures};
use cri_api::{Error, Result};
use cri_server_kit::backend::Sandbox;
use cri_server_kit::oci::{Host, Runtime};

pub struct Handlers(BTreeMap<String, Handler>);

pub struct Handler {
    pub runtime: Runtime,
    pub features: RuntimeHandlerFeatures,
}

impl Handlers {
    /// Each runtime keeps its state in a directory of its own in `volatile`.
    pub async fn find(
        programs: BTreeMap<String, PathBuf>,
        volatile: &Path,
        host: &Host,
    ) -> Result<Self> {
        let mut handlers = BTreeMap::new();
        for (name, program) in programs {
            let runtime = Runtime::find(program, volatile.join(format!("runtime-{name}")), host)?;
            handlers.insert(name, Handler { features: runtime.features().await, runtime });
        }
        Ok(Self(handlers))
    }

    pub fn of(&self, sandbox: &Sandbox) -> Result<&Handler> {
        let name = sandbox.runtime_handler();
        self.0.get(name).ok_or_else(|| {
            Error::failed_precondition(format!("the handler {name:?} is no longer configured"))
        })
    }

    pub fn describe(&self) -> impl Iterator<Item = RuntimeHandler> {
        self.0.iter().map(|(name, handler)| {
            RuntimeHandler::new().with_name(name).with_features(handler.features.clone())
        })
    }

    /// Kills a container that an OCI runtime still has although the keeper does not run it, which
    /// happens when its record is lost or damaged. Returns whether there was one.
    pub async fn delete_stray(&self, id: &str) -> Result<bool> {
        for handler in self.0.values() {
            if handler.runtime.delete(id).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
