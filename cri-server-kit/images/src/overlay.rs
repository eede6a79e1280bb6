//! Mounting layers as one file system.

use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};
use rustix::thread::UnshareFlags;

/// Mount options must fit in a page, and this leaves room for a label.
const MAX_PATH_OPTIONS: usize = 3500;

/// An overlayfs mount of up to 500 layers, such as a [`LeasedImage`](crate::LeasedImage)'s.
///
/// This is for a runtime that lays out its own directories. Others can call
/// [`ImageStore::mount`](crate::ImageStore::mount).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Overlay<'a> {
    lower_dirs: &'a [PathBuf],
    writable: Option<[&'a Path; 2]>,
    selinux_label: Option<&'a str>,
}

impl<'a> Overlay<'a> {
    /// A read-only view of these layers, the top one first.
    pub fn new(lower_dirs: &'a [PathBuf]) -> Self {
        Self { lower_dirs, writable: None, selinux_label: None }
    }

    /// Sends changes to `upper_dir`, whose owner becomes that of `/`. Both directories must be
    /// empty and on one file system. The changes are not flushed, so they serve one mount only.
    pub fn writable(mut self, upper_dir: &'a Path, work_dir: &'a Path) -> Self {
        self.writable = Some([upper_dir, work_dir]);
        self
    }

    /// Gives every file this SELinux context.
    pub fn selinux_label(mut self, label: impl Into<Option<&'a str>>) -> Self {
        self.selinux_label = label.into();
        self
    }

    /// Mounts it on the empty directory `target`. Blocks.
    ///
    /// # Errors
    ///
    /// What the kernel answers, such as `PermissionDenied` without `CAP_SYS_ADMIN`.
    pub fn mount(self, target: impl AsRef<Path>) -> io::Result<()> {
        let target = std::path::absolute(target)?;
        if self.selinux_label.is_some_and(|label| label.contains('"')) {
            let message = "an SELinux label cannot hold a quotation mark";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut dirs: Vec<&Path> = self.lower_dirs.iter().map(PathBuf::as_path).collect();
        match self.writable {
            Some([upper, work]) => {
                // The overlay's `/` takes its mode from the upper directory. As in containerd, the
                // image does not choose it.
                fs::set_permissions(upper, Permissions::from_mode(0o755))?;
                dirs.extend([upper, work]);
            }
            // A read-only overlay needs at least two layers, so the empty mount point serves as the
            // second.
            None if dirs.len() == 1 => dirs.push(&target),
            None => {}
        }
        match plain_names(&dirs) {
            Some(names) => self.mount_named(&names, &target),
            None => self.mount_by_descriptor(&dirs, &target),
        }
    }

    /// Mounts layers whose paths are too long for the one page of mount options, or hold a
    /// separator. A thread with a working directory of its own enters `/proc/self/fd`, where each
    /// layer is named by just a descriptor's number.
    fn mount_by_descriptor(self, dirs: &[&Path], target: &Path) -> io::Result<()> {
        let handles = dirs.iter().map(File::open).collect::<io::Result<Vec<_>>>()?;
        let names: Vec<_> = handles.iter().map(|dir| dir.as_raw_fd().to_string()).collect();
        let mount = || {
            #[allow(deprecated, reason = "it is unsound only with `FILES`")]
            rustix::thread::unshare(UnshareFlags::FS)?;
            rustix::process::chdir("/proc/self/fd")?;
            self.mount_named(&names, target)
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, mount)?;
            thread.join().map_err(|_| io::Error::other("the mounting thread panicked"))?
        })
    }

    fn mount_named(self, names: &[String], target: &Path) -> io::Result<()> {
        let writable_count = if self.writable.is_some() { 2 } else { 0 };
        let (lower, writable) = names.split_at(names.len() - writable_count);
        let mut options = format!("lowerdir={},index=off", lower.join(":"));
        options.extend(self.selinux_label.map(|label| format!(",context=\"{label}\"")));
        let attempt = |options: &str, flags| {
            io::Result::Ok(mount("overlay", target, "overlay", flags, &*CString::new(options)?)?)
        };
        let [upper, work] = writable else { return attempt(&options, MountFlags::RDONLY) };
        options += &format!(",upperdir={upper},workdir={work}");
        // Without `volatile`, which came with Linux 5.10, unmounting flushes the whole disk.
        match attempt(&format!("{options},volatile"), MountFlags::empty()) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {
                attempt(&options, MountFlags::empty())
            }
            mounted => mounted,
        }
    }
}

/// The paths as they are, if they fit in the options and hold no separator. They are preferred to
/// descriptors because tools read them from the mount table.
fn plain_names(dirs: &[&Path]) -> Option<Vec<String>> {
    let plain = |dir: &&Path| {
        dir.to_str().filter(|path| !path.contains([',', ':', '\\', '"'])).map(str::to_owned)
    };
    let names: Vec<String> = dirs.iter().map(plain).collect::<Option<_>>()?;
    let length: usize = names.iter().map(|name| name.len() + 1).sum();
    (length <= MAX_PATH_OPTIONS).then_some(names)
}
