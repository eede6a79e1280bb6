//! What earlier and later versions leave on disk.

use std::fs;

use super::*;

const INDEX: &str = include_str!("samples/index-1.json");

/// An image of layers 0 and 1, and a lease on layer 2.
fn version_one() -> tempfile::TempDir {
    let dir = scratch();
    for folder in ["layers/0", "layers/1", "layers/2", "leases"] {
        fs::create_dir_all(dir.path().join(folder)).unwrap();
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
    assert_eq!((image.size, image.repo_digests.len(), &*image.defaults.user), (1234, 1, "7:8"));
    assert_eq!(store.fs_info().image_filesystems[0].used_bytes().value, 8192);
    let leased = store.lease("new", &image.id).await.unwrap();
    assert_eq!(leased.lower_dirs, ["layers/1", "layers/0"].map(|layer| dir.path().join(layer)));

    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    assert_eq!(read("leases/new"), r#"{"version":1,"layers":[1,0]}"#);
    store.0.change_catalog(|_| true).unwrap();
    let json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    assert_eq!(json(&read("index.json")), json(INDEX));
}

#[tokio::test]
async fn a_newer_index_or_lease_is_refused_and_nothing_is_deleted() {
    for name in ["index.json", "leases/old"] {
        let dir = version_one();
        fs::write(dir.path().join(name), r#"{"version":2}"#).unwrap();
        let error = ImageStore::open(dir.path(), RegistryOptions::default()).await.unwrap_err();
        assert!(error.message().contains("version 2"), "{error}");
        assert_eq!(names_in(&dir.path().join("layers")), ["0", "1", "2"]);
        assert_eq!(fs::read(dir.path().join(name)).unwrap(), br#"{"version":2}"#);
    }
}
