//! The upstream conformance suite.

use cri_e2e::{Daemon, REGISTRY, critest, hide_cgroup_v2};

/// How many specs containerd 2.1 passes in the lab.
const CONTAINERD_PASSES: usize = 105;
/// Specs that the lab skips whatever the runtime.
const NO_RUNTIME_RUNS: [&str; 3] = ["AppArmor", "benchmark", "image with digest"];

#[tokio::test]
#[ignore = "needs the lab"]
async fn critest_passes() {
    hide_cgroup_v2().await;
    let shim = Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]).await;
    assert!(shim.log().lines().any(|line| line.contains("default OCI") && line.ends_with("crun")));
    let Some(all) = critest(shim.socket(), &[], &[]).await else { return };
    assert_eq!(all.failed, [""; 0]);
    if std::env::var_os("CRITEST_FOCUS").is_none() {
        assert!(all.passed.len() >= CONTAINERD_PASSES, "{} passed", all.passed.len());
        let excused = |spec: &&String| NO_RUNTIME_RUNS.iter().any(|part| spec.contains(part));
        let skipped: Vec<_> = all.skipped.iter().filter(|spec| !excused(spec)).collect();
        assert!(skipped.is_empty(), "{skipped:#?}");
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn critest_streams_over_websocket() {
    let shim =
        Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY, "--runtime", "runc"]).await;
    let flags = [
        "--websocket-exec",
        "--websocket-attach",
        "--websocket-portforward",
        "--ginkgo.focus",
        "Streaming",
    ];
    let Some(streaming) = critest(shim.socket(), &[], &flags).await else { return };
    assert_eq!(streaming.failed, [""; 0]);
    assert!(streaming.passed.len() >= 5, "{:#?}", streaming.passed);
}
