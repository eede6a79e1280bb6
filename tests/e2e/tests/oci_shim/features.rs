//! What critest does not cover, on both OCI runtimes.

use std::os::unix::fs::MetadataExt;

use cri_api::ErrorKind;
use cri_api::v1::{
    Capability, ContainerState, Device, IdMapping, LinuxContainerConfig, LinuxContainerResources,
    LinuxContainerSecurityContext as Security, Mount, NamespaceMode, NamespaceOption,
    PodSandboxState, SecurityProfile, Signal, UserNamespace,
};
use cri_e2e::{eventually, sh};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::node::{Node, Pod, container, pod, secured, separate_pids};

const IDLE: &str = "exec sleep 600";

#[tokio::test]
#[ignore = "needs the lab"]
async fn containers_get_what_they_ask_for() {
    let node = Node::start().await;
    node.cri.pull("nginx:1.22").await.unwrap();
    for handler in ["runc", "crun"] {
        let plain = node.run(pod(handler, separate_pids()), handler).await.unwrap();
        assert!(node.cri.sandbox_pid(&plain.id).await.is_err(), "it needs no pause process");
        tokio::join!(
            confinement(&plain),
            volumes_and_devices(&plain),
            resources(&plain),
            terminals(&plain),
            input_once(&plain),
            endings(&plain),
            targeting(&plain),
            user_namespace(&node, handler),
            shared_pids(&node, handler),
        );
    }
    node.remove_pods().await;
    failed_sandboxes(&node).await;
    node.assert_clean().await;
}

async fn confinement(pod: &Pod) {
    let ambient = Capability::new().with_add_ambient_capabilities(["NET_ADMIN"]);
    let security = Security::new()
        .with_seccomp(SecurityProfile::new())
        .with_run_as_user(33)
        .with_capabilities(ambient);
    let script = "echo reopened >/dev/stdout; exec sleep 600";
    let id = pod.start(secured(container("confined", script), security)).await;
    // Until it speaks, the first process may still be the OCI runtime's.
    eventually("the log", async || pod.log("confined") == ["reopened"]).await;
    assert_eq!(pod.exec(&id, "grep CapEff /proc/1/status").await, "CapEff:\t0000000000001000");
    assert!(pod.exec(&id, "unshare -U true 2>&1 || true").await.contains("not permitted"));
}

