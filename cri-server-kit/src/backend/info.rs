//! What the lifecycle hooks report back.

use std::net::IpAddr;

use cri_api::v1::{LinuxContainerUser, RuntimeFeatures, RuntimeHandler};

use super::process::{Exit, Spawned};

/// The fixed facts about a runtime.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuntimeInfo {
    /// The runtime's name, which the kubelet puts before container ids.
    pub name: String,
    /// Its version, in dotted form.
    pub version: String,
    /// The RuntimeClass handlers it accepts. The default one, named `""`, is always accepted;
    /// list it to give it features.
    pub handlers: Vec<RuntimeHandler>,
    /// Features that hold for every handler.
    pub features: RuntimeFeatures,
    /// Whether `Exec`, `Attach` and `PortForward` are served, from the backend's `exec`, `attach`
    /// and `dial` hooks. It needs this crate's feature `streaming`. If not, the three answer
    /// `Unimplemented` and no TCP port is opened; `ExecSync` works either way.
    pub streaming: bool,
}

impl RuntimeInfo {
    /// A runtime with only the default handler and no optional features.
    pub fn new(name: impl Into<String>, version: impl Into<String>) -> Self {
        let name = name.into();
        let version = version.into();
        Self {
            name,
            version,
            handlers: Vec::new(),
            features: RuntimeFeatures::new(),
            streaming: false,
        }
    }

    /// Sets the handlers.
    #[must_use]
    pub fn with_handlers(mut self, handlers: impl IntoIterator<Item = RuntimeHandler>) -> Self {
        self.handlers = handlers.into_iter().collect();
        self
    }

    /// Sets the features.
    #[must_use]
    pub fn with_features(mut self, features: RuntimeFeatures) -> Self {
        self.features = features;
        self
    }

    /// Sets whether exec, attach and port-forward are served.
    #[must_use]
    pub fn with_streaming(mut self, streaming: bool) -> Self {
        self.streaming = streaming;
        self
    }
}

/// A sandbox that has become ready. The kit records it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SandboxInfo {
    /// The pod's addresses, the primary one first. Not reported for a host-network pod.
    pub ips: Vec<IpAddr>,
    /// The host id of the process that holds the sandbox, for verbose status.
    pub pid: Option<u32>,
}

impl SandboxInfo {
    /// A sandbox with no address and no process.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the addresses.
    #[must_use]
    pub fn with_ips(mut self, ips: impl IntoIterator<Item = IpAddr>) -> Self {
        self.ips = ips.into_iter().collect();
        self
    }

    /// Sets the process id.
    #[must_use]
    pub fn with_pid(mut self, pid: u32) -> Self {
        self.pid = Some(pid);
        self
    }
}

/// A container that has been created. The kit records it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ContainerInfo {
    /// The user and groups that it will run as.
    pub user: Option<LinuxContainerUser>,
}

impl ContainerInfo {
    /// Nothing to report.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the resolved user.
    #[must_use]
    pub fn with_user(mut self, user: LinuxContainerUser) -> Self {
        self.user = Some(user);
        self
    }
}

/// What became of a container while the shim was away.
#[derive(Debug)]
#[non_exhaustive]
pub enum Adopted {
    /// It has never been started, and still can be.
    Created,
    /// It has been started. If it has ended since, [`Process::wait`](super::Process::wait) says
    /// so, but status shows it running until then.
    Running(Spawned),
    /// It has ended and its log is complete, or it is gone without trace.
    Exited(Exit),
}
