//! What a pull stores, shares and cleans up.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::mock::{Fault, Mock, digest_of};
use super::*;
use crate::manifest::Platform;

async fn setup() -> (Mock, Node) {
    let registry = Mock::plain().await;
    let node = Node::mirroring(&registry).await;
    (registry, node)
}

fn stall(registry: &Mock, descriptor: &Value) -> CancellationToken {
    let gate = CancellationToken::new();
    registry.state().faults.insert(digest_of(descriptor), Fault::Stall(gate.clone()));
    gate
}

#[tokio::test]
async fn an_image_is_found_by_every_name_also_after_a_restart() {
    let (registry, node) = setup().await;
    let manifest = registry.push("library/app:latest", &["bottom", "top"]);
    let digest = digest_of(&registry.tag("app:2", &manifest));
    let id = node.pull("app").await.unwrap();
    assert_eq!(*id, digest_of(&manifest["config"]));
    assert_eq!(node.pull("r.example/app:2").await.unwrap(), id);

    let node = node.restart().await;
    node.store.pin("app").unwrap();
    let [image] = &node.store.list()[..] else { panic!("not one image") };
    assert_eq!(image.repo_tags, ["docker.io/library/app:latest", "r.example/app:2"]);
    let by_digest = format!("r.example/app@{digest}");
    assert_eq!(image.repo_digests, [format!("docker.io/library/app@{digest}"), by_digest.clone()]);
    assert!(image.pinned && image.size > 0);
    assert_eq!((&*image.config.user, &*image.config.stop_signal), ("1002:3", "SIGQUIT"));
    for name in
        ["app", "r.example/app:2", &format!("app:9@{digest}"), &id, &id[7..], &id[7..19], &id[..9]]
    {
        assert_eq!(node.store.find(name).unwrap().as_ref(), Some(image), "{name}");
    }
    for name in ["app:2", "", "sha256:", &id[7..9], "Not a name"] {
        assert_eq!(node.store.find(name).unwrap(), None, "{name}");
    }

    let leased = node.store.lease("c", "r.example/app:2").await.unwrap();
    assert_eq!(leased.config.volumes, ["/data"]);
    assert_eq!(node.files("app").await, ["top", "bottom"]);
    let usage = node.store.usage();
    assert_eq!((usage.used_bytes().value, usage.inodes_used().value), (8192, 2));
}

#[tokio::test]
async fn a_pull_by_digest_adds_no_tag_and_a_moved_tag_leaves_its_image() {
    let (registry, node) = setup().await;
    let digest = digest_of(&registry.tag("a/b:1", &registry.push("a/b:1", &["old"])));
    let old = node.pull(&format!("a/b:1@{digest}")).await.unwrap();
    let tags = |id: &str| node.store.find(id).unwrap().unwrap().repo_tags.len();
    assert_eq!(tags(&old), 0);
    node.pull("a/b:1").await.unwrap();
    assert_eq!(tags(&old), 1);
    registry.push("a/b:1", &["new"]);
    let new = node.pull("a/b:1").await.unwrap();
    assert_eq!((tags(&old), tags(&new)), (0, 1));
}

#[tokio::test]
async fn every_compression_gives_the_same_layer() {
    type Compress = fn(&[u8]) -> Vec<u8>;
    let compressions: [Compress; 4] = [
        <[u8]>::to_vec,
        |tar| [gzip(&tar[..100]), gzip(&tar[100..])].concat(),
        |tar| zstd::encode_all(tar, 1).unwrap(),
        |tar| [b"\x50\x2a\x4d\x18\x01\0\0\0!".to_vec(), zstd::encode_all(tar, 1).unwrap()].concat(),
    ];
    for compress in compressions {
        let (registry, node) = setup().await;
        registry.tag("a/b:1", &registry.manifest(&[layer("file")], compress));
        node.pull("a/b:1").await.unwrap();
        assert_eq!(node.files("a/b:1").await, ["file"]);
    }
}

