//! The real kubelet on the shim.

use cri_e2e::{Daemon, apply, eventually, kubectl, sh, try_sh};

use crate::{Node, docker};

const POD: &str = "
apiVersion: v1
kind: Pod
metadata: { name: web }
spec:
  nodeName: lab-node
  terminationGracePeriodSeconds: 5
  volumes: [{ name: shared, emptyDir: {} }]
  containers:
  - name: nginx
    image: nginx:1.22
    readinessProbe: { httpGet: { port: 80 }, periodSeconds: 1 }
  - name: shell
    image: busybox:1.36
    command: [sh, -c, 'echo run >>/shared/runs; wc -l </shared/runs; trap \"exit 3\" TERM; sleep 999 & wait']
    volumeMounts: [{ name: shared, mountPath: /shared }]
    resources: { limits: { memory: 64Mi } }
";

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_kubelet_runs_restarts_enters_and_deletes_a_pod() {
    let (node, _apiserver) = tokio::join!(Node::start(), Daemon::apiserver());
    let _kubelet = Daemon::kubelet(node.shim.socket(), &[]).await;
    apply(POD).await;
    kubectl(&["wait", "--for=condition=Ready", "--timeout=90s", "pod/web"]).await;
    let field =
        async |path: &str| kubectl(&["get", "pod/web", &format!("-ojsonpath={{{path}}}")]).await;
    sh(&format!("curl -sf http://{}/", field(".status.podIP").await)).await;

    let exec = "kubectl exec -i web -c shell --";
    let script = "cat; hostname; wget -qO /dev/null http://127.0.0.1/ && exit 7";
    let outcome = try_sh(&format!("echo hello | {exec} sh -c '{script}'")).await;
    assert_eq!((outcome.code, &*outcome.stdout), (Some(7), "hello\nweb\n"), "{outcome:?}");

    try_sh(&format!("{exec} kill 1")).await;
    let logs = "kubectl logs web -c shell";
    eventually("the second run", async || try_sh(logs).await.stdout == "2\n").await;
    assert_eq!(sh(&format!("{logs} --previous")).await, "1");
    let last_code = ".status.containerStatuses[1].lastState.terminated.exitCode";
    eventually("the API server to hear of it", async || field(last_code).await == "3").await;

    let summary = "kubectl get --raw /api/v1/nodes/lab-node/proxy/stats/summary";
    let measured = "[.pods[].containers[] | select(.memory.workingSetBytes > 0)] | length >= 2";
    eventually("stats", async || {
        try_sh(&format!("{summary} | jq -e '{measured}'")).await.success()
    })
    .await;

    kubectl(&["delete", "pod/web", "--timeout=60s"]).await;
    eventually("no container to run", async || docker("containers/json", "length").await == "0")
        .await;
}
