//! Exec, attach and port-forward: Go's clients against our server, and our client against
//! containerd.

mod client;
mod server;

use std::path::Path;
use std::process::Stdio;

use cri_e2e::{SCRATCH, sh};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

/// Prints its terminal's name once that has the size which [`check_terminal`] sets, and exits with
/// 7.
const TERMINAL_SCRIPT: &str =
    r#"until [ "$(stty size 2>/dev/null)" = "41 123" ]; do sleep 0.05; done; tty; exit 7"#;

/// Runs `exec_command` with [`TERMINAL_SCRIPT`] on a real terminal, and checks that the far side
/// had one too.
async fn check_terminal(exec_command: &str) {
    let mut terminal = Command::new("script")
        .args([
            "-qec",
            &format!("stty rows 41 cols 123; {exec_command} sh -c '{TERMINAL_SCRIPT}'"),
            "/dev/null",
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let _keyboard = terminal.stdin.take();
    let output = terminal.wait_with_output().await.unwrap();
    let screen = String::from_utf8_lossy(&output.stdout);
    assert!(screen.contains("/dev/pts/"), "{exec_command}: {screen}");
    // crictl turns every failure into exit code 1, and prints the real one.
    assert!(
        output.status.code() == Some(7) || screen.contains("exit code 7"),
        "{exec_command}: {screen}"
    );
}

/// Makes a file of random bytes, larger than all the buffers on the way, and returns its path.
async fn random_file() -> String {
    let path = format!("{SCRATCH}/random");
    sh(&format!("head -c 12000001 /dev/urandom >{path}")).await;
    path
}

/// Starts a program that prints the address it forwards from, and returns that address.
async fn start_forwarder(program: impl AsRef<Path>, args: &[&str]) -> (Child, String) {
    let mut child = Command::new(program.as_ref())
        .args(args)
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let line = lines.next_line().await.unwrap().expect("the forwarder starts");
    tokio::spawn(async move { while let Ok(Some(_)) = lines.next_line().await {} });
    (child, line.split(' ').find(|word| word.starts_with("127.0.0.1:")).expect(&line).to_owned())
}
