//! `node-agent` as a node of a real API server, on containerd with a kubelet's permissions, and on
//! its embedded runtime.

mod control_plane;
mod devices;
mod joining;
mod reports;
mod takeover;

use std::process::Stdio;
use std::time::Duration;

use cri_e2e::{
    CLIENT_CA, Containerd, Daemon, KUBECONFIG, NODE_IP, NODE_NAME, apply, eventually, kubectl, sh,
    try_sh,
};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use self::control_plane::{ControlPlane, NODE_KUBECONFIG, certificate};

const ROOT: &str = "/var/lib/lab/agent";
const HEALTH_PORT: &str = "9300";
const READY: &str = r#"{.status.conditions[?(@.type=="Ready")].status}"#;
const CONTAINER_ID: &str = "{.status.containerStatuses[0].containerID}";

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_agent_is_a_node() {
    let (runtime, mut control_plane) =
        tokio::join!(Daemon::containerd(Containerd::V2), ControlPlane::prepare());
    #[rustfmt::skip]
    let flags = [
        "--runtime-endpoint", runtime.socket(), "--root", ROOT, "--node-ip", NODE_IP,
        "--kubeconfig", NODE_KUBECONFIG, "--health-port", HEALTH_PORT, "--client-ca", CLIENT_CA,
    ];
    let mut agent = Daemon::start("node-agent", &flags).await;
    waits_for_the_api_server().await;
    control_plane.start().await;
    apply(include_str!("objects.yaml")).await;
    apply(&stubborn_pod("stubborn", "busybox:1.36")).await;

    tokio::join!(registers(), publishes_status(), a_second_delete_shortens_the_grace_period());
    tokio::join!(logs(), exec(), attach(), port_forward(), access(), events(), metrics());
    survives_an_outage(&mut control_plane).await;
    restarts_during_an_outage(&mut control_plane, &mut agent).await;
    finishes_deletions().await;
    let told = r#"cri_client_calls_total{rpc="UpdateRuntimeConfig""#;
    eventually("the pod range", async || monitor("/metrics").await.contains(told)).await;
    assert!(!agent.log().contains("correct-horse"));

    let node = field("node/lab-node", "{.metadata.uid}").await;
    assert_eq!(agent.terminate().await, Some(0));
    kubectl(&["delete", "node", NODE_NAME]).await;
    let _without_a_ca = Daemon::start("node-agent", &flags[..flags.len() - 2]).await;
    until("node/lab-node", READY, "True").await;
    assert_ne!(field("node/lab-node", "{.metadata.uid}").await, node);
    let listening = sh("ss -Hltnp | grep node-agent | awk '{print $4}'").await;
    assert_eq!(listening, format!("127.0.0.1:{HEALTH_PORT}"));

    runtime.kill().await;
    until("node/lab-node", READY, "False").await;
    eventually("ill health", async || monitor("/healthz").await.ends_with("503")).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_embedded_runtime_runs_the_pods_of_a_cluster() {
    Daemon::apiserver().await;
    #[rustfmt::skip]
    let flags =
        ["--process-runtime", "--root", ROOT, "--node-ip", NODE_IP, "--kubeconfig", KUBECONFIG, "--client-ca", CLIENT_CA];
    let agent = Daemon::start("node-agent", &flags).await;
    apply(&stubborn_pod("stubborn", "host")).await;
    apply(&stubborn_pod("lasting", "host")).await;
    until("node/lab-node", READY, "True").await;
    until("pod/lasting", READY, "True").await;
    assert_eq!(sh("echo in | kubectl exec -i lasting -- cat").await, "in");
    a_second_delete_shortens_the_grace_period().await;

    assert_eq!(agent.terminate().await, Some(0));
    assert!(!try_sh("pgrep -f 'echo (signalled)'").await.success());
}

/// It notes the stop signal and carries on.
fn stubborn_pod(name: &str, image: &str) -> String {
    let script = "trap 'echo signalled' TERM; echo up; while true; do sleep 1 & wait; done";
    format!(
        r#"{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{
          nodeName: {NODE_NAME}, terminationGracePeriodSeconds: 600,
          containers: [{{name: app, image: "{image}", command: [sh, -c, "{script}"]}}]}}}}"#
    )
}

