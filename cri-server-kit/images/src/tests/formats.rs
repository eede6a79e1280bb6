//! What earlier and later versions leave on disk.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::UNIX_EPOCH;

use super::mock::Mock;
use super::*;

const INDEX: &str = include_str!("samples/index-1.json");

/// An image of layers 0 and 1, and a lease on layer 2.
fn version_one() -> tempfile::TempDir {
    let dir = scratch();
    for directory in ["layers/0", "layers/1", "layers/2", "leases"] {
        fs::create_dir_all(dir.path().join(directory)).unwrap();
    }
    fs::write(dir.path().join("index.json"), INDEX).unwrap();
    fs::write(dir.path().join("leases/old"), r#"{"version":1,"layers":[2]}"#).unwrap();
    dir
}

#[tokio::test]
async fn version_one_opens() {
    let dir = version_one();
    let store = ImageStore::open(dir.path(), RegistryOptions::default()).await.unwrap();
    assert_eq!(names_in(&dir.path().join("layers")), ["0", "1", "2"]);
    let image = store.find("app:1").unwrap().unwrap();
    assert_eq!((image.size, image.repo_digests.len(), &*image.config.user), (1234, 1, "7:8"));
    assert_eq!(store.usage().used_bytes().value, 8192);
    let leased = store.lease("new", &image.id).await.unwrap();
    assert_eq!(leased.lower_dirs, ["layers/1", "layers/0"].map(|layer| dir.path().join(layer)));

    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    assert_eq!(read("leases/new"), r#"{"version":1,"layers":[1,0]}"#);
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(json(&read("index.json")), json(include_str!("samples/index-2.json")));
    drop(store);
    let store = ImageStore::open(dir.path(), RegistryOptions::default()).await.unwrap();
    assert_eq!(store.list(), [image]);
}

#[tokio::test]
async fn a_version_one_layer_inherits_its_parents_and_its_containers_are_left_alone() {
    let dir = version_one();
    let path = |path: &str| dir.path().join(path);
    for (name, mode, nanoseconds) in [
        ("0/tmp", 0o1777, 0),
        ("0/opt", 0o700, 0),
        ("1/tmp", 0o755, 5),
        ("1/opt", 0o755, 0),
        ("1", 0o700, 0),
    ] {
        let made = path(&format!("layers/{name}"));
        fs::create_dir_all(&made).unwrap();
        fs::write(made.join("file"), name).unwrap();
        fs::set_permissions(&made, fs::Permissions::from_mode(mode)).unwrap();
        let time = UNIX_EPOCH + Duration::new(9, nanoseconds);
        fs::File::open(made).unwrap().set_modified(time).unwrap();
    }
    fs::write(path("leases/old"), r#"{"version":1,"layers":[1,0]}"#).unwrap();
    let mode = |name| fs::metadata(path(name)).unwrap().mode() & 0o7777;

    for _ in 0..2 {
        let store = ImageStore::open(dir.path(), RegistryOptions::default()).await.unwrap();
        let leased = store.lease("new", "app:1").await.unwrap();
        assert_eq!(leased.lower_dirs, ["layers/3", "layers/0"].map(path));
        assert_eq!(["layers/3", "layers/3/tmp", "layers/3/opt"].map(mode), [0o755, 0o1777, 0o755]);
        assert_eq!(fs::read_to_string(path("layers/3/tmp/file")).unwrap(), "1/tmp");
        assert_eq!(mode("layers/1/tmp"), 0o755);
    }
    let store = ImageStore::open(dir.path(), RegistryOptions::default()).await.unwrap();
    store.release("old").await.unwrap();
    assert_eq!(names_in(&path("layers")), ["0", "3"]);
}

#[tokio::test]
async fn a_pull_reads_a_version_one_config_again_and_keeps_the_layers() {
    let registry = Mock::plain().await;
    let node = Node::mirroring(&registry).await;
    let layer = mock::digest_of(&registry.push("a/b:1", &["a"])["layers"][0]);
    node.pull("a/b:1").await.unwrap();
    let index = node.dir.path().join("index.json");
    let text = fs::read_to_string(&index).unwrap();
    fs::write(index, text.replace("1002:3", "").replace(r#""config_is_whole":true,"#, "")).unwrap();

    let node = node.restart().await;
    assert_eq!(node.store.list()[0].config.user, "");
    assert_eq!(node.store.pull("a/b:1").await.unwrap().config.user, "1002:3");
    assert_eq!(registry.requests_for(&layer), 1);
}

#[tokio::test]
async fn a_store_is_open_in_one_place_at_a_time() {
    let node = Node::new(RegistryOptions::new()).await;
    let error = ImageStore::open(node.dir.path(), RegistryOptions::new()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::FailedPrecondition);
}

#[tokio::test]
async fn a_newer_index_or_lease_is_refused_and_nothing_is_deleted() {
    for name in ["index.json", "leases/old"] {
        let dir = version_one();
        fs::write(dir.path().join(name), r#"{"version":3}"#).unwrap();
        let error = ImageStore::open(dir.path(), RegistryOptions::default()).await.unwrap_err();
        assert!(error.message().contains("version 3"), "{error}");
        assert_eq!(names_in(&dir.path().join("layers")), ["0", "1", "2"]);
        assert_eq!(fs::read(dir.path().join(name)).unwrap(), br#"{"version":3}"#);
    }
}
