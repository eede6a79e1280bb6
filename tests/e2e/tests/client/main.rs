//! `cri-client` against each runtime in `docs/tools/compatibility.md`.

mod events;
mod logs;
mod rpcs;
mod tools;

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, eventually};

const IMAGE: &str = "busybox:1.36";

/// `column` is the runtime's in `docs/tools/compatibility.md`.
async fn check(mut runtime: Daemon, column: &str) {
    let cri = eventually("discovery", async || Client::discover().await).await;
    assert_eq!(cri.endpoint().unwrap().path(), runtime.socket());
    let version = cri.version().await.unwrap();
    println!("NOTE: {} {}", version.runtime_name, version.runtime_version);

    let offers = rpcs::match_the_table(&runtime, column).await;
    tools::helpers_and_examples(&cri, &runtime).await;
    logs::follow_through_restarts(&cri, &mut runtime, &offers).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_1_6() {
    check(Daemon::containerd(Containerd::V1_6).await, "containerd 1.6").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_1_7() {
    check(Daemon::containerd(Containerd::V1_7).await, "containerd 1.7").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_2() {
    check(Daemon::containerd(Containerd::V2).await, "containerd 2").await;
    tools::sockets_that_are_not_cri().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn crio() {
    let Some(crio) = Daemon::crio(&["--enable-pod-events"]).await else { return };
    check(crio, "CRI-O 1.36").await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn crio_has_no_events_by_default() {
    let Some(crio) = Daemon::crio(&[]).await else { return };
    let error = Client::connect(crio.socket()).await.unwrap().events().await.unwrap_err();
    assert!(error.is_unimplemented() && error.message().contains("enable_pod_events"), "{error}");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn cri_dockerd() {
    let Some(cri_dockerd) = Daemon::cri_dockerd().await else { return };
    check(cri_dockerd, "cri-dockerd 0.4").await;
}
