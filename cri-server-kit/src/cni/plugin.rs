//! Runs one plugin once.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use cri_api::{Error, ErrorKind, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};

use super::config::Plugin;

/// A result is a few hundred bytes. What a plugin prints beyond this is dropped.
const MAX_OUTPUT: u64 = 1 << 20;
/// How long to go on reading after the plugin has exited. A daemon that it started may keep the
/// pipes open for ever.
const PIPE_GRACE: Duration = Duration::from_secs(1);
/// How often a start is retried after "text file busy", a second apart, as in libcni's
/// `ExecPlugin`.
const BUSY_RETRIES: u32 = 5;
/// The CNI spec's error code `ErrUnknownContainer`.
const UNKNOWN_CONTAINER: u32 = 3;
/// The CNI spec's error code `ErrTryAgainLater`.
const TRY_AGAIN_LATER: u32 = 11;

#[derive(Clone, Debug)]
pub(super) struct Plugins {
    pub dirs: Vec<PathBuf>,
    pub timeout: Duration,
}

#[derive(Deserialize)]
struct Failure {
    #[serde(default)]
    code: u32,
    msg: String,
    #[serde(default)]
    details: String,
}

impl Plugins {
    /// Blocks on the file system.
    pub fn find(&self, plugin: &Plugin) -> Result<PathBuf> {
        self.dirs
            .iter()
            .map(|dir| dir.join(&plugin.program))
            .find(|path| path.is_file())
            .ok_or_else(|| {
                Error::unavailable(format!(
                    "CNI plugin {:?} is not installed in {:?}",
                    plugin.program, self.dirs
                ))
            })
    }

    /// Returns what the plugin printed.
    pub async fn call(
        &self,
        plugin: &Plugin,
        verb: &str,
        environment: &[(&str, OsString)],
        input: &[u8],
    ) -> Result<Vec<u8>> {
        let failed = |kind, why: String| {
            Error::new(kind, format!("CNI plugin {:?} failed {verb}: {why}", plugin.program))
        };
        let broken = |error: io::Error| failed(ErrorKind::Internal, error.to_string());
        let began = Instant::now();
        let mut child = self.spawn(plugin, verb, environment).await.map_err(broken)?;
        let mut stdout = Vec::new();
        let mut stderr = Vec::new();
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let exchange = async {
            let feed = async {
                // The write fails if the plugin exits without reading. Its exit status then gives
                // the cause.
                let _ = pipes.0?.write_all(input).await;
                Some(())
            };
            tokio::join!(feed, collect(pipes.1, &mut stdout), collect(pipes.2, &mut stderr));
        };
        let finish = async {
            let mut exchange = std::pin::pin!(exchange);
            tokio::select! {
                () = &mut exchange => child.wait().await,
                status = child.wait() => {
                    let _ = tokio::time::timeout(PIPE_GRACE, exchange).await;
                    status
                }
            }
        };
        let Ok(status) = tokio::time::timeout(self.timeout, finish).await else {
            if let Some(group) = child.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            let _ = child.wait().await;
            return Err(failed(ErrorKind::TimedOut, format!("no answer in {:?}", self.timeout)));
        };
        let status = status.map_err(broken)?;
        tracing::debug!(plugin = plugin.program, verb, elapsed = ?began.elapsed(), "plugin ended");
        if status.success() {
            return Ok(stdout);
        }
        match cri_json::from_slice::<Failure>(&stdout) {
            Ok(failure) if verb == "DEL" && failure.code == UNKNOWN_CONTAINER => Ok(Vec::new()),
            Ok(Failure { code, msg, details }) => {
                let kind = if code == TRY_AGAIN_LATER {
                    ErrorKind::Unavailable
                } else {
                    ErrorKind::Internal
                };
                Err(failed(
                    kind,
                    if details.is_empty() { msg } else { format!("{msg}: {details}") },
                ))
            }
            Err(_) => {
                let message =
                    String::from_utf8_lossy(if stderr.is_empty() { &stdout } else { &stderr });
                let message: String = message.trim().chars().take(2000).collect();
                Err(failed(ErrorKind::Internal, format!("{status}: {message}")))
            }
        }
    }

    async fn spawn(
        &self,
        plugin: &Plugin,
        verb: &str,
        environment: &[(&str, OsString)],
    ) -> io::Result<Child> {
        let search_path = std::env::join_paths(&self.dirs).map_err(io::Error::other)?;
        for dir in &self.dirs {
            let mut command = Command::new(dir.join(&plugin.program));
            command
                .env("CNI_COMMAND", verb)
                .env("CNI_PATH", &search_path)
                .envs(environment.iter().cloned());
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            command.process_group(0).kill_on_drop(true);
            for retries_left in (0..=BUSY_RETRIES).rev() {
                match command.spawn() {
                    // `ETXTBSY`: an installer is still writing the plugin's file.
                    Err(error)
                        if error.kind() == io::ErrorKind::ExecutableFileBusy
                            && retries_left > 0 =>
                    {
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                    Err(error) if error.kind() == io::ErrorKind::NotFound => break,
                    spawned => return spawned,
                }
            }
        }
        Err(io::Error::other(format!("it is not installed in {:?}", self.dirs)))
    }
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    if (&mut pipe).take(MAX_OUTPUT).read_to_end(into).await.is_ok() {
        let _ = tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await;
    }
}

pub(super) fn parse_result(plugin: &Plugin, output: &[u8]) -> Result<Value> {
    cri_json::from_slice(output).map(Value::Object).map_err(|error| {
        Error::internal(format!(
            "CNI plugin {:?} answered ADD with no valid result: {error}",
            plugin.program
        ))
    })
}
