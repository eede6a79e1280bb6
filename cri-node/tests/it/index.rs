//! The kernel cannot be made to reuse a PID or an inode on cue, so these tests write `/proc`
//! themselves. The end-to-end tests use the real one.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use cri_client::cri_api::rpc::{Request, Response, Rpc};
use cri_client::cri_api::{Context, ImageService, RuntimeService, async_trait};
use cri_client::{Builder, Client, ContainerId, Error, Result};
use cri_node::{Owner, ProcessIndex};
use cri_server_kit::fake::{FakeRuntime, Fault};
use pleg::Pleg;

use crate::pass;

/// The fake, with a PID in the verbose status of each container that a test has named.
#[derive(Clone, Default)]
struct WithPids {
    fake: FakeRuntime,
    pids: Arc<Mutex<HashMap<String, u32>>>,
}

#[async_trait]
impl RuntimeService for WithPids {
    async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        let mut response = request.call(&self.fake, cx).await?;
        if let Response::ContainerStatus(reply) = &mut response
            && let Some(pid) = self.pids.lock().unwrap().get(&reply.status().id)
        {
            reply.info = [("pid".into(), pid.to_string())].into();
        }
        Ok(response)
    }
}

#[async_trait]
impl ImageService for WithPids {}

struct Node {
    runtime: WithPids,
    root: tempfile::TempDir,
    cri: Client,
}

impl Node {
    fn new() -> Self {
        let runtime = WithPids::default();
        let root = tempfile::tempdir().unwrap();
        let cri =
            Builder::from_service(runtime.clone()).host_root(root.path()).connect_lazy().unwrap();
        let node = Self { runtime, root, cri };
        fs::write(node.directory("sys/fs/cgroup").join("cgroup.controllers"), "").unwrap();
        node.spawn(1, 0, "/init.scope", "host", Duration::ZERO);
        node
    }

    fn directory(&self, path: &str) -> PathBuf {
        let path = self.root.path().join(path);
        fs::create_dir_all(&path).unwrap();
        path
    }

    fn cgroup_id(&self, cgroup: &str) -> u64 {
        self.directory(&format!("sys/fs/cgroup{cgroup}")).metadata().unwrap().ino()
    }

    fn network(&self, name: &str) -> u64 {
        self.directory(&format!("networks/{name}")).metadata().unwrap().ino()
    }

    /// Makes a process that starts `later` than now, in place of any that had its PID.
    fn spawn(&self, pid: u32, parent: u32, cgroup: &str, network: &str, later: Duration) {
        let uptime = fs::read_to_string("/proc/uptime").unwrap();
        let seconds: f64 = uptime.split(' ').next().unwrap().parse().unwrap();
        let start = ((seconds + later.as_secs_f64()) * 100.0) as u64;
        self.end(pid);
        self.cgroup_id(cgroup);
        let process = self.directory(&format!("proc/{pid}"));
        let stat = format!("{pid} (a) S 9 (b) S {parent} {}{start} 0", "0 ".repeat(17));
        fs::write(process.join("stat"), stat).unwrap();
        fs::write(process.join("cgroup"), format!("1:cpu:/\n0::{cgroup}\n")).unwrap();
        let link = self.directory(&format!("proc/{pid}/ns")).join("net");
        std::os::unix::fs::symlink(self.directory(&format!("networks/{network}")), link).unwrap();
    }

    fn end(&self, pid: u32) {
        fs::remove_dir_all(self.directory(&format!("proc/{pid}"))).unwrap();
    }

    /// Starts a pod with one container, whose cgroup is `cgroup` with the id in place of `ID`.
    async fn run(&self, pod: &str, pid: u32, cgroup: &str, network: &str) -> (ContainerId, String) {
        let fake = &self.runtime.fake;
        // No other task runs between the start and the two lines after it.
        let id = fake.add_container(&fake.add_pod(pod).await, "app").await;
        self.runtime.pids.lock().unwrap().insert(id.to_string(), pid);
        let cgroup = cgroup.replace("ID", &id);
        self.spawn(pid, 1, &cgroup, network, Duration::ZERO);
        (id, cgroup)
    }

    async fn remove(&self, id: &ContainerId, pid: u32) {
        self.runtime.fake.exit(id, 0).await;
        self.end(pid);
        pass(1).await;
        let sandbox = &self.cri.containers().id(id).await.unwrap()[0].sandbox_id;
        self.cri.remove_sandbox(sandbox).await.unwrap();
        pass(1).await;
    }

    /// Without the event stream, the index hears of a container only once a test lets time pass.
    async fn index(&self) -> ProcessIndex {
        let pleg = Pleg::builder(self.cri.clone()).event_stream(false);
        let pleg = pleg.relist_period(Duration::from_millis(300)).spawn();
        ProcessIndex::builder(&self.cri, &pleg)
            .retention(Duration::from_secs(30))
            .start()
            .await
            .unwrap()
    }
}

