//! A node that bootstraps, rotates its certificates, and follows its files.

use std::fs;

use cri_e2e::{Containerd, Daemon, NODE_IP, apply, eventually, kubectl, sh, try_sh};

use crate::control_plane::{ControlPlane, NODE_KUBECONFIG, certificate};
use crate::{READY, curl, field, until};

const KUBECONFIG: &str = "/var/lib/kubelet/kubeconfig";
const PKI: &str = "/var/lib/kubelet/pki";
const CONFIG: &str = "
rotateCertificates: true
serverTLSBootstrap: true
providerID: lab://7
authentication: {anonymous: {enabled: false}, x509: {clientCAFile: /run/lab/callers.crt}}
authorization: {mode: Webhook}";
const PROVIDERS: &str = "{apiVersion: kubelet.config.k8s.io/v1, kind: CredentialProviderConfig, providers: [
  {name: login, matchImages: ['127.0.0.1:5001'], defaultCacheDuration: 1m,
   apiVersion: credentialprovider.kubelet.k8s.io/v1, env: [{name: PASSWORD, value: open-sesame}]}]}";
const PLUGIN: &str = r#"#!/bin/sh
jq '{kind: "CredentialProviderResponse", apiVersion, cacheKeyType: "Image",
  auth: {(.image): {username: "lab", password: env.PASSWORD}}}'"#;

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_node_bootstraps_and_keeps_its_credentials_current() {
    let (runtime, mut control_plane, _) = tokio::join!(
        Daemon::containerd(Containerd::V2),
        ControlPlane::prepare(),
        Daemon::private_registry(),
    );
    control_plane.start().await;
    prepare_files().await;
    start_signers().await;
    #[rustfmt::skip]
    let flags = [
        "--config", "lab/config/kubelet.yaml", "--config-dir", "/run/lab/conf.d", "--v=2",
        "--container-runtime-endpoint", runtime.socket(), "--node-ip", NODE_IP,
        "--bootstrap-kubeconfig", NODE_KUBECONFIG, "--kubeconfig", KUBECONFIG,
        "--node-labels", "rack=r7", "--register-with-taints", "edge=yes:NoExecute",
        "--image-credential-provider-config", "/run/lab/providers.yaml",
        "--image-credential-provider-bin-dir", "/var/lib/lab",
    ];
    let agent = Daemon::start("node-agent", &flags).await;
    until("node/lab-node", READY, "True").await;
    let first = fs::read(format!("{PKI}/kubelet-client-current.pem")).unwrap();
    let node = field("node/lab-node", "{.metadata.uid}").await;

    tokio::join!(serves_with_a_signed_certificate(), admits_by_labels_and_taints());
    let marks = "{.metadata.labels.rack} {.spec.taints[0].key} {.spec.providerID} {.status.runtimeHandlers[1].name}";
    kubectl(&["delete", "node", "lab-node"]).await;
    until("node/lab-node", marks, "r7 edge lab://7 runc").await;
    assert_ne!(field("node/lab-node", "{.metadata.uid}").await, node);

    let renewals = r#"kubectl get csr -o json | jq -e '[.items[] | select(.status.certificate) | .spec
        | select(.username == "system:node:lab-node" and .usages[1] == "client auth")] | length > 0'"#;
    eventually("a renewal under the node's own name", async || {
        try_sh(renewals).await.success()
            && fs::read(format!("{PKI}/kubelet-client-current.pem")).unwrap() != first
    })
    .await;
    let whoami = format!(
        "kubectl --kubeconfig {KUBECONFIG} auth whoami -o 'jsonpath={{.status.userInfo.username}}'"
    );
    assert_eq!(sh(&whoami).await, "system:node:lab-node");

    sh(&format!("sed -i s/6443/6444/ {KUBECONFIG}")).await;
    eventually("the new address to be tried", async || {
        curl("http://127.0.0.1:10248/readyz")
            .await
            .contains("cannot watch pods: Connection refused")
    })
    .await;
    assert!(!agent.log().contains("open-sesame") && !agent.log().contains("PRIVATE KEY"));
}

