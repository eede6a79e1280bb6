//! The PLEG against real runtimes, with and without an event stream.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_client::{Client, Started};
use cri_e2e::{Containerd, Daemon, eventually, program, sh};
use futures::StreamExt;
use pleg::{Options, Pleg, Update};

/// Every event so far, as its subject's id and words such as `died 137`.
#[derive(Clone, Default)]
struct Journal(Arc<Mutex<Vec<(String, String)>>>);

impl Journal {
    fn follow(pleg: &Pleg) -> Self {
        let journal = Self::default();
        let entries = journal.0.clone();
        tokio::spawn(pleg.subscribe(Options::new().replay(true)).for_each(move |update| {
            let Update::Event(event) = update else { panic!("the journal fell behind") };
            let exit = event.exit().map(|exit| format!(" {}", exit.code)).unwrap_or_default();
            entries
                .lock()
                .unwrap()
                .push((event.subject.id().into(), format!("{}{exit}", event.kind)));
            async {}
        }));
        journal
    }

    /// Leaves out `changed`: whether a container is caught before its start is a race.
    fn of(&self, id: &str) -> Vec<String> {
        let entries = self.0.lock().unwrap();
        let own = entries.iter().filter(|(subject, words)| subject == id && words != "changed");
        own.map(|(_, words)| words.clone()).collect()
    }

    async fn expect(&self, id: &str, expected: &[&str]) {
        eventually("the events", async || {
            let seen = self.of(id);
            if seen == expected { Ok(()) } else { Err(format!("{seen:?}, not {expected:?}")) }
        })
        .await;
    }
}

async fn sleeper(client: &Client, name: &str) -> Started {
    let script = "trap 'exit 42' USR1; sleep 1000 & wait";
    client.run("busybox:1.36").name(name).command(["sh", "-c", script]).await.unwrap()
}

async fn follows(mut runtime: Daemon, streams: bool) {
    let client = Client::connect(runtime.socket()).await.unwrap();
    let survivor = sleeper(&client, "survivor").await;

    // With a stream, no periodic relist comes in time to do the stream's work.
    let pleg = Pleg::builder(client.clone()).streaming_relist_period(Duration::from_secs(600));
    let pleg = pleg.spawn();
    let journal = Journal::follow(&pleg);
    let (socket, watch) = (runtime.socket(), program("examples/watch"));
    let watch = watch.display();
    sh(&format!("CONTAINER_RUNTIME_ENDPOINT={socket} {watch} >/run/lab/watch.log 2>&1 &")).await;

    let (killed, unseen) = tokio::join!(sleeper(&client, "killed"), sleeper(&client, "unseen"));
    for pod in [&survivor, &killed, &unseen] {
        journal.expect(&pod.sandbox_id, &["started"]).await;
        journal.expect(&pod.container_id, &["started"]).await;
    }
    eventually("the mode", async || pleg.health().streaming == streams).await;
    let pid = client.container_pid(&killed.container_id).await.unwrap();
    sh(&format!("kill -KILL {pid}")).await;
    journal.expect(&killed.container_id, &["started", "died 137"]).await;

    // A death while the runtime is down is reported once it is back.
    let pid = client.container_pid(&unseen.container_id).await.unwrap();
    runtime.kill().await;
    eventually("the outage", async || !pleg.health().is_healthy()).await;
    sh(&format!("kill -USR1 {pid}")).await;
    eventually("the exit", async || !std::fs::exists(format!("/proc/{pid}")).unwrap()).await;
    assert_eq!(pleg.cache().snapshot().len(), 3);
    runtime.start_again().await;
    // containerd 2 can lose the code across its own restart, and then says 255.
    let code = client.wait_for_exit(&unseen.container_id).await.unwrap().exit_code.unwrap();
    assert!(code == 42 || (streams && code == 255), "{code}");
    let died = format!("died {code}");
    journal.expect(&unseen.container_id, &["started", &died]).await;
    eventually("recovery", async || {
        let health = pleg.health();
        health.is_healthy() && health.stale.is_empty() && health.streaming == streams
    })
    .await;

    // The exit code and the address outlive the pod.
    let pods = pleg.cache().snapshot();
    let pod = pods.iter().find(|pod| pod.pod.name == "killed").unwrap();
    assert_eq!(pod.ips.len(), 1);
    client.stop_sandbox(&killed.sandbox_id).await.unwrap();
    client.remove_sandbox(&killed.sandbox_id).await.unwrap();
    let gone = pleg.cache().fresh(pod.uid()).await.unwrap();
    assert!(gone.is_absent());
    assert_eq!(
        (gone.last_known("killed").unwrap().exit().unwrap().code, &gone.ips),
        (137, &pod.ips)
    );
    journal.expect(&killed.container_id, &["started", "died 137", "removed 137"]).await;
    journal.expect(&killed.sandbox_id, &["started", "died", "removed"]).await;

    if streams {
        let job = client.run("busybox:1.36").command(["sh", "-c", "exit 7"]).await.unwrap();
        client.wait_for_exit(&job.container_id).await.unwrap();
        client.remove_container(&job.container_id).await.unwrap();
        eventually("the short life", async || {
            journal.of(&job.container_id).ends_with(&["died 7".into(), "removed 7".into()])
        })
        .await;
    }

    let death = format!("died container {} pod=default/unseen", unseen.container_id);
    eventually("watch's line", async || {
        let output = std::fs::read_to_string("/run/lab/watch.log").unwrap();
        let lines: Vec<_> = output.lines().filter(|line| line.starts_with(&death)).collect();
        matches!(lines[..], [line] if line.contains(&format!("name=unseen exit={code} reason=")))
    })
    .await;
    assert_eq!(journal.of(&survivor.container_id), ["started"]);
    assert_eq!(journal.of(&survivor.sandbox_id), ["started"]);
    assert_eq!(journal.of(&unseen.container_id), ["started", &died]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_1_6_is_polled() {
    follows(Daemon::containerd(Containerd::V1_6).await, false).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_2_is_streamed() {
    follows(Daemon::containerd(Containerd::V2).await, true).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn crio_is_polled_by_default() {
    let Some(crio) = Daemon::crio(&[]).await else { return };
    follows(crio, false).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn crio_is_streamed_with_pod_events() {
    let Some(crio) = Daemon::crio(&["--enable-pod-events"]).await else { return };
    follows(crio, true).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn cri_dockerd_is_polled() {
    let Some(cri_dockerd) = Daemon::cri_dockerd().await else { return };
    follows(cri_dockerd, false).await;
}
