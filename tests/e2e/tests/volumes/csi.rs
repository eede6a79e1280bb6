//! The real hostpath driver, with the agent and the driver killed at many steps.

use std::time::Duration;

use cri_e2e::{Daemon, HostPathDriver, NODE_NAME, apply, bind_claim, eventually, sh, try_sh};
use serde_json::json;

use crate::{
    ROOT, assert_no_pod_is_left, claim, free_with_the_lab, has_loop_devices, output, pod, printed,
    start_node, until, until_record,
};

const DRIVER: &str = HostPathDriver::NAME;
const IN_USE: &str = "kubectl get node lab-node -o 'jsonpath={.status.volumesInUse[*]}'";

const OBJECTS: &str = "---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {password: correct-horse}}
---
{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: hostpath.csi.k8s.io}, spec: {
  podInfoOnMount: true, fsGroupPolicy: File, tokenRequests: [{audience: vault}],
  volumeLifecycleModes: [Persistent, Ephemeral]}}";

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_real_drivers_volumes_outlast_kills() {
    if !HostPathDriver::is_installed() {
        return;
    }
    let mut agent = start_node().await;
    apply(OBJECTS).await;
    let driver = HostPathDriver::start().await;
    until("kubectl get csinode lab-node -o 'jsonpath={.spec.drivers[*].nodeID}'", "lab-id").await;
    until("kubectl get node -l topology.hostpath.csi/node=lab-id -o name", "node/lab-node").await;
    let id = driver.create_volume("disk", "mount").await;
    let secret = json!({"name": "key", "namespace": "default"});
    let source = json!({"driver": DRIVER, "volumeHandle": id, "nodePublishSecretRef": secret});
    bind_claim("disk", json!({"csi": source})).await;

    waits_for_the_attachment_and_shares(&driver, &id).await;
    reports_usage().await;
    expands_after_a_reboot(&mut agent).await;
    let driver = a_stopped_or_restarted_driver_is_borne(&mut agent, driver).await;
    kills_at_many_steps(&mut agent, &driver).await;
    let lines = sh(&format!("uniq {}/{id}/lines | xargs", HostPathDriver::DATA)).await;
    assert_eq!(lines, "first second 0 1 2 3 4");
    until(IN_USE, "").await;
    if has_loop_devices().await {
        maps_a_block_device(&driver).await;
    }
    assert_no_pod_is_left().await;
    assert!(!agent.log().contains("correct-horse"));
}

/// Does what the controller and the attacher would.
async fn attach(volume: &str, id: &str) {
    let hash = sh(&format!("printf %s {id}{DRIVER}{NODE_NAME} | sha256sum | cut -c -64")).await;
    apply(&format!(
        "{{apiVersion: storage.k8s.io/v1, kind: VolumeAttachment, metadata: {{name: csi-{hash}}},
          spec: {{attacher: {DRIVER}, nodeName: {NODE_NAME}, source: {{persistentVolumeName: {volume}}}}}}}"
    ))
    .await;
    let status = json!({"status": {"attached": true}});
    sh(&format!("kubectl patch volumeattachment csi-{hash} --subresource status -p '{status}'"))
        .await;
}

async fn waits_for_the_attachment_and_shares(driver: &HostPathDriver, id: &str) {
    apply(
        &pod("first", &[claim("disk")], "grep -sq first /0/lines || echo first >>/0/lines")
            .to_string(),
    )
    .await;
    until(IN_USE, &format!("kubernetes.io/csi/{DRIVER}^{id}")).await;
    assert_eq!(driver.record(), Some([1, 0, 0]));
    attach("disk", id).await;
    printed("first").await;
    let mut second = pod("second", &[claim("disk")], "echo second >>/0/lines; stat -c %g /0/lines");
    second["spec"]["securityContext"] = json!({"runAsUser": 1000, "fsGroup": 2000});
    assert_eq!(output(&second).await, "2000");
    assert_eq!(driver.record(), Some([1, 1, 2]));
    sh("kubectl delete pod second --timeout 60s").await;
    assert_eq!(driver.record(), Some([1, 1, 1]));
}

async fn reports_usage() {
    let get = "kubectl get --raw /api/v1/nodes/lab-node/proxy";
    let claims = r#".pods[].volume[]? | "\(.name) \(.pvcRef.name) \(.capacityBytes > 0)""#;
    until(&format!("{get}/stats/summary | jq -r '{claims}'"), "v0 disk true").await;
    let series =
        r#"kubelet_volume_stats_used_bytes{namespace="default",persistentvolumeclaim="disk"} "#;
    assert!(sh(&format!("{get}/metrics")).await.contains(series));
}

