//! What a layer takes from those below it.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::mock::Mock;
use super::*;

/// Pulls an image of these layers, bottom first, and returns the top one's directory.
async fn top_of(registry: &Mock, node: &Node, layers: &[&Tar]) -> Result<PathBuf> {
    let layers: Vec<_> = layers.iter().map(|tar| tar.0.clone()).collect();
    registry.tag("a/b:1", &registry.manifest(&layers, gzip));
    let id = node.pull("a/b:1").await?;
    Ok(node.store.lease("c", &id).await?.lower_dirs.remove(0))
}

#[tokio::test]
async fn a_left_out_parent_is_what_it_was_below_in_each_image() {
    let registry = Mock::plain().await;
    let node = Node::mirroring(&registry).await;
    let base = |mode| Tar::default().entry(EntryType::Directory, "tmp", &[], |h| h.set_mode(mode));
    let implied = Tar::default().file("tmp/new/file", "");
    let late = Tar::default().file("late/file", "").directory("late");
    let mut tops = Vec::new();
    for mode in [0o1777, 0o700] {
        let top = top_of(&registry, &node, &[&base(mode), &late, &implied]).await.unwrap();
        let modes =
            ["tmp", "tmp/new"].map(|it| fs::metadata(top.join(it)).unwrap().mode() & 0o7777);
        assert_eq!(modes, [mode, 0o755]);
        tops.push(top);
    }
    // `late` has all its entries, so the images share it.
    assert_eq!(names_in(&node.layers_dir()).len(), 5);
    let node = node.restart().await;
    assert_eq!(top_of(&registry, &node, &[&base(0o1777), &late, &implied]).await.unwrap(), tops[0]);
}

#[tokio::test]
async fn a_hard_link_reaches_a_file_in_a_lower_layer_unless_it_is_hidden() {
    let registry = Mock::plain().await;
    let node = Node::mirroring(&registry).await;
    let base = Tar::default().file("bin/tool", "old");
    let links = Tar::default()
        .link(EntryType::Link, "one", "bin/tool")
        .link(EntryType::Link, "two", "one")
        .file("bin/tool", "new");
    let top = top_of(&registry, &node, &[&base, &links]).await.unwrap();
    let contents = ["one", "two", "bin/tool"].map(|it| fs::read_to_string(top.join(it)).unwrap());
    assert_eq!(contents, ["old", "old", "new"]);

    let before = names_in(&node.layers_dir());
    let mut hiding = vec!["bin", ".wh..wh..opq"];
    if can_administer() {
        hiding.extend(["bin/.wh.tool", "bin/.wh..wh..opq"]);
    }
    for name in hiding {
        let between = Tar::default().file(name, "");
        let error = top_of(&registry, &node, &[&base, &between, &links]).await.unwrap_err();
        assert!(error.message().contains("not a file in the image"), "{name}: {error}");
        assert_eq!(names_in(&node.layers_dir()), before);
    }
}

#[tokio::test]
async fn the_deepest_tree_is_unpacked_and_removed() {
    let registry = Mock::plain().await;
    let node = Node::mirroring(&registry).await;
    let nested =
        |depth| Tar::default().pax("path", ("d/".repeat(depth) + "f").as_bytes()).file("f", "");
    top_of(&registry, &node, &[&nested(2040)]).await.unwrap();
    let error = top_of(&registry, &node, &[&nested(2100)]).await.unwrap_err();
    assert!(error.message().contains("too long"), "{error}");
    node.remove("a/b:1").await;
    node.store.release("c").await.unwrap();
    assert!(names_in(&node.layers_dir()).is_empty());
}

#[tokio::test]
async fn a_layer_that_is_flushed_as_it_grows_is_whole() {
    let registry = Mock::plain().await;
    let node = Node::mirroring(&registry).await;
    let many = (0..9000).fold(Tar::default(), |tar, n| tar.file(&n.to_string(), ""));
    assert_eq!(names_in(&top_of(&registry, &node, &[&many]).await.unwrap()).len(), 9000);
}
