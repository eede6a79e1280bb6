//! Images from archives.

use serde_json::json;

use super::mock::Mock;
use super::*;
use crate::Image;

async fn import(node: &Node, archive: &[u8]) -> Result<Vec<Image>> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(archive).unwrap();
    node.store.import(file.path()).await
}

/// As Docker wrote before version 25. `top` should be `layer("top")`.
fn saved(top: &[u8]) -> Vec<u8> {
    let diff_ids = ["base", "top", "base"].map(|name| Digest::sha256(&layer(name)));
    let manifest = json!([
        {"Config": "small.json", "RepoTags": null, "Layers": ["1/layer.tar"]},
        {"Config": "app.json", "RepoTags": ["app:1"], "Layers": ["1/layer.tar", "2/layer.tar", "3/layer.tar"]},
    ]);
    Tar::default()
        .entry(EntryType::Regular, "1/layer.tar", &layer("base"), |_| {})
        .entry(EntryType::Regular, "./2/layer.tar", top, |_| {})
        .link(EntryType::Symlink, "3/layer.tar", "../1/layer.tar")
        .file("small.json", &json!({"rootfs": {"diff_ids": diff_ids[..1]}}).to_string())
        .file(
            "app.json",
            &json!({"config": {"user": "7"}, "rootfs": {"diff_ids": diff_ids}}).to_string(),
        )
        .file("manifest.json", &manifest.to_string())
        .0
}

#[tokio::test]
async fn a_docker_archive_is_read_in_any_compression() {
    let plain = saved(&gzip(&layer("top")));
    for archive in [gzip(&plain), zstd::encode_all(&plain[..], 1).unwrap(), plain] {
        let node = Node::new(RegistryOptions::new()).await;
        let images = import(&node, &archive).await.unwrap();
        let untagged = images.iter().find(|image| image.repo_tags.is_empty()).unwrap();
        node.store.tag(&untagged.id, "small").await.unwrap();
        let node = node.restart().await;
        assert_eq!(node.files("app:1").await, ["base", "top"]);
        assert_eq!(node.files("small").await, ["base"]);
        assert_eq!(node.store.find("app:1").unwrap().unwrap().config.user, "7");
    }
}

#[tokio::test]
async fn an_oci_archive_gives_this_platform_under_its_names() {
    let blobs = Mock::plain().await;
    let listed = |file, name| {
        let mut descriptor = blobs.tag("unused", &blobs.manifest(&[layer(file)], gzip));
        descriptor["annotations"] = json!({ "org.opencontainers.image.ref.name": name });
        descriptor
    };
    let mut manifests = [
        listed("ours", "r.example/app:1"),
        listed("other", "r.example/app:1"),
        listed("bare", "latest"),
    ];
    manifests[1]["platform"] = json!({"os": "windows", "architecture": "amd64"});
    let index = json!({"schemaVersion": 2, "manifests": manifests});
    let mut tar = Tar::default().file("index.json", &index.to_string());
    for (digest, content) in blobs.state().content.iter() {
        let path = format!("blobs/{}", digest.replace(':', "/"));
        tar = tar.entry(EntryType::Regular, &path, content, |_| {});
    }
    let node = Node::new(RegistryOptions::new()).await;
    let images = import(&node, &tar.0).await.unwrap();
    let tags: Vec<_> = images.iter().flat_map(|image| &image.repo_tags).collect();
    assert!(images.len() == 2 && tags == ["r.example/app:1"], "{images:?}");
    let by_digest = format!("r.example/app@{}", mock::digest_of(&manifests[0]));
    assert_eq!(node.files(&by_digest).await, ["ours"]);
}

#[tokio::test]
async fn a_bad_archive_names_the_cause_and_adds_nothing() {
    let whole = saved(&layer("top"));
    let node = Node::new(RegistryOptions::new()).await;
    for (archive, cause) in [
        (saved(&layer("tampered")), "has digest"),
        (saved(&Tar::default().file("../x", "").0), "leads outside"),
        (whole[..whole.len() - 500].to_vec(), "cut short"),
        (gzip(&whole)[..99].to_vec(), "cannot import"),
        (layer("a-file-system"), "neither index.json nor manifest.json"),
        (vec![b'x'; 999], "not a whole tar archive"),
        (Tar::default().file("manifest.json", r#"[{"Config": "c"}]"#).0, "lacks \"c\""),
    ] {
        let error = import(&node, &archive).await.unwrap_err();
        assert!(error.message().contains(cause), "{cause}: {error}");
        assert!(node.store.list().is_empty() && names_in(&node.layers_dir()).is_empty());
    }
}
