//! Following a log while it grows and rotates and the runtime comes and goes.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cri_api::v1::{self, ContainerState};
use cri_client::layer::{Call, Next};
use cri_client::logs::LogStream;
use cri_client::{Builder, Client, Error, ErrorKind};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{sleep, timeout};
use tower::Service;
use tower::limit::ConcurrencyLimitLayer;
use tower::util::MapFutureLayer;

use crate::logs::{records, show};
use crate::support::*;

/// What `ContainerStatus` answers. `None` hangs.
type Answer = Option<Result<ContainerState, ErrorKind>>;

/// A container whose log is `/logs/0.log` on a host of its own.
struct Node {
    root: tempfile::TempDir,
    path: PathBuf,
    answer: Arc<Mutex<Answer>>,
    cri: Client,
}

impl Node {
    fn new(state: ContainerState) -> Self {
        let root = tempfile::tempdir().unwrap();
        let answer = Arc::new(Mutex::new(Some(Ok(state))));
        fs::create_dir(root.path().join("logs")).unwrap();
        let shared: Arc<Mutex<Answer>> = answer.clone();
        let runtime = Stub(move |_| {
            let status = (*shared.lock().unwrap())?
                .map(|state| container_status(state).with_log_path("/logs/0.log"));
            let reply =
                status.map(|status| v1::ContainerStatusResponse::new().with_status(status).into());
            Some(reply.map_err(|kind| Error::new(kind, "scripted")))
        });
        let cri = Builder::from_service(runtime).host_root(root.path()).connect_lazy().unwrap();
        Self { path: root.path().join("logs/0.log"), root, answer, cri }
    }

    async fn following(first: &str) -> (Self, LogStream) {
        let node = Self::new(ContainerState::Running);
        node.write(first);
        let stream = node.cri.logs("c").follow().await.unwrap();
        (node, stream)
    }

    fn answer(&self, answer: Answer) {
        *self.answer.lock().unwrap() = answer;
    }

    fn exit(&self) {
        self.answer(Some(Ok(ContainerState::Exited)));
    }

    fn write(&self, lines: &str) {
        append(&self.path, &records(lines));
    }

    fn rotate(&self, suffix: &str) -> PathBuf {
        let rotated = self.path.with_added_extension(suffix);
        fs::rename(&self.path, &rotated).unwrap();
        rotated
    }
}

fn append(path: &Path, text: &str) {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
        .write_all(text.as_bytes())
        .unwrap();
}

async fn next(stream: &mut LogStream) -> String {
    show(&soon(stream.next()).await.unwrap().unwrap())
}

async fn rest(stream: LogStream) -> Vec<String> {
    soon(stream.map_ok(|line| show(&line)).try_collect()).await.unwrap()
}

async fn assert_waits(stream: &mut LogStream) {
    let early = timeout(Duration::from_secs(5), stream.next()).await;
    assert!(early.is_err(), "{early:?}");
}

#[tokio::test(start_paused = true)]
async fn it_ends_after_the_last_line() {
    for ending in
        [Ok(ContainerState::Exited), Ok(ContainerState::Unknown), Err(ErrorKind::NotFound)]
    {
        let (node, mut stream) = Node::following("1 out F a\n2 out F ha").await;
        assert_eq!(next(&mut stream).await, "a");
        assert_waits(&mut stream).await;
        append(&node.path, "lf\n");
        node.write("3 out P no newline\n");
        node.answer(Some(ending));
        assert_eq!(rest(stream).await, ["half", "no newline…"]);
    }
}

