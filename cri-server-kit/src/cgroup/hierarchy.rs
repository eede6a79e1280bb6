//! The cgroup file system, and the names and paths of cgroups in it.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use cri_api::{Error, ErrorKind, Result};

/// The node's cgroup file system.
#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub(super) root: PathBuf,
    pub(super) unified: bool,
}

impl Hierarchy {
    /// The hierarchy at `/sys/fs/cgroup`.
    pub fn detect() -> Self {
        Self::at("/sys/fs/cgroup")
    }

    /// The hierarchy mounted at `root`. A hybrid one counts as v1, where its controllers are.
    pub fn at(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        Self { unified: root.join("cgroup.controllers").exists(), root }
    }

    /// Whether this is cgroup v2.
    pub fn is_unified(&self) -> bool {
        self.unified
    }

    /// The cgroup called `name` in any form that [`expand`] accepts. It need not exist yet.
    ///
    /// # Errors
    ///
    /// As for [`expand`].
    pub fn cgroup(&self, name: &str) -> Result<Cgroup> {
        Ok(Cgroup::new(self.clone(), expand(name)?))
    }

    /// The cgroup that a process is in; on v1, that of its memory controller.
    ///
    /// # Errors
    ///
    /// `NotFound` if the process is gone.
    pub fn of_process(&self, pid: u32) -> Result<Cgroup> {
        self.member_of(&read(Path::new(&format!("/proc/{pid}/cgroup")))?)
    }

    pub(super) fn member_of(&self, memberships: &str) -> Result<Cgroup> {
        let wanted = if self.unified { "" } else { "memory" };
        let path = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|controller| controller == wanted).then_some(path)
        });
        let path = path.ok_or_else(|| Error::not_found("the process is in no memory cgroup"))?;
        Ok(Cgroup::new(self.clone(), below_root(path)?))
    }
}

/// One cgroup. Its stats include those of the cgroups below it, and what the kernel does not
/// report is left absent.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub(super) hierarchy: Hierarchy,
    pub(super) path: PathBuf,
}

impl Cgroup {
    pub(super) fn new(hierarchy: Hierarchy, path: PathBuf) -> Self {
        Self { hierarchy, path }
    }

    /// Its path from the root of the hierarchy.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The cgroup above, unless this is the root.
    pub fn parent(&self) -> Option<Self> {
        Some(Self::new(self.hierarchy.clone(), self.path.parent()?.to_owned()))
    }
}

/// Turns a cgroup's name under either driver into its path from the root of the hierarchy.
///
/// | Name | Path |
/// |---|---|
/// | `/kubepods/pod1` | the same |
/// | `kubepods-pod1.slice`, with or without directories before it | `/kubepods.slice/kubepods-pod1.slice` |
/// | `kubepods.slice:shim:id` | `/kubepods.slice/shim-id.scope` |
///
/// # Errors
///
/// `InvalidArgument` for a malformed slice name or a path with `..` in it.
pub fn expand(name: &str) -> Result<PathBuf> {
    let last = name.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    match name.split(':').collect::<Vec<_>>()[..] {
        [slice, prefix, id] if !name.contains('/') => {
            let slice = if slice.is_empty() { "system.slice" } else { slice };
            Ok(expand_slice(slice)?.join(format!("{prefix}-{id}.scope")))
        }
        _ if last.ends_with(".slice") => expand_slice(last),
        _ => below_root(name),
    }
}

/// systemd nests `a-b.slice` inside `a.slice`.
fn expand_slice(slice: &str) -> Result<PathBuf> {
    let mut path = PathBuf::from("/");
    match slice.strip_suffix(".slice") {
        Some("-") => {}
        Some(stem) if !stem.split('-').any(str::is_empty) => {
            path.extend(stem.match_indices('-').map(|(end, _)| format!("{}.slice", &stem[..end])));
            path.push(slice);
        }
        _ => {
            return Err(Error::invalid_argument(format!(
                "{slice:?} is not the name of a systemd slice"
            )));
        }
    }
    Ok(path)
}

fn below_root(path: &str) -> Result<PathBuf> {
    if Path::new(path).components().any(|part| part == Component::ParentDir) {
        return Err(Error::invalid_argument(format!("the cgroup path {path:?} contains \"..\"")));
    }
    Ok(Path::new("/").join(path))
}

pub(super) fn read(file: &Path) -> Result<String> {
    /// The error of a read if the cgroup was removed after the file was opened.
    const ENODEV: i32 = 19;
    fs::read_to_string(file).map_err(|error| {
        let gone = error.kind() == io::ErrorKind::NotFound || error.raw_os_error() == Some(ENODEV);
        let kind = if gone { ErrorKind::NotFound } else { ErrorKind::Internal };
        Error::caused_by(kind, format!("cannot read {}", file.display()), error)
    })
}
