//! Containers' output on its way to the log.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use cri_api::ErrorKind;
use cri_api::log::Stream;
use cri_api::v1::ContainerState;
use cri_server_kit::backend::Exit;
use tokio::io::AsyncWriteExt;

use super::{Calls, Node, app, eventually, pod};

/// The records without their times.
fn records(path: &Path) -> Vec<String> {
    let log = fs::read_to_string(path).unwrap();
    log.lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect()
}

#[tokio::test]
async fn all_output_is_in_the_log_before_the_exit_shows() {
    let node = Node::new().await;
    let (_, id) = node.running("web").await;
    let mut stdout = node.world.state().stdout.remove(&id).unwrap();
    stdout.write_all(format!("{}\n\ntail", "x".repeat(40 * 1024)).as_bytes()).await.unwrap();
    drop(stdout);
    node.shim.stop(&id, 0).await.unwrap();

    let piece = |tag, kib: usize| format!("stdout {tag} {}", "x".repeat(kib * 1024));
    let expected =
        [piece("P", 16), piece("P", 16), piece("F", 8), piece("F", 0), "stdout P tail".into()];
    assert!(records(&node.log("web")) == expected);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_holds_the_pipe_delays_the_exit_by_two_seconds_at_most() {
    let node = Node::new().await;
    let (_, id) = node.running("web").await;
    let mut held = node.world.state().stdout.remove(&id).unwrap();
    tokio::spawn(async move {
        while held.write_all(b"chatter\n").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    });
    let began = tokio::time::Instant::now();
    node.shim.stop(&id, 0).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 2);
}

#[tokio::test]
async fn rotation_moves_on_to_a_new_file_and_splits_no_line() {
    let node = Node::new().await;
    let (_, id) = node.running("web").await;
    let (log, old) = (node.log("web"), node.log("web").with_extension("old"));
    let mut stdout = node.world.state().stdout.remove(&id).unwrap();
    stdout.write_all(b"one\nt").await.unwrap();
    eventually(async || !records(&log).is_empty()).await;

    fs::rename(&log, &old).unwrap();
    node.shim.reopen(&id).await.unwrap();
    assert!(records(&log).is_empty());
    stdout.write_all(b"wo\n").await.unwrap();
    drop(stdout);
    node.world.end(&id, Exit::code(0));
    eventually(async || node.shim.state(&id).await == ContainerState::Exited).await;
    assert_eq!([records(&old), records(&log)], [["stdout F one"], ["stdout F two"]]);

    fs::remove_file(&log).unwrap();
    assert_eq!(node.shim.reopen(&id).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    assert!(!log.exists());
}

#[tokio::test]
async fn a_backend_can_resume_its_log_after_rotation_and_a_restart() {
    let mut node = Node::new().await;
    let (_, id) = node.running("web").await;
    let container = node.world.state().containers[&id].clone();
    assert_eq!(container.last_logged().await, None);
    let time = SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 123_456_789);
    container.write_log(Stream::Stderr, time, "line\n".into()).await;
    assert_eq!(container.last_logged().await, Some(time));

    fs::rename(node.log("web"), node.log("web").with_extension("old")).unwrap();
    node.shim.reopen(&id).await.unwrap();
    node.restart().await;
    let container = node.world.state().containers[&id].clone();
    assert_eq!(container.last_logged().await, Some(time));
}

#[tokio::test]
async fn records_are_written_as_given_and_only_long_ones_are_split() {
    let node = Node::new().await;
    let (_, id) = node.running("web").await;
    let container = node.world.state().containers[&id].clone();
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
    let piece = "x".repeat(16 * 1024);
    let long = format!("{piece}y");
    let batch = [
        cri_api::log::Record::new(time, Stream::Stdout, long.as_bytes()),
        cri_api::log::Record::new(time, Stream::Stderr, b"unfinished").with_partial(true),
    ];
    container.write_log_records(&batch).await;
    let expected = [&format!("stdout P {piece}"), "stdout F y", "stderr P unfinished"];
    assert!(records(&node.log("web")) == expected);
    assert_eq!(container.last_logged().await, Some(time));
}

