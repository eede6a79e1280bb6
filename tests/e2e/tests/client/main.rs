//! `cri-client` against each release of containerd.

mod events;
mod logs;
mod rpcs;
mod tools;

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, eventually};

const IMAGE: &str = "busybox:1.36";

/// `column` is the release's in `docs/compatibility.md`.
async fn check(release: Containerd, column: &str) {
    let mut containerd = Daemon::containerd(release).await;
    let cri = eventually("discovery", async || Client::discover().await).await;
    assert_eq!(cri.endpoint().unwrap().path(), containerd.socket());
    let version = cri.version().await.unwrap().runtime_version;
    println!("NOTE: containerd {version}");

    rpcs::match_the_table(containerd.socket(), column).await;
    tools::helpers_and_examples(&cri).await;
    logs::follow_through_restarts(&cri, &mut containerd, release).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_1_6() {
    check(Containerd::V1_6, "containerd 1.6").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_1_7() {
    check(Containerd::V1_7, "containerd 1.7").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_2() {
    check(Containerd::V2, "containerd 2").await;
    tools::sockets_that_are_not_cri().await;
}
