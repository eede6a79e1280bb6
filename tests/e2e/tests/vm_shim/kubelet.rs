//! The real kubelet with `oci-shim` and `vm-shim` behind `cri-proxy`.

use cri_e2e::{Daemon, REGISTRY, apply, eventually_within, kubectl, sh, try_sh};

use crate::node::{Node, PATIENCE};

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_pod_in_a_machine_and_a_pod_on_the_node_talk_to_each_other() {
    let containers = Daemon::shim("oci-shim", &["--registry-mirror", REGISTRY]);
    let (machines, containers, _) = tokio::join!(Node::start(&[]), containers, Daemon::apiserver());
    let default = format!("--backend=default={}", containers.socket());
    let vm = format!("--backend=vm={}", machines.shim.socket());
    let proxy = Daemon::server("cri-proxy", &[&default, &vm]).await;
    Daemon::kubelet(proxy.socket(), &[]).await;
    apply(include_str!("pods.yaml")).await;
    kubectl(&["wait", "--for=condition=Ready", "--timeout=180s", "pod/plain", "pod/machine"]).await;

    let node_kernel = sh("uname -r").await;
    let guest_kernel = sh("ls $LAB_HOME/vm-kernel/boot | sed -n 's/^vmlinuz-//p'").await;
    assert_ne!(node_kernel, guest_kernel);
    for (pod, kernel, other, other_kernel) in [
        ("plain", &node_kernel, "machine", &guest_kernel),
        ("machine", &guest_kernel, "plain", &node_kernel),
    ] {
        assert_eq!(kubectl(&["logs", pod, "-c", "web"]).await, format!("hello from {kernel}"));
        let address = kubectl(&["get", "pod", other, "-o=jsonpath={.status.podIP}"]).await;
        let url = format!("http://{address}:8080/kernel");
        let page = kubectl(&["exec", pod, "-c", "web", "--", "wget", "-qO-", &url]).await;
        assert_eq!(&page, other_kernel);
    }

    assert_eq!(kubectl(&["exec", "machine", "-c", "idle", "--", "id", "-u"]).await, "1000");

    // The pod's limits are 128 MiB in all, and the overhead lets the machine into the pod's cgroup.
    let qemu = sh("cat /proc/$(pgrep ^qemu-system)/{cmdline,cgroup} | tr '\\0' ' '").await;
    assert!(qemu.contains(" -m 288M ") && qemu.contains("/kubepods/"), "{qemu}");

    kubectl(&["patch", "configmap", "words", "-p", r#"{"data": {"greeting": "changed"}}"#]).await;
    kubectl(&["annotate", "pod", "machine", "sync=now"]).await;
    let changed = "kubectl exec machine -c idle -- grep changed /words/greeting";
    eventually_within(PATIENCE, "the volume to change", async || try_sh(changed).await.success())
        .await;

    kubectl(&["delete", "pods", "--all", "--timeout=180s"]).await;
    machines.assert_removable().await;
}
