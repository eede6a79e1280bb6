//! Mounts, full disks, and what other programs write.

use std::fs;
use std::path::Path;

use cri_api::ErrorKind;
use cri_client::Client;
use cri_e2e::{
    Containerd, Daemon, PRIVATE_REGISTRY, REGISTRY, SCRATCH, digest, eventually, push_image, sh,
    try_sh,
};
use cri_images::{ImageStore, Overlay, RegistryOptions};
use serde_json::json;

use crate::{ctr, open_store};

const BUSYBOX: &str = "docker.io/library/busybox:1.36";

fn archive(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, path, &content[..]).unwrap();
    }
    tar.into_inner().unwrap()
}

fn count(dir: impl AsRef<Path>) -> usize {
    fs::read_dir(dir).unwrap().count()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn any_number_of_layers_mounts_from_any_directory() {
    let store = open_store("a,upperdir=b:c").await;
    for depth in [0, 1, 500] {
        let layer = |n| (format!("{n}.tar"), archive([(format!("left-out/{n}"), Vec::new())]));
        let mut files: Vec<_> = (0..depth).map(layer).collect();
        let (paths, diff_ids): (Vec<_>, Vec<_>) =
            files.iter().map(|(path, layer)| (path.clone(), digest(layer))).unzip();
        let manifest = json!([{"Config": "config", "RepoTags": ["deep:1"], "Layers": paths}]);
        files.push(("manifest.json".into(), manifest.to_string().into()));
        files.push(("config".into(), json!({"rootfs": {"diff_ids": diff_ids}}).to_string().into()));
        let saved = format!("{SCRATCH}/deep.tar");
        fs::write(&saved, archive(files)).unwrap();
        store.import(saved).await.unwrap();

        let rootfs = store.mount("owner", "deep:1").await.unwrap();
        let again = store.mount("owner", "deep:1").await.unwrap_err();
        assert_eq!(again.kind(), ErrorKind::AlreadyExists);
        let leased = store.lease("owner", "deep:1").await.unwrap();
        store.remove("deep:1").await.unwrap();
        fs::create_dir_all(rootfs.path.join("left-out/written")).unwrap();
        assert_eq!(count(rootfs.path.join("left-out")), depth + 1);
        assert!(rootfs.writable_layer.join("left-out/written").exists());

        let view = Path::new(SCRATCH).join(format!("view-{depth}"));
        fs::create_dir(&view).unwrap();
        Overlay::new(&leased.lower_dirs).mount(&view).unwrap();
        assert_eq!(fs::read_dir(view.join("left-out")).map_or(0, Iterator::count), depth);
        assert!(fs::write(view.join("file"), "").is_err());
        sh(&format!("umount {}", view.display())).await;

        store.release("owner").await.unwrap();
        assert!(!rootfs.path.exists());
        assert_eq!(count(format!("{SCRATCH}/a,upperdir=b:c/layers")), 0);
    }
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_full_disk_is_named_and_left_as_it_was() {
    sh(&format!("cd {SCRATCH}; mkdir small; mount -t tmpfs -o size=1m tmpfs small")).await;
    let layers = [1, 2 << 20].map(|size| archive([("file".into(), vec![7; size])]));
    push_image("e2e/too-large", "1", layers).await;
    let store = open_store("small").await;
    let error = store.pull("e2e/too-large:1").await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted, "{error}");
    assert!(store.list().is_empty() && count(format!("{SCRATCH}/small/layers")) == 0);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_shim_imports_what_containerd_and_docker_save() {
    let containerd = Daemon::containerd(Containerd::V2).await;
    let id = Client::connect(containerd.socket()).await.unwrap().pull(BUSYBOX).await.unwrap();
    let ctr = ctr(&containerd);
    // Without `--local`, ctr 2.1 sometimes exits before the end of the archive has reached it.
    sh(&format!("cd {SCRATCH}; mkdir saved; {ctr} images export --local saved/ctr.tar {BUSYBOX}"))
        .await;
    containerd.terminate().await;
    let _docker = Daemon::docker().await;
    sh(&format!(
        "api() {{ curl -sSf --unix-socket /run/docker.sock \"http://localhost/images/$1\" \"${{@:2}}\"; }}
        cd {SCRATCH}/saved
        api load -X POST -H 'Content-Type: application/x-tar' -T ctr.tar
        api 'busybox:1.36/tag?repo=from-docker&tag=1' -X POST
        api from-docker:1/get | gzip -1 >docker.tar.gz"
    ))
    .await;

    let shim = Daemon::shim("oci-shim", &["--import", &format!("{SCRATCH}/saved")]).await;
    let cri = Client::connect(shim.socket()).await.unwrap();
    let [image] = &cri.images().await.unwrap()[..] else { panic!("not one image") };
    assert_eq!(image.repo_tags, [BUSYBOX, "docker.io/library/from-docker:1"]);
    assert!(image.pinned && image.id == *id);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn hosts_toml_reaches_a_registry_with_certificates_from_openssl() {
    let hosts = format!("{SCRATCH}/hosts");
    sh(&format!(
        r#"mkdir -p {hosts}/docker.io; cd {hosts}/docker.io
        for name in server client; do
          openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=$name \
            -addext subjectAltName=IP:127.0.0.1 -keyout $name.key -out $name.crt
        done
        cat >hosts.toml <<END
server = "https://{PRIVATE_REGISTRY}"
ca = "server.crt"
client = [["client.crt", "client.key"]]
[host."{REGISTRY}/holds-nothing"]
END
        cat >registry.yml <<END
version: 0.1
storage: {{ filesystem: {{ rootdirectory: {SCRATCH}/cache }} }}
proxy: {{ remoteurl: "{REGISTRY}" }}
http:
  addr: "{PRIVATE_REGISTRY}"
  tls: {{ certificate: server.crt, key: server.key, clientcas: [client.crt] }}
END
        docker-registry serve registry.yml </dev/null >/run/lab/tls-registry.log 2>&1 &"#
    ))
    .await;
    let probe = format!("curl -s http://{PRIVATE_REGISTRY}/");
    eventually("the registry", async || try_sh(&probe).await.success().then_some(())).await;

    let options = RegistryOptions::new().retries(0).mirror(format!("https://{PRIVATE_REGISTRY}"));
    let untrusting = ImageStore::open(format!("{SCRATCH}/images"), options).await.unwrap();
    let error = untrusting.pull(BUSYBOX).await.unwrap_err();
    assert!(error.message().contains("certificate"), "{error}");

    let shim = Daemon::shim("oci-shim", &["--hosts-dir", &hosts]).await;
    Client::connect(shim.socket()).await.unwrap().pull(BUSYBOX).await.unwrap();
}
