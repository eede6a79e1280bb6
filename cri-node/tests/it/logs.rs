use std::fs;
use std::time::Duration;

use cri_client::cri_api::rpc::Rpc;
use cri_client::{Client, ContainerId};
use cri_node::{Checkpoint, LogEvent, NodeLogs, NodeLogsBuilder};
use cri_server_kit::fake::FakeRuntime;
use pleg::Pleg;

use crate::pass;

struct Node {
    fake: FakeRuntime,
    cri: Client,
}

impl Node {
    fn new() -> Self {
        let fake = FakeRuntime::with_logs();
        Self { cri: Client::from_service(fake.clone()), fake }
    }

    /// With a PLEG of its own, as after a restart.
    fn logs(&self) -> NodeLogsBuilder {
        NodeLogs::builder(&self.cri, &Pleg::spawn(self.cri.clone()))
    }

    async fn run(&self, pod: &str, name: &str, output: &str) -> ContainerId {
        let id = self.fake.add_container(pod, name).await;
        self.fake.write_stdout(&id, output).await;
        id
    }

    async fn delete_log(&self, id: &ContainerId) {
        fs::remove_file(self.cri.container_status(id).await.unwrap().log_path.unwrap()).unwrap();
    }
}

/// Everything up to the next long silence, sorted.
async fn drain(logs: &mut NodeLogs) -> Vec<String> {
    let mut shown = Vec::new();
    while let Ok(Some(batch)) =
        tokio::time::timeout(Duration::from_secs(15), logs.next_batch()).await
    {
        for (source, event) in batch {
            let texts = match event {
                LogEvent::Lines(lines) => lines.iter().map(|line| line.text().into()).collect(),
                LogEvent::Gap(_) => vec!["(gap)".into()],
                LogEvent::Stalled(error) | LogEvent::Ended(Err(error)) => {
                    vec![format!("({:?})", error.kind())]
                }
                _ => vec![],
            };
            shown.extend(texts.iter().map(|text| format!("{source}#{} {text}", source.attempt)));
        }
    }
    shown.sort();
    shown
}

fn stored(logs: NodeLogs) -> Checkpoint {
    serde_json::from_slice(&serde_json::to_vec(logs.checkpoint()).unwrap()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn it_follows_matching_containers_now_and_later() {
    let node = Node::new();
    let web = node.fake.add_pod("web").await;
    let first = node.run(&web, "app", "old\na\n").await;
    node.run(&node.fake.add_pod("db").await, "app", "unwanted\n").await;
    let mut logs = node.logs().pod_name("web").tail(1).follow().await.unwrap();
    assert_eq!(drain(&mut logs).await, ["default/web/app#0 a"]);

    node.fake.write_stdout(&first, "no newline").await;
    node.fake.exit(&first, 1).await;
    node.run(&web, "app", "b\nc\n").await;
    let brief = node.run(&web, "job", "d\n").await;
    node.fake.exit(&brief, 0).await;
    node.cri.remove_container(&brief).await.unwrap();
    let expected = ["app#0 no newline", "app#1 b", "app#1 c", "job#0 d"];
    assert_eq!(drain(&mut logs).await, expected.map(|line| format!("default/web/{line}")));
    assert!(
        logs.checkpoint().cursor(&first).is_some() && logs.checkpoint().cursor(&brief).is_none()
    );

    node.fake.clear_calls();
    pass(60).await;
    let lists = [Rpc::ListContainers, Rpc::ListPodSandbox].map(|rpc| node.fake.count(rpc));
    assert_eq!(node.fake.calls().len(), lists.iter().sum::<usize>());
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_covers_what_happened_while_nobody_read() {
    let node = Node::new();
    let pod = node.fake.add_pod("p").await;
    let mut ids = Vec::new();
    for name in ["runs", "whole", "removed", "deleted"] {
        ids.push(node.run(&pod, name, "before\n").await);
    }
    let [runs, whole, removed, deleted] = &ids[..] else { unreachable!() };
    node.fake.exit(whole, 0).await;
    let mut logs = node.logs().tail(0).follow().await.unwrap();
    assert_eq!(drain(&mut logs).await, [""; 0]);
    let checkpoint = stored(logs);

    for id in [runs, removed, deleted] {
        node.fake.write_stdout(id, "after\n").await;
    }
    node.run(&pod, "new", "after\n").await;
    node.delete_log(whole).await;
    node.delete_log(deleted).await;
    for id in [removed, deleted] {
        node.cri.remove_container(id).await.unwrap();
    }
    let mut logs = node.logs().tail(0).resume(checkpoint).follow().await.unwrap();
    let expected = ["deleted#0 (gap)", "new#0 after", "removed#0 after", "runs#0 after"];
    assert_eq!(drain(&mut logs).await, expected.map(|line| format!("default/p/{line}")));

    let mut logs = node.logs().resume(stored(logs)).await.unwrap();
    assert_eq!(drain(&mut logs).await, [""; 0]);
    assert!(logs.next_batch().await.is_none());
}

#[tokio::test(start_paused = true)]
async fn a_removed_container_never_gets_the_lines_of_its_paths_next_owner() {
    let node = Node::new();
    let pod = node.fake.add_pod("p").await;
    let old = node.run(&pod, "app", "old\n").await;
    let mut logs = node.logs().await.unwrap();
    drain(&mut logs).await;
    node.delete_log(&old).await;
    node.cri.remove_container(&old).await.unwrap();
    node.run(&pod, "app", "new\n").await;
    let mut logs = node.logs().resume(stored(logs)).await.unwrap();
    assert_eq!(drain(&mut logs).await, ["default/p/app#0 (DataLoss)", "default/p/app#0 new"]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_checkpoint_keeps_its_meaning() {
    let dir = tempfile::tempdir().unwrap();
    let records = "1970-01-01T00:00:01Z stdout F a\n1970-01-01T00:00:02Z stdout F b\n";
    fs::write(dir.path().join("0.log"), records).unwrap();
    let sample = include_str!("checkpoint-1.json");
    let cri = cri_client::Builder::from_service(FakeRuntime::new()).host_root(dir.path());
    let cri = cri.connect_lazy().unwrap();
    let logs = NodeLogs::builder(&cri, &Pleg::spawn(cri.clone()));
    let mut logs = logs.resume(serde_json::from_str(sample).unwrap()).await.unwrap();
    assert_eq!(drain(&mut logs).await, ["shop/web/app#2 b"]);

    let newer = sample.replace(r#""version": 1"#, r#""version": 2"#);
    let error = serde_json::from_str::<Checkpoint>(&newer).unwrap_err();
    assert!(error.to_string().contains("has version 2"), "{error}");
}
