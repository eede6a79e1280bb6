//! The address of a runtime.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use crate::Error;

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

impl FromStr for Endpoint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let refuse = |why: &str| Err(Error::invalid_argument(format!("endpoint {text:?} {why}")));
        let trimmed = text.trim();
        let path = match trimmed.split_once(':') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("unix") => {
                match rest.strip_prefix("//") {
                    // Go takes the first segment for a host and drops it; neither guess is safe.
                    Some(path) if !path.is_empty() && !path.starts_with(['/', '.']) => {
                        return refuse(&format!("lacks a slash: write unix:///{path}"));
                    }
                    path => path.unwrap_or(rest),
                }
            }
            Some((scheme, rest)) if rest.starts_with("//") && !scheme.contains('/') => {
                return refuse("is not a Unix socket: give a path or a unix:// URL");
            }
            Some(_) if is_host_and_port(trimmed) => {
                return refuse(
                    "is a TCP address (host:port), not a Unix socket: give a path or a unix:// URL",
                );
            }
            _ => trimmed,
        };
        if path.is_empty() {
            return refuse("names no socket: give a path or a unix:// URL");
        }
        if path.contains('\0') {
            return refuse("contains a NUL byte");
        }
        Ok(Path::new(path).into())
    }
}

/// A file with such a name can still be written as `./name:1`.
fn is_host_and_port(text: &str) -> bool {
    let address = text.trim_end_matches('/');
    let port = address.rsplit_once(':').map_or("", |(_, port)| port);
    !address.contains('/') && !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit())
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

impl TryFrom<&str> for Endpoint {
    type Error = Error;

    fn try_from(text: &str) -> Result<Self, Error> {
        text.parse()
    }
}

impl TryFrom<&String> for Endpoint {
    type Error = Error;

    fn try_from(text: &String) -> Result<Self, Error> {
        text.parse()
    }
}

impl TryFrom<String> for Endpoint {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}
