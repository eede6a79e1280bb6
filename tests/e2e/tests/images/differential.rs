//! The same random images give the same trees here and in containerd.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, SCRATCH, push_image, sh};

use crate::changesets::{LATEST_MTIME, random_layer};
use crate::{ctr, open_store};

const IMAGES: usize = 40;

#[derive(Debug, PartialEq)]
struct Node {
    description: String,
    mtime: (i64, i64),
}

fn read_tree(root: &Path) -> BTreeMap<PathBuf, Node> {
    let mut tree = BTreeMap::new();
    let mut remaining = vec![PathBuf::new()];
    while let Some(relative) = remaining.pop() {
        let path = root.join(&relative);
        // overlayfs lists a whiteout in a directory that only one layer has, but cannot open it.
        let Ok(stat) = fs::symlink_metadata(&path) else { continue };
        let mut xattr = [0; 32];
        let length = rustix::fs::lgetxattr(&path, "user.note", &mut xattr).unwrap_or(0);
        let content = if stat.is_dir() {
            let names = fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().file_name());
            remaining.extend(names.map(|name| relative.join(name)));
            String::new()
        } else if stat.is_file() {
            format!("{} with {} names", fs::read_to_string(&path).unwrap(), stat.nlink())
        } else {
            format!("{:?} {}", fs::read_link(&path).ok(), stat.rdev())
        };
        let xattr = String::from_utf8_lossy(&xattr[..length]);
        let description =
            format!("{:o} {}:{} {xattr:?} {content}", stat.mode(), stat.uid(), stat.gid());
        tree.insert(relative, Node { description, mtime: (stat.mtime(), stat.mtime_nsec()) });
    }
    tree
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn random_layers_stack_as_in_containerd() {
    let containerd = Daemon::containerd(Containerd::V2).await;
    let cri = Client::connect(containerd.socket()).await.unwrap();
    let store = open_store("images").await;
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    // The images share these in every order, so a layer is often in the store on other layers.
    let pool: Vec<_> = (0..IMAGES).map(|_| random_layer(&mut random)).collect();
    let mut compared = 0;
    for index in 0..IMAGES {
        let count = random.usize(2..6);
        let layers: Vec<_> = (0..count).map(|_| random.choice(&pool).unwrap().clone()).collect();
        let tag = format!("{seed}-{index}");
        push_image("e2e/random", &tag, layers).await;
        let name = format!("docker.io/e2e/random:{tag}");
        store.pull(&name).await.unwrap();
        // It gives up if a left-out parent lies below a file or a loop of links in a lower layer.
        if let Err(error) = cri.pull(name.as_str()).await {
            let causes = ["not a directory", "too many links", "too many levels of symbolic links"];
            assert!(causes.iter().any(|cause| error.message().contains(cause)), "{error}");
            continue;
        }
        let peer = format!("{SCRATCH}/peer-{index}");
        sh(&format!("mkdir {peer}; {} images mount --rw {name} {peer}", ctr(&containerd))).await;
        let expected = read_tree(peer.as_ref());
        let mut ours = read_tree(&store.mount(&tag, &name).await.unwrap().path);
        for (path, node) in &expected {
            let mut own = ours.remove(path).unwrap_or_else(|| panic!("{name} lacks {path:?}"));
            if node.mtime.0 > LATEST_MTIME.cast_signed() {
                own.mtime = node.mtime;
            }
            assert_eq!(own, *node, "{path:?} in {name}");
        }
        assert!(ours.is_empty(), "{name} has too much: {ours:?}");
        store.release(&tag).await.unwrap();
        compared += 1;
    }
    println!("NOTE: compared {compared} of {IMAGES} images");
    assert!(compared >= IMAGES / 2);
}
