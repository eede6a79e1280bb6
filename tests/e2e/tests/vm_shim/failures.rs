//! A shim that is killed, and machines that die or hang.

use std::fs;
use std::time::Duration;

use cri_api::v1::ContainerState;
use cri_e2e::{eventually_within, sh};

use crate::node::{Node, PATIENCE, container, pod};

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_is_adopted_with_every_log_line_once() {
    let mut node = Node::start(&[]).await;
    let pod = node.run(pod("web")).await.unwrap();
    let shared =
        cri_api::v1::Mount::new().with_host_path("/run/flags").with_container_path("/flags");
    let count = "i=0; until [ -e /flags/stop ]; do seq $((i + 1)) $((i += 500)); sleep 0.1; done
        echo $i >/flags/last; exit 9";
    let counter = pod.start(container("counter", count).with_mounts([shared])).await;
    let idle = pod.start(container("idle", "exec sleep 3600")).await;
    let created = pod.create(container("created", "exit 4")).await.unwrap();
    let log = pod.log_path("counter");

    for round in 0..4 {
        let size = || fs::metadata(&log).unwrap().len();
        let before = size();
        eventually_within(PATIENCE, "the log to grow", async || size() > before).await;
        if round == 1 {
            fs::rename(&log, format!("{log}.1")).unwrap();
            node.cri.reopen_container_log(&counter).await.unwrap();
        }
        // The kill leaves the serial port in the middle of a transfer.
        let mut flood = node.cri.exec(&idle, ["cat"]).stdin(true).await.unwrap();
        flood.stdout = None;
        let mut stdin = flood.stdin.take().unwrap();
        let mut zeros = tokio::io::repeat(0);
        let _ = tokio::time::timeout(
            Duration::from_millis(300),
            tokio::io::copy(&mut zeros, &mut stdin),
        )
        .await;
        node.shim.kill().await;
        if round == 3 {
            fs::write("/run/flags/stop", "").unwrap();
            eventually_within(PATIENCE, "the count to end", async || {
                fs::metadata("/run/flags/last")
            })
            .await;
        }
        node.shim.start_again().await;
        assert!(pod.is_ready().await);
    }

    assert_eq!(node.cri.wait_for_exit(&counter).await.unwrap().exit_code, Some(9));
    sh(&format!("cut -d' ' -f4 {log}.1 {log} | cmp - <(seq $(cat /run/flags/last))")).await;
    node.cri.start_container(&created).await.unwrap();
    assert_eq!(node.cri.wait_for_exit(&created).await.unwrap().exit_code, Some(4));

    assert_eq!(node.shim.terminate().await, Some(0));
    node.shim.start_again().await;
    assert_eq!(pod.exec(&idle, "echo alive").await, "alive");

    node.shim.kill().await;
    sh(&format!("kill -KILL {}", pod.process("qemu-system").await)).await;
    node.shim.start_again().await;
    pod.until_not_ready().await;
    assert_eq!(node.cri.wait_for_exit(&idle).await.unwrap().exit_code, Some(137));
    node.assert_removable().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_machine_that_dies_or_hangs_is_not_ready_and_can_be_removed() {
    let mut node = Node::start(&["--hang-timeout", "15"]).await;
    let mut broken = Vec::new();
    for (signal, victim) in
        [("STOP", "qemu-system"), ("KILL", "qemu-system"), ("KILL", "virtiofsd")]
    {
        let pod = node.run(pod(&format!("{signal}-{victim}"))).await.unwrap();
        let idle = pod.start(container("idle", "exec sleep 3600")).await;
        sh(&format!("kill -{signal} {}", pod.process(victim).await)).await;
        broken.push((pod, idle));
    }
    for (pod, idle) in broken {
        pod.until_not_ready().await;
        let status = node.cri.wait_for_exit(&idle).await.unwrap();
        assert_eq!((status.state, status.exit_code), (ContainerState::Exited, Some(137)));
    }
    node.assert_removable().await;

    // The next shim rolls back a machine that was still booting.
    tokio::select! {
        _ = node.run(pod("booting")) => panic!("the machine booted before QEMU was seen"),
        _ = eventually_within(PATIENCE, "QEMU to start", async || {
            cri_e2e::try_sh("pgrep --runstates R,S ^qemu-system").await.success()
        }) => {}
    }
    node.shim.crash_and_restart().await;
    node.assert_removable().await;
}