#[tokio::test]
async fn a_log_that_cannot_be_opened_fails_the_start() {
    let node = Node::new().await;
    let file = node.dir.path().join("file");
    fs::write(&file, "").unwrap();
    let sandbox = node.shim.run(pod("web").with_log_directory(file.to_str().unwrap())).await;
    let id = node.shim.create(&sandbox.unwrap(), app("app").with_log_path("0.log")).await.unwrap();
    assert!(node.shim.start(&id).await.unwrap_err().message().contains("cannot open the log"));
    assert_eq!(node.shim.ending(&id).await, (128, "StartError".into()));
}

#[tokio::test]
async fn closing_logs_a_line_that_is_still_unfinished() {
    let node = Node::new().await;
    let (_, id) = node.running("web").await;
    let mut stdout = node.world.state().stdout.remove(&id).unwrap();
    stdout.write_all(b"one\ntw").await.unwrap();
    eventually(async || !records(&node.log("web")).is_empty()).await;
    node.shim.close().await;
    assert_eq!(records(&node.log("web")), ["stdout F one", "stdout P tw"]);
}

#[cfg(feature = "streaming")]
#[tokio::test]
async fn clients_that_leave_a_silent_container_leak_nothing() {
    use tokio::io::AsyncReadExt;

    let mut node = Node::new().await;
    node.world.state().streams = true;
    node.restart().await;
    let (_, id) = node.running("web").await;
    let mut stdout = node.world.state().stdout.remove(&id).unwrap();
    let cri = cri_client::Client::from_service(node.shim.clone());
    // The first URL starts the streaming server.
    let request = cri_api::v1::AttachRequest::new().with_container_id(&id).with_stdout(true);
    cri.attach_url(request).await.unwrap();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let baseline = tasks();

    for _ in 0..10 {
        // Hearing the container proves that a client is attached. It is silent when they leave.
        let attached = futures::future::join_all((0..10).map(|_| async {
            let mut client = cri.attach(&id).await.unwrap();
            client.stdout.as_mut().unwrap().read_u8().await.unwrap();
            client
        }));
        let chatter = async {
            while stdout.write_all(b"here\n").await.is_ok() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::select! {
            clients = attached => assert!(tasks() >= baseline + clients.len()),
            () = chatter => panic!("the shim stopped reading"),
        }
        eventually(async || tasks() <= baseline).await;
    }
    assert_eq!(node.shim.state(&id).await, ContainerState::Running);
}

#[cfg(feature = "streaming")]
#[tokio::test]
async fn a_client_that_stops_reading_is_detached_and_the_container_goes_on() {
    use tokio::io::AsyncReadExt;

    let mut node = Node::new().await;
    node.world.state().streams = true;
    node.restart().await;
    let sandbox = node.shim.run(pod("web")).await.unwrap();
    let id = node.shim.create(&sandbox, app("app")).await.unwrap();
    node.shim.start(&id).await.unwrap();
    let mut stdout = node.world.state().stdout.remove(&id).unwrap();
    let mut client = cri_client::Client::from_service(node.shim.clone()).attach(&id).await.unwrap();
    let chatter = async {
        while stdout.write_all(b"here\n").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::select! {
        heard = client.stdout.as_mut().unwrap().read_u8() => assert_eq!(heard.unwrap(), b'h'),
        () = chatter => panic!("the shim stopped reading"),
    }

    tokio::time::pause();
    // Far more than the sockets and queues on the way hold.
    let flood = vec![b'x'; 128 << 20];
    let written = tokio::time::timeout(Duration::from_secs(600), stdout.write_all(&flood)).await;
    written.expect("the container is stalled").unwrap();
    tokio::time::resume();
    assert!(client.wait_with_output().await.is_err(), "it must not look like the container's end");
    assert_eq!(node.shim.state(&id).await, ContainerState::Running);
}
