//! The directories that an image declares as `VOLUME`.

use cri_api::v1::{LinuxContainerSecurityContext as Security, Mount};
use cri_e2e::{SCRATCH, eventually, sh, try_sh};

use crate::node::{Node, container, pod, secured, separate_pids};

const OVERLAYFS_MAGIC: &str = "794c7630";

/// Pushes an image with the volumes `/plain` and `/linked`, a link to `/data/inner`.
const PUSH: &str = r#"
    mkdir -p root/bin root/plain root/data/inner && ln -s /data/inner root/linked
    touch root/data/inner/from-the-image && chown 33 root/plain && ln -s busybox root/bin/sh
    cp --parents /bin/busybox $(ldd /bin/busybox | grep -o '/[^ ]*') root
    tar -C root -cf layer .
    api=http://127.0.0.1:5001/v2/volumes
    digest() { echo "sha256:$(sha256sum <"$1" | cut -c -64)"; }
    upload() {
        url=$(curl -sf -X POST -o /dev/null -w '%header{location}' $api/blobs/uploads/)
        curl -sf -T "$1" "$url&digest=$(digest "$1")"
        echo "{\"mediaType\":\"$2\",\"digest\":\"$(digest "$1")\",\"size\":$(wc -c <"$1")}"
    }
    oci=application/vnd.oci.image
    echo "{\"config\":{\"Volumes\":{\"/plain\":{},\"/linked\":{}}},
        \"rootfs\":{\"diff_ids\":[\"$(digest layer)\"]}}" >config
    echo "{\"schemaVersion\":2,\"config\":$(upload config $oci.config.v1+json),
        \"layers\":[$(upload layer $oci.layer.v1.tar)]}" >manifest
    curl -sf -T manifest -H "Content-Type: $oci.manifest.v1+json" $api/manifests/1
"#;

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_images_volume_is_a_copy_on_the_nodes_disk() {
    let dir = format!("{SCRATCH}/volumes");
    sh(&format!(
        "mkdir -p {dir}/shared {dir}/private && cd {dir} && touch private/from-the-node
        ln -s {dir}/private shared/inner
        echo '{{version: 0.1, storage: {{inmemory: {{}}}}, http: {{addr: \"127.0.0.1:5001\"}}}}' >config.yml
        docker-registry serve config.yml >/run/lab/second-registry.log 2>&1 &"
    ))
    .await;
    eventually("the registry", async || try_sh("curl -s 127.0.0.1:5001/v2/").await.success()).await;
    sh(&format!("cd {dir}; {PUSH}")).await;
    let node = Node::mirroring("http://127.0.0.1:5001").await;
    node.cri.pull("x.example/volumes:1").await.unwrap();

    let pod = node.run(pod("volumes", separate_pids()), "").await.unwrap();
    let config = |name: &str| {
        let config = container(name, "exec busybox sleep 600").with_image("x.example/volumes:1");
        secured(config, Security::new().with_readonly_rootfs(true))
    };
    let id = pod.start(config("alone")).await;
    let script = "echo >/plain/new; busybox stat -c %u /plain; (echo >/new) || busybox ls /linked/";
    assert_eq!(pod.exec(&id, script).await, "33\nfrom-the-image");
    assert_ne!(pod.exec(&id, "busybox stat -f -c %t /plain").await, OVERLAYFS_MAGIC);

    // The volume `/linked` lies in this mount, whose own `inner` is a link to a directory of the node.
    let shared = Mount::new().with_host_path(format!("{dir}/shared")).with_container_path("/data");
    let id = pod.start(config("covered").with_mounts([shared])).await;
    assert_eq!(pod.exec(&id, "busybox ls /plain; busybox ls /linked/ || true").await, "");
    node.remove_pods().await;
    node.assert_clean().await;
}
