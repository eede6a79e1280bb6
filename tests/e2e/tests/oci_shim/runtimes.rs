//! Which OCI runtime is the default, and what holds on each.

use cri_api::ErrorKind;
use cri_api::v1::{KeyValue, LinuxContainerResources, Mount};
use cri_e2e::{eventually, oci_runtime_of, sh};

use crate::node::{Node, container, pod, separate_pids};

const IDLE: &str = "exec sleep 600";

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_default_is_crun_where_it_works_and_containers_keep_their_runtime() {
    let mut node = Node::with_flags(&[]).await;
    let by_name = node.run(pod("by-name", separate_pids()), "runc").await.unwrap();
    assert_eq!(oci_runtime_of(&by_name.start(container("idle", IDLE)).await), "runc");

    let pod = node.run(pod("default", separate_pids()), "").await.unwrap();
    let mount = Mount::new().with_host_path("/run/lab").with_container_path("/lab");
    let mount = mount.with_readonly(true).with_recursive_read_only(true);
    let id = pod.start(container("read-only", IDLE).with_mounts([mount])).await;
    assert_eq!(oci_runtime_of(&id), "runc");

    let crun = "$(realpath $LAB_HOME/bin/crun)";
    let runc = "$(realpath $LAB_HOME/bin/runc)";
    let controllers = "/sys/fs/cgroup/unified/cgroup.controllers";
    let wrapper = format!(
        r#"cp {runc} /var/lib/lab/real; cd /var/lib/lab; printf '#!/bin/sh\nexec /var/lib/lab/real "$@"' >w
        chmod +x w; mount --bind w {runc}"#
    );
    let mut ids = Vec::new();
    for (change, expected) in [
        // Debian 12's is 1.8.
        (format!("mount --bind /usr/bin/crun {crun}"), "runc"),
        (format!("umount {crun}"), "crun"),
        (format!("mkdir -p $(dirname {controllers}); echo hugetlb >{controllers}"), "runc"),
        (format!("rm {controllers}; {wrapper}"), "runc"),
        (format!("umount {runc}"), "crun"),
    ] {
        sh(&change).await;
        node.shim.crash_and_restart().await;
        eventually("the shim", async || node.cri.sandboxes().await).await;
        let id = pod.start(container(&format!("c{}", ids.len()), IDLE)).await;
        assert_eq!(oci_runtime_of(&id), expected, "after {change}");
        ids.push(id);
    }
    for id in &ids {
        let limit = LinuxContainerResources::new().with_memory_limit_in_bytes(64 << 20);
        node.cri.update_container_resources(id, limit).await.unwrap();
        let script = "cat /sys/fs/cgroup/memory/memory.limit_in_bytes";
        assert_eq!(pod.exec(id, script).await, (64 << 20).to_string());
    }
    node.remove_pods().await;
    node.assert_clean().await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_environment_value_arrives_unchanged_or_is_refused() {
    let node = Node::start().await;
    // Every control character but NUL, what JSON escapes, and characters of two to four bytes.
    let odd: String =
        ('\x01'..' ').chain("\"\\/\x7f=é\u{2028}\u{fffd}\u{ffff}😀 ".chars()).collect();
    let hex: String = odd.bytes().map(|byte| format!("{byte:02x}")).collect();
    let print = r#"printf %s "$VALUE" | od -An -v -tx1 | tr -d ' \n'; echo"#;
    let with_value = |name: &str, value: &[u8]| {
        let variable = KeyValue::new().with_key("VALUE").with_value(value.to_vec());
        container(name, &format!("{print}; {IDLE}")).with_envs([variable])
    };
    for handler in ["runc", "crun"] {
        let pod = node.run(pod(handler, separate_pids()), handler).await.unwrap();
        let id = pod.start(with_value("odd", odd.as_bytes())).await;
        eventually("the log", async || !pod.log("odd").is_empty()).await;
        assert_eq!(pod.log("odd"), [hex.as_str()], "{handler}");
        assert_eq!(pod.exec(&id, print).await, hex, "{handler}");

        for value in [&b"secret\x80\xff"[..], b"secret\xed\xa0\x80", b"secret\0"] {
            let error = pod.create(with_value("binary", value)).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
            assert!(error.message().contains("VALUE") && !error.message().contains("secret"));
        }
    }
    node.remove_pods().await;
    node.assert_clean().await;
}