async fn a_second_delete_shortens_the_grace_period() {
    let said = async |word| try_sh("kubectl logs stubborn").await.stdout.contains(word);
    eventually("the trap", async || said("up").await).await;
    kubectl(&["delete", "pod", "stubborn", "--wait=false"]).await;
    eventually("the signal", async || said("signalled").await).await;
    assert_eq!(field("pod/stubborn", "{.status.phase}").await, "Running");
    // The pod goes only once the agent has stopped it and said so.
    kubectl(&["delete", "pod", "stubborn", "--grace-period=1", "--timeout=60s"]).await;
}

async fn field(object: &str, path: &str) -> String {
    try_sh(&format!("kubectl get {object} -o 'jsonpath={path}'")).await.stdout
}

async fn until(object: &str, path: &str, expected: &str) {
    eventually(&format!("{path} of {object} to be {expected}"), async || {
        let value = field(object, path).await;
        if value == expected { Ok(()) } else { Err(value) }
    })
    .await;
}

/// The body and then the status code, which is 000 if there was no answer.
async fn curl(arguments: &str) -> String {
    try_sh(&format!("curl -s --max-time 30 -w '%{{http_code}}' {arguments}")).await.stdout
}

async fn monitor(path: &str) -> String {
    curl(&format!("http://127.0.0.1:{HEALTH_PORT}{path}")).await
}

/// Starts kubectl, to read its lines as they come.
fn follow(arguments: &[&str]) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut command = Command::new("kubectl");
    let mut child =
        command.args(arguments).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines)
}

async fn next(lines: &mut Lines<BufReader<ChildStdout>>) -> Option<String> {
    timeout(Duration::from_secs(60), lines.next_line()).await.unwrap().unwrap()
}

async fn waits_for_the_api_server() {
    eventually("the agent to be healthy without the API server", async || {
        let (health, readiness) = (monitor("/healthz").await, monitor("/readyz").await);
        let names_the_cause =
            readiness.contains("source api: cannot watch pods: Connection refused");
        let is_right = health.ends_with("200") && readiness.ends_with("503") && names_the_cause;
        if is_right { Ok(()) } else { Err(readiness) }
    })
    .await;
}

