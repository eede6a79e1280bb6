//! The JSON of cri-api against crictl and containerd.

use cri_api::v1::*;
use cri_e2e::{Containerd, Daemon, SCRATCH, eventually, have, sh};

#[tokio::test]
#[ignore = "needs the lab"]
async fn crictl_runs_the_json_we_write_and_we_read_what_it_prints() {
    if !have("crictl") {
        return;
    }
    let containerd = Daemon::containerd(Containerd::V2).await;
    let crictl = format!("crictl -t 60s -r unix://{}", containerd.socket());
    let host_network = NamespaceOption::new().with_network(NamespaceMode::Node);
    let security = LinuxSandboxSecurityContext::new().with_namespace_options(host_network);
    let pod = PodSandboxConfig::new()
        .with_metadata(PodSandboxMetadata::new().with_name("p").with_namespace("n").with_uid("u"))
        .with_linux(LinuxPodSandboxConfig::new().with_security_context(security));
    let container = ContainerConfig::new()
        .with_metadata(ContainerMetadata::new().with_name("c"))
        .with_image("busybox:1.36")
        .with_command(["sh", "-c", "exit $CODE"])
        .with_envs([("CODE", "7")]);
    std::fs::write(format!("{SCRATCH}/pod.json"), serde_json::to_vec(&pod).unwrap()).unwrap();
    std::fs::write(format!("{SCRATCH}/c.json"), serde_json::to_vec(&container).unwrap()).unwrap();

    let id =
        sh(&format!("cd {SCRATCH}; {crictl} run --with-pull c.json pod.json | tail -n 1")).await;

    // crictl rewrites the timestamps as dates, which are not the schema's.
    let inspect =
        format!("{crictl} inspect {id} | jq '.status | del(.createdAt, .startedAt, .finishedAt)'");
    let status = eventually("the exit", async || {
        let status: ContainerStatus = serde_json::from_str(&sh(&inspect).await).unwrap();
        (status.state == ContainerState::Exited).then_some(status)
    })
    .await;
    assert_eq!(status.exit_code, 7);

    let pods: ListPodSandboxResponse =
        serde_json::from_str(&sh(&format!("{crictl} pods -o json")).await).unwrap();
    assert_eq!(pods.items[0].metadata, pod.metadata);
    assert!(pods.items[0].created_at > 0);
    let mode = format!(
        "{crictl} inspectp {} | jq -r .status.linux.namespaces.options.network",
        pods.items[0].id
    );
    assert_eq!(sh(&mode).await, "NODE");
}
