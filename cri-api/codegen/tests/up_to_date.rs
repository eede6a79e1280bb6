//! The committed generated code is what the schema gives.

use std::fs;

#[test]
fn regenerating_changes_nothing() {
    let api = cri_codegen::api_dir();
    let fresh = cri_codegen::generate(&api).unwrap();
    let dir = api.join("src/generated");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), fresh.len());
    for (name, content) in fresh {
        let same = fs::read(dir.join(&name)).is_ok_and(|committed| committed == content);
        assert!(same, "{name} is out of date: run `cargo run -p cri-codegen`");
    }
}
