//! Whose log it is.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use cri_client::ContainerId;
use cri_client::cri_api::escape_controls;
use pleg::{Container, Pod};

/// The container that a log belongs to.
///
/// `Display` gives `namespace/pod/container`, with control characters escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LogSource {
    /// Its pod. The labels are missing if only a checkpoint still knows the container.
    pub pod: Arc<Pod>,
    /// Its id.
    pub id: ContainerId,
    /// Its name within the pod.
    pub name: String,
    /// How many containers of this name came before it.
    pub attempt: u32,
    /// Its live log file on the host.
    pub log_path: PathBuf,
}

impl LogSource {
    pub(super) fn new(pod: &Arc<Pod>, container: &Container) -> Self {
        Self {
            pod: pod.clone(),
            id: container.id.clone(),
            name: container.name().into(),
            attempt: container.attempt(),
            log_path: container.status.log_path.clone().into(),
        }
    }
}

impl fmt::Display for LogSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}/{}", self.pod, escape_controls(&self.name)))
    }
}

/// What the tracker knows of a container, shared with whoever reads its events.
#[derive(Debug)]
pub(super) struct Tracked {
    pub source: Arc<LogSource>,
    pub exited: AtomicBool,
    pub removed: AtomicBool,
}

impl Tracked {
    pub fn new(source: LogSource, removed: bool) -> Arc<Self> {
        Arc::new(Self { source: source.into(), exited: removed.into(), removed: removed.into() })
    }
}
