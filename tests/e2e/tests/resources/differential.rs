//! The same pods and settings under the kubelet and then under the agent give the same cgroups.

use std::fs;
use std::path::Path;

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, NODE_NAME, apply, eventually, kubectl, sh};
use serde_json::{Value, json};

use crate::node::{CONFIG, SOCKET, add_pod, configure, get, pid_of, start_agent, until};

const SETTINGS: &str = "\
kubeReserved: {cpu: 100m, memory: 200Mi, pid: '500'}
systemReserved: {cpu: 150m, memory: 300Mi, ephemeral-storage: 1Gi}
evictionHard: {memory.available: 150Mi, nodefs.available: 1Mi}
podPidsLimit: 300
";
const CLASS: &str = "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: heavy},
    handler: runc, overhead: {podFixed: {cpu: 30m, memory: 20Mi}}}";
/// Those of both versions. The ones that this kernel has are compared.
const FILES: &str = "cpu.shares cpu.cfs_quota_us cpu.cfs_period_us cpu.weight cpu.max pids.max \
    memory.limit_in_bytes memory.memsw.limit_in_bytes memory.max memory.swap.max memory.oom.group";

#[tokio::test]
#[ignore = "needs the lab"]
async fn cgroups_have_the_values_that_the_kubelet_gives_them() {
    tokio::join!(Daemon::containerd(Containerd::V2), Daemon::apiserver());
    configure(SETTINGS);
    apply(&format!("---\n{CLASS}")).await;
    let kubelet = Daemon::kubelet(SOCKET, &["--config", CONFIG]).await;
    let expected = round(NODE_NAME).await;
    assert!(
        expected.iter().any(|line| line.contains("podUID") && line.contains("pids.max=300")),
        "{expected:#?}"
    );

    kubelet.kill().await;
    let client = Client::connect(SOCKET).await.unwrap();
    let sandboxes = client.sandboxes().await.unwrap();
    futures::future::try_join_all(sandboxes.iter().map(|it| client.remove_sandbox(&it.id)))
        .await
        .unwrap();
    // Or the agent would find the kubelet's values in place.
    sh("shopt -s nullglob; for tree in /sys/fs/cgroup/{,*/}kubepods; do
            [ ! -d $tree ] || find $tree -depth -type d -delete; done")
    .await;

    start_agent("ours").await;
    let actual = round("ours").await;
    let pairs = expected.iter().zip(&actual);
    let differences = Vec::from_iter(pairs.filter(|(theirs, ours)| theirs != ours));
    assert!(differences.is_empty(), "the kubelet's, then ours: {differences:#?}");
    println!("NOTE: {} lines are the same", expected.len());
}

fn pods() -> Vec<(&'static str, Value)> {
    let fixed = json!({"limits": {"cpu": "100m", "memory": "32Mi"}});
    let ranged = json!({"requests": {"cpu": "50m", "memory": "256Mi"}, "limits": {"cpu": "155m", "memory": "300Mi"}});
    let one = |resources: &Value| json!([{"name": "a", "resources": resources}]);
    vec![
        ("best-effort", json!({"containers": [{"name": "a"}]})),
        ("guaranteed", json!({"containers": one(&fixed)})),
        ("resized", json!({"containers": one(&ranged)})),
        (
            "half-limited",
            json!({"containers": [{"name": "a", "resources": ranged}, {"name": "b"}]}),
        ),
        ("overhead", json!({"runtimeClassName": "heavy", "containers": one(&ranged)})),
        (
            "staged",
            json!({"containers": one(&ranged), "initContainers": [
                {"name": "side", "restartPolicy": "Always", "resources": fixed},
                {"name": "init", "command": ["true"], "resources": {"limits": {"cpu": "300m", "memory": "40Mi"}}},
            ]}),
        ),
        (
            "pod-level",
            json!({
                "resources": {"requests": {"cpu": "200m", "memory": "400Mi"}, "limits": {"cpu": "400m", "memory": "500Mi"}},
                "containers": [{"name": "a", "resources": fixed}, {"name": "b"}],
            }),
        ),
    ]
}

/// One line for each cgroup.
async fn round(node: &str) -> Vec<String> {
    for (name, spec) in pods() {
        add_pod(node, &format!("{node}-{name}"), spec).await;
    }
    let mut lines = Vec::new();
    for (name, spec) in pods() {
        let sidecar = (name == "staged").then_some("side");
        let regular =
            spec["containers"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap());
        for container in regular.chain(sidecar) {
            lines.extend(describe(node, name, container).await);
        }
    }
    for class in ["/kubepods", "/kubepods/burstable", "/kubepods/besteffort"] {
        lines.push(format!("{class}: {}", settings(class)));
    }
    for resource in ["cpu", "memory", "ephemeral-storage", "hugepages-2Mi"] {
        let amount =
            get(&format!("node/{node}"), &format!("{{.status.allocatable.{resource}}}")).await;
        let plain = format!("numfmt --from=auto --invalid=ignore {amount}");
        lines.push(format!("allocatable {resource}: {}", sh(&plain).await));
    }

    // One resource up and the other down, and then the other way round.
    for (cpu, memory) in [("250m", "280Mi"), ("90m", "350Mi")] {
        let pod = format!("pod/{node}-resized");
        let limits = json!({"limits": {"cpu": cpu, "memory": memory}, "requests": {"cpu": "70m"}});
        let patch = json!({"spec": {"containers": [{"name": "a", "resources": limits}]}});
        kubectl(&["patch", &pod, "--subresource", "resize", "-p", &patch.to_string()]).await;
        let path = "{.status.containerStatuses[0].resources.limits.cpu} \
                    {.status.containerStatuses[0].resources.limits.memory} \
                    {.status.containerStatuses[0].restartCount}";
        until(&pod, path, &format!("{cpu} {memory} 0")).await;
        let limits_of = |line: &str| {
            line.split(' ')
                .filter(|it| {
                    it.contains("quota")
                        || it.contains("memory.limit")
                        || it.starts_with("cpu.max")
                        || it.starts_with("memory.max")
                })
                .collect::<String>()
        };
        lines.extend(
            eventually("the pod's cgroup to follow its only container", async || {
                let both = describe(node, "resized", "a").await;
                if limits_of(&both[0]) == limits_of(&both[1]) { Ok(both) } else { Err(both) }
            })
            .await,
        );
    }
    lines
}

/// The cgroup of a container, and that of its pod.
async fn describe(node: &str, pod: &str, container: &str) -> [String; 2] {
    let full_name = format!("{node}-{pod}");
    let pid = pid_of(&full_name, container).await;
    let memberships = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let own = memberships.lines().find_map(|line| Some(&line[line.find("/kubepods")?..])).unwrap();
    let parent = own.rsplit_once('/').unwrap().0;
    let score = fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap();
    let uid = get(&format!("pod/{full_name}"), "{.metadata.uid}").await;
    [
        format!("{pod}/{container}: oom={} {}", score.trim(), settings(own)),
        format!("{pod} at {}: {}", parent.replace(&uid, "UID"), settings(parent)),
    ]
}

fn settings(cgroup: &str) -> String {
    let is_unified = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let values = FILES.split(' ').filter_map(|file| {
        let tree = if is_unified { "" } else { file.split('.').next()? };
        let value = fs::read_to_string(format!("/sys/fs/cgroup/{tree}{cgroup}/{file}")).ok()?;
        Some(format!("{file}={}", value.trim().replace(' ', "/")))
    });
    Vec::from_iter(values).join(" ")
}
