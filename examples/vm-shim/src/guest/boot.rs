//! Turning the unpacked initramfs into a system that can run containers.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::Context;
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind, mount_move};
use vm_shim::{SHARE, SHARE_TAG};

/// Loads the drivers and mounts the file systems. It blocks, so call it before starting any task.
pub fn prepare() -> anyhow::Result<()> {
    // This fails anywhere but in the guest image. It comes first, so that running the program on a
    // host by mistake mounts nothing.
    load_modules("boot").context("cannot load the guest image's kernel modules")?;
    leave_initial_root().context("cannot change the root")?;
    for (source, target, kind) in [
        ("proc", "/proc", "proc"),
        ("sysfs", "/sys", "sysfs"),
        ("cgroup2", "/sys/fs/cgroup", "cgroup2"),
        ("devtmpfs", "/dev", "devtmpfs"),
        ("devpts", "/dev/pts", "devpts"),
        ("shm", "/dev/shm", "tmpfs"),
        (SHARE_TAG, SHARE, "virtiofs"),
    ] {
        fs::create_dir_all(target)?;
        mount(source, target, kind, MountFlags::empty(), None)
            .with_context(|| format!("cannot mount {target}"))?;
    }
    symlink("/proc/self/fd/0", "/dev/stdin")?;
    // When the machine runs out of memory, a container is killed and not this program.
    Ok(fs::write("/proc/self/oom_score_adj", "-1000")?)
}

/// Loads the modules that `make-image` put in `/modules/GROUP`, whose names are in loading order.
pub fn load_modules(group: &str) -> io::Result<()> {
    let entries = fs::read_dir(Path::new("/modules").join(group))?;
    let mut files = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    for file in files {
        match rustix::system::finit_module(File::open(&file)?, c"", 0) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(io::Error::other(format!("{}: {error}", file.display()))),
        }
    }
    Ok(())
}

/// An OCI runtime calls `pivot_root`, which the kernel refuses on the initial root file system. It
/// allows it on a bind mount of the same files.
fn leave_initial_root() -> io::Result<()> {
    fs::create_dir("/next")?;
    mount_bind("/", "/next")?;
    std::env::set_current_dir("/next")?;
    mount_move(".", "/")?;
    std::os::unix::fs::chroot(".")
}
