use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_client::{Client, ContainerId, Error, PodUid};
use cri_server_kit::fake::{FakeRuntime, Fault};
use downstream::{Job, MAX_FAILURES, controller};
use futures::stream;
use syncloop_core::{Cause, Feed, Handle, Update};
use tokio::time::{Instant, sleep};

use crate::program::{Program, ScriptShim};

/// A controller that runs on a fake runtime until it is dropped with the test's executor.
struct Rig {
    cri: Client,
    feed: Feed<PodUid, Job>,
    handle: Handle<PodUid, Job>,
}

impl Rig {
    fn start(fake: &FakeRuntime, keys: &[&str]) -> Self {
        let cri = Client::from_service(fake.clone());
        let job = Job { image: FakeRuntime::IMAGE.into(), command: vec!["work".into()] };
        let wanted = Update::set(keys.iter().map(|&key| (key.into(), job.clone())));
        let (mut sync_loop, jobs) = controller(cri.clone(), None, stream::iter([Update::set([])]));
        let (feed, handle) = (sync_loop.feed("test"), sync_loop.handle());
        feed.send(wanted);
        tokio::spawn(sync_loop.run(jobs, std::future::pending::<()>()));
        Self { cri, feed, handle }
    }

    /// What runs once the controller has had time to act, but not enough for a periodic resync.
    async fn settled(&self) -> Vec<ContainerId> {
        sleep(Duration::from_secs(15)).await;
        self.cri
            .containers()
            .running()
            .await
            .unwrap()
            .into_iter()
            .map(|container| container.id)
            .collect()
    }
}

#[tokio::test(start_paused = true)]
async fn retries_a_job_until_it_succeeds() {
    let fake = FakeRuntime::new();
    let fault =
        fake.inject(Fault::error(Rpc::RunPodSandbox, Error::unavailable("restarting")).times(1));
    let rig = Rig::start(&fake, &["backup"]);
    for code in [1, 0] {
        let running = rig.settled().await;
        assert_eq!(running.len(), 1, "{:?}", rig.handle.workers());
        fake.exit(&running[0], code).await;
    }
    assert!(rig.settled().await.is_empty());
    assert_eq!(rig.handle.worker(&"backup".into()).unwrap().cause(), Some(&Cause::Finished));
    assert_eq!((fault.hits(), fake.count(Rpc::StartContainer)), (1, 2));
    assert!(rig.cri.sandboxes().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn gives_a_deleted_job_its_grace_period() {
    let fake = FakeRuntime::new();
    let rig = Rig::start(&fake, &["backup"]);
    fake.ignore_signals(&rig.settled().await[0]);
    let began = Instant::now();
    rig.feed.send(Update::delete("backup".into(), Duration::from_secs(7)));
    rig.handle.finished(&"backup".into()).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 7);
    assert!(rig.cri.sandboxes().await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn adopts_wanted_pods_and_removes_only_its_own_orphans() {
    let fake = FakeRuntime::new();
    let stranger = fake.add_container(&fake.add_pod("web").await, "app").await;
    let cri = Client::from_service(fake.clone());
    let leftover =
        |uid| cri.run(FakeRuntime::IMAGE).namespace("jobs").name(uid).uid(uid).discard_output();
    let kept = leftover("kept").await.unwrap().container_id;
    leftover("orphan").await.unwrap();

    let running = Rig::start(&fake, &["kept"]).settled().await;
    assert!(
        running.len() == 2 && running.contains(&kept) && running.contains(&stranger),
        "{running:?}"
    );
}

#[tokio::test]
async fn runs_jobs_on_the_shim() {
    let shim = ScriptShim::start().await;
    let args = [&shim.endpoint, &shim.logs, "script:1", "say done", "say oops exit 2"];
    let mut jobs = Program::start(env!("CARGO_BIN_EXE_jobs"), &args);
    let mut lines = Vec::new();
    while let Some(line) = jobs.line().await {
        lines.push(line);
    }
    lines.sort();
    assert_eq!(lines[0], "job-0 exited with 0");
    assert_eq!(lines[1..], ["job-1 exited with 2"; MAX_FAILURES as usize]);
    assert!(jobs.child.wait().await.unwrap().success());
}