async fn registers() {
    until("node/lab-node", READY, "True").await;
    let facts = r#"{.status.addresses[0].address} {.metadata.labels.kubernetes\.io/os} {.status.nodeInfo.containerRuntimeVersion}"#;
    let facts = field("node/lab-node", facts).await;
    assert!(facts.starts_with(&format!("{NODE_IP} linux containerd://")), "{facts}");
    sh(r#"kubectl patch node lab-node -p '{"spec":{"podCIDRs":["10.99.0.0/24"]}}'"#).await;
    let uid = field("node/lab-node", "{.metadata.uid}").await;
    until("-n kube-node-lease lease/lab-node", "{.metadata.ownerReferences[0].uid}", &uid).await;
}

async fn publishes_status() {
    until("pod/web", "{.status.phase} {.status.containerStatuses[0].ready}", "Running true").await;
    assert_eq!(field("pod/web", READY).await, "False", "its readiness gate is closed");
    let set = async |kind: &str, status: &str| {
        let patch =
            format!(r#"{{"status":{{"conditions":[{{"type":"{kind}","status":"{status}"}}]}}}}"#);
        kubectl(&["patch", "pod/web", "--subresource=status", "-p", &patch]).await;
    };
    set("example.com/balancer", "True").await;
    until("pod/web", READY, "True").await;
    // As the node controller does when it loses sight of a node.
    set("Ready", "False").await;
    until("pod/web", READY, "True").await;
    assert_eq!(field("pod/web", r#"{.status.conditions[?(@.type=="Ready")].reason}"#).await, "");

    until("pod/shell", "{.status.phase}", "Running").await;
    let restarts =
        "{.status.containerStatuses[0].restartCount} {.status.containerStatuses[0].ready}";
    until("pod/second-try", restarts, "1 true").await;
    let waiting = "{.status.phase} {.status.containerStatuses[0].state.waiting.reason}";
    until("pod/unsupported", waiting, "Pending UnsupportedPodSpec").await;
    let why = "{.status.containerStatuses[0].state.waiting.message}";
    assert!(field("pod/unsupported", why).await.contains("resourceClaims"));
    assert_eq!(field("pod/elsewhere", "{.status.phase}{.status.startTime}").await, "Pending");
}

async fn logs() {
    eventually("all of the log", async || sh("kubectl logs web").await == "one\ntwo\nthree").await;
    assert_eq!(sh("kubectl logs web --tail 2 --limit-bytes 6 --since 1h").await, "two\nth");
    let stamped = sh("kubectl logs web --timestamps --tail 1").await;
    let (time, line) = stamped.split_once(' ').unwrap();
    assert_eq!((time.len(), line), ("2026-01-01T00:00:00.000000000Z".len(), "three"));
    assert_eq!(sh("kubectl logs web --since-time 2999-01-01T00:00:00Z").await, "");
    assert_eq!(sh("kubectl logs second-try --previous").await, "first");
    eventually("the second run", async || sh("kubectl logs second-try").await == "second").await;
    let refusal = try_sh("kubectl logs no-image").await.stderr;
    assert!(refusal.contains("is waiting to start"), "{refusal}");
}

async fn exec() {
    let script = "cat; cat /data/colour; echo \" $PASSWORD $MY_DB_SERVICE_HOST $KUBERNETES_SERVICE_PORT\"; echo oops >&2; exit 42";
    for websockets in [true, false] {
        let kubectl = format!("KUBECTL_REMOTE_COMMAND_WEBSOCKETS={websockets} kubectl");
        let outcome = try_sh(&format!("echo in | {kubectl} exec -i web -- sh -c '{script}'")).await;
        assert_eq!(outcome.stdout, "in\nteal correct-horse 10.96.0.77 443\n", "{outcome:?}");
        assert!(outcome.code == Some(42) && outcome.stderr.starts_with("oops"), "{outcome:?}");
    }
    let terminal = sh("script -qec 'kubectl exec -it web -- tty' /dev/null").await;
    assert!(terminal.contains("/dev/pts/"), "{terminal}");
    let size = sh("head -c 4000000 /dev/zero | kubectl exec -i web -- cat | wc -c").await;
    assert_eq!(size, "4000000");

    let token = sh("kubectl exec web -- cat /data/token").await;
    let review = format!(
        r#"{{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","spec":{{"token":"{token}","audiences":["shop"]}}}}"#
    );
    let user =
        sh(&format!("echo '{review}' | kubectl create -f - -o 'jsonpath={{.status.user}}'")).await;
    assert!(
        user.contains("system:serviceaccount:default:shop")
            && user.contains(r#"pod-name":["web"]"#)
    );
}

/// Also shows that a followed log gets new lines, and ends with its container.
async fn attach() {
    let (_logs, mut lines) = follow(&["logs", "--follow", "shell"]);
    let output = sh("echo 'echo $((6 * 7))' | kubectl attach -qi shell").await;
    assert_eq!(output, "42");
    assert_eq!((next(&mut lines).await, next(&mut lines).await), (Some("42".into()), None));
    until("pod/shell", "{.status.phase}", "Succeeded").await;
}

async fn port_forward() {
    eventually("httpd", async || {
        try_sh("kubectl exec web -- wget -qO- 127.0.0.1:8080/colour").await.success()
    })
    .await;
    let (_forward, mut lines) =
        follow(&["port-forward", "--address=127.0.0.1", "web", "9301:8080"]);
    assert!(next(&mut lines).await.unwrap().starts_with("Forwarding from"));
    for _ in 0..2 {
        assert_eq!(curl("http://127.0.0.1:9301/colour").await, "teal200");
    }
}

async fn call_node(identity: Option<&str>, path: &str) -> String {
    let identity =
        identity.map(|name| format!("--cert /run/lab/{name}.crt --key /run/lab/{name}.key"));
    let identity = identity.unwrap_or_default();
    curl(&format!("--cacert {ROOT}/node-api.pem {identity} 'https://{NODE_IP}:10250{path}'")).await
}

async fn access() {
    certificate("reader", "/O=staff/O=readers/CN=reader", true).await;
    certificate("stranger", "/O=staff/CN=stranger", true).await;
    certificate("unsigned", "/O=system:masters/CN=apiserver", false).await;
    let log = "/containerLogs/default/second-try/app?previous=true";
    assert_eq!(call_node(Some("reader"), log).await, "first\n200");
    assert_eq!(call_node(None, log).await, "000");
    assert_eq!(call_node(Some("unsigned"), log).await, "000");
    let refusal = r#"user "stranger" may not get nodes/proxy of lab-node403"#;
    assert_eq!(call_node(Some("stranger"), log).await, refusal);
    let refusal = r#"user "reader" may not create nodes/proxy of lab-node403"#;
    assert_eq!(
        call_node(Some("reader"), "/exec/default/web/app?command=id&output=1").await,
        refusal
    );
    assert!(
        call_node(Some("reader"), "/containerLogs/default/elsewhere/app").await.ends_with("404")
    );
    let bad = call_node(Some("reader"), "/containerLogs/default/web/app?tailLines=x").await;
    assert_eq!(bad, r#"tailLines cannot be "x"400"#);
}

async fn events() {
    let path = "{range .items[*]}{.involvedObject.name} {.involvedObject.fieldPath} {.type} {.reason} {.count};{end}";
    let expected = [
        "web spec.containers{app} Normal Started 1;",
        "second-try spec.containers{app} Normal Started 2;",
        "no-image spec.containers{app} Warning Failed",
    ];
    eventually("the events", async || {
        let events = field("events", path).await;
        if expected.iter().all(|event| events.contains(event)) { Ok(()) } else { Err(events) }
    })
    .await;
}

async fn until_ready() {
    eventually("readiness", async || {
        let readiness = monitor("/readyz").await;
        if readiness.ends_with("200") { Ok(()) } else { Err(readiness) }
    })
    .await;
}

async fn metrics() {
    until_ready().await;
    let metrics = monitor("/metrics").await;
    for series in [
        r#"syncloop_steps_total{loop="pods",step="admit",result="ok"}"#,
        r#"node_agent_api_requests_total{request="register the node",result="ok"} 1"#,
        "syncloop_step_duration_seconds_bucket{",
        "\npleg_",
        "\ncri_client_",
    ] {
        assert!(metrics.contains(series), "no {series} in\n{metrics}");
    }
}

/// A container that dies meanwhile comes back with its Secret, and the news is sent afterwards.
async fn survives_an_outage(control_plane: &mut ControlPlane) {
    let lease = "-n kube-node-lease lease/lab-node";
    let renewed = field(lease, "{.spec.renewTime}").await;
    let web = field("pod/web", CONTAINER_ID).await.replace("containerd://", "");
    let page = format!("http://{}:8080/colour", field("pod/web", "{.status.podIP}").await);
    let uid = field("pod/web", "{.metadata.uid}").await;
    control_plane.kill().await;

    sh(&format!("runc --root /run/containerd/runc/k8s.io kill {web} KILL")).await;
    let second_log = format!("grep -q three /var/log/pods/default_web_{uid}/app/1.log");
    eventually("the restart", async || try_sh(&second_log).await.success()).await;
    eventually("the page", async || curl(&page).await == "teal200").await;
    let unanswerable = call_node(Some("stranger"), "/containerLogs/default/web/app").await;
    assert!(unanswerable.ends_with("503"), "{unanswerable}");

    control_plane.start().await;
    let restarts =
        "{.status.containerStatuses[0].restartCount} {.status.containerStatuses[0].ready}";
    until("pod/web", restarts, "1 true").await;
    assert_eq!(sh("kubectl exec web -- sh -c 'echo $PASSWORD'").await, "correct-horse");
    let started = "events --field-selector involvedObject.name=web,reason=Started";
    until(started, "{.items[*].count}", "2").await;
    eventually("the lease", async || field(lease, "{.spec.renewTime}").await > renewed).await;
}

/// No pod is taken for an orphan while the agent cannot list them.
async fn restarts_during_an_outage(control_plane: &mut ControlPlane, agent: &mut Daemon) {
    let container = field("pod/second-try", CONTAINER_ID).await.replace("containerd://", "");
    control_plane.kill().await;
    agent.crash_and_restart().await;
    waits_for_the_api_server().await;
    control_plane.start().await;
    until_ready().await;
    sh("kubectl exec second-try -- true").await;
    assert!(sh("ctr -n k8s.io tasks ls | grep RUNNING").await.contains(&container));
}

async fn finishes_deletions() {
    let ends = "jsonpath={.status.phase} {.status.containerStatuses[0].state.terminated.exitCode}{\"\\n\"}";
    let (_watch, mut states) = follow(&["get", "pod/web", "--watch", "-o", ends]);
    assert_eq!(next(&mut states).await.unwrap(), "Running ");
    kubectl(&["delete", "pod", "second-try", "--force"]).await;
    kubectl(&["delete", "pod", "web", "shell", "no-image", "unsupported", "--timeout=60s"]).await;
    // The last status was stored before the pod went.
    while next(&mut states).await.unwrap() != "Failed 3" {}
    eventually("nothing to be left", async || {
        let left =
            sh(&format!("ctr -n k8s.io containers ls -q; ls {ROOT}/pods; ls /var/log/pods")).await;
        if left.is_empty() { Ok(()) } else { Err(left) }
    })
    .await;
}
