//! The program as the README runs it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(60);

fn agent(home: &TempDir, manifests: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_node-agent"));
    command.env("TMPDIR", home.path()).env("XDG_STATE_HOME", home.path()).env_remove("RUST_LOG");
    command.arg("--manifests").arg(manifests).kill_on_drop(true);
    command
}

/// The exit code, what the containers printed, and standard error.
async fn once(manifest: &str) -> (Option<i32>, Vec<String>, String) {
    let home = TempDir::new().unwrap();
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("pod.yaml"), manifest).unwrap();
    let output = agent(&home, directory.path()).arg("--once").output();
    let output = timeout(TIMEOUT, output).await.unwrap().unwrap();
    assert_eq!(home.path().read_dir().unwrap().count(), 0, "it cleans up");
    let stdout = String::from_utf8(output.stdout).unwrap();
    let printed = stdout.lines().filter_map(|line| Some(line.split_once(" | ")?.1.into()));
    (output.status.code(), printed.collect(), String::from_utf8(output.stderr).unwrap())
}

fn pod(container: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: Pod, metadata: {{name: p}}, spec: {{containers: [{{name: c, {container}}}]}}}}"
    )
}

#[tokio::test]
async fn the_examples_succeed() {
    let (hello, sidecar) = tokio::join!(
        once(include_str!("../../../pods/hello.yaml")),
        once(include_str!("../../../pods/sidecar.yaml")),
    );
    assert_eq!((hello.0, hello.2.as_str()), (Some(0), ""));
    assert_eq!(hello.1, ["Init containers run first.", "Hello from pod hello!", "Goodbye."]);
    assert_eq!(sidecar.0, Some(0));
    assert_eq!(sidecar.1[1..], ["Step one.", "Step two.", "Step three.", "Signing off."]);
}

#[tokio::test]
async fn a_failure_gives_a_non_zero_exit_and_its_reason() {
    let cases = [
        (include_str!("../../../pods/crashing.yaml").into(), "app exited with code 1"),
        (include_str!("../../../pods/busybox.yaml").into(), "needs a container runtime"),
        (pod("image: 'busybox:1.36'"), "ErrImagePull"),
        (pod("image: host, command: [no-such-program]"), "no-such-program"),
        (pod("image: host, envFrom: [{secretRef: {name: gone}}]"), r#"secret "gone" not found"#),
        (pod("image: host, comand: [ls]"), "pod.yaml:1: spec.containers[0].comand"),
        (
            pod("image: host}], volumes: [{name: v, nfs: {}"),
            "volumes[0].nfs: is not supported; use emptyDir, hostPath",
        ),
        ("# nothing".into(), "holds no Pod"),
    ];
    let check = async |(manifest, reason): &(String, &str)| {
        let (code, _, error) = once(manifest).await;
        assert!(code == Some(1) && error.contains(reason), "{reason}: {code:?} {error}");
    };
    futures::future::join_all(cases.iter().map(check)).await;
}

#[tokio::test]
async fn no_output_is_lost() {
    let (code, printed, _) = once(&pod("image: host, command: [seq, '20000']")).await;
    assert_eq!((code, printed.len()), (Some(0), 20_000));
}

#[tokio::test]
async fn an_interrupt_leaves_no_process_behind() {
    let home = TempDir::new().unwrap();
    let manifest = home.path().join("pod.yaml");
    let container = "image: host, command: [sh, -c, 'echo pid $$$$; exec sleep 600']";
    std::fs::write(&manifest, pod(container)).unwrap();
    let mut child = agent(&home, &manifest).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let container = loop {
        let line = timeout(TIMEOUT, lines.next_line()).await.unwrap().unwrap().unwrap();
        if let Some((_, pid)) = line.split_once("| pid ") {
            break Pid::from_raw(pid.parse().unwrap()).unwrap();
        }
    };

    let second = agent(&home, &manifest).output().await.unwrap();
    assert!(String::from_utf8_lossy(&second.stderr).contains("another node-agent is using"));

    test_kill_process(container).unwrap();
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    assert!(timeout(TIMEOUT, child.wait()).await.unwrap().unwrap().success());
    test_kill_process(container).unwrap_err();
}

#[tokio::test]
async fn in_a_cluster_no_endpoint_never_means_plain_processes() {
    let home = TempDir::new().unwrap();
    let mut command = agent(&home, home.path());
    command.env("CONTAINER_RUNTIME_ENDPOINT", home.path().join("absent.sock"));
    command.env("IMAGE_SERVICE_ENDPOINT", home.path().join("absent.sock"));
    command.arg("--root").arg(home.path().join("root")).args(["--kubeconfig", "unread"]);
    let output = timeout(TIMEOUT, command.output()).await.unwrap().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains("no runtime was found"), "{error}");
}

#[tokio::test]
async fn systemd_hears_of_readiness_and_then_from_the_watchdog() {
    let home = TempDir::new().unwrap();
    let path = home.path().join("notify.sock");
    let socket = tokio::net::UnixDatagram::bind(&path).unwrap();
    let mut command = agent(&home, home.path());
    command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "300000").stderr(Stdio::null());
    let _child = command.spawn().unwrap();
    for expected in ["READY=1\n", "WATCHDOG=1\n", "WATCHDOG=1\n"] {
        let mut message = [0; 64];
        let length = timeout(TIMEOUT, socket.recv(&mut message)).await.unwrap().unwrap();
        assert_eq!(String::from_utf8_lossy(&message[..length]), expected);
    }
}
