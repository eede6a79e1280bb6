//! Whole agents with persistent volumes, on the fake runtime, a faulty CSI driver and a paused
//! clock.

mod cluster;
mod driver;
mod takeover;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cri_api::PodUid;
use cri_client::Client;
use cri_server_kit::fake::FakeRuntime;
use k8s_openapi::api::core::v1::Pod;
use syncloop_core::{Feed, Update};
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::cluster::{Cluster, DRIVER};
use self::driver::FaultyDriver;
use super::PersistentVolumes;
use super::csi::api::Mode;
use super::csi::drivers::Drivers;
use crate::plugin_watcher::PluginHandler;
use crate::spec::PodExt;
use crate::{DesiredPod, PodRuntime, Pods, StateDir, Stopped};

const SOCKET: &str = "driver.sock";

/// What outlives an agent.
struct Machine {
    state: StateDir,
    runtime: FakeRuntime,
    driver: FaultyDriver,
    cluster: Arc<Cluster>,
    wanted: BTreeMap<String, DesiredPod>,
    _dir: tempfile::TempDir,
}

struct Agent {
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
    drivers: Arc<Drivers>,
    tasks: CancellationToken,
    run: JoinHandle<Stopped>,
}

impl Machine {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            state: StateDir::open(dir.path()).unwrap(),
            runtime: FakeRuntime::new(),
            driver: FaultyDriver::default(),
            cluster: Arc::default(),
            wanted: BTreeMap::new(),
            _dir: dir,
        }
    }

    async fn start(&self) -> Agent {
        let plugin = PersistentVolumes::new().with_csi();
        let drivers = plugin.csi.as_ref().unwrap().drivers.clone();
        let tasks = plugin.csi.as_ref().unwrap().dropped.clone();
        let builder = PodRuntime::builder(self.runtime.clone(), self.state.clone());
        let builder = builder.host(|host| host.logs = self.state.path().join("logs"));
        let mut runtime = builder.volume(plugin).build().await.unwrap();
        let feed = runtime.sync_loop.feed("test");
        let pods = runtime.pods().clone();
        self.cluster.state().agent = Some(pods.clone());
        let run = tokio::spawn(runtime.run(std::future::pending::<()>()));
        let agent = Agent { pods, feed, drivers, tasks, run };
        self.send(&agent);
        self.register(&agent).await;
        agent
    }

    async fn register(&self, agent: &Agent) {
        agent.drivers.add(DRIVER, Path::new(SOCKET), self.driver.channel()).await.unwrap();
    }

    fn send(&self, agent: &Agent) {
        agent.feed.send(Update::set(self.wanted.values().map(|pod| (pod.uid(), pod.clone()))));
    }

    fn want(&mut self, name: &str, source: &str) {
        let pod = format!(
            "{{metadata: {{name: {name}, uid: {name}, creationTimestamp: '2026-01-01T00:00:00Z'}},
              spec: {{volumes: [{{name: v, {source}}}],
                containers: [{{name: c, image: 'i:1', volumeMounts: [{{name: v, mountPath: /v}}]}}]}}}}"
        );
        let pod = DesiredPod::new(serde_saphyr::from_str::<Pod>(&pod).unwrap());
        self.wanted.insert(
            name.into(),
            pod.with_objects(self.cluster.clone()).with_sink(self.cluster.clone()),
        );
    }

    async fn add(&mut self, agent: &Agent, name: &str, source: &str) {
        self.want(name, source);
        self.send(agent);
        seconds(5).await;
    }

    async fn remove(&mut self, agent: &Agent, name: &str) {
        self.wanted.remove(name);
        self.send(agent);
        seconds(5).await;
    }

    /// The pods that have a running container.
    async fn running(&self) -> Vec<String> {
        let client = Client::from_service(self.runtime.clone());
        let containers = client.containers().running().await.unwrap();
        let mut uids: Vec<_> =
            containers.iter().map(|it| it.labels["io.kubernetes.pod.uid"].clone()).collect();
        uids.sort();
        uids
    }

    fn calls(&self) -> Vec<String> {
        std::mem::take(&mut self.driver.state().log)
    }

    fn events(&self, pod: &str) -> String {
        let mut events = self.cluster.state().events.clone();
        events.retain(|event| event.starts_with(&format!("{pod} ")));
        events.join("\n")
    }

    /// What must hold at every moment.
    async fn check(&self, agent: &Agent, seed: u64) {
        let running = self.running().await;
        let in_use = agent.pods.node_status().volumes_in_use;
        let driver = self.driver.state();
        assert_eq!(driver.violations, [""; 0], "seed {seed}");
        for uid in running {
            let has_volume = driver.published.keys().any(|path| path.contains(&format!("/{uid}/")));
            assert!(has_volume, "seed {seed}: {uid} runs without its volume");
        }
        for id in driver.staged.keys() {
            let name = format!("kubernetes.io/csi/{DRIVER}^{id}");
            assert!(in_use.contains(&name), "seed {seed}: {id} could be detached while staged");
        }
    }

    fn assert_clean(&self, agent: &Agent) {
        let driver = self.driver.state();
        assert_eq!((driver.staged.len(), driver.published.len()), (0, 0));
        assert_eq!(agent.pods.node_status().volumes_in_use, [""; 0]);
        for directory in ["pods", "csi", &format!("plugins/kubernetes.io/csi/{DRIVER}")] {
            let left = std::fs::read_dir(self.state.path().join(directory)).into_iter().flatten();
            assert_eq!(format!("{:?}", Vec::from_iter(left)), "[]");
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let history = &self.driver.state().history;
            history.iter().for_each(|(at, what)| println!("{:?} {what}", *at - history[0].0));
        }
    }
}

