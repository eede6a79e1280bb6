//! Replacing a file in one step.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// Replaces a file by writing a new one beside it and renaming that, so that a reader sees either
/// the old content or the new.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("state.json");
/// cri_fs::Replace::new().mode(0o600).write(&path, b"{}")?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Replace {
    mode: u32,
    sync: bool,
}

impl Replace {
    /// The defaults: the usual mode of a new file, and a flush to the disk.
    pub fn new() -> Self {
        Self { mode: 0o666, sync: true }
    }

    /// Sets the new file's permission bits, which the umask narrows.
    pub fn mode(mut self, mode: u32) -> Self {
        self.mode = mode;
        self
    }

    /// Whether the file and its directory are flushed to the disk. If not, the file survives the
    /// death of the process, but a power cut can leave it old, empty or full of zeros.
    pub fn sync(mut self, sync: bool) -> Self {
        self.sync = sync;
        self
    }

    /// Writes `content` to `path` with `.new` added, and renames that to `path`. Calls for one
    /// path must not overlap.
    ///
    /// # Errors
    ///
    /// If a step fails. The old file then stands, unless it was only the last step, the flush of
    /// the directory.
    pub fn write(self, path: impl AsRef<Path>, content: &[u8]) -> io::Result<()> {
        let path = path.as_ref();
        let temporary = path.with_added_extension("new");
        let write_and_rename = || {
            let mut options = File::options();
            options.write(true).create(true).truncate(true).mode(self.mode);
            let mut file = options.open(&temporary)?;
            file.write_all(content)?;
            if self.sync {
                file.sync_all()?;
            }
            fs::rename(&temporary, path)
        };
        write_and_rename().inspect_err(|_| drop(fs::remove_file(&temporary)))?;
        if self.sync {
            let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty());
            File::open(dir.unwrap_or(Path::new(".")))?.sync_all()?;
        }
        Ok(())
    }
}

impl Default for Replace {
    fn default() -> Self {
        Self::new()
    }
}
