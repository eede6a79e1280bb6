//! The process runtime, called in process, with real processes.

use std::fs;
use std::time::Duration;

use cri_api::v1::*;
use cri_api::{Context, ErrorKind, ImageService, Result, RuntimeService};
use cri_client::Client;
use cri_client::streaming::Child;
use cri_server_kit::{Shim, contract};
use process_shim::{IMAGE, ProcessBackend};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

struct Node {
    shim: Shim<ProcessBackend>,
    dir: TempDir,
    pod: String,
    cx: Context,
}

fn script(script: &str) -> ContainerConfig {
    ContainerConfig::new()
        .with_metadata(ContainerMetadata::new().with_name("app"))
        .with_image(IMAGE)
        .with_log_path("app.log")
        .with_command(["sh", "-c", script])
}

async fn eventually<T>(mut check: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..6000 {
        if let Some(value) = check().await {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the condition never held");
}

async fn until_gone(pid: &str) {
    let pid: i32 = pid.trim().parse().unwrap();
    eventually(async || {
        // An orphan stays a zombie where nothing reaps.
        let zombie =
            fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|s| s.contains(") Z"));
        let exists =
            rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid)?).is_ok();
        (zombie || !exists).then_some(())
    })
    .await;
}

impl Node {
    async fn new() -> Self {
        let (dir, cx) = (tempfile::tempdir().unwrap(), Context::new());
        let shim = process_shim::open(dir.path().join("root")).await.unwrap();
        let names = PodSandboxMetadata::new().with_name("p").with_namespace("n").with_uid("u");
        let config = PodSandboxConfig::new().with_metadata(names).with_hostname("pod");
        let config = config.with_log_directory(dir.path().to_str().unwrap());
        let run = shim.run_pod_sandbox(&cx, RunPodSandboxRequest::new().with_config(config));
        let pod = run.await.unwrap().pod_sandbox_id;
        Self { shim, dir, pod, cx }
    }

    async fn create(&self, config: ContainerConfig) -> Result<String> {
        let request = CreateContainerRequest::new().with_pod_sandbox_id(&self.pod);
        Ok(self.shim.create_container(&self.cx, request.with_config(config)).await?.container_id)
    }

    async fn start(&self, id: &str) -> Result<()> {
        let request = StartContainerRequest::new().with_container_id(id);
        self.shim.start_container(&self.cx, request).await.map(drop)
    }

    async fn run(&self, config: ContainerConfig) -> String {
        let id = self.create(config).await.unwrap();
        self.start(&id).await.unwrap();
        id
    }

    async fn stop(&self, id: &str, timeout: i64) -> ContainerStatus {
        let request = StopContainerRequest::new().with_container_id(id).with_timeout(timeout);
        self.shim.stop_container(&self.cx, request).await.unwrap();
        self.status(id).await
    }

    async fn status(&self, id: &str) -> ContainerStatus {
        let request = ContainerStatusRequest::new().with_container_id(id);
        self.shim.container_status(&self.cx, request).await.unwrap().status.unwrap()
    }

    async fn exit_of(&self, id: &str) -> ContainerStatus {
        let exited = |status: &ContainerStatus| status.state == ContainerState::Exited;
        eventually(async || Some(self.status(id).await).filter(exited)).await
    }

    async fn exec(&self, id: &str, script: &str, timeout: i64) -> Result<ExecSyncResponse> {
        let request = ExecSyncRequest::new().with_container_id(id).with_cmd(["sh", "-c", script]);
        self.shim.exec_sync(&self.cx, request.with_timeout(timeout)).await
    }

    /// The log's records without their times.
    fn log(&self) -> Vec<String> {
        let log = fs::read_to_string(self.dir.path().join("app.log")).unwrap();
        log.lines().filter_map(|line| Some(line.split_once(' ')?.1.to_owned())).collect()
    }

    async fn printed(&self, line: usize) -> String {
        eventually(async || Some(self.log().get(line)?.strip_prefix("stdout F ")?.to_owned())).await
    }
}

#[tokio::test]
async fn it_keeps_the_contract() {
    let node = Node::new().await;
    contract::check(&node.shim, &contract::Options::new(IMAGE)).await.assert_passed();
}

#[tokio::test]
async fn output_and_exit_code_are_reported() {
    let node = Node::new().await;
    let config = script("echo $HOSTNAME $WORD $(pwd); echo oops >&2; exit 7");
    let id = node.run(config.with_envs([("WORD", "hi")]).with_working_dir("/")).await;
    let status = node.exit_of(&id).await;
    assert_eq!((status.exit_code, status.reason.as_str()), (7, "Error"));
    let mut log = node.log();
    log.sort();
    assert_eq!(log, ["stderr F oops", "stdout F pod hi /"]);
}

