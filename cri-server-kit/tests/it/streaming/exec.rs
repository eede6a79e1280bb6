//! Exec and attach with our client, over both transports.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};

use super::runtime::Rig;
use super::wire::{self, text};
use super::{eventually, pattern, transports};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn input_of_any_size_comes_back_before_the_exit_code() {
    let rig = Rig::new().await;
    for options in transports() {
        for len in [0, 1, 65_535, 65_536, 65_537, 262_145, 3_000_000] {
            let mut child = rig
                .client
                .exec("c", ["cat", "42"])
                .stdin(true)
                .options(options.clone())
                .await
                .unwrap();
            let (mut stdin, input) = (child.stdin.take().unwrap(), pattern(len));
            tokio::spawn(async move { stdin.write_all(&input).await.unwrap() });
            let output = child.wait_with_output().await.unwrap();
            assert!(output.stdout == pattern(len), "{} of {len} bytes", output.stdout.len());
            assert_eq!(output.status.code(), 42);
        }
    }
    assert!(rig.record.events().is_empty());
}

#[tokio::test]
async fn a_slow_reader_holds_the_command_back_and_loses_nothing() {
    const LEN: usize = 40_000_000;
    for options in transports() {
        let rig = Rig::new().await;
        let child =
            rig.client.exec("c", ["print", &LEN.to_string()]).options(options).await.unwrap();
        let mut written = 0;
        while written == 0 || written != rig.record.bytes_written.load(SeqCst) {
            written = rig.record.bytes_written.load(SeqCst);
            sleep(Duration::from_millis(100)).await;
        }
        assert!(written < LEN / 2, "{written} bytes are buffered");
        let output = child.wait_with_output().await.unwrap();
        assert!(output.status.success() && output.stdout == pattern(LEN));
        assert_eq!(output.stderr.len(), LEN / 50_000);
    }
}

#[tokio::test]
async fn output_that_nobody_wants_does_not_block_the_command() {
    let rig = Rig::new().await;
    for options in transports() {
        let command = rig.client.exec("c", ["print", "2000000"]).options(options);
        assert_eq!(command.clone().stdout(false).output().await.unwrap().stderr.len(), 40);
        let mut child = command.await.unwrap();
        child.stdout = None;
        assert!(child.wait().await.unwrap().success());
    }
}

#[tokio::test]
async fn an_unknown_outcome_is_never_a_success() {
    let rig = Rig::new().await;
    for options in transports() {
        for (command, cause) in [
            ("missing", "no such program"),
            ("lost", "was lost"),
            ("panic", "before the exit status was known"),
        ] {
            let error = rig
                .client
                .exec("c", [command])
                .options(options.clone())
                .output()
                .await
                .unwrap_err();
            assert!(error.message().contains(cause), "{error}");
        }
    }
}

#[tokio::test]
async fn dropping_the_server_fails_its_sessions() {
    for options in transports() {
        let Rig { client, record, .. } = Rig::new().await;
        let mut child = client.exec("c", ["sleep"]).options(options).await.unwrap();
        eventually("the start", || record.running() == 1).await;
        drop(client);
        assert!(
            child.wait().await.unwrap_err().message().contains("before the exit status was known")
        );
        eventually("the end", || record.running() == 0).await;
    }
}

#[tokio::test]
async fn terminal_sizes_reach_the_backend() {
    for options in transports() {
        let rig = Rig::new().await;
        let child = rig.client.exec("c", ["sleep"]).tty(true).options(options).await.unwrap();
        assert!(child.stderr.is_none());
        for (count, (columns, rows)) in [(80, 24), (132, 50)].into_iter().enumerate() {
            child.terminal().unwrap().resize(columns, rows).await.unwrap();
            eventually("the size", || rig.record.events().len() > count).await;
        }
        assert_eq!(rig.record.events(), ["80x24", "132x50"]);
    }
}

#[tokio::test]
async fn a_terminal_held_by_a_background_process_does_not_keep_the_client() {
    let output =
        Rig::new().await.client.exec("c", ["daemon", "5"]).tty(true).output().await.unwrap();
    assert_eq!(output.status.code(), 5);
}

#[tokio::test]
async fn a_client_that_leaves_ends_its_command_and_frees_its_tasks() {
    let rig = Rig::new().await;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let baseline = tasks();
    for options in transports() {
        let child = rig.client.exec("c", ["sleep"]).options(options).await.unwrap();
        eventually("the start", || rig.record.running() == 1).await;
        drop(child);
        eventually("the end", || rig.record.running() == 0 && tasks() == baseline).await;
    }
    assert_eq!(rig.record.events(), ["killed", "killed"]);
}

#[tokio::test]
async fn a_start_that_hangs_is_dropped_once_its_client_has_left() {
    let rig = Rig::new().await;
    let child = rig.client.exec("c", ["hang"]).await.unwrap();
    eventually("the start", || rig.record.running() == 1).await;
    drop(child);
    tokio::time::pause();
    eventually("the end", || rig.record.running() == 0).await;
}

#[tokio::test]
async fn a_client_that_vanishes_behind_unread_input_is_noticed() {
    let rig = Rig::new().await;
    let (mut socket, _) =
        wire::websocket(&rig.exec_url(&["sleep"]).await, "v5.channel.k8s.io").await;
    let tcp = socket.get_mut();
    tcp.read_exact(&mut [0; 3]).await.unwrap();
    // A masked binary message of 65,535 zeros, which is data for stdin.
    let message = [&b"\x82\xfe\xff\xff\0\0\0\0"[..], &[0; 65_535]].concat();
    while timeout(Duration::from_millis(200), tcp.write_all(&message)).await.is_ok() {}
    drop(socket);
    eventually("the kill", || rig.record.events() == ["killed"] && rig.record.running() == 0).await;
}

#[tokio::test]
async fn the_end_of_input_detaches_unless_the_container_has_stdin_once() {
    let rig = Rig::new().await;
    for options in transports() {
        for (container, tty, rest) in
            [("once", false, "bye"), ("once", true, ""), ("shared", false, "")]
        {
            let mut child = rig
                .client
                .attach(container)
                .stdin(true)
                .tty(tty)
                .options(options.clone())
                .await
                .unwrap();
            let mut stdout = child.stdout.take().unwrap();
            child.stdin.as_mut().unwrap().write_all(b"x").await.unwrap();
            assert_eq!(stdout.read_u8().await.unwrap(), b'x');
            assert!(child.wait().await.unwrap().success());
            assert_eq!(text(stdout).await, rest);
        }
    }
}
