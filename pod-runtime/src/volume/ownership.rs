//! Handing the files of a persistent volume to a pod's `fsGroup`: the kubelet's
//! `SetVolumeOwnership`.

use std::io;
use std::path::Path;

use super::plugin::SetUp;
use crate::spec::{PodExt, text};

/// What a pod asks for.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(super) struct Ownership {
    group: u32,
    only_on_root_mismatch: bool,
}

impl Ownership {
    pub(super) fn of(request: &SetUp<'_>) -> Option<Self> {
        let policy =
            text(&request.context.pod.spec().security_context.as_ref()?.fs_group_change_policy);
        Some(Self { group: request.fs_group()?, only_on_root_mismatch: policy == "OnRootMismatch" })
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn apply(self, _: &Path, _: impl Fn() -> bool) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(target_os = "linux")]
impl Ownership {
    /// Follows no link inside the volume, and stops once `is_unwanted`. Blocks.
    ///
    /// As with the kubelet, a file that cannot be changed does not keep the pod from starting: many
    /// shares refuse `chown`, and work all the same.
    pub(super) fn apply(self, root: &Path, is_unwanted: impl Fn() -> bool) -> io::Result<()> {
        use std::os::unix::fs::MetadataExt;

        let root = root.canonicalize()?;
        let top = root.metadata()?;
        if self.only_on_root_mismatch && top.gid() == self.group && mode(&top).is_none() {
            return Ok(());
        }
        let mut refusal = Ok(());
        let mut is_root = true;
        cri_fs::walk(&root, |entry| {
            if is_unwanted() {
                return Err(io::Error::other("the pod has gone"));
            }
            if !std::mem::take(&mut is_root)
                && let Err(error) = self.change(&entry.path(), entry.metadata())
            {
                refusal = Err(error);
            }
            Ok(())
        })?;
        // The root is changed last. `OnRootMismatch` looks only at the root, and must not skip a
        // volume whose walk was interrupted.
        if let Err(error) = self.change(&root, &top).and(refusal) {
            tracing::warn!(?root, %error, "cannot give every file to the fsGroup");
        }
        Ok(())
    }

    fn change(self, path: &Path, file: &std::fs::Metadata) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};

        let changes_group = file.gid() != self.group;
        if changes_group {
            chown(path, None, Some(self.group))?;
        }
        // `chown` clears the setuid and setgid bits, so the mode is set after it in any case.
        match mode(file).or(changes_group.then_some(file.mode())) {
            Some(mode) if !file.is_symlink() => {
                std::fs::set_permissions(path, PermissionsExt::from_mode(mode))
            }
            _ => Ok(()),
        }
    }
}

/// The mode that a file needs, unless it has it. New files inherit the group of a setgid directory.
#[cfg(target_os = "linux")]
fn mode(file: &std::fs::Metadata) -> Option<u32> {
    let has = std::os::unix::fs::MetadataExt::mode(file);
    let needs = has | if file.is_dir() { 0o2770 } else { 0o660 };
    (needs != has).then_some(needs)
}

#[cfg(target_os = "linux")]
#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

    use super::*;

    #[test]
    fn the_change_stays_inside_the_volume_and_reaches_the_root_last() {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        let mode = |name: &str| path(name).metadata().unwrap().mode() & 0o7777;
        let set = |name: &str, mode| fs::set_permissions(path(name), Permissions::from_mode(mode));
        fs::create_dir(path("volume")).unwrap();
        set("volume", 0o700).unwrap();
        for name in ["outside", "volume/file"] {
            fs::write(path(name), "").unwrap();
            set(name, 0o400).unwrap();
        }
        symlink(path("outside"), path("volume/link")).unwrap();
        let group = path("volume").metadata().unwrap().gid();
        let lazy = Ownership { group, only_on_root_mismatch: true };

        let visits = std::cell::Cell::new(0);
        lazy.apply(&path("volume"), || visits.replace(visits.get() + 1) == 2).unwrap_err();
        assert_eq!(mode("volume"), 0o700);
        lazy.apply(&path("volume"), || false).unwrap();
        assert_eq!(["volume", "volume/file", "outside"].map(mode), [0o2770, 0o660, 0o400]);

        set("volume/file", 0o400).unwrap();
        lazy.apply(&path("volume"), || false).unwrap();
        assert_eq!(mode("volume/file"), 0o400);
        Ownership { group, only_on_root_mismatch: false }.apply(&path("volume"), || false).unwrap();
        assert_eq!(mode("volume/file"), 0o660);
    }
}
