//! Sharing Docker's images with its other users.

use cri_api::ErrorKind;
use cri_client::Client;
use cri_e2e::{Daemon, SCRATCH, eventually, sh};

use crate::docker;

const BUSYBOX: &str = "127.0.0.1:5000/library/busybox:1.36";
const NGINX: &str = "127.0.0.1:5000/library/nginx:1.22";

#[tokio::test]
#[ignore = "needs the lab"]
async fn only_what_the_shim_alone_pulled_is_removed() {
    let _docker = Daemon::docker().await;
    let mut shim = Daemon::shim("docker-shim", &[]).await;
    let cri = Client::connect(shim.socket()).await.unwrap();
    let pull = async |name| docker(&format!("images/create?fromImage={name} -X POST"), ".").await;
    let pinned = async |name| cri.image_status(name).await.unwrap().unwrap().pinned;
    let assert_kept = async |name| {
        assert_eq!(cri.remove_image(name).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
        assert!(cri.image_status(name).await.unwrap().is_some());
    };

    // Pulled by another, and then by the shim too.
    pull(BUSYBOX).await;
    cri.pull(BUSYBOX).await.unwrap();
    assert!(pinned(BUSYBOX).await);
    assert_kept(BUSYBOX).await;

    // Built by another. It shares its layers, which count once.
    let body = |image| format!(r#"-d '{{"Image":"{image}","Cmd":["true"]}}'"#);
    let usage = async || cri.image_fs_info().await.unwrap().image_filesystems.remove(0);
    let before = usage().await.used_bytes().value;
    docker(&format!("containers/create?name=builder {}", body(BUSYBOX)), ".").await;
    docker("'commit?container=builder&repo=built' -d {}", ".").await;
    assert!(pinned("built").await);
    assert_kept("built").await;
    let after = usage().await;
    assert!(before > 0 && after.used_bytes().value == before, "{before} became {after:?}");
    assert_eq!(after.fs_id().mountpoint, format!("{SCRATCH}/docker"));

    // The shim's own, while another has named it or has a container of it.
    cri.pull(NGINX).await.unwrap();
    docker(&format!("images/{NGINX}/tag?repo=theirs -X POST"), ".").await;
    assert!(pinned(NGINX).await);
    assert_kept(NGINX).await;
    docker("images/theirs -X DELETE", ".").await;
    docker(&format!("containers/create?name=stopped {}", body(NGINX)), ".").await;
    assert_kept(NGINX).await;
    docker("containers/stopped -X DELETE", ".").await;

    // The shim's alone, as the next shim knows too.
    shim.crash_and_restart().await;
    eventually("the shim", async || cri.images().await).await;
    assert!(!pinned(NGINX).await);
    cri.remove_image(NGINX).await.unwrap();
    assert!(cri.image_status(NGINX).await.unwrap().is_none());

    // Pulled by the shim, and then by another too.
    cri.pull(NGINX).await.unwrap();
    assert!(!pinned(NGINX).await);
    pull(NGINX).await;
    eventually("the shim to hear of it", async || pinned(NGINX).await).await;
    assert_kept(NGINX).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerds_image_store_is_measured_where_it_is() {
    // What Docker 29 does by default.
    let config = "lab/config/docker.json";
    let with_store = r#"jq '.features."containerd-snapshotter" = true'"#;
    sh(&format!("{with_store} {config} >/run/docker.json; mount --bind /run/docker.json {config}"))
        .await;
    let _docker = Daemon::docker().await;
    let shim = Daemon::shim("docker-shim", &[]).await;
    let cri = Client::connect(shim.socket()).await.unwrap();
    cri.pull(BUSYBOX).await.unwrap();
    let usage = cri.image_fs_info().await.unwrap().image_filesystems.remove(0);
    assert!(usage.used_bytes().value > 0);
    sh(&format!("ls {}/snapshots/*/fs/bin/sh", usage.fs_id().mountpoint)).await;
    cri.remove_image(BUSYBOX).await.unwrap();
    assert!(cri.images().await.unwrap().is_empty());
}