#[tokio::test]
async fn an_index_yields_this_platform_in_both_formats() {
    for (list, kind) in [
        ("vnd.oci.image.index.v1+json", "vnd.oci.image.layer.v1.tar+gzip"),
        ("vnd.docker.distribution.manifest.list.v2+json", "vnd.docker.image.rootfs.diff.tar.gzip"),
    ] {
        let (registry, node) = setup().await;
        let ours = Platform::of_this_node().architecture;
        let entry = |os: &str, architecture: &str, variant: &str, file| {
            let mut manifest = registry.manifest(&[layer(file)], gzip);
            manifest["layers"][0]["mediaType"] = format!("application/{kind}").into();
            let mut entry = registry.tag("unused", &manifest);
            entry["platform"] =
                json!({ "os": os, "architecture": architecture, "variant": variant });
            entry
        };
        let mut entries = vec![
            entry("windows", &ours, "", "windows"),
            entry("unknown", "unknown", "", "attestation"),
            entry("linux", &ours, "v9", "too new"),
        ];
        let publish = |entries: &[Value]| {
            let media_type = format!("application/{list}");
            let index =
                json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": entries });
            digest_of(&registry.tag("a/b:1", &index))
        };
        publish(&entries);
        let error = node.pull("a/b:1").await.unwrap_err();
        assert!(error.is_not_found() && error.message().contains("windows/"), "{error}");

        entries.push(entry("linux", &ours, "", "ours"));
        let digest = publish(&entries);
        node.pull("a/b:1").await.unwrap();
        assert_eq!(node.files(&format!("a/b@{digest}")).await, ["ours"]);
    }
}

#[tokio::test]
async fn the_lower_dirs_can_always_be_mounted() {
    let (registry, node) = setup().await;
    for (files, visible) in [
        (&[][..], &[""][..]),
        (&["a", "b", "a"], &["a", "b"]),
        (&["a", ".wh..wh..opq", "b"], &["b", ""]),
    ] {
        registry.push("a/b:1", files);
        node.pull("a/b:1").await.unwrap();
        assert_eq!(node.files("a/b:1").await, visible);
    }
}

#[tokio::test]
async fn layers_are_fetched_in_parallel_and_once() {
    let (registry, node) = setup().await;
    let one = registry.push("a/one:1", &["shared", "one"]);
    let two = registry.push("a/two:1", &["shared", "two"]);
    let blobs = [&one["layers"][0], &one["layers"][1], &two["layers"][1]];
    let gates = blobs.map(|blob| stall(&registry, blob));
    let open_when_all_are_under_way = async {
        node.until_layers(3).await;
        gates.iter().for_each(CancellationToken::cancel);
    };
    let (one, again, two, ()) = tokio::join!(
        node.pull("a/one:1"),
        node.pull("a/one:1"),
        node.pull("a/two:1"),
        open_when_all_are_under_way
    );
    assert_eq!(one.unwrap(), again.unwrap());
    two.unwrap();
    assert_eq!(blobs.map(|blob| registry.requests_for(&digest_of(blob))), [1, 1, 1]);

    node.remove("a/one:1").await;
    assert_eq!(node.files("a/two:1").await, ["two", "shared"]);
    node.until_layers(2).await;
}

#[tokio::test]
async fn a_cancelled_pull_leaves_nothing_for_long_and_harms_no_other() {
    let (registry, node) = setup().await;
    let manifest = registry.push("a/b:1", &["done", "stuck"]);
    let gate = stall(&registry, &manifest["layers"][1]);
    tokio::select! {
        outcome = node.pull("a/b:1") => panic!("{outcome:?}"),
        () = node.until_layers(2) => {}
    }
    node.outwait_kept_layers(0).await;
    assert!(node.store.list().is_empty());

    let mut first = Box::pin(node.pull("a/b:1"));
    tokio::select! {
        outcome = &mut first => panic!("{outcome:?}"),
        () = node.until_layers(2) => {}
    }
    let cancel_the_first = async {
        until(|| registry.requests_for(&digest_of(&manifest["config"])) == 3).await;
        drop(first);
        gate.cancel();
    };
    tokio::join!(node.pull("a/b:1"), cancel_the_first).0.unwrap();
    assert_eq!(node.files("a/b:1").await, ["stuck", "done"]);
    node.until_layers(2).await;
}