#[tokio::test]
async fn any_other_image_is_refused() {
    let node = Node::new().await;
    let pull = node.shim.pull_image(&node.cx, PullImageRequest::new().with_image("busybox")).await;
    assert!(pull.unwrap_err().message().contains("only for the image \"host\""));
    let created = node.create(script("true").with_image("busybox")).await;
    assert_eq!(created.unwrap_err().kind(), ErrorKind::NotFound);
}

#[tokio::test]
async fn a_missing_program_is_a_start_error() {
    let node = Node::new().await;
    let id = node.create(script("").with_command(["/no/such/program"])).await.unwrap();
    assert!(node.start(&id).await.unwrap_err().message().contains("/no/such/program"));
    assert_eq!(node.status(&id).await.reason, "StartError");
}

#[tokio::test]
async fn a_stop_signals_first_and_ends_the_children_too() {
    let node = Node::new().await;
    let id = node.run(script("trap 'exit 3' TERM; sleep 300 & echo $!; wait")).await;
    let child = node.printed(0).await;
    assert_eq!(node.stop(&id, 60).await.exit_code, 3);
    until_gone(&child).await;
}

#[tokio::test]
async fn exec_has_the_environment_byte_for_byte_and_is_killed_at_its_timeout() {
    let node = Node::new().await;
    let id = node.run(script("sleep 300").with_envs([("RAW", [0x80, 0x81, 0xff])])).await;
    let reply = node.exec(&id, "printf %s \"$RAW\"; echo no >&2; exit 4", 0).await.unwrap();
    assert_eq!((reply.stdout, reply.stderr), (vec![0x80, 0x81, 0xff], b"no\n".to_vec()));
    assert_eq!(reply.exit_code, 4);

    // On a loaded machine the kill can come before the script has run.
    let pid = eventually(async || {
        let late = node.exec(&id, "sleep 300 & echo $! > pid; wait", 1).await.unwrap_err();
        assert_eq!(late.kind(), ErrorKind::TimedOut);
        Some(node.exec(&id, "cat pid", 0).await.unwrap().stdout).filter(|pid| !pid.is_empty())
    });
    until_gone(str::from_utf8(&pid.await).unwrap()).await;
    node.shim.remove_all().await.unwrap();
}

#[tokio::test]
async fn a_terminal_carries_both_streams() {
    let node = Node::new().await;
    let id = node.run(script("test -t 0 && test -t 1 && echo tty >&2").with_tty(true)).await;
    assert_eq!(node.exit_of(&id).await.exit_code, 0);
    let log: Vec<_> = node.log().iter().map(|line| line.trim_end().to_owned()).collect();
    assert_eq!(log, ["stdout F tty"]);
}

#[tokio::test]
async fn input_outlasts_one_attached_client_and_all_clients_hear_the_output() {
    let node = Node::new().await;
    let id = node.run(script("cat").with_stdin(true)).await;
    let cri = Client::from_service(node.shim.clone());
    let say = async |client: &mut Child, line| {
        let stdin = client.stdin.as_mut().unwrap();
        stdin.write_all(line).await.unwrap();
        stdin.flush().await.unwrap();
    };
    let hear = async |client: &mut Child| {
        let mut line = [0; 2];
        client.stdout.as_mut().unwrap().read_exact(&mut line).await.unwrap();
        line
    };
    let mut first = cri.attach(&id).stdin(true).await.unwrap();
    say(&mut first, b"a\n").await;
    assert_eq!(&hear(&mut first).await, b"a\n");
    let mut second = cri.attach(&id).stdin(true).await.unwrap();
    say(&mut second, b"b\n").await;
    assert_eq!([&hear(&mut first).await, &hear(&mut second).await], [b"b\n"; 2]);

    // The end of its input detaches a client.
    first.wait_with_output().await.unwrap();
    say(&mut second, b"c\n").await;
    assert_eq!(&hear(&mut second).await, b"c\n");
    assert_eq!(node.stop(&id, 0).await.exit_code, 137);
    assert_eq!(node.log(), ["stdout F a", "stdout F b", "stdout F c"]);
}

