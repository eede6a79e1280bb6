//! What a pod can do in its machine, and what it cannot do to the node.

use std::fs;

use cri_api::v1::*;
use cri_e2e::{SCRATCH, eventually, eventually_within, sh};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::node::{Node, PATIENCE, Pod, container, pod};

fn volume(name: &str) -> Mount {
    Mount::new().with_host_path(format!("{SCRATCH}/{name}")).with_container_path(format!("/{name}"))
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containers_stream_report_and_are_confined() {
    let node = Node::start(&[]).await;
    let linux = LinuxPodSandboxConfig::new()
        .with_resources(memory(200 << 20))
        .with_sysctls([("net.core.somaxconn", "77")])
        .with_security_context(LinuxSandboxSecurityContext::new().with_privileged(true));
    let pod = node.run(pod("web").with_linux(linux)).await.unwrap();
    what_is_the_nodes_is_refused(&node, &pod).await;
    streams_work(&pod).await;
    an_oom_kill_is_reported(&pod).await;
    a_supplemental_group_may_write_to_its_volume(&pod).await;
    the_guests_root_cannot_reach_beyond_the_pods_files(&pod).await;
    node.assert_removable().await;
}

fn memory(bytes: i64) -> LinuxContainerResources {
    LinuxContainerResources::new().with_memory_limit_in_bytes(bytes)
}

async fn what_is_the_nodes_is_refused(node: &Node, running: &Pod) {
    for (namespaces, message) in [
        (NamespaceOption::new().with_network(NamespaceMode::Node), "HostNetwork"),
        (NamespaceOption::new().with_pid(NamespaceMode::Node), "HostPid"),
        (NamespaceOption::new().with_ipc(NamespaceMode::Node), "HostIpc"),
    ] {
        let security = LinuxSandboxSecurityContext::new().with_namespace_options(namespaces);
        let linux = LinuxPodSandboxConfig::new().with_security_context(security);
        let error = node.run(pod("host").with_linux(linux)).await.err().unwrap();
        assert!(error.message().contains(message), "{error}");
    }
    sh(&format!("mknod {SCRATCH}/null c 1 3")).await;
    let device =
        Device::new().with_host_path(format!("{SCRATCH}/null")).with_container_path("/dev/x");
    for (config, message) in [
        (container("a", "true").with_devices([device]), "Devices"),
        (container("b", "true").with_mounts([volume("null")]), "is a device"),
    ] {
        let error = running.create(config).await.unwrap_err();
        assert!(error.message().contains(message), "{error}");
    }
}

async fn streams_work(pod: &Pod) {
    let cri = &pod.cri;
    let script = "echo served >/tmp/page; httpd -p 127.0.0.1:80 -h /tmp; exec sh";
    let shell = pod.start(container("shell", script).with_stdin(true).with_tty(true)).await;
    assert_eq!(pod.exec(&shell, "hostname; cat /proc/sys/net/core/somaxconn").await, "web\n77");
    // The container's is 1. The score is set just after the command has started.
    let has_the_containers_oom_score = "for _ in $(seq 100); do
        grep -qx 1 /proc/$$/oom_score_adj && exit; sleep 0.2
    done; exit 1";
    pod.exec(&shell, has_the_containers_oom_score).await;

    // More than every buffer on the way holds.
    let input: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(2 << 20).collect();
    let mut cat =
        cri.exec(&shell, ["sh", "-c", "cat; echo done >&2; exit 3"]).stdin(true).await.unwrap();
    let mut stdin = cat.stdin.take().unwrap();
    let sent = &input;
    let write = async move { stdin.write_all(sent).await.unwrap() };
    let output = tokio::join!(cat.wait_with_output(), write).0.unwrap();
    assert!(output.stdout == input, "{} bytes came back", output.stdout.len());
    assert_eq!((&output.stderr[..], output.status.code()), (&b"done\n"[..], 3));

    let missing = cri.exec_sync(&shell, ["/missing"], None).await.unwrap();
    let complaint = String::from_utf8_lossy(&missing.stderr);
    assert!(missing.exit_code != 0 && complaint.contains("/missing"), "{missing:?}");

    let abandoned = cri.exec(&shell, ["sleep", "1234"]).await.unwrap();
    let sleepers = async || pod.exec(&shell, "ps | grep -c 'sleep 123[4]' || true").await;
    eventually_within(PATIENCE, "the command to run", async || sleepers().await == "1").await;
    drop(abandoned);
    eventually_within(PATIENCE, "the command to be killed", async || sleepers().await == "0").await;

    let mut page = cri.port_forward(&pod.id).await.unwrap().connect(80).await.unwrap();
    page.write_all(b"GET /page HTTP/1.0\r\n\r\n").await.unwrap();
    let mut text = String::new();
    page.read_to_string(&mut text).await.unwrap();
    assert!(text.ends_with("served\n"), "{text}");

    pod.exec(&shell, "head -c 1000000 /dev/zero >/written").await;
    let written = async || {
        let stats = cri.container_stats(&shell).await.unwrap();
        (stats.writable_layer().used_bytes().value >= 1_000_000).then_some(stats)
    };
    let stats = eventually("the layer to be measured", written).await;
    assert!(stats.cpu().usage_core_nano_seconds().value > 0, "{stats:?}");
    let used = stats.memory().working_set_bytes().value;
    let whole = cri.sandbox_stats(&pod.id).await.unwrap();
    assert!(0 < used && used < whole.linux().memory().usage_bytes().value, "{whole:?}");

    let mut attached = cri.attach(&shell).stdin(true).tty(true).await.unwrap();
    attached.terminal().unwrap().resize(101, 31).await.unwrap();
    let command = b"until stty size | grep 101; do sleep 0.2; done; exit 5\n";
    let mut stdin = attached.stdin.take().unwrap();
    stdin.write_all(command).await.unwrap();
    let screen = String::from_utf8(attached.wait_with_output().await.unwrap().stdout).unwrap();
    assert!(screen.contains("31 101"), "{screen}");
    assert_eq!(cri.wait_for_exit(&shell).await.unwrap().exit_code, Some(5));
}

async fn an_oom_kill_is_reported(pod: &Pod) {
    let linux = LinuxContainerConfig::new().with_resources(memory(16 << 20));
    let hog = container("hog", "exec dd if=/dev/zero of=/dev/null bs=64M").with_linux(linux);
    let status = pod.cri.wait_for_exit(pod.start(hog).await).await.unwrap();
    assert_eq!((status.exit_code, status.reason.as_str()), (Some(137), "OOMKilled"));
}

async fn a_supplemental_group_may_write_to_its_volume(pod: &Pod) {
    sh(&format!("install -d -m 2770 -g 2000 {SCRATCH}/claim")).await;
    let security =
        LinuxContainerSecurityContext::new().with_run_as_user(1000).with_run_as_group(1000);
    for (name, group, code) in [("stranger", 3000_i64, 1), ("member", 2000, 0)] {
        let linux = LinuxContainerConfig::new()
            .with_security_context(security.clone().with_supplemental_groups([group]));
        let config = container(name, "touch /claim/file").with_mounts([volume("claim")]);
        let id = pod.start(config.with_linux(linux)).await;
        assert_eq!(pod.cri.wait_for_exit(id).await.unwrap().exit_code, Some(code));
    }
    assert_eq!(sh(&format!("stat -c %u:%g {SCRATCH}/claim/file")).await, "1000:2000");
}

async fn the_guests_root_cannot_reach_beyond_the_pods_files(pod: &Pod) {
    sh(&format!(
        "cd {SCRATCH}; mkdir fixed open outside; touch fixed/is-fixed open/is-open outside/is-outside"
    ))
    .await;
    let security =
        LinuxContainerSecurityContext::new().with_privileged(true).with_readonly_rootfs(true);
    let mounts = [volume("fixed").with_readonly(true), volume("open")];
    let config = container("root", "exec sleep 3600").with_mounts(mounts);
    let root = pod
        .start(config.with_linux(LinuxContainerConfig::new().with_security_context(security)))
        .await;
    let other =
        pod.start(container("other", "exec sleep 3600").with_mounts([volume("open")])).await;
    let identity = "stat -c %d:%i /open";
    assert_eq!(pod.exec(&root, identity).await, pod.exec(&other, identity).await);
    pod.cri.remove_container(&other).await.unwrap();

    let refused = r#"refused() { { "$@" 2>&1 || true; } | grep -q -e Read-only -e 'not permitted' || echo "allowed: $*"; }"#;
    let in_guest = format!(
        "{refused}
        mount -o remount,rw /fixed
        grep -q ' /fixed virtiofs rw' /proc/mounts
        refused touch /fixed/new
        refused rm /fixed/is-fixed
        refused mknod /open/device c 1 3
        ln -s {SCRATCH}/outside /open/link
        ls /open/link/ 2>/dev/null || true"
    );
    assert_eq!(pod.exec(&root, &in_guest).await, "");

    // The root of virtiofsd is all that the guest's kernel can ask for. The shim later deletes the
    // container's own directories in it, so links are left in those.
    let as_file_server = format!(
        "{refused}
        cd /proc/$(pgrep --newest ^virtiofsd)/root
        refused touch $(dirname *ReadOnly/bin)/new
        refused ln -s {SCRATCH}/outside new
        refused mv $(dirname */is-open) renamed
        for it in *Writable/; do ln -s {SCRATCH}/outside $it/trap; done
        find . -name 'is-*' -printf '%f\\n' | sort"
    );
    assert_eq!(sh(&as_file_server).await, "is-fixed\nis-open");
    pod.cri.remove_container(&root).await.unwrap();
    let left = sh(&format!("cd {SCRATCH}; echo fixed/* open/* outside/*")).await;
    assert_eq!(left, "fixed/is-fixed open/is-open open/link open/trap outside/is-outside");
    let mounts = fs::read_to_string("/proc/self/mountinfo").unwrap();
    assert!(!mounts.contains("/open "), "{mounts}");
}