/// As after a reboot, the next agent finds the pod's processes and mounts gone.
async fn expands_after_a_reboot(agent: &mut Daemon) {
    agent.kill().await;
    sh(&format!(
        r#"kubectl patch pv disk -p '{{"spec": {{"capacity": {{"storage": "2Mi"}}}}}}'
        kubectl patch pvc disk --subresource status \
          -p '{{"status": {{"allocatedResourceStatuses": {{"storage": "NodeResizePending"}}}}}}'
        ctr -n k8s.io tasks ls -q | xargs -n 1 ctr -n k8s.io tasks kill -s KILL
        umount {ROOT}/pods/*/volumes/kubernetes.io~csi/disk/mount"#
    ))
    .await;
    agent.start_again().await;
    let size = "{.status.capacity.storage}{.status.allocatedResourceStatuses.storage}";
    until(&format!("kubectl get pvc disk -o 'jsonpath={size}'"), "2Mi").await;
    until("kubectl exec first -- cat /0/lines", "first\nsecond").await;
}

async fn a_stopped_or_restarted_driver_is_borne(
    agent: &mut Daemon,
    driver: HostPathDriver,
) -> HostPathDriver {
    let script = "[ -e /0/go ] || { echo END; until [ -e /0/go ]; do sleep 0.1; done; exit 1; }";
    output(&pod("steady", &[claim("disk")], script)).await;
    driver.signal("STOP").await;
    apply(&pod("stuck", &[claim("disk")], "true").to_string()).await;
    assert_eq!(output(&pod("free", &[json!({"emptyDir": {}})], "echo up")).await, "up");
    sh("kubectl delete pod stuck free --timeout 60s").await;

    // A new agent can restart a container on the mount that is there, without the driver.
    driver.signal("KILL").await;
    agent.crash_and_restart().await;
    sh(&format!("cd {ROOT}/pods; touch $(ls -d */volumes/*csi/disk/mount | head -n 1)/go")).await;
    until("grep -c END /var/log/pods/default_steady_*/c/1.log", "1").await;
    // The registrar has exited, on hearing that its driver does not answer.
    let driver = HostPathDriver::start().await;
    sh("kubectl delete pod steady --timeout 60s").await;

    driver.signal("KILL").await;
    sh("kubectl delete pod first --wait=false").await;
    eventually("a failed try", async || {
        try_sh("kubectl get events --field-selector reason=FailedUnMount")
            .await
            .stdout
            .contains("first")
    })
    .await;
    let driver = HostPathDriver::start_alone().await;
    until_record(&driver, [1, 0, 0]).await;
    driver
}

async fn kills_at_many_steps(agent: &mut Daemon, driver: &HostPathDriver) {
    let sources = [claim("disk"), json!({"csi": {"driver": DRIVER}})];
    for (round, millis) in [0, 15, 40, 90, 200].into_iter().enumerate() {
        let name = format!("round-{round}");
        let script = format!("echo {round} >>/0/lines; touch /1/scratch");
        apply(&pod(&name, &sources, &script).to_string()).await;
        tokio::time::sleep(Duration::from_millis(millis)).await;
        agent.crash_and_restart().await;
        eventually(&name, async || {
            try_sh(&format!("grep -qx {round} {}/*/lines", HostPathDriver::DATA)).await.success()
        })
        .await;
        until_record(driver, [2, 1, 2]).await;

        // With `--force` the next agent knows of the pod only from its own files.
        sh(&format!("kubectl delete pod {name} --wait=false --force={}", round % 2 == 0)).await;
        tokio::time::sleep(Duration::from_millis(2 * millis)).await;
        agent.crash_and_restart().await;
        until_record(driver, [1, 0, 0]).await;
    }
}

async fn maps_a_block_device(driver: &HostPathDriver) {
    let id = driver.create_volume("raw", "block").await;
    let file = format!("{}/{id}", HostPathDriver::DATA);
    free_with_the_lab(&sh(&format!("losetup -j {file} -nO NAME")).await).await;
    let source = json!({"driver": DRIVER, "volumeHandle": id});
    bind_claim("raw", json!({"volumeMode": "Block", "csi": source})).await;
    attach("raw", &id).await;
    let mut pod =
        pod("raw", &[claim("raw")], "printf plum | dd of=/dev/disk conv=fsync 2>/dev/null");
    pod["spec"]["containers"][0]["volumeMounts"] = json!([]);
    pod["spec"]["containers"][0]["volumeDevices"] =
        json!([{"name": "v0", "devicePath": "/dev/disk"}]);
    output(&pod).await;
    sh("kubectl delete pod raw --timeout 60s").await;
    until_record(driver, [2, 0, 0]).await;
    assert_eq!(sh(&format!("head -c 4 {file}")).await, "plum");
}
