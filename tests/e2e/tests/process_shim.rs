//! The real kubelet on `process-shim`, and the shim on a full disk.

use std::collections::BTreeMap;

use cri_e2e::{Daemon, NODE_NAME, SCRATCH, apply, eventually, have, kubectl, sh, try_sh};

/// Three containers: one that is probed, one that keeps crashing, one that fails its liveness probe.
fn pod(flags: &str) -> String {
    format!(
        r#"
apiVersion: v1
kind: Pod
metadata: {{ name: web }}
spec:
  nodeName: {NODE_NAME}
  automountServiceAccountToken: false
  dnsPolicy: Default
  containers:
  - name: server
    image: host
    command: [sh, -c, "echo serving $WORD; exec sleep 4321"]
    env: [{{ name: WORD, value: gladly }}]
    readinessProbe:
      exec: {{ command: [test, -e, {flags}/ready] }}
      periodSeconds: 1
      timeoutSeconds: 10
  - name: crasher
    image: host
    command: [sh, -c, "test -e {flags}/crashed && exec sleep 4321; touch {flags}/crashed; echo boom; exit 3"]
  - name: hanger
    image: host
    command: [sh, -c, "test -e {flags}/hung && touch {flags}/alive; touch {flags}/hung; exec sleep 4321"]
    livenessProbe:
      exec: {{ command: [test, -e, {flags}/alive] }}
      periodSeconds: 1
      timeoutSeconds: 10
"#
    )
}

async fn until_field(object: &str, path: &str, wanted: &str) {
    let get = format!("kubectl get {object} -o 'jsonpath={{{path}}}'");
    eventually(&format!("{path} to be {wanted}"), async || try_sh(&get).await.stdout == wanted)
        .await;
}

