//! A backend's view of a pod sandbox.

use std::any::Any;
use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use cri_api::v1::{LinuxContainerResources, NamespaceMode, NamespaceOption, PodSandboxConfig};
use cri_api::{Result, SandboxId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Container, Sandbox, Setting, setting};
use crate::util::lock;

impl Sandbox {
    /// The id: 64 hex digits.
    pub fn id(&self) -> &SandboxId {
        &self.0.id
    }

    /// The config as the client sent it. Its metadata has a name, a namespace and a uid.
    pub fn config(&self) -> &PodSandboxConfig {
        &self.0.config
    }

    /// The RuntimeClass handler: one of [`RuntimeInfo::handlers`](super::RuntimeInfo), or empty.
    pub fn runtime_handler(&self) -> &str {
        &self.0.handler
    }

    /// Which namespaces the pod shares with the host.
    pub fn namespaces(&self) -> &NamespaceOption {
        self.config().linux().security_context().namespace_options()
    }

    /// Whether the pod uses the host's network.
    pub fn host_network(&self) -> bool {
        self.namespaces().network == NamespaceMode::Node
    }

    /// The limits of the pod's containers added up, without the [overhead](Self::overhead): the
    /// config's, or those of the last update. A value of zero means that there is no such limit.
    pub fn resources(&self) -> LinuxContainerResources {
        let updated = lock(&self.0.resized).as_ref().and_then(|update| update.resources.clone());
        updated.unwrap_or_else(|| self.config().linux().resources().clone())
    }

    /// What the pod's RuntimeClass sets aside for the sandbox itself: the config's, or that of the
    /// last update.
    pub fn overhead(&self) -> LinuxContainerResources {
        let updated = lock(&self.0.resized).as_ref().and_then(|update| update.overhead.clone());
        updated.unwrap_or_else(|| self.config().linux().overhead().clone())
    }

    /// Fails if the config asks for anything but the `honoured` settings. Call it in `run_sandbox`.
    ///
    /// A sandbox's user, groups and security profiles are for its own process, if it has one. Each
    /// container's config has those that apply to it.
    ///
    /// # Errors
    ///
    /// `Unimplemented`, naming each setting that is not honoured.
    pub fn refuse_except(&self, honoured: &[Setting]) -> Result<()> {
        setting::refuse_except(setting::of_sandbox(self.config()), honoured)
    }

    /// A directory for the backend's own files, which lasts as long as the sandbox's record.
    pub fn dir(&self) -> PathBuf {
        self.0.record.dir()
    }

    /// The addresses that `run_sandbox` reported, until the sandbox is stopped.
    pub fn ips(&self) -> Vec<IpAddr> {
        lock(&self.0.state).ips.clone()
    }

    /// The process id that `run_sandbox` reported, until the sandbox is stopped.
    pub fn pid(&self) -> Option<u32> {
        lock(&self.0.state).pid
    }

    /// The sandbox's listed containers, in any state.
    pub fn containers(&self) -> Vec<Container> {
        self.0.listed_containers()
    }

    /// Stores the backend's state, as JSON, in place of the last. Once this returns, the state
    /// survives the shim's death. Call it before the side effect that it describes.
    ///
    /// # Errors
    ///
    /// If the record cannot be written, as on a full disk. The previous state then stands.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the state may be stored although `saved` still returns the previous one.
    pub async fn save<T: Serialize + Sync>(&self, state: &T) -> Result<()> {
        self.0.record.save_backend(serde_json::to_vec(state)).await
    }

    /// The state last given to [`save`](Self::save), if any. Reads no file.
    ///
    /// # Errors
    ///
    /// If the state is not a `T`.
    pub fn saved<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.0.record.backend()
    }

    /// Keeps a value in memory with the sandbox, in place of any other of its type. The value must
    /// not hold this `Sandbox` or one of its containers, or neither is ever freed.
    pub fn set_local<T: Any + Send + Sync>(&self, value: T) -> Arc<T> {
        self.0.locals.set(value)
    }

    /// The value of this type given to [`set_local`](Self::set_local) since the shim started.
    pub fn local<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.locals.get()
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox")
            .field("id", self.id())
            .field("name", &self.config().metadata().name)
            .finish_non_exhaustive()
    }
}
