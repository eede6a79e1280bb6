//! What survives a `kill -9` of the keeper.

use std::time::Duration;

use cri_api::v1::{ContainerConfig, ContainerState, Mount};
use cri_e2e::{SCRATCH, eventually, keeper_pid, sh};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::node::{Node, container, kill_keeper_and_guardian, pod, separate_pids};

const KILLS: usize = 25;

/// Numbers its lines, the odd ones on stdout and the even ones on stderr, until the gate opens. awk
/// buffers stdout, so most of its writes end in the middle of a line.
const COUNT: &str = r#"awk 'BEGIN { while (i % 1000 || (getline line <"/gate/open") < 0) {
    print ++i; print ++i >"/dev/stderr" }; print "end " i; exit 42 }'"#;

fn gated(name: &str, script: &str) -> ContainerConfig {
    let script = format!("gate() {{ until [ -e /gate/open ]; do sleep 0.05; done; }}; {script}");
    container(name, &script)
        .with_mounts([Mount::new().with_host_path("/run/gate").with_container_path("/gate")])
}

/// Returns once another keeper has taken its place.
async fn kill_keeper() {
    let old = keeper_pid().await;
    sh(&format!("kill -9 {old}")).await;
    eventually("a new keeper", async || {
        sh("pgrep --exact oci-keeper || true").await.parse().is_ok_and(|new: u32| new != old)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn no_line_is_lost_or_repeated() {
    let node = Node::start().await;
    let pod = node.run(pod("counting", separate_pids()), "").await.unwrap();
    let id = pod.start(gated("counter", COUNT)).await;
    let size = || std::fs::metadata("/var/log/pods/counting/counter.log").unwrap().len();
    for _ in 0..KILLS {
        kill_keeper().await;
        let before = size();
        eventually("logging to resume", async || size() > before).await;
    }
    sh("touch /run/gate/open").await;
    assert_eq!(node.cri.wait_for_exit(&id).await.unwrap().exit_code, Some(42));

    let mut next = [2, 1];
    let mut end = None;
    for line in pod.log("counter") {
        if let Some(last) = line.strip_prefix("end ") {
            assert_eq!(end.replace(last.parse::<usize>().unwrap()), None);
            continue;
        }
        let number: usize = line.parse().unwrap();
        assert_eq!(number, next[number % 2]);
        next[number % 2] += 2;
    }
    assert_eq!(next, [end.unwrap() + 2, end.unwrap() + 1]);
    node.remove_pods().await;
    node.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_exit_that_neither_keeper_nor_shim_saw_is_kept() {
    let mut node = Node::start().await;
    let pod = node.run(pod("quitting", separate_pids()), "").await.unwrap();
    let script = "printf 'one\\ntw'; gate; printf 'o\\nthree'; exit 42";
    let id = pod.start(gated("quitter", script)).await;
    let pid = node.cri.container_pid(&id).await.unwrap();
    eventually("the first line", async || pod.log("quitter") == ["one"]).await;

    node.shim.kill().await;
    let keeper = keeper_pid().await;
    sh(&format!("kill -STOP {keeper}; touch /run/gate/open")).await;
    eventually("the exit", async || sh(&format!("ps -o state= {pid}")).await == "Z").await;
    sh(&format!("kill -9 {keeper}")).await;
    eventually("the log, with no shim", async || pod.log("quitter") == ["one", "two", "three"])
        .await;

    node.shim.start_again().await;
    let status = eventually("the shim", async || node.cri.container_status(&id).await).await;
    assert_eq!((status.exit_code, status.reason.as_str()), (Some(42), "Error"));
    node.remove_pods().await;
    node.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn stdin_and_terminals_stay_open() {
    let node = Node::start().await;
    let pod = node.run(pod("typing", separate_pids()), "").await.unwrap();
    let script = r#"read -r word; echo "got $word"; [ -t 0 ] || cat; exit 4"#;
    let reader = |name| container(name, script).with_stdin(true).with_stdin_once(true);
    let piped = pod.start(reader("piped")).await;
    let terminal = pod.start(reader("terminal").with_tty(true)).await;
    kill_keeper().await;

    for (id, tty) in [(piped, false), (terminal, true)] {
        let mut child = node.cri.attach(&id).stdin(true).tty(tty).await.unwrap();
        let mut input = child.stdin.take().unwrap();
        input.write_all(b"hello\n").await.unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        while lines.next_line().await.unwrap().unwrap() != "got hello" {}
        // `cat` ends only if the guardian closes its copy of stdin too.
        drop(input);
        assert_eq!(node.cri.wait_for_exit(&id).await.unwrap().exit_code, Some(4));
    }
    node.remove_pods().await;
    node.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_start_that_is_cut_short_leaves_nothing_running() {
    let slow = format!("{SCRATCH}/slow");
    let script = r#"case " $* " in *" create "*) touch /run/lab/called
        until [ -e /run/lab/go ]; do sleep 0.05; done; runc "$@"; exec touch /run/lab/done ;; esac
        exec runc "$@""#;
    std::fs::write(&slow, format!("#!/bin/sh\n{script}\n")).unwrap();
    sh(&format!("chmod +x {slow}")).await;
    let node = Node::with_flags(&["--runtime", &slow]).await;
    let pod = node.run(pod("cut", separate_pids()), "").await.unwrap();
    let id = pod.create(container("cut", "exec sleep 605")).await.unwrap();
    let interrupt = async {
        eventually("the call", async || std::fs::exists("/run/lab/called").unwrap()).await;
        kill_keeper().await;
        sh("touch /run/lab/go").await;
    };
    let (started, ()) = tokio::join!(node.cri.start_container(&id), interrupt);
    started.unwrap_err();
    sh("test -e /run/lab/done").await;
    assert_eq!(sh(&format!("find /sys/fs/cgroup /run/oci-shim -name {id}")).await, "");
    assert_eq!(node.cri.container_status(&id).await.unwrap().state, ContainerState::Exited);
    node.remove_pods().await;
    node.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containers_outlive_the_guardian_too() {
    let node = Node::start().await;
    let pod = node.run(pod("orphaned", separate_pids()), "").await.unwrap();
    let script = "trap 'exit 42' TERM; echo one; gate; echo two; sleep 600 & wait";
    let id = pod.start(gated("orphan", script)).await;
    eventually("the first line", async || pod.log("orphan") == ["one"]).await;
    kill_keeper_and_guardian().await;
    sh("touch /run/gate/open").await;
    eventually("the second line", async || pod.log("orphan") == ["one", "two"]).await;

    node.cri.stop_container(&id, Duration::from_secs(60)).await.unwrap();
    let kernel = sh("uname -r").await;
    let kernel: Vec<u32> = kernel.split(['.', '-']).take(2).map(|it| it.parse().unwrap()).collect();
    let code = if kernel[..] >= [6, 15][..] { 42 } else { 255 };
    assert_eq!(node.cri.container_status(&id).await.unwrap().exit_code, Some(code));
    node.remove_pods().await;
    node.assert_clean().await;
}