async fn until_container(name: &str, field: &str, wanted: &str) {
    let path = format!(r#".status.containerStatuses[?(@.name=="{name}")].{field}"#);
    until_field("pod web", &path, wanted).await;
}

/// The kubelet's errors that came again from one line of its source, five seconds or more later.
fn recurring_errors(log: &str) -> Vec<&str> {
    let mut first_seen = BTreeMap::new();
    let recurs = |line: &&str| {
        // E1225 10:03:49.750321     155 server.go:1258] ...
        let fields: Vec<_> = line.split_whitespace().collect();
        let [_, time, _, source, ..] = fields[..] else { return false };
        let parts = time.split(':').filter_map(|part| part.parse::<f64>().ok());
        let seconds = parts.fold(0.0, |total, part| total * 60.0 + part);
        (seconds - *first_seen.entry(source.to_owned()).or_insert(seconds)).rem_euclid(86_400.0)
            >= 5.0
    };
    log.lines().filter(|line| line.starts_with('E')).filter(recurs).collect()
}

/// How often the kubelet has listed the containers, which it does every second.
async fn relists() -> u32 {
    let metrics =
        kubectl(&["get", "--raw", &format!("/api/v1/nodes/{NODE_NAME}/proxy/metrics")]).await;
    let counter = "kubelet_pleg_relist_duration_seconds_count ";
    metrics.lines().find_map(|line| line.strip_prefix(counter)?.parse().ok()).unwrap_or(0)
}

#[test]
fn only_errors_that_come_back_later_count_as_recurring() {
    let log = "E1225 23:59:58.0 1 a.go:1] x\nE1225 23:59:59.0 1 a.go:1] x\n\
               E1226 00:00:08.0 1 b.go:2] y\nE1226 00:00:08.0 1 a.go:1] x";
    assert_eq!(recurring_errors(log), ["E1226 00:00:08.0 1 a.go:1] x"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_kubelet_runs_restarts_probes_and_deletes_a_pod() {
    let (mut shim, _api) = tokio::join!(Daemon::shim("process-shim", &[]), Daemon::apiserver());
    let kubelet = Daemon::kubelet(shim.socket(), &[]).await;
    let ready = r#".status.conditions[?(@.type=="Ready")].status"#;
    until_field(&format!("node {NODE_NAME}"), ready, "True").await;
    let (start_up, at_start) = (kubelet.log().len(), relists().await);

    let flags = format!("{SCRATCH}/flags");
    sh(&format!("mkdir {flags}")).await;
    apply(&pod(&flags)).await;
    until_container("server", "started", "true").await;
    until_container("server", "ready", "false").await;
    sh(&format!("touch {flags}/ready")).await;
    until_container("server", "ready", "true").await;
    until_container("crasher", "lastState.terminated.exitCode", "3").await;
    until_container("hanger", "lastState.terminated.exitCode", "143").await;
    until_field("pod web", ready, "True").await;
    assert_eq!(kubectl(&["logs", "web", "-c", "server"]).await, "serving gladly");
    assert_eq!(kubectl(&["logs", "web", "-c", "crasher", "--previous"]).await, "boom");
    // Long enough for its ten-second chores, such as gathering stats, to come round twice.
    eventually("22 relists", async || relists().await >= at_start + 22).await;
    let summary = format!("/api/v1/nodes/{NODE_NAME}/proxy/stats/summary");
    assert!(kubectl(&["get", "--raw", &summary]).await.contains("\"hanger\""));
    let steady = kubelet.log()[start_up..].to_owned();

    // The kubelet rightly complains while the shim is away, so that part of its log is not read.
    let sleepers = "pgrep -fx 'sleep 4321'";
    let before = sh(sleepers).await;
    assert_eq!(before.lines().count(), 3);
    shim.crash_and_restart().await;
    sh(&format!("rm {flags}/ready")).await;
    until_container("server", "ready", "false").await;
    assert_eq!(sh(sleepers).await, before, "the containers are adopted, not replaced");
    let restarted = kubelet.log().len();

    kubectl(&["delete", "pod", "web", "--timeout=60s"]).await;
    eventually("the processes to end", async || !try_sh(sleepers).await.success()).await;

    let log = steady + &kubelet.log()[restarted..];
    assert_eq!(recurring_errors(&log), Vec::<&str>::new());
    assert_eq!(shim.terminate().await, Some(0));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_full_disk_refuses_new_pods_and_loses_none_and_a_mount_is_never_emptied() {
    if !have("crictl") {
        return;
    }
    let root = format!("{SCRATCH}/small");
    sh(&format!("mkdir {root} && mount -t tmpfs -o size=256k tmpfs {root}")).await;
    let mut shim = Daemon::server("process-shim", &["--root", &root]).await;
    let crictl = format!("crictl --timeout 60s -r unix://{}", shim.socket());
    let run = async |name: &str| {
        let file = format!("{SCRATCH}/{name}.json");
        let config =
            format!(r#"{{"metadata":{{"name":"{name}","namespace":"n","uid":"{name}"}}}}"#);
        std::fs::write(&file, config).unwrap();
        try_sh(&format!("{crictl} runp {file}")).await
    };
    let first = run("first").await.stdout.trim().to_owned();

    assert!(!try_sh(&format!("cat /dev/zero > {root}/filler")).await.success());
    let refused = run("second").await;
    assert!(refused.stderr.contains("No space left on device"), "{refused:?}");
    shim.crash_and_restart().await;
    assert_eq!(sh(&format!("{crictl} pods -q --state ready")).await, first);

    let (volume, inside) = (format!("{root}/volume"), format!("{root}/sandboxes/{first}/a/b"));
    sh(&format!("mkdir -p {volume} {inside} && touch {volume}/data")).await;
    sh(&format!("mount --bind {volume} {inside}")).await;
    let blocked = try_sh(&format!("{crictl} rmp -f {first}")).await;
    assert!(blocked.stderr.contains("is still mounted"), "{blocked:?}");
    sh(&format!("test -e {volume}/data && umount {inside} && {crictl} rmp -f {first}")).await;

    assert!(run("second").await.success(), "the removal made room, and the name is free");
}
