//! What the keeper writes into a bundle, for the shim and for a keeper that comes after it.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::SystemTime;

use cri_api::{Error, Result};
use examples_common::{if_present, unblock};
use rustix::fs::{Mode, OFlags, fstat, open};
use serde::{Deserialize, Serialize};

use super::channel::path_of;
use super::launch::open_pidfd;
use super::protocol::{Ended, Launch, Started};
use crate::error::Cannot;

const FORMAT: u32 = 1;
const FILE: &str = "keeper.json";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Record {
    format: u32,
    pub launch: Launch,
    pub process: Option<Process>,
    pub ended: Option<Ended>,
    /// Whether the OCI runtime is known to have deleted the container.
    pub released: bool,
}

/// What a later keeper needs to find the process again. Pids are reused, so `birth` holds its boot
/// id and start time.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Process {
    pub started: Started,
    birth: Option<String>,
    /// The device and inode of stdout and of stderr.
    pipes: [Option<(u64, u64)>; 2],
}

impl Record {
    pub fn new(launch: Launch) -> Self {
        Self { format: FORMAT, launch, process: None, ended: None, released: false }
    }

    /// Marks the container as ended now, and not OOM-killed. It does not save the record.
    pub fn end(&mut self, code: Option<i32>, message: &str) {
        self.ended = Some(Ended {
            code,
            oom_killed: false,
            started_at: self.process.as_ref().map(|process| process.started.at),
            at: SystemTime::now(),
            message: message.into(),
        });
    }

    pub async fn load(bundle: &Path) -> Result<Option<Self>> {
        let file = bundle.join(FILE);
        let Some(text) = if_present(tokio::fs::read(&file).await).cannot_at("read", &file)? else {
            return Ok(None);
        };
        // A power cut can leave a file with no data.
        if text.iter().all(|byte| *byte == 0) {
            return Ok(None);
        }
        check_format(&file, &text)?;
        serde_json::from_slice(&text).map(Some).cannot_at("parse", &file)
    }

    /// Fails only if the record in `bundle` is readable, and of a later release.
    pub async fn refuse_newer(bundle: &Path) -> Result<()> {
        let file = bundle.join(FILE);
        check_format(&file, &tokio::fs::read(&file).await.unwrap_or_default())
    }

    pub async fn save(&self) -> Result<()> {
        let file = self.launch.bundle.join(FILE);
        let text = serde_json::to_vec(self).cannot("encode a record")?;
        unblock(move || {
            cri_fs::Replace::new().sync(false).write(&file, &text).cannot_at("write", &file)
        })
        .await
    }
}

impl Process {
    pub fn new(started: Started, pipes: [Option<&OwnedFd>; 2]) -> Self {
        Self { started, birth: start_time(started.pid), pipes: pipes.map(|pipe| identity(pipe?)) }
    }

    /// A pidfd, if the process still exists.
    pub fn find(&self) -> Option<OwnedFd> {
        let pidfd = open_pidfd(self.started.pid).ok()?;
        (start_time(self.started.pid)? == *self.birth.as_ref()?).then_some(pidfd)
    }

    /// Opens stdout and stderr again through the process, unless it has put something else there.
    pub fn reopen_pipes(&self) -> [Option<OwnedFd>; 2] {
        [1, 2].map(|fd| {
            let path = format!("/proc/{}/fd/{fd}", self.started.pid);
            let handle = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
            (identity(&handle)? == self.pipes[fd - 1]?)
                .then(|| File::open(path_of(&handle)).ok())?
                .map(OwnedFd::from)
        })
    }
}

/// Reads the version alone, as a newer record need not have this one's shape.
fn check_format(file: &Path, text: &[u8]) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    match serde_json::from_slice(text) {
        Ok(Versioned { format }) if format > FORMAT => Err(Error::failed_precondition(format!(
            "{} has format version {format}, and this keeper reads only {FORMAT}",
            file.display()
        ))),
        _ => Ok(()),
    }
}

fn identity(fd: &OwnedFd) -> Option<(u64, u64)> {
    fstat(fd).ok().map(|stat| (stat.st_dev, stat.st_ino))
}

/// The boot id and the start time of a process: field 22 of `/proc/PID/stat`.
fn start_time(pid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The command name may hold spaces and parentheses, so fields are counted from the last `)`.
    let tick = stat.rsplit_once(')')?.1.split_whitespace().nth(19)?;
    Some(format!("{} {tick}", fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_pid_is_not_adopted() {
        let mut process =
            Process::new(Started { pid: std::process::id(), at: SystemTime::now() }, [None, None]);
        assert!(process.find().is_some());
        assert!(process.reopen_pipes().iter().all(Option::is_none));
        process.birth = process.birth.map(|birth| birth + "0");
        assert!(process.find().is_none());
    }

    #[tokio::test]
    async fn version_one_is_read_and_written_as_it_was_and_a_newer_one_is_refused() {
        let bundle = tempfile::tempdir().unwrap();
        let load = async |text: &str| {
            fs::write(bundle.path().join("keeper.json"), text).unwrap();
            Record::load(bundle.path()).await
        };
        let sample = include_str!("samples/record-1.json");
        let record = load(sample).await.unwrap().unwrap();
        let frozen: serde_json::Value = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::to_value(record).unwrap(), frozen);
        assert!(load("\0\0\0").await.unwrap().is_none());
        assert!(load(r#"{"format":2}"#).await.unwrap_err().message().contains("version 2"));
        assert!(Record::refuse_newer(bundle.path()).await.is_err());
        assert!(load(&sample[..100]).await.is_err());
        Record::refuse_newer(bundle.path()).await.unwrap();
    }
}