async fn volumes_and_devices(pod: &Pod) {
    let volume = |at: &str, sub_path: &str| {
        Mount::new().with_container_path(at).with_image("nginx:1.22").with_image_sub_path(sub_path)
    };
    let device = Device::new()
        .with_host_path("/dev/zero")
        .with_container_path("/dev/nothing")
        .with_permissions("r");
    let config = container("volumes", IDLE).with_mounts([
        volume("/whole", "").with_mount_options(["nosuid"]),
        volume("/part", "etc/nginx"),
    ]);
    let id = pod.start(config.with_devices([device])).await;
    pod.exec(&id, "cmp /whole/etc/nginx/nginx.conf /part/nginx.conf; test -x /whole/bin/busybox")
        .await;
    pod.exec(&id, "grep ' /whole .*nosuid' /proc/mounts").await;
    assert!(pod.exec(&id, "touch /part/new 2>&1 || true").await.contains("Read-only"));
    assert_eq!(pod.exec(&id, "head -c 5 /dev/nothing | wc -c").await, "5");
    let missing =
        pod.create(container("missing", IDLE).with_mounts([volume("/part", "absent")])).await;
    assert_eq!(missing.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

async fn resources(pod: &Pod) {
    let memory =
        |mebibytes: i64| LinuxContainerResources::new().with_memory_limit_in_bytes(mebibytes << 20);
    let first = memory(32).with_oom_score_adj(700);
    let config =
        container("sized", IDLE).with_linux(LinuxContainerConfig::new().with_resources(first));
    let id = pod.create(config).await.unwrap();
    let limit = async || {
        let stats = pod.cri.container_stats(&id).await.unwrap();
        (stats.memory().available_bytes().value + stats.memory().working_set_bytes().value) >> 20
    };
    pod.cri.update_container_resources(&id, memory(48)).await.unwrap();
    pod.cri.start_container(&id).await.unwrap();
    assert_eq!(pod.exec(&id, "cat /proc/self/oom_score_adj").await, "700");
    pod.exec(&id, "head -c 1000000 /dev/zero >/file").await;
    assert_eq!(limit().await, 48);
    pod.cri.update_container_resources(&id, memory(64)).await.unwrap();
    assert_eq!(limit().await, 64);
    // The kernel takes the memory limit, and then refuses a quota this small.
    pod.cri.update_container_resources(&id, memory(96).with_cpu_quota(1)).await.unwrap_err();
    assert_eq!(limit().await, 64, "a failed update changes nothing");
    let layer =
        async || pod.cri.container_stats(&id).await.unwrap().writable_layer().used_bytes().value;
    eventually("the writable layer", async || layer().await >= 1_000_000).await;

    let stats = pod.cri.sandbox_stats(&pod.id).await.unwrap();
    assert_eq!(stats.linux().network().default_interface().name, "eth0");
    let pods = pod.cri.sandbox_metrics().await.unwrap();
    let ours = pods
        .iter()
        .flat_map(|pod| &pod.container_metrics)
        .find(|it| it.container_id == *id)
        .unwrap();
    let limit =
        ours.metrics.iter().find(|metric| metric.name == "container_spec_memory_limit_bytes");
    assert_eq!(limit.unwrap().value().value, 64 << 20);
}

async fn terminals(pod: &Pod) {
    let script = r#"until [ "$(stty size 2>&1)" = "24 100" ]; do sleep 0.05; done; read -r word; echo "got $word"; exit 4"#;
    let id = pod.start(container("terminal", script).with_tty(true).with_stdin(true)).await;
    for command in [pod.cri.exec(&id, ["sh", "-c", script]), pod.cri.attach(&id)] {
        let mut child = command.stdin(true).tty(true).await.unwrap();
        child.terminal().unwrap().resize(100, 24).await.unwrap();
        let mut keyboard = child.stdin.take().unwrap();
        keyboard.write_all(b"hello\n").await.unwrap();
        let screen = child.wait_with_output().await.unwrap().stdout;
        assert!(screen.ends_with(b"got hello\r\n"), "{screen:?}");
    }
    assert_eq!(pod.cri.wait_for_exit(&id).await.unwrap().exit_code, Some(4));
}

async fn input_once(pod: &Pod) {
    let id = pod
        .start(container("cat", "cat; echo end >&2").with_stdin(true).with_stdin_once(true))
        .await;
    let mut child = pod.cri.attach(&id).stdin(true).await.unwrap();
    let (mut input, mut echo) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    input.write_all(b"typed\n").await.unwrap();
    assert_eq!(echo.next_line().await.unwrap().unwrap(), "typed");
    drop(input);
    assert_eq!(pod.cri.wait_for_exit(&id).await.unwrap().exit_code, Some(0));
    assert_eq!(pod.log("cat"), ["typed", "end"]);
}

async fn endings(pod: &Pod) {
    let typo = pod.create(container("typo", "").with_command(["no-such-program"])).await.unwrap();
    assert!(
        pod.cri.start_container(&typo).await.unwrap_err().message().contains("no-such-program")
    );
    assert_eq!(pod.cri.container_status(&typo).await.unwrap().reason, "StartError");

    let script = "trap 'printf tail; exit 9' USR1; echo ready; sleep 600 & wait";
    let id = pod.start(container("polite", script).with_stop_signal(Signal::Sigusr1)).await;
    let error = pod.cri.exec_sync(&id, ["no-such-program"], None).await.unwrap_err();
    assert!(error.message().contains("no-such-program"), "{error}");
    eventually("the trap", async || pod.log("polite") == ["ready"]).await;
    pod.cri.stop_container(&id, std::time::Duration::from_secs(60)).await.unwrap();
    assert_eq!(pod.cri.container_status(&id).await.unwrap().exit_code, Some(9));
    assert_eq!(pod.log("polite"), ["ready", "tail"]);
}

async fn targeting(pod: &Pod) {
    let target = pod.start(container("target", "exec sleep 601")).await;
    let join =
        NamespaceOption::new().with_pid(NamespaceMode::Target).with_target_id(target.as_str());
    let debugger = pod
        .start(secured(container("debugger", IDLE), Security::new().with_namespace_options(join)))
        .await;
    assert!(pod.exec(&debugger, "cat /proc/1/cmdline").await.contains("601"));
}

async fn user_namespace(node: &Node, handler: &str) {
    let range = [IdMapping::new().with_host_id(200_000).with_length(65_536)];
    let users = UserNamespace::new().with_uids(range.clone()).with_gids(range);
    let mut config = pod(&format!("{handler}-users"), separate_pids().with_userns_options(users));
    let sysctls = [("kernel.shm_rmid_forced", "1"), ("net.ipv4.conf.eth0.arp_notify", "1")];
    config.linux = config.linux.map(|linux| linux.with_sysctls(sysctls));
    let pod = node.run(config, handler).await.unwrap();
    let id = pod.start(container("mapped", IDLE)).await;
    let script = "touch /bin/new; echo >>/etc/hosts; stat -c %u /bin/busybox; hostname
        cat /proc/sys/kernel/shm_rmid_forced /proc/sys/net/ipv4/conf/eth0/arp_notify";
    assert_eq!(pod.exec(&id, script).await, format!("0\n{handler}-users\n1\n1"));
    let pid = node.cri.container_pid(&id).await.unwrap();
    assert_eq!(std::fs::metadata(format!("/proc/{pid}/root/bin/new")).unwrap().uid(), 200_000);
}

async fn shared_pids(node: &Node, handler: &str) {
    let pod =
        node.run(pod(&format!("{handler}-shared"), NamespaceOption::new()), handler).await.unwrap();
    let (watcher, leaver) = tokio::join!(
        pod.start(container("watcher", IDLE)),
        pod.start(container("leaver", "sleep 602 &"))
    );
    node.cri.wait_for_exit(&leaver).await.unwrap();
    assert_eq!(
        pod.exec(&watcher, "pgrep -f 'slee[p] 602' || true").await,
        "",
        "a container's children end with it"
    );

    sh(&format!("kill -9 {}", node.cri.sandbox_pid(&pod.id).await.unwrap())).await;
    let state = async || node.cri.sandbox_status(&pod.id).await.unwrap().state;
    eventually("the sandbox to notice", async || state().await == PodSandboxState::NotReady).await;
    assert_eq!(node.cri.wait_for_exit(&watcher).await.unwrap().state, ContainerState::Exited);
}

/// Each fails at a different step, and none may leave anything behind.
async fn failed_sandboxes(node: &Node) {
    for (name, value, why) in
        [("vm.swappiness", "1", "not in a namespace"), ("net.core.somaxconn", "many", "somaxconn")]
    {
        let mut config = pod("failing", NamespaceOption::new());
        config.linux = config.linux.map(|linux| linux.with_sysctls([(name, value)]));
        let error = node.run(config, "").await.err().unwrap();
        assert!(error.message().contains(why), "{error}");
    }
    sh("mv /etc/cni/net.d/10-lab.conflist /run/lab").await;
    assert!(
        node.run(pod("failing", separate_pids()), "")
            .await
            .err()
            .unwrap()
            .message()
            .contains("no CNI config")
    );
    let on_node = node
        .run(pod("add-on", separate_pids().with_network(NamespaceMode::Node)), "")
        .await
        .unwrap();
    sh("mv /run/lab/10-lab.conflist /etc/cni/net.d").await;
    node.cri.remove_sandbox(&on_node.id).await.unwrap();
    assert!(node.cri.sandboxes().await.unwrap().is_empty());
}
