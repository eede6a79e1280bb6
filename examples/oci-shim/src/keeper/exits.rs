//! Exit codes that outlive the process that collects them.
//!
//! Only a parent learns a code, and only once. So the keeper or the guardian, whichever is a
//! container's parent, notes the code in a file before it reaps the process. If it is killed first,
//! the process passes unreaped to the next subreaper.

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use rustix::process::{WaitOptions, waitpid};

use crate::sys;

/// How often, and how many times, to look whether an adopted process's parent has reaped it.
const REAP_POLL: Duration = Duration::from_millis(2);
const REAP_POLLS: u32 = 500;

/// A directory in memory, with a file for each container whose exit is not in its `Record` yet.
pub struct ExitNotes(PathBuf);

pub struct ExitNote(PathBuf);

impl ExitNotes {
    pub fn create(dir: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(&dir).map(|()| Self(dir))
    }

    pub fn of(&self, bundle: &Path) -> ExitNote {
        ExitNote(self.0.join(bundle.file_name().unwrap_or_default()))
    }
}

impl ExitNote {
    /// A failure is ignored, since the process must be reaped all the same.
    pub fn write(&self, code: i32) {
        let _ = fs::write(&self.0, code.to_string());
    }

    pub fn read(&self) -> Option<i32> {
        fs::read_to_string(&self.0).ok()?.parse().ok()
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }

    /// Waits for the end of a process that is not our child. If its parent is not the guardian
    /// either, there is no note, and the code is known only from Linux 6.15.
    pub async fn wait(&self, pidfd: &OwnedFd) -> Option<i32> {
        drop(sys::watch(pidfd.try_clone().ok()?).ok()?.readable().await.ok()?);
        for _ in 0..REAP_POLLS {
            let reaped = sys::send_signal(pidfd.as_fd(), 0).is_err();
            let code = self.read().or_else(|| sys::exit_code_of_reaped(pidfd.as_fd()));
            if reaped || code.is_some() {
                return code;
            }
            tokio::time::sleep(REAP_POLL).await;
        }
        None
    }
}

/// Reaps every child that has exited, calling `ended` with its pid and exit code just before.
pub fn reap(mut ended: impl FnMut(u32, i32)) {
    while let Some((pid, code)) = sys::peek_ended_child() {
        ended(pid.as_raw_pid().cast_unsigned(), code);
        let _ = waitpid(Some(pid), WaitOptions::NOHANG);
    }
}
