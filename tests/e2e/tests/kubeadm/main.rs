//! kubeadm brings up a cluster of two machines whose only node programs are `node-agent` and `oci-shim`.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use cri_e2e::{
    NODE_IP, REGISTRY, SCRATCH, apply, eventually, eventually_within, program, sh, try_sh,
};

const SECOND_IP: &str = "192.0.2.2";
/// Each waits for several controllers in turn.
const PATIENCE: Duration = Duration::from_secs(120);

#[tokio::test]
#[ignore = "needs the lab"]
async fn kubeadm_runs_a_cluster_of_two_nodes() {
    sh(&format!("lab machine second {SECOND_IP}")).await;
    init().await;
    join().await;
    sh("kubectl wait --for=condition=Ready node/lab-node node/second --timeout=120s").await;
    assert_eq!(sh("pgrep -x 'kubelet|containerd' || true").await, "");
    let user = "kubectl --kubeconfig /etc/kubernetes/kubelet.conf auth whoami -o 'jsonpath={.status.userInfo.username}'";
    assert_eq!(on("second", user).await, "system:node:second");
    let untainted =
        async || sh("kubectl get nodes -o 'jsonpath={.items[*].spec.taints}'").await.is_empty();
    eventually("nodes that take pods", untainted).await;

    apply(include_str!("workloads.yaml")).await;
    until_web_runs_on("lab-node second").await;
    let mut answers = BTreeSet::new();
    eventually("an answer from each node through the Service", async || {
        answers.insert(try_sh("curl -s --noproxy '*' --max-time 2 10.96.0.80").await.stdout);
        answers.contains("lab-node\n") && answers.contains("second\n")
    })
    .await;
    sh("kubectl wait --for=condition=Complete job/once --timeout=120s").await;
    assert_eq!(sh("kubectl logs job/once").await, "default");

    sh("kubectl drain second --timeout=120s").await;
    until_web_runs_on("lab-node lab-node").await;
    sh("kubectl uncordon second").await;
    eventually("nodes that take pods", untainted).await;
    sh("kubectl rollout restart deployment/web; kubectl rollout status deployment/web --timeout=120s").await;
    until_web_runs_on("lab-node second").await;

    sh("kill -9 $(cat /run/lab/second.pid)").await;
    until_web_runs_on("lab-node lab-node").await;
    let control_plane = "kubectl -n kube-system get pods -l tier=control-plane --no-headers | grep -c '1/1 *Running'";
    eventually("the mirror pods", async || try_sh(control_plane).await.stdout == "3\n").await;
}

async fn init() {
    let version = sh("kubeadm version -o short").await;
    fs::write("/run/lab/init.yaml", include_str!("init.yaml").replace("VERSION", &version))
        .unwrap();
    sh(&format!("etcd --data-dir {SCRATCH}/etcd >/run/lab/etcd.log 2>&1 </dev/null &")).await;
    sh(&node_script("lab-node", 0, SECOND_IP, "kubeadm init --config /run/lab/init.yaml")).await;
    let kubeconfig = fs::read_to_string("/etc/kubernetes/kubelet.conf").unwrap();
    assert!(kubeconfig.contains("kubelet-client-current.pem"), "kubeadm has turned rotation on");
    // kube-proxy would otherwise change settings of the whole machine.
    sh("cp /etc/kubernetes/admin.conf $KUBECONFIG
        kube-proxy --kubeconfig $KUBECONFIG --cluster-cidr 10.88.0.0/16 --conntrack-max-per-core 0 \
          --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --oom-score-adj 0 \
          >/run/lab/kube-proxy.log 2>&1 </dev/null &")
    .await;
}

async fn join() {
    let join = sh("kubeadm token create --print-join-command").await;
    let join =
        format!("{join} --cri-socket unix:///run/oci-shim.sock --ignore-preflight-errors all");
    on("second", &node_script("second", 1, NODE_IP, &join)).await;
}

/// Sets a machine up with a range of pod addresses and a route to the other's, and runs kubeadm. The lab
/// has no systemd, so this starts the agent as the kubelet's unit would.
fn node_script(name: &str, range: u8, peer: &str, kubeadm: &str) -> String {
    let shim = program("oci-shim").display().to_string();
    let agent = program("node-agent").display().to_string();
    format!(
        "sed -i s,10.88.0.0/16,10.88.{range}.0/24, /etc/cni/net.d/10-lab.conflist
        ip route add 10.88.{other}.0/24 via {peer}
        exec </dev/null
        '{shim}' --listen /run/oci-shim.sock --root {SCRATCH}/oci --registry-mirror {REGISTRY} >/run/lab/{name}-shim.log 2>&1 &
        until [ -S /run/oci-shim.sock ]; do sleep 0.1; done
        {kubeadm} >/run/lab/{name}-kubeadm.log 2>&1 &
        kubeadm=$!
        until grep -qs 'Waiting for a healthy kubelet' /run/lab/{name}-kubeadm.log; do kill -0 $kubeadm; sleep 0.1; done
        . /var/lib/kubelet/kubeadm-flags.env
        '{agent}' --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf --kubeconfig /etc/kubernetes/kubelet.conf \
          --config /var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS >/run/lab/{name}-agent.log 2>&1 &
        wait $kubeadm",
        other = 1 - range,
    )
}

async fn on(machine: &str, script: &str) -> String {
    fs::write("/run/lab/script", script).unwrap();
    sh(&format!("lab on {machine} bash -e /run/lab/script")).await
}

/// Waits until the Deployment's ready pods, apart from those being deleted, are on just these nodes.
async fn until_web_runs_on(nodes: &str) {
    let list = r#"kubectl get pods -l app=web -o json | jq -r '[.items[] | select(.metadata.deletionTimestamp == null)
        | select(any(.status.conditions[]?; .type == "Ready" and .status == "True")) | .spec.nodeName] | sort | join(" ")'"#;
    eventually_within(PATIENCE, &format!("pods on {nodes}"), async || {
        let seen = sh(list).await;
        if seen == nodes { Ok(()) } else { Err(seen) }
    })
    .await;
}