#[tokio::test]
async fn stdin_once_ends_the_input_and_a_late_reader_loses_nothing() {
    let node = Node::new().await;
    let config = script("cat; head -c 100000 /dev/zero; exit 5");
    let id = node.run(config.with_stdin(true).with_stdin_once(true)).await;
    let mut client = Client::from_service(node.shim.clone()).attach(&id).stdin(true).await.unwrap();
    let mut stdin = client.stdin.take().unwrap();
    stdin.write_all(b"hi").await.unwrap();
    stdin.shutdown().await.unwrap();
    assert_eq!(node.exit_of(&id).await.exit_code, 5);
    assert_eq!(client.wait_with_output().await.unwrap().stdout.len(), 100_002);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_container_outlives_the_shim_and_can_still_be_stopped() {
    let mut node = Node::new().await;
    let wait_then_print = "echo $$; until test -e go; do sleep 0.02; done; echo away; mv go done";
    let config = script(&format!("{wait_then_print}; exec sleep 300"));
    let id = node.run(config.with_working_dir(node.dir.path().to_str().unwrap())).await;
    let pid = node.printed(0).await;

    node.shim.close().await;
    fs::write(node.dir.path().join("go"), "").unwrap();
    eventually(async || node.dir.path().join("done").exists().then_some(())).await;
    node.shim = process_shim::open(node.dir.path().join("root")).await.unwrap();

    assert_eq!(node.status(&id).await.state, ContainerState::Running);
    assert_eq!(node.printed(1).await, "away");
    let request = ContainerStatsRequest::new().with_container_id(&id);
    let stats = node.shim.container_stats(&node.cx, request).await.unwrap();
    assert!(stats.stats().memory().working_set_bytes.is_some());
    let status = node.stop(&id, 60).await;
    assert_eq!((status.exit_code, status.reason.as_str()), (255, "Unknown"));
    until_gone(&pid).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_container_that_ends_while_the_shim_is_away_loses_no_output_and_leaves_no_child() {
    let mut node = Node::new().await;
    let config = script(
        "echo $$; sleep 300 >&- 2>&- & echo $!; until test -e go; do sleep 0.02; done; echo bye",
    );
    let id = node.run(config.with_working_dir(node.dir.path().to_str().unwrap())).await;
    let child = node.printed(1).await;

    node.shim.close().await;
    fs::write(node.dir.path().join("go"), "").unwrap();
    until_gone(&node.printed(0).await).await;
    node.shim = process_shim::open(node.dir.path().join("root")).await.unwrap();

    node.exit_of(&id).await;
    assert_eq!(node.log()[2..], ["stdout F bye"]);
    until_gone(&child).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_container_that_nests_15000_directories_is_removed() {
    let node = Node::new().await;
    // Each turn moves the tree so far to the bottom of a new one, so that no path gets long.
    let nest = "deep=$(printf 'd/%.0s' $(seq 1000)); mkdir tree
        for turn in $(seq 15); do mkdir -p new/$deep && mv tree new/$deep && mv new tree || exit; done";
    let id = node.run(script(nest)).await;
    assert_eq!(node.exit_of(&id).await.exit_code, 0);
    let dir = node.shim.root().join("containers").join(&id);
    assert!(dir.join("tree/d/d").exists());
    let removal = RemoveContainerRequest::new().with_container_id(&id);
    node.shim.remove_container(&node.cx, removal).await.unwrap();
    assert!(!dir.exists());
}

/// Appends `state` to a record as the backend's frame.
fn put_saved_state(record: &std::path::Path, state: &str) {
    let (length, body) = (state.len() as u32, [&[5], state.as_bytes()].concat());
    let step = |hash: u32, byte: &u8| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193);
    let [length, inverse, checksum] =
        [length, !length, body.iter().fold(0x811c_9dc5, step)].map(u32::to_le_bytes);
    let file = [&fs::read(record).unwrap()[..], &length, &inverse, &body, &checksum].concat();
    fs::write(record, file).unwrap();
}

#[tokio::test]
async fn saved_state_of_version_one_is_read_and_a_newer_one_is_kept() {
    let mut node = Node::new().await;
    let id = node.create(script("true")).await.unwrap();
    let record = node.shim.root().join(format!("records/{id}.{}.container", node.pod));
    let restart_with = async |node: &mut Node, state| {
        node.shim.close().await;
        put_saved_state(&record, state);
        node.shim = process_shim::open(node.shim.root()).await.unwrap();
        node.status(&id).await
    };

    let status = restart_with(&mut node, r#"{"version":2}"#).await;
    assert_eq!(status.state, ContainerState::Unknown);
    assert!(status.message.contains("version 2"), "{}", status.message);
    let removal = RemoveContainerRequest::new().with_container_id(&id);
    assert!(node.shim.remove_container(&node.cx, removal).await.is_err() && record.exists());

    // No process has this id.
    let sample = r#"{"version":1,"pid":2147483647,"birth":"3f0c/9876"}"#;
    let status = restart_with(&mut node, sample).await;
    assert_eq!((status.state, status.exit_code), (ContainerState::Exited, 255));
}
