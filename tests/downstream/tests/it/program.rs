use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

/// A running program, which is killed when dropped.
pub struct Program {
    pub child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Program {
    pub fn start(path: &str, args: &[&str]) -> Self {
        let mut child = Command::new(path)
            .args(args)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        Self { lines: BufReader::new(child.stdout.take().unwrap()).lines(), child }
    }

    /// Its next line of output, or `None` once it has ended.
    pub async fn line(&mut self) -> Option<String> {
        tokio::time::timeout(Duration::from_secs(60), self.lines.next_line())
            .await
            .expect("no output")
            .unwrap()
    }
}

/// `script-shim`, listening in a folder of its own.
pub struct ScriptShim {
    _program: Program,
    pub endpoint: String,
    pub logs: String,
    _folder: TempDir,
}

impl ScriptShim {
    pub async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| format!("{}/{name}", folder.path().display());
        let mut program =
            Program::start(env!("CARGO_BIN_EXE_script-shim"), &[&path("cri.sock"), &path("root")]);
        let endpoint = program.line().await.expect("the shim ended");
        Self { _program: program, endpoint, logs: path("logs"), _folder: folder }
    }
}
