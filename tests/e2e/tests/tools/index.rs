//! The process index against the kernel's own `/proc` and cgroups.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use cri_e2e::eventually;
use cri_node::{Owner, ProcessIndex};
use pleg::Pleg;

use crate::{Node, container};

fn name(owner: Option<Arc<Owner>>) -> String {
    let Some(owner) = owner else { return "-".into() };
    format!("{}/{}", owner.pod.name, owner.container.as_ref().map_or("", |it| it.name()))
}

fn network(pid: u32) -> u64 {
    fs::metadata(format!("/proc/{pid}/ns/net")).unwrap().ino()
}

/// The path and the id of a process's v2 cgroup.
fn cgroup(pid: u32) -> (String, u64) {
    let cgroups = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let path = cgroups.lines().find_map(|line| line.strip_prefix("0::")).unwrap();
    let hybrid = Path::new("/sys/fs/cgroup/unified").exists();
    let mount = if hybrid { "/sys/fs/cgroup/unified" } else { "/sys/fs/cgroup" };
    (path.into(), fs::metadata(format!("{mount}{path}")).unwrap().ino())
}

pub async fn knows_each_process(node: &Node) {
    let early = node.pod("early").await;
    let first = node.start(&early, container("app", 0, "sleep 1000; true")).await;
    let index = ProcessIndex::start(&node.cri, &Pleg::spawn(node.cri.clone())).await.unwrap();
    let pid = node.cri.container_pid(&first).await.unwrap();
    let (path, id) = cgroup(pid);
    let found = [index.by_pid(pid), index.by_cgroup_path(&path), index.by_cgroup_id(id)];
    assert_eq!(found.map(name), ["early/app"; 3]);
    let early_network = network(pid);
    assert_eq!(name(index.by_network_namespace(early_network)), "early/");
    let children = format!("/proc/{pid}/task/{pid}/children");
    let child =
        eventually("its child", async || fs::read_to_string(&children).unwrap().trim().parse());
    assert_eq!(name(index.by_pid(child.await)), "early/app");
    assert_eq!(name(index.by_pid(node.runtime.pid())), "-");

    let late = node.cri.run(crate::IMAGE).name("late").host_network().command(["sleep", "1000"]);
    let late = late.await.unwrap();
    let late_pid = node.cri.container_pid(&late.container_id).await.unwrap();
    eventually("the index", async || name(index.by_cgroup_id(cgroup(late_pid).1)) == "late/late")
        .await;
    assert_eq!(name(index.by_network_namespace(network(late_pid))), "-");

    let then = SystemTime::now();
    for sandbox in [&early.0, &late.sandbox_id] {
        node.cri.stop_sandbox(sandbox).await.unwrap();
        node.cri.remove_sandbox(sandbox).await.unwrap();
    }
    eventually("the end", async || index.by_network_namespace(early_network).is_none()).await;
    eventually("the exit", async || name(index.by_pid_at(pid, then)) == "early/app").await;
    assert_eq!([index.by_cgroup_id(id), index.by_pid(pid)].map(name), ["early/app", "-"]);
    assert_eq!(name(index.by_network_namespace_at(early_network, then)), "early/");

    // The lab's PID namespace is our own, so its next PID can be chosen. Another process may be quicker.
    let mut heir = eventually("the PID to be reused", async || {
        fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
        let heir =
            tokio::process::Command::new("sleep").arg("1000").kill_on_drop(true).spawn().unwrap();
        (heir.id() == Some(pid)).then_some(heir)
    })
    .await;
    let found =
        [index.by_pid(pid), index.by_pid_at(pid, SystemTime::now()), index.by_pid_at(pid, then)];
    assert_eq!(found.map(name), ["-", "-", "early/app"]);
    heir.kill().await.unwrap();
}