#[tokio::test]
async fn a_broken_pull_names_the_cause_and_leaves_nothing() {
    type Damage = fn(&Mock, &mut Value);
    fn swap(registry: &Mock, descriptor: &Value, content: Vec<u8>) {
        registry.state().content.insert(digest_of(descriptor), content);
    }
    let cases: [(Damage, &str); 9] = [
        (|r, m| swap(r, &m["layers"][1], gzip(&[])), "has digest"),
        (|r, m| swap(r, &m["config"], b"{}".to_vec()), "has digest"),
        (|r, m| m["layers"][1] = r.put("a.tar", gzip(&layer("x"))), "has digest"),
        (|r, m| m["layers"][1] = r.put("a.tar", vec![7; 600]), "not a tar archive"),
        (|_, m| m["layers"][1]["size"] = 10.into(), "over 10 bytes"),
        (|_, m| m["layers"][1]["digest"] = "sha256:../x".into(), "not a sha256"),
        (|_, m| m["layers"][1]["mediaType"] = "a.tar+encrypted".into(), "not supported"),
        (|_, m| m["layers"] = json!([]), "0 layers"),
        (|_, m| m["schemaVersion"] = 1.into(), "schema 1"),
    ];
    for (damage, cause) in cases {
        let (registry, node) = setup().await;
        let mut manifest = registry.push("a/b:1", &["good", "to be damaged"]);
        damage(&registry, &mut manifest);
        registry.tag("a/b:1", &manifest);
        let error = node.pull("a/b:1").await.unwrap_err();
        assert!(error.message().contains(cause), "{cause}: {error}");
        assert!(node.store.list().is_empty() && names_in(&node.layers_dir()).is_empty());
    }
}

#[tokio::test]
async fn a_manifest_must_match_the_digest_asked_for() {
    let (registry, node) = setup().await;
    let digest = Digest::sha256(b"another").to_string();
    registry.tag(&digest, &registry.push("a/b:1", &["a"]));
    let error = node.pull(&format!("a/b@{digest}")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataLoss);
}

#[tokio::test]
async fn a_lease_outlives_removal_and_restart() {
    let (registry, node) = setup().await;
    for name in ["root", "volume"] {
        registry.push(&format!("a/{name}:1"), &[name]);
        node.pull(&format!("a/{name}:1")).await.unwrap();
        node.store.lease("c1", &format!("a/{name}:1")).await.unwrap();
    }
    let root = node.store.lease("c2", "a/root:1").await.unwrap().lower_dirs.remove(0);
    tokio::join!(node.remove("a/root:1"), node.remove("a/volume:1"));
    assert!(node.store.lease("c3", "a/root:1").await.unwrap_err().is_not_found());

    let node = node.restart().await;
    assert!(node.store.list().is_empty());
    assert_eq!(names_in(&node.layers_dir()).len(), 2);
    node.store.release("c1").await.unwrap();
    assert_eq!((names_in(&node.layers_dir()).len(), names_in(&root)), (1, vec!["root".into()]));
    for _ in 0..2 {
        node.store.release("c2").await.unwrap();
    }
    assert!(!root.exists());
    assert_eq!(
        node.store.release("../index").await.unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
}

#[tokio::test]
async fn opening_repairs_what_a_crash_or_damage_left() {
    let (registry, node) = setup().await;
    for name in ["leased", "lost"] {
        registry.push(&format!("a/{name}:1"), &[name]);
        node.pull(&format!("a/{name}:1")).await.unwrap();
    }
    let leased = node.store.lease("c", "a/leased:1").await.unwrap().lower_dirs.remove(0);
    std::fs::remove_dir_all(node.layers_dir().join("1")).unwrap();
    std::fs::create_dir_all(node.layers_dir().join("7/half/unpacked")).unwrap();
    let node = node.restart().await;
    assert_eq!((node.store.list().len(), names_in(&node.layers_dir())), (1, vec!["0".into()]));

    let index = node.dir.path().join("index.json");
    std::fs::write(&index, "{ dama").unwrap();
    let node = node.restart().await;
    assert!(node.store.list().is_empty() && leased.exists());
    node.pull("a/lost:1").await.unwrap();
    assert_eq!(names_in(&node.layers_dir()).len(), 2);
}
