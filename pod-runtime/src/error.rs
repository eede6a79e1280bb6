//! Errors that cross the crate's boundary.

use std::io;
use std::path::PathBuf;

/// What a source, volume plugin or manager fails with. Its message and causes are shown to the
/// pod's owner, so they must hold no credential.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a [`PodRuntime`](crate::PodRuntime) cannot start, or a call on it failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The container runtime failed a call.
    #[error("cannot use the runtime")]
    Runtime(#[from] cri_api::Error),
    /// A file or directory of the agent's state is unusable.
    #[error("cannot use {}", path.display())]
    #[non_exhaustive]
    State {
        /// The file or directory.
        path: PathBuf,
        /// What went wrong with it.
        source: io::Error,
    },
    /// Another process holds the state directory.
    #[error("another agent is using {}", .0.display())]
    Locked(PathBuf),
    /// A later release wrote this file. It is left as it is.
    #[error("{} has format version {version}, which only a newer agent reads", path.display())]
    #[non_exhaustive]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// The version that it states.
        version: u64,
    },
    /// A step failed, in a plugin or in the crate itself.
    #[error("cannot {step}")]
    #[non_exhaustive]
    Step {
        /// What was being done.
        step: String,
        /// What went wrong.
        source: BoxError,
    },
}

impl Error {
    pub(crate) fn state(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::State { path: path.into(), source }
    }

    pub(crate) fn step<E: Into<BoxError>>(step: impl Into<String>) -> impl FnOnce(E) -> Self {
        move |source| Self::Step { step: step.into(), source: source.into() }
    }
}
