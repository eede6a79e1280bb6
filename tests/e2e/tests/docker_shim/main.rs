//! docker-shim against Docker Engine.

mod behaviour;
mod images;
mod kubelet;
mod logs;
mod restarts;

use cri_client::{Client, Started};
use cri_e2e::{Daemon, REGISTRY, critest, sh};

const IMAGE: &str = "busybox:1.36";

struct Node {
    docker: Daemon,
    shim: Daemon,
    cri: Client,
}

impl Node {
    async fn start() -> Self {
        let docker = Daemon::docker().await;
        let shim = Daemon::shim("docker-shim", &["--registry-mirror", REGISTRY]).await;
        let cri = Client::connect(shim.socket()).await.unwrap();
        Self { docker, shim, cri }
    }

    async fn run(&self, script: &str) -> Started {
        self.cri.run(IMAGE).command(["sh", "-c", script]).await.unwrap()
    }
}

/// Calls Docker's API behind the shim's back, and filters the answer with jq.
async fn docker(call: &str, filter: &str) -> String {
    let curl = "curl -sS --fail-with-body --unix-socket /run/docker.sock";
    let json = "-H Content-Type:application/json";
    sh(&format!("set -o pipefail; {curl} {json} http://docker/{call} | jq -r '{filter}'")).await
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn critest_passes() {
    let node = Node::start().await;
    let Some(result) = critest(node.shim.socket(), &[], &[]).await else { return };
    assert_eq!(result.failed, [""; 0]);
    // `docs/operators/docker-shim.md` accounts for the rest.
    assert!(result.passed.len() >= 99 || std::env::var_os("CRITEST_FOCUS").is_some());
}