fn pod(owner: Option<Arc<Owner>>) -> String {
    owner.map_or("-".into(), |owner| owner.pod.name.clone())
}

#[tokio::test(start_paused = true)]
async fn each_key_finds_its_pod_with_no_call() {
    let node = Node::new();
    let (web, web_cgroup) = node.run("web", 10, "/kubepods/pod1/ID", "web").await;
    let index = node.index().await;
    let (_, db_cgroup) = node.run("db", 20, "/kubepods.slice/crio-ID.scope", "host").await;
    let nested = format!("{db_cgroup}/{web}");
    node.spawn(21, 20, &nested, "host", Duration::ZERO);
    let impostor = format!("/user.slice/{web}");
    node.spawn(30, 1, &impostor, "host", Duration::ZERO);
    pass(1).await;

    node.runtime.fake.clear_calls();
    assert_eq!(
        [10, 20, 21, 30, 1, 99].map(|pid| pod(index.by_pid(pid))),
        ["web", "db", "db", "-", "-", "-"]
    );
    let cgroups = [&web_cgroup, &db_cgroup, &nested, &impostor, "/kubepods"];
    assert_eq!(cgroups.map(|it| pod(index.by_cgroup_path(it))), ["web", "db", "db", "-", "-"]);
    assert_eq!(
        cgroups.map(|it| pod(index.by_cgroup_id(node.cgroup_id(it)))),
        ["web", "db", "db", "-", "-"]
    );
    assert_eq!(pod(index.by_cgroup_path(&format!("/sys/fs/cgroup{web_cgroup}"))), "web");
    assert_eq!(
        ["web", "host"].map(|it| pod(index.by_network_namespace(node.network(it)))),
        ["web", "-"]
    );
    assert_eq!(index.by_pid(10).unwrap().container.as_ref().unwrap().id, web);
    assert!(node.runtime.fake.calls().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_reused_pid_or_namespace_never_gives_the_old_pod() {
    let node = Node::new();
    let (old, cgroup) = node.run("old", 10, "/kubepods/ID", "shared").await;
    let index = node.index().await;
    let cgroup_id = node.cgroup_id(&cgroup);
    let network = node.network("shared");
    let then = SystemTime::now();
    node.remove(&old, 10).await;
    let later = SystemTime::now() + Duration::from_secs(2);
    assert_eq!(pod(index.by_pid(10)), "-");
    assert_eq!([then, later].map(|time| pod(index.by_pid_at(10, time))), ["old", "-"]);
    assert_eq!(pod(index.by_network_namespace(network)), "-");

    let (_, new_cgroup) = node.run("new", 11, "/kubepods/ID", "shared").await;
    node.spawn(10, 11, &new_cgroup, "shared", Duration::from_secs(1));
    pass(1).await;
    assert_eq!(pod(index.by_pid(10)), "new");
    assert_eq!([then, later].map(|time| pod(index.by_pid_at(10, time))), ["old", "new"]);
    assert_eq!(
        [then, later].map(|time| pod(index.by_network_namespace_at(network, time))),
        ["old", "new"]
    );
    assert_eq!(pod(index.by_cgroup_id(cgroup_id)), "old");

    pass(40).await;
    assert_eq!([index.by_cgroup_id(cgroup_id), index.by_pid_at(10, then)].map(pod), ["-", "-"]);
    assert_eq!(pod(index.by_cgroup_id(node.cgroup_id(&new_cgroup))), "new");
}

#[tokio::test(start_paused = true)]
async fn without_cgroups_descent_counts_but_only_from_the_same_process() {
    let node = Node::new();
    node.run("web", 10, "/", "host").await;
    node.spawn(11, 10, "/", "host", Duration::ZERO);
    node.run("stale", 20, "/", "host").await;
    node.spawn(20, 1, "/", "host", Duration::from_secs(60));
    let index = node.index().await;
    assert_eq!([10, 11, 20, 1].map(|pid| pod(index.by_pid(pid))), ["web", "web", "-", "-"]);

    // Before the runtime has noticed the exit.
    node.spawn(10, 1, "/", "host", Duration::from_secs(1));
    assert_eq!([10, 11].map(|pid| pod(index.by_pid(pid))), ["-", "-"]);
}

#[tokio::test(start_paused = true)]
async fn a_container_whose_pid_could_not_be_had_is_asked_about_again() {
    let node = Node::new();
    let (_, cgroup) = node.run("web", 10, "/kubepods/ID", "web").await;
    let pleg = Pleg::spawn(node.cri.clone());
    pass(1).await;
    let outage =
        node.runtime.fake.inject(Fault::error(Rpc::ContainerStatus, Error::unavailable("down")));
    let index = ProcessIndex::start(&node.cri, &pleg).await.unwrap();
    let found = || [index.by_pid(10), index.by_cgroup_id(node.cgroup_id(&cgroup))].map(pod);
    assert_eq!(found(), ["web", "-"]);
    outage.clear();
    pass(6).await;
    assert_eq!(found(), ["web", "web"]);
}
