//! Finding the files that came after the one being read. Blocks.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

/// A device and an inode. It names one file only for as long as that file is held open.
pub(super) type FileId = (u64, u64);

pub(super) fn id(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// Opens a log file, or returns `None` if there is none.
pub(super) fn open(path: &Path) -> io::Result<Option<(File, Metadata)>> {
    let opened = path.metadata().and_then(|metadata| {
        // Opening a FIFO would block for ever.
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok((file, metadata))
    });
    match opened {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

/// Orders rotated files, oldest first. Names decide between files written in one tick of the clock.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Age(SystemTime, Suffix);

impl Age {
    /// A late write can make an older file look new, so a timestamp in the name has to agree.
    fn follows(&self, other: &Self) -> bool {
        self > other
            && !matches!((&self.1, &other.1), (Suffix::Timestamp(a), Suffix::Timestamp(b)) if a < b)
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Suffix {
    /// Docker's and logrotate's `.1`, `.2`: the higher, the older.
    Generation(std::cmp::Reverse<u16>),
    /// The kubelet's `.20260102-030405`.
    Timestamp(String),
    /// The live file, or one that has lost its name.
    None,
}

impl Suffix {
    /// Compressed and temporary files have letters in their suffix, and so are refused.
    fn parse(text: &str) -> Option<Self> {
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
            return None;
        }
        Some(text.parse().map_or_else(
            |_| Self::Timestamp(text.into()),
            |n| Self::Generation(std::cmp::Reverse(n)),
        ))
    }
}

/// The files written after `newest`, oldest first. Those in `held` are left out.
pub(super) fn successors(
    path: &Path,
    newest: &File,
    held: &[FileId],
) -> io::Result<Vec<(File, FileId)>> {
    match path.metadata() {
        Ok(live) if !held.contains(&id(&live)) => {}
        // Between the rename and the reopening there is no live file.
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => return Ok(Vec::new()),
    }
    let Some((live, live_metadata)) = open(path)?.filter(|(_, live)| !held.contains(&id(live)))
    else {
        return Ok(Vec::new());
    };
    let newest = newest.metadata()?;
    let mut rotated = rotated_files(path)?;
    let age = match rotated.iter().position(|&(_, file_id, _)| file_id == id(&newest)) {
        Some(index) => rotated.swap_remove(index).0,
        None => Age(newest.modified()?, Suffix::None),
    };
    rotated.retain(|(other, file_id, _)| other.follows(&age) && !held.contains(file_id));
    rotated.sort_by(|a, b| a.0.cmp(&b.0));
    // The file that was live a moment ago may be among them by now.
    let live_id = id(&live_metadata);
    let mut files: Vec<_> = rotated.into_iter().map(|(_, file_id, file)| (file, file_id)).collect();
    if !files.iter().any(|&(_, file_id)| file_id == live_id) {
        files.push((live, live_id));
    }
    Ok(files)
}

fn rotated_files(path: &Path) -> io::Result<Vec<(Age, FileId, File)>> {
    let (Some(directory), Some(name)) =
        (path.parent(), path.file_name().and_then(|name| name.to_str()))
    else {
        return Ok(Vec::new());
    };
    let mut files: Vec<(Age, FileId, File)> = Vec::new();
    for entry in directory.read_dir()? {
        let entry = entry?;
        let suffix = entry
            .file_name()
            .to_str()
            .and_then(|other| Suffix::parse(other.strip_prefix(name)?.strip_prefix('.')?));
        if let Some(suffix) = suffix
            && entry.path().is_file()
            && let Some((file, metadata)) = open(&entry.path())?
            // A rename during the scan can show one file twice.
            && !files.iter().any(|&(_, seen, _)| seen == id(&metadata))
        {
            files.push((Age(metadata.modified()?, suffix), id(&metadata), file));
        }
    }
    Ok(files)
}
