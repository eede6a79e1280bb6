//! The node's own disks, with the cluster's real controllers making and binding the claims.

use cri_e2e::{Daemon, apply, bind_claim, sh};
use serde_json::json;

use crate::{
    assert_no_pod_is_left, claim, free_with_the_lab, has_loop_devices, local, output, pod,
    start_node, until,
};

const REDIS: &str = "kubectl exec redis-0 -- redis-cli";

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_stateful_set_keeps_its_rows() {
    let mut agent = start_node().await;
    sh("mkdir /var/lib/lab/{redis,scratch,options}
        lab controllers statefulset,persistentvolume-binder,ephemeral-volume")
    .await;
    apply(include_str!("database.yaml")).await;
    tokio::join!(rows_are_kept(&mut agent), other_kinds());
    sh("kubectl delete statefulset redis; kubectl delete pods --all --timeout 60s").await;
    assert_no_pod_is_left().await;
    sh("grep -rq row-500 /var/lib/lab/redis").await;
    assert_eq!(sh("cat /var/lib/lab/scratch/word /var/lib/lab/options/word").await, "fig\npear");
}

async fn rows_are_kept(agent: &mut Daemon) {
    let uid = async || sh("kubectl get pod redis-0 -o 'jsonpath={.metadata.uid}'").await;
    let all_rows = async |count: &str| until(&format!("{REDIS} dbsize"), count).await;
    all_rows("0").await;
    sh("seq 500 | sed 's/.*/set row-& &/' | kubectl exec -i redis-0 -- redis-cli").await;

    let first = uid().await;
    sh("kubectl delete pod redis-0 --timeout 60s").await;
    all_rows("500").await;
    assert_ne!(uid().await, first);

    let run = format!("{REDIS} info server | grep run_id");
    let before = sh(&run).await;
    agent.crash_and_restart().await;
    until(&run, &before).await;
    sh(&format!("{REDIS} set after-kill 1")).await;

    sh("kubectl set env statefulset/redis RELEASE=2").await;
    until("kubectl exec redis-0 -- sh -c 'echo $RELEASE'", "2").await;
    all_rows("501").await;
    assert_eq!(sh(&format!("{REDIS} get row-377")).await, "377");
}

async fn other_kinds() {
    let size = json!({"requests": {"storage": "1Mi"}});
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "scratch", "resources": size});
    let generic = json!({"ephemeral": {"volumeClaimTemplate": {"spec": spec}}});
    let mut options = local("/var/lib/lab/options", "lab-node");
    options["mountOptions"] = json!(["noexec"]);
    bind_claim("options", options).await;
    output(&pod("kinds", &[generic, claim("options")], "echo fig >/0/word; echo pear >/1/word"))
        .await;
    sh("grep 'local-volume/options .*noexec' /proc/mounts").await;

    bind_claim("elsewhere", local("/var/lib/lab/redis", "another-node")).await;
    for (name, source, why) in [
        ("elsewhere", claim("elsewhere"), "excludes this node"),
        ("share", json!({"nfs": {"server": "127.0.0.1", "path": "/absent"}}), "mount failed"),
        ("flex", json!({"flexVolume": {"driver": "a/b"}}), "use a claim on a csi volume"),
    ] {
        apply(&pod(name, &[source], "true").to_string()).await;
        let events = format!("kubectl get events --field-selector involvedObject.name={name}");
        until(&format!("{events} | grep -o '{why}' | uniq"), why).await;
    }

    if has_loop_devices().await {
        let device = sh("cd /var/lib/lab; truncate -s 16M disk; losetup -f --show disk").await;
        free_with_the_lab(&device).await;
        bind_claim("blank", local(&device, "lab-node")).await;
        output(&pod("formats", &[claim("blank")], "echo plum >/0/word")).await;
        sh("kubectl delete pod formats --timeout 60s").await;
        assert_eq!(output(&pod("reads", &[claim("blank")], "cat /0/word")).await, "plum");
    }
}