impl Agent {
    async fn kill(self) {
        self.tasks.cancel();
        self.run.abort();
        let _ = self.run.await;
        // The clock moves only once the file work that was under way has ended.
        sleep(Duration::from_millis(1)).await;
    }

    fn holds(&self, name: &str) -> bool {
        self.pods.list().iter().any(|(pod, _)| pod.name() == name)
    }
}

fn claim(name: &str) -> String {
    format!("persistentVolumeClaim: {{claimName: {name}}}")
}

async fn seconds(count: u64) {
    sleep(Duration::from_secs(count)).await;
}

#[tokio::test(start_paused = true)]
async fn nothing_is_lost_or_left_through_faults_kills_and_reboots() {
    for seed in 0..std::env::var("VOLUME_SEEDS").map_or(8, |count| count.parse().unwrap()) {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut machine = Machine::new();
        machine.driver.state().dice = Some(dice.fork());
        let mut agent = machine.start().await;
        for step in 0..60 {
            let action = dice.u32(..20);
            match action {
                0..6 => {
                    machine.want(&format!("pod-{step}"), &claim(["a", "b", "c"][dice.usize(..3)]))
                }
                6..11 | 17 => {
                    let victim = dice.choice(machine.wanted.keys()).cloned();
                    machine.wanted.remove(&victim.unwrap_or_default());
                }
                11 => agent.drivers.deregister(Path::new(SOCKET)),
                12 | 13 => machine.register(&agent).await,
                _ => {}
            }
            machine
                .driver
                .note(format!("seed {seed}, action {action}: {:?}", machine.wanted.keys()));
            if action >= 16 {
                agent.kill().await;
                if action == 19 {
                    machine.runtime = FakeRuntime::new();
                    let mut driver = machine.driver.state();
                    driver.boot += 1;
                    driver.pending.clear();
                    driver.staged.clear();
                    driver.published.clear();
                }
                agent = machine.start().await;
            }
            machine.send(&agent);
            let longest = if dice.bool() { 500 } else { 4000 };
            sleep(Duration::from_millis(dice.u64(..longest))).await;
            machine.check(&agent, seed).await;
        }

        machine.driver.state().dice = None;
        machine.register(&agent).await;
        seconds(240).await;
        machine.check(&agent, seed).await;
        assert_eq!(
            machine.running().await,
            Vec::from_iter(machine.wanted.keys().cloned()),
            "seed {seed}"
        );
        let published = Vec::from_iter(machine.driver.state().published.keys().cloned());
        assert_eq!(published.len(), machine.wanted.len(), "seed {seed}: {published:?}");
        machine.wanted.clear();
        machine.send(&agent);
        seconds(30).await;
        machine.assert_clean(&agent);
        agent.kill().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_shared_volume_is_staged_once_grows_online_and_is_unstaged_last() {
    let mut machine = Machine::new();
    let agent = machine.start().await;
    machine.cluster.state().is_detached = true;
    machine.add(&agent, "one", &claim("a")).await;
    machine.add(&agent, "two", "persistentVolumeClaim: {claimName: a, readOnly: true}").await;
    assert_eq!(agent.pods.node_status().volumes_in_use, ["kubernetes.io/csi/faulty.example^a"]);
    assert_eq!(machine.calls(), [""; 0]);
    machine.cluster.state().is_detached = false;
    seconds(5).await;
    assert_eq!(machine.calls(), ["Stage a", "Publish a", "Publish a"]);

    let stage = machine.driver.state().staged["a"].clone();
    // The SHA-256 of "a", as in the kubelet's path.
    let hash = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb";
    assert!(stage.staging_target_path.ends_with(&format!("/csi/{DRIVER}/{hash}/globalmount")));
    assert_eq!([&stage.secrets["password"], &stage.publish_context["lun"]], ["hunter2", "3"]);
    let published = Vec::from_iter(machine.driver.state().published.values().cloned());
    assert_eq!([published[0].readonly, published[1].readonly], [false, true]);
    assert!(published[0].target_path.ends_with("/pods/one/volumes/kubernetes.io~csi/a/mount"));
    let told =
        |key: &str| published[0].volume_context[&format!("csi.storage.k8s.io/{key}")].clone();
    assert_eq!([told("pod.name"), told("ephemeral")], ["one", "false"]);
    let tokens = r#"{"vault":{"expirationTimestamp":"2030-01-01T00:00:00Z","token":"swordfish"}}"#;
    assert_eq!(told("serviceAccount.tokens"), tokens);
    let used = published[0].volume_capability.clone().unwrap();
    assert_eq!(used.access_mode.unwrap().mode(), Mode::SingleNodeMultiWriter);
    assert_eq!(used.mount.unwrap().mount_flags, ["noatime"]);

    machine.cluster.state().has_grown = true;
    seconds(70).await;
    assert_eq!(machine.calls(), ["Expand a 2048"]);
    let status = machine.cluster.state().updated_claims["a"].status.clone().unwrap();
    assert_eq!(status.capacity.unwrap()["storage"].0, "2Ki");
    assert!(status.allocated_resource_statuses.unwrap().is_empty());

    machine.remove(&agent, "one").await;
    assert_eq!(machine.calls(), ["Unpublish a"]);
    machine.remove(&agent, "two").await;
    assert_eq!(machine.calls(), ["Unpublish a", "Unstage a"]);
    machine.assert_clean(&agent);
}

#[tokio::test(start_paused = true)]
async fn a_hung_driver_keeps_only_a_pod_that_has_used_its_volume() {
    let mut machine = Machine::new();
    let agent = machine.start().await;
    for hung in ["Stage a", "Publish a"] {
        machine.driver.state().hung = Some(hung);
        machine.add(&agent, "stuck", &claim("a")).await;
        machine.add(&agent, "other", &claim("b")).await;
        assert_eq!(machine.running().await, ["other"]);
        machine.remove(&agent, "stuck").await;
        machine.remove(&agent, "other").await;
        assert!(!agent.holds("stuck") && !agent.holds("other"));
        machine.driver.state().hung = None;
        seconds(5).await;
        machine.assert_clean(&agent);
    }

    machine.add(&agent, "writer", &claim("a")).await;
    machine.driver.state().hung = Some("Expand");
    machine.cluster.state().has_grown = true;
    seconds(35).await;
    machine.remove(&agent, "writer").await;
    assert!(!agent.holds("writer"));
    machine.cluster.state().has_grown = false;

    machine.add(&agent, "writer", &claim("b")).await;
    machine.driver.state().hung = Some("Unpublish");
    machine.remove(&agent, "writer").await;
    seconds(300).await;
    assert!(agent.holds("writer") && machine.running().await.is_empty());
    machine.driver.state().hung = None;
    seconds(40).await;
    assert!(!agent.holds("writer"));
    machine.assert_clean(&agent);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_cannot_have_its_volume_waits_and_is_told_why() {
    let mut machine = Machine::new();
    let agent = machine.start().await;
    machine.add(&agent, "first", &claim("solo")).await;
    machine.driver.state().tattles = true;
    let cases = [
        ("second", claim("solo"), "ReadWriteOncePod"),
        ("unbound", claim("unbound"), "not bound yet"),
        ("stolen", claim("stolen"), "is not bound to it"),
        ("raw", claim("raw"), "belongs in volumeDevices"),
        ("foreign", claim("foreign"), "absent.example is not registered"),
        ("generic", "ephemeral: {}".into(), r#"claim "generic-v": it was not made for this pod"#),
        ("inline", format!("csi: {{driver: {DRIVER}}}"), "Ephemeral in volumeLifecycleModes"),
        ("escape", "csi: {driver: ../x}".into(), "not the name of a CSI driver"),
        (
            "cloud",
            "gcePersistentDisk: {pdName: d}".into(),
            "pd.csi.storage.gke.io is not registered",
        ),
        ("ceph", "rbd: {image: i, monitors: [m]}".into(), "rbd.csi.ceph.com"),
        ("git", "gitRepo: {repository: r}".into(), "init container"),
        ("tattled", claim("a"), r#"{"password": "***"}"#),
    ];
    for (name, source, why) in &cases {
        machine.add(&agent, name, source).await;
        let events = machine.events(name);
        assert!(events.contains("FailedMount") && events.contains(why), "{name}: {events}");
        assert!(!events.contains("hunter2") && !events.contains("swordfish"), "{events}");
    }
    machine.driver.state().tattles = false;
    machine.remove(&agent, "first").await;
    seconds(30).await;
    assert_eq!(machine.running().await, ["second", "tattled"]);

    machine.calls();
    machine.cluster.state().republishes = true;
    seconds(35).await;
    assert!(machine.calls().contains(&"Publish solo".into()));
}

#[tokio::test(start_paused = true)]
async fn an_in_tree_volume_goes_to_its_driver_once_that_has_registered() {
    let mut machine = Machine::new();
    let agent = machine.start().await;
    machine.add(&agent, "old", "awsElasticBlockStore: {volumeID: 'aws://zone/vol-1'}").await;
    assert_eq!(machine.running().await, [""; 0]);
    let channel = machine.driver.channel();
    agent.drivers.add("ebs.csi.aws.com", Path::new("ebs.sock"), channel).await.unwrap();
    seconds(20).await;
    assert_eq!(machine.running().await, ["old"]);
    assert_eq!(
        agent.pods.node_status().volumes_in_use,
        ["kubernetes.io/csi/ebs.csi.aws.com^vol-1"]
    );
    machine.remove(&agent, "old").await;
    assert_eq!(
        machine.calls(),
        ["Stage vol-1", "Publish vol-1", "Unpublish vol-1", "Unstage vol-1"]
    );
    machine.assert_clean(&agent);
}

#[tokio::test(start_paused = true)]
async fn a_driver_that_does_not_stage_hears_nothing_of_staging() {
    let mut machine = Machine::new();
    machine.driver.state().skips_staging = true;
    let agent = machine.start().await;
    machine.add(&agent, "one", &claim("a")).await;
    agent.kill().await;
    machine.wanted.clear();
    let agent = machine.start().await;
    seconds(30).await;
    assert_eq!(machine.calls(), ["Publish a", "Unpublish a"]);
    machine.check(&agent, 0).await;
    machine.assert_clean(&agent);
}