async fn prepare_files() {
    fs::create_dir("/run/lab/conf.d").unwrap();
    let head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    fs::write("/run/lab/conf.d/10-join.conf", format!("{head}{CONFIG}")).unwrap();
    fs::write("/run/lab/providers.yaml", PROVIDERS).unwrap();
    fs::write("/var/lib/lab/login", PLUGIN).unwrap();
    sh("chmod +x /var/lib/lab/login; cp /run/lab/ca.crt /run/lab/callers.crt").await;
    certificate("other-ca", "/CN=lab-ca", false).await;
    version_1("node", "/O=system:bootstrappers/CN=joiner", "ca").await;
    version_1("old", "/O=system:masters/CN=old", "ca").await;
    version_1("new", "/O=system:masters/CN=new", "other-ca").await;
}

/// Makes an X.509 v1 certificate. From OpenSSL 3.2 on, `x509 -req` would make v3.
async fn version_1(name: &str, subject: &str, ca: &str) {
    sh(&format!(
        "cd /run/lab
        openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj {subject} -keyout {name}.key |
          openssl x509 -req -days 1 -CA {ca}.crt -CAkey {ca}.key -out {name}.crt
        openssl x509 -in {name}.crt -text | grep 'Version: 1'"
    ))
    .await;
}

/// With kubeadm's roles, and certificates that last half a minute.
async fn start_signers() {
    sh("bind() { kubectl create clusterrolebinding $1 --group $2 --clusterrole $3; }
        requests=system:certificates.k8s.io:certificatesigningrequests
        bind ask system:bootstrappers system:node-bootstrapper
        bind first system:bootstrappers $requests:nodeclient
        bind next system:nodes $requests:selfnodeclient
        lab controllers csrapproving,csrsigning --cluster-signing-duration 30s \
          --cluster-signing-cert-file /run/lab/ca.crt --cluster-signing-key-file /run/lab/ca.key")
    .await;
}

/// No controller approves a serving certificate, and each lasts only seconds here.
async fn call_as(caller: &str, options: &str) -> String {
    try_sh(
        "kubectl get csr --field-selector spec.signerName=kubernetes.io/kubelet-serving -o name |
        xargs -r kubectl certificate approve",
    )
    .await;
    let identity = format!("--cert /run/lab/{caller}.crt --key /run/lab/{caller}.key");
    curl(&format!("--cacert /run/lab/ca.crt {identity} {options} https://{NODE_IP}:10250/healthz"))
        .await
}

async fn serves_with_a_signed_certificate() {
    for version in ["--tlsv1.3", "--tls-max 1.2"] {
        eventually("an answer", async || call_as("old", version).await == "ok200").await;
    }
    assert_eq!(call_as("new", "").await, "000", "its issuer has only the CA's name");
    fs::copy("/run/lab/other-ca.crt", "/run/lab/callers.crt").unwrap();
    eventually("the new CA", async || call_as("new", "").await == "ok200").await;
    assert_eq!(call_as("old", "").await, "000");
}

async fn admits_by_labels_and_taints() {
    let tolerant = "tolerations: [{key: edge, operator: Exists}]";
    for (name, spec, expected) in [
        ("fits", format!("{tolerant}, nodeSelector: {{rack: r7}}"), "Succeeded "),
        ("misplaced", format!("{tolerant}, nodeSelector: {{rack: r8}}"), "Failed NodeAffinity"),
        ("intolerant", String::new(), "Failed TaintToleration"),
    ] {
        // Only the credential provider can open this registry.
        apply(&format!(
            "{{apiVersion: v1, kind: Pod, metadata: {{name: {name}}}, spec: {{nodeName: lab-node, restartPolicy: Never,
              containers: [{{name: app, image: '127.0.0.1:5001/library/busybox:1.36', command: ['true']}}], {spec}}}}}"
        ))
        .await;
        until(&format!("pod/{name}"), "{.status.phase} {.status.reason}", expected).await;
    }
}
