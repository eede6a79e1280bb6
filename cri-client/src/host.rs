//! The host's files, which a client in a container finds below a mount point.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

use cri_api::{Error, ErrorKind, Result};

/// Linux's `MAXSYMLINKS`: how many symlinks it follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, Default)]
pub(crate) struct Host {
    root: Option<PathBuf>,
}

impl Host {
    pub fn at(root: PathBuf) -> Self {
        Self { root: Some(root) }
    }

    pub fn root(&self) -> Option<&Path> {
        self.root.as_deref()
    }

    /// Where this process finds a path of the host, with links followed. Blocks.
    ///
    /// Absolute links, such as `/var/run` or a log that points into Docker's directory, start again
    /// at the host's root and not at ours. The path need not exist.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        let Some(root) = &self.root else {
            return path.canonicalize().unwrap_or_else(|_| path.to_owned());
        };
        let mut pending = reversed_components(path);
        let mut inside = PathBuf::new();
        let mut links = 0;
        while let Some(component) = pending.pop() {
            if component == ".." {
                inside.pop();
                continue;
            }
            match root.join(&inside).join(&component).read_link() {
                Ok(target) if links < MAX_LINKS => {
                    links += 1;
                    if target.is_absolute() {
                        inside.clear();
                    }
                    pending.extend(reversed_components(&target));
                }
                _ => inside.push(component),
            }
        }
        root.join(inside)
    }
}

/// The components of a path in reverse order, for use as a stack.
fn reversed_components(path: &Path) -> Vec<OsString> {
    let named = path
        .components()
        .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
    named.rev().map(|part| part.as_os_str().to_owned()).collect()
}

/// Does file work off the executor.
pub(crate) async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| {
        Error::caused_by(ErrorKind::Internal, "reading the host's files did not finish", error)
    })
}

pub(crate) fn file_error(path: &Path, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
        _ => ErrorKind::Internal,
    };
    Error::caused_by(kind, format!("cannot read {}", path.display()), error)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_and_parents_stay_below_the_root() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        std::fs::create_dir(root.join("var")).unwrap();
        symlink("/run", root.join("var/run")).unwrap();
        symlink("../../../data", root.join("var/log")).unwrap();
        symlink("/loop", root.join("loop")).unwrap();
        let resolve = |path: &str| Host::at(root.to_owned()).resolve(Path::new(path));
        assert_eq!(resolve("/var/run/x.sock"), root.join("run/x.sock"));
        assert_eq!(resolve("/var/log/0.log"), root.join("data/0.log"));
        assert_eq!(resolve("/../../etc"), root.join("etc"));
        assert_eq!(resolve("/loop"), root.join("loop"));
    }
}
