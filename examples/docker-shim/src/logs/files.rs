//! Reading the files of one container's Docker log in order, while Docker rotates them.
//!
//! Docker writes `container.log`. To rotate, it renames `container.log.N` to `N+1` from the highest
//! down, renames `container.log` to `container.log.1`, and makes a new file. Everything here
//! blocks.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use examples_common::if_present;

use super::entry::{self, MAX_FRAME};

const NAME: &str = "container.log";
/// How much to read at a time, which bounds the memory that a busy container takes.
const BATCH: u64 = 128 * 1024;
/// A rotation takes milliseconds, and names are missing meanwhile.
const ROTATION_PAUSE: Duration = Duration::from_millis(5);
const ROTATION_TRIES: u32 = 200;

pub struct Files {
    dir: PathBuf,
    /// The file being read and the offset of its next entry, once there is a file.
    current: Option<(File, u64)>,
    /// The file before, until the CRI log has a record from a later one.
    finished: Option<File>,
    /// The time of the last record that an earlier shim copied, until its entry has been found.
    resume_after: Option<SystemTime>,
}

impl Files {
    pub fn new(dir: PathBuf, resume_after: Option<SystemTime>) -> Self {
        Self { dir, current: None, finished: None, resume_after }
    }

    /// The next whole entries, or nothing if there are none yet. The caller has logged all earlier
    /// ones. `ended` says that Docker has closed the log.
    pub fn read(&mut self, ended: bool) -> io::Result<Vec<u8>> {
        if let Some(time) = self.resume_after {
            self.current = self.find(time)?;
            self.resume_after = None;
        }
        loop {
            let Some((file, offset)) = &self.current else {
                let Some(oldest) = self.oldest()? else { return Ok(Vec::new()) };
                self.current = Some((oldest, 0));
                continue;
            };
            // The copied file is truncated through its descriptor. Deleting it by name could race
            // with a rotation, and delete an unread file.
            if *offset > 0
                && let Some(finished) = self.finished.take()
            {
                finished.set_len(0)?;
            }
            // The successor is looked up before the read. If there is one, Docker has finished with
            // this file, and the read cannot miss a last entry.
            let next = self.successor(file)?;
            let batch = read_entries(file, *offset, ended || next.is_some())?;
            let Some(next) = next.filter(|_| batch.is_empty()) else {
                if let Some((_, offset)) = &mut self.current {
                    *offset += batch.len() as u64;
                }
                return Ok(batch);
            };
            if let Some((file, 1..)) = self.current.replace((next, 0)) {
                self.finished = Some(file);
            }
        }
    }

    /// The file and offset just after the entry with this time. `None` if there is no such entry,
    /// in which case all of Docker's files are copied.
    fn find(&self, time: SystemTime) -> io::Result<Option<(File, u64)>> {
        let mut candidate = self.oldest()?;
        while let Some(file) = candidate {
            let mut found = None;
            let mut offset = 0;
            loop {
                let batch = read_entries(&file, offset, true)?;
                if batch.is_empty() {
                    break;
                }
                offset += batch.len() as u64;
                let mut rest = &batch[..];
                while let Some(entry) = entry::next(&mut rest, true) {
                    if entry.has_time(time) {
                        found = Some(offset - rest.len() as u64);
                    }
                }
            }
            if let Some(offset) = found {
                return Ok(Some((file, offset)));
            }
            candidate = self.successor(&file)?;
        }
        Ok(None)
    }

    fn oldest(&self) -> io::Result<Option<File>> {
        loop {
            let Some(&number) = self.numbers()?.last() else { return Ok(None) };
            let file = self.open(number)?;
            // A rotation during the listing may have renamed an older file to a higher number than
            // any that was listed. Then the search is repeated.
            let older = fs::exists(self.path(number + 1))? || fs::exists(self.path(number + 2))?;
            if file.is_some() && !older {
                return Ok(file);
            }
        }
    }

    /// The file that Docker began after `file`, if there is one.
    fn successor(&self, file: &File) -> io::Result<Option<File>> {
        if self.is_at(0, file)? {
            return Ok(None);
        }
        for _ in 0..ROTATION_TRIES {
            if file.metadata()?.nlink() == 0 {
                return self.oldest();
            }
            for number in self.numbers()?.into_iter().filter(|number| *number > 0) {
                // A rotation renames the older files first. So if `file` is at `number` both before
                // and after the open, the file at `number - 1` had not moved either.
                if self.is_at(number, file)?
                    && let Some(next) = self.open(number - 1)?
                    && self.is_at(number, file)?
                {
                    return Ok(Some(next));
                }
            }
            std::thread::sleep(ROTATION_PAUSE);
        }
        // Docker died in the middle of a rotation, and left a gap in the numbers.
        let mut newer = None;
        for number in self.numbers()? {
            if self.is_at(number, file)? {
                return newer.map_or(Ok(None), |newer| self.open(newer));
            }
            newer = Some(number);
        }
        Ok(None)
    }

    /// The numbers of the files that exist, newest first. The one being written is 0.
    fn numbers(&self) -> io::Result<Vec<u32>> {
        let mut numbers = Vec::new();
        for file in if_present(fs::read_dir(&self.dir))?.into_iter().flatten() {
            let name = file?.file_name();
            numbers.extend(match name.to_str().and_then(|name| name.strip_prefix(NAME)) {
                Some("") => Some(0),
                suffix => suffix.and_then(|it| it.strip_prefix('.')?.parse::<u32>().ok()),
            });
        }
        numbers.sort_unstable();
        numbers.dedup();
        Ok(numbers)
    }

    fn is_at(&self, number: u32, file: &File) -> io::Result<bool> {
        let inode = file.metadata()?.ino();
        Ok(if_present(fs::metadata(self.path(number)))?.is_some_and(|named| named.ino() == inode))
    }

    fn open(&self, number: u32) -> io::Result<Option<File>> {
        if_present(File::options().read(true).write(true).open(self.path(number)))
    }

    fn path(&self, number: u32) -> PathBuf {
        self.dir.join(if number == 0 { NAME.to_owned() } else { format!("{NAME}.{number}") })
    }
}

/// Reads whole entries from `offset` on.
fn read_entries(mut file: &File, offset: u64, closed: bool) -> io::Result<Vec<u8>> {
    // The second size is for an entry that is longer than a batch, or for damage that looks like
    // one.
    for size in [BATCH, 2 * MAX_FRAME as u64] {
        let mut batch = Vec::new();
        file.seek(SeekFrom::Start(offset))?;
        let at_file_end = (file.take(size).read_to_end(&mut batch)? as u64) < size;
        let mut rest = &batch[..];
        while entry::next(&mut rest, closed && at_file_end).is_some() {}
        let length = batch.len() - rest.len();
        if length > 0 || at_file_end {
            batch.truncate(length);
            return Ok(batch);
        }
    }
    Ok(Vec::new())
}