#[tokio::test(start_paused = true)]
async fn lines_flow_while_the_runtime_is_down_or_hung() {
    let (node, mut stream) = Node::following("").await;
    for outage in [Some(Err(ErrorKind::Unavailable)), Some(Err(ErrorKind::ResourceExhausted)), None]
    {
        node.answer(outage);
        assert_waits(&mut stream).await;
        node.write("1 out F still here\n");
        assert_eq!(next(&mut stream).await, "still here");
    }
    sleep(Duration::from_secs(130)).await;
    node.write("2 out F last\n");
    node.answer(Some(Err(ErrorKind::PermissionDenied)));
    assert_eq!(next(&mut stream).await, "last");
    assert_eq!(stream.next().await.unwrap().unwrap_err().kind(), ErrorKind::PermissionDenied);
    assert!(stream.next().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_rotation_loses_and_repeats_nothing() {
    let (node, mut stream) = Node::following("1 out F a\n").await;
    assert_eq!(next(&mut stream).await, "a");
    // A failed reopen makes the kubelet rename the file back.
    let rotated = node.rotate("20260102-030405");
    assert_waits(&mut stream).await;
    fs::rename(&rotated, &node.path).unwrap();
    assert_waits(&mut stream).await;

    let rotated = node.rotate("20260102-030415");
    node.write("3 out F  and new\n");
    append(&rotated, &records("2 out P old\n"));
    assert_eq!(next(&mut stream).await, "old and new");
    append(&rotated, &records("2 err F straggler\n"));
    assert_eq!(next(&mut stream).await, "straggler");
    let later = SystemTime::now() + Duration::from_secs(60);
    File::options().write(true).open(&rotated).unwrap().set_modified(later).unwrap();
    sleep(Duration::from_secs(60)).await;

    node.rotate("20260102-030425");
    node.write("4 out F last\n");
    node.exit();
    assert_eq!(rest(stream).await, ["last"]);
}

#[tokio::test(start_paused = true)]
async fn files_rotated_in_one_instant_are_read_in_order() {
    let kubelet = ["20260102-030401", "20260102-030402", "20260102-030403", "20260102-030404"];
    for [older, first, second, third] in [kubelet, ["4", "3", "2", "1"]] {
        let (node, mut stream) = Node::following("1 out F first\n").await;
        assert_eq!(next(&mut stream).await, "first");
        assert_waits(&mut stream).await;
        let now = SystemTime::now();
        let age = |path: PathBuf| {
            File::options().write(true).open(path).unwrap().set_modified(now).unwrap()
        };
        age(node.rotate(first));
        for (suffix, text) in
            [(older, "older"), (second, "second"), (third, "third"), ("9.gz", "packed")]
        {
            node.write(&format!("1 out F {text}\n"));
            age(node.rotate(suffix));
        }
        node.write("1 out F live\n");
        node.exit();
        assert_eq!(rest(stream).await, ["second", "third", "live"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_file_that_never_opens_is_an_error_at_the_end() {
    let (node, mut stream) = Node::following("1 out F a\n").await;
    node.rotate("1");
    fs::create_dir(&node.path).unwrap();
    assert_eq!(next(&mut stream).await, "a");
    assert_waits(&mut stream).await;
    node.exit();
    assert_eq!(stream.next().await.unwrap().unwrap_err().kind(), ErrorKind::Internal);
}

/// Rotates and deletes the log so many times while nobody reads.
async fn after_rotations(count: usize) -> Vec<Result<String, ErrorKind>> {
    let (node, stream) = Node::following("1 out F 0\n").await;
    for index in 1..=count {
        sleep(Duration::from_secs(3)).await;
        fs::remove_file(&node.path).unwrap();
        node.write(&format!("1 out F {index}\n"));
    }
    node.exit();
    stream.map(|item| item.map(|line| show(&line)).map_err(|error| error.kind())).collect().await
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_keeps_deleted_files_and_is_told_of_any_loss() {
    let numbers = |count: usize| (0..=count).map(|index| Ok(index.to_string())).collect::<Vec<_>>();
    assert_eq!(after_rotations(20).await, numbers(20));
    let mut lines = after_rotations(40).await;
    assert_eq!(lines.pop(), Some(Err(ErrorKind::DataLoss)));
    assert_eq!(lines, numbers(33));
}

#[tokio::test(start_paused = true)]
async fn a_slow_consumer_keeps_no_call_half_done() {
    let node = Node::new(ContainerState::Running);
    let slow = MapFutureLayer::new(|call: <Next as Service<Call>>::Future| async move {
        sleep(Duration::from_secs(10)).await;
        call.await
    });
    let cri = Builder::from_service(node.cri.clone()).host_root(node.root.path());
    let cri = cri.layer(ConcurrencyLimitLayer::new(1)).layer(slow).connect_lazy().unwrap();
    node.write("");
    let _unread = cri.logs("c").follow().await.unwrap();
    for _ in 0..3 {
        sleep(Duration::from_secs(2)).await;
        node.write("1 out F line\n");
    }
    cri.container_status("c").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn truncation_repeats_nothing() {
    let (node, mut stream) = Node::following("1 out F first line\n2 out F torn by a cra").await;
    assert_eq!(next(&mut stream).await, "first line");
    assert_waits(&mut stream).await;
    let file = File::options().write(true).open(&node.path).unwrap();
    // A restarted writer takes back its torn record.
    file.set_len(records("1 out F first line\n").len() as u64).unwrap();
    node.write("3 out F b\n");
    assert_eq!(next(&mut stream).await, "b");
    file.set_len(0).unwrap();
    node.write("4 out F c\n");
    node.exit();
    assert_eq!(rest(stream).await, ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_tail_of_zero_starts_with_the_next_whole_line() {
    let node = Node::new(ContainerState::Running);
    node.write("1 out F old\n2 out P be\n3 err F old\n4 out F gu");
    let stream = node.cri.logs("c").tail(0).follow().await.unwrap();
    append(&node.path, "n\n");
    node.exit();
    assert_eq!(rest(stream).await, ["begun"]);
}

#[tokio::test(start_paused = true)]
async fn a_container_that_has_not_started_is_waited_for() {
    let node = Node::new(ContainerState::Created);
    assert_eq!(rest(node.cri.logs("c").await.unwrap()).await, [""; 0]);
    let mut stream = node.cri.logs("c").tail(1).follow().await.unwrap();
    assert_waits(&mut stream).await;
    // As cri-dockerd does, with a link that is absolute on the host.
    append(&node.root.path().join("docker.log"), &records("1 out F a\n2 out F b\n"));
    std::os::unix::fs::symlink("/docker.log", &node.path).unwrap();
    node.exit();
    assert_eq!(rest(stream).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_log_says_why() {
    let error = Node::new(ContainerState::Running).cri.logs("c").follow().await.unwrap_err();
    assert!(error.is_not_found() && error.message().contains("host_root"), "{error}");
    let status =
        v1::ContainerStatusResponse::new().with_status(container_status(ContainerState::Running));
    let error = Stub::client(move |_| Some(Ok(status.clone().into()))).logs("c").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FailedPrecondition);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_stream_ends_its_task() {
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let (_node, mut stream) = Node::following("").await;
    assert_waits(&mut stream).await;
    assert_eq!(tasks(), 1);
    drop(stream);
    until(|| tasks() == 0).await;
}

#[tokio::test]
async fn a_writer_that_races_the_reader_through_rotations_is_read_exactly() {
    let (node, stream) = Node::following("").await;
    let writer = tokio::task::spawn_blocking(move || {
        let mut random = fastrand::Rng::with_seed(1);
        for index in 0..5_000 {
            let record = records(&format!("1 out F {index}\n"));
            let (start, end) = record.split_at(random.usize(..record.len()));
            append(&node.path, start);
            append(&node.path, end);
            if index % 250 == 100 {
                node.rotate(&format!("20260102-{index:06}"));
            }
        }
        node.exit();
        node
    });
    assert!(rest(stream).await == (0..5_000).map(|index| index.to_string()).collect::<Vec<_>>());
    writer.await.unwrap();
}
