//! The lab's API server with the authorization of a real cluster, and the identities that meet it.

use cri_e2e::{CLIENT_CA, Daemon, NODE_NAME, eventually, sh, try_sh};

pub const NODE_KUBECONFIG: &str = "/run/lab/node.kubeconfig";

pub struct ControlPlane {
    pid: String,
}

impl ControlPlane {
    /// Sets everything up, and leaves the API server stopped.
    pub async fn prepare() -> Self {
        let server = Daemon::apiserver().await;
        sh(&format!("cp /proc/{}/cmdline /run/lab/apiserver.args", server.pid())).await;
        server.kill().await;
        certificate("node", &format!("/O=system:nodes/CN=system:node:{NODE_NAME}"), true).await;
        sh(&format!(
            "export KUBECONFIG={NODE_KUBECONFIG}
            kubectl config set-cluster lab --server https://localhost:6443 \
              --certificate-authority /run/lab/certs/apiserver.crt
            kubectl config set-credentials node \
              --client-certificate /run/lab/node.crt --client-key /run/lab/node.key
            kubectl config set-context lab --cluster lab --user node
            kubectl config use-context lab"
        ))
        .await;
        Self { pid: String::new() }
    }

    /// A node may then do only what Kubernetes lets a kubelet do.
    pub async fn start(&mut self) {
        self.pid = sh(&format!(
            r#"mapfile -d '' command </run/lab/apiserver.args
            "${{command[@]}}" --authorization-mode Node,RBAC --client-ca-file {CLIENT_CA} \
              --enable-admission-plugins NodeRestriction >>/run/lab/apiserver.log 2>&1 </dev/null &
            echo $!"#
        ))
        .await;
        eventually("the API server", async || try_sh("kubectl get --raw /readyz").await.success())
            .await;
    }

    pub async fn kill(&self) {
        sh(&format!("kill -9 {}", self.pid)).await;
    }
}

/// Makes `/run/lab/<name>.crt` and `.key`, signed by the lab's CA or by itself.
pub async fn certificate(name: &str, subject: &str, by_ca: bool) {
    let signer = if by_ca { "-CA ca.crt -CAkey ca.key" } else { "" };
    sh(&format!(
        "cd /run/lab && openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
          -subj {subject} {signer} -addext basicConstraints=CA:FALSE \
          -addext extendedKeyUsage=clientAuth -keyout {name}.key -out {name}.crt"
    ))
    .await;
}
