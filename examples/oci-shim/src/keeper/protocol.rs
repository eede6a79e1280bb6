//! What the shim asks of the keeper: one request on each connection.
//!
//! A container is named by its bundle directory. Every reply is a `Result<T, String>`.

use std::path::PathBuf;
use std::time::SystemTime;

use cri_server_kit::oci::Runtime;
use serde::{Deserialize, Serialize};

/// The first argument that turns the program into the keeper. The second is its directory.
pub const SUBCOMMAND: &str = "keep-containers";
/// The files in the keeper's directory.
pub const SOCKET: &str = "keeper.sock";
pub const LOCK: &str = "keeper.lock";
pub const LOG: &str = "keeper.log";

/// A keeper outlives upgrades of the shim, so raise this whenever a message changes in a way that
/// an older keeper would misread.
pub const VERSION: u32 = 1;

#[derive(Debug, Deserialize, Serialize)]
pub enum Request {
    /// Replies with [`VERSION`]. The keeper stays for as long as this connection does.
    /// This exchange is the same in every version.
    Hold,
    /// Replies with [`Started`].
    Start(Launch),
    /// Replies with [`Status`].
    Status(PathBuf),
    /// Replies with [`Ended`] once the container's log is complete.
    Wait(PathBuf),
    Signal(PathBuf, i32),
    Resize {
        bundle: PathBuf,
        columns: u16,
        rows: u16,
    },
    ReopenLog(PathBuf),
    /// Replies with sockets for stdout, stderr and, if asked, stdin.
    Attach {
        bundle: PathBuf,
        stdin: bool,
    },
    /// Replies with the pid and either a terminal or the pipes of stdout, stderr and, if asked,
    /// stdin; then with the exit code. Closing the connection kills the process.
    Exec {
        bundle: PathBuf,
        command: Vec<String>,
        stdin: bool,
        tty: bool,
    },
    /// Kills the container if it runs, and makes the OCI runtime forget it.
    Release(PathBuf),
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Launch {
    pub id: String,
    pub bundle: PathBuf,
    pub runtime: Runtime,
    pub cgroup: String,
    pub log: Option<PathBuf>,
    pub tty: bool,
    pub stdin: bool,
    pub stdin_once: bool,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub struct Started {
    pub pid: u32,
    pub at: SystemTime,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Ended {
    /// Absent if the exit code was lost, as when a keeper died and nothing else collected it.
    pub code: Option<i32>,
    pub oom_killed: bool,
    pub started_at: Option<SystemTime>,
    pub at: SystemTime,
    pub message: String,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Status {
    NeverStarted,
    Running(Started),
    Ended(Ended),
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn version_one_keeps_its_messages() {
        #[derive(Deserialize, Serialize)]
        struct Messages {
            requests: Vec<Request>,
            statuses: Vec<Result<Status, String>>,
        }
        let sample = include_str!("samples/protocol-1.json");
        let messages: Messages = serde_json::from_str(sample).unwrap();
        let frozen: Value = serde_json::from_str(sample).unwrap();
        assert_eq!(serde_json::to_value(messages).unwrap(), frozen);
    }
}
