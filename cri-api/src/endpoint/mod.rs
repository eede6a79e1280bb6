//! The address of a runtime.

mod parse;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The Unix socket of a runtime.
///
/// It parses from a path or a `unix://` URL, and displays as a URL that parses back to it.
///
/// ```
/// let endpoint: cri_api::Endpoint = "/run/crio/crio.sock".parse()?;
/// assert_eq!(endpoint.to_string(), "unix:///run/crio/crio.sock");
/// # Ok::<(), cri_api::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint(Arc<Path>);

impl Endpoint {
    /// The path of the socket.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.0.has_root() { "unix://" } else { "unix:" };
        write!(f, "{scheme}{}", self.0.display())
    }
}

impl From<&Path> for Endpoint {
    fn from(path: &Path) -> Self {
        Self(path.into())
    }
}

impl From<PathBuf> for Endpoint {
    fn from(path: PathBuf) -> Self {
        Self(path.into())
    }
}

impl From<&PathBuf> for Endpoint {
    fn from(path: &PathBuf) -> Self {
        path.as_path().into()
    }
}

impl From<&Endpoint> for Endpoint {
    fn from(endpoint: &Endpoint) -> Self {
        endpoint.clone()
    }
}
