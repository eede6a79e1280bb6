//! Running commands to their end.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// How a command ended.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The exit code, or `None` after a signal.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Outcome {
    /// Whether it exited with 0.
    pub fn success(&self) -> bool {
        self.code == Some(0)
    }

    fn or_panic(self, what: &str) -> String {
        let Self { code, stdout, stderr } = &self;
        assert!(self.success(), "{what} ended with {code:?}\n{stdout}\n{stderr}");
        stdout.trim_end().to_owned()
    }
}

/// Runs `program` with `input` on its stdin.
pub async fn run(program: impl AsRef<OsStr>, args: &[&str], input: &[u8]) -> Outcome {
    crate::assert_in_lab();
    let program = program.as_ref();
    let mut child = Command::new(program)
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap_or_else(|error| panic!("cannot run {}: {error}", program.display()));
    let mut stdin = child.stdin.take().expect("stdin is piped");
    // A command may end without reading its input.
    let feed = async move { stdin.write_all(input).await.ok() };
    let output = tokio::join!(feed, child.wait_with_output()).1.expect("waiting for a child");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome {
        code: output.status.code(),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

/// Runs a bash script, whether it fails or not.
pub async fn try_sh(script: &str) -> Outcome {
    run("bash", &["-eo", "pipefail", "-c", script], b"").await
}

/// Runs a bash script that must succeed, and returns its output less trailing white space.
pub async fn sh(script: &str) -> String {
    try_sh(script).await.or_panic(script)
}

/// Runs kubectl, which must succeed, and returns its output less trailing white space.
pub async fn kubectl(args: &[&str]) -> String {
    run("kubectl", args, b"").await.or_panic(&format!("kubectl {args:?}"))
}

/// Applies YAML or JSON manifests to the API server.
pub async fn apply(manifests: &str) {
    run("kubectl", &["apply", "-f", "-"], manifests.as_bytes()).await.or_panic("kubectl apply");
}

/// The path of one of the workspace's programs, such as `oci-shim` or `examples/ps`.
pub fn program(name: &str) -> PathBuf {
    program_in("E2E_PROGRAMS", name)
}

/// The path of a program of the release that upgrades start from.
pub(crate) fn released_program(name: &str) -> PathBuf {
    program_in("E2E_RELEASED", name)
}

fn program_in(variable: &str, name: &str) -> PathBuf {
    let directory = std::env::var_os(variable);
    let directory =
        directory.unwrap_or_else(|| panic!("{variable} is not set: see tests/e2e/README.md"));
    let path = Path::new(&directory).join(name);
    assert!(path.is_file(), "{} is not built", path.display());
    path
}

/// Whether `tool` is on PATH. If not, the test is reported as skipped and should return.
pub fn have(tool: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let found = std::env::split_paths(&path).any(|directory| directory.join(tool).is_file());
    if !found {
        println!("SKIPPED: {tool} is not on PATH");
    }
    found
}
