//! The functions on trees that a workload could make.

use std::fs::{self, File, Permissions};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{Mode, OFlags, mkdirat, openat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn nest(root: &Path, depth: u64) {
    let mut directory = OwnedFd::from(File::open(root).unwrap());
    for _ in 0..depth {
        mkdirat(&directory, "d", Mode::RWXU).unwrap();
        openat(&directory, "f", OFlags::CREATE | OFlags::WRONLY, Mode::RWXU).unwrap();
        directory = openat(&directory, "d", OFlags::DIRECTORY, Mode::empty()).unwrap();
    }
}

#[test]
fn depth_costs_neither_stack_nor_descriptors() {
    const DEPTH: u64 = 15_000;
    setrlimit(Resource::Nofile, Rlimit { current: Some(256), ..getrlimit(Resource::Nofile) })
        .unwrap();
    let root = tempfile::tempdir().unwrap().keep();
    nest(&root, DEPTH);
    let small_stack = std::thread::Builder::new().stack_size(64 << 10);
    let run = small_stack.spawn(move || {
        assert_eq!(cri_fs::usage(&root).unwrap().inodes, 2 * DEPTH + 1);
        #[cfg(target_os = "linux")]
        {
            let mut visited = 0;
            let count = |_: &cri_fs::Entry| {
                visited += 1;
                Ok(())
            };
            cri_fs::walk(&root, count).unwrap();
            assert_eq!(visited, 2 * DEPTH + 1);
            cri_fs::copy_tree(root.join("d"), root.join("copy")).unwrap();
            assert_eq!(cri_fs::usage(root.join("copy")).unwrap().inodes, 2 * DEPTH - 1);
        }
        cri_fs::remove_all(&root).unwrap();
        assert!(!root.exists());
    });
    run.unwrap().join().unwrap();
}

#[test]
fn removal_follows_no_link_and_empties_locked_directories() {
    let scratch = tempfile::tempdir().unwrap();
    let at = |name: &str| scratch.path().join(name);
    for directory in ["outside", "tree/read-only/locked"] {
        fs::create_dir_all(at(directory)).unwrap();
        fs::write(at(directory).join("file"), "").unwrap();
    }
    symlink(at("outside"), at("tree/link")).unwrap();
    symlink(at("outside"), at("root-link")).unwrap();
    fs::set_permissions(at("tree/read-only/locked"), Permissions::from_mode(0o000)).unwrap();
    fs::set_permissions(at("tree/read-only"), Permissions::from_mode(0o555)).unwrap();

    for name in ["tree", "root-link/", "missing"] {
        cri_fs::remove_all(at(name)).unwrap();
    }
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 1);
    assert!(at("outside/file").exists());
}

#[test]
fn usage_counts_a_file_once_and_follows_no_link() {
    let tree = tempfile::tempdir().unwrap();
    let at = |name: &str| tree.path().join(name);
    fs::create_dir(at("dir")).unwrap();
    fs::write(at("dir/file"), [1; 100_000]).unwrap();
    fs::hard_link(at("dir/file"), at("again")).unwrap();
    symlink(".", at("loop")).unwrap();
    let usage = cri_fs::usage(tree.path()).unwrap();
    assert_eq!(usage.inodes, 4);
    assert!((1..200_000).contains(&usage.bytes), "{usage:?}");
    assert_eq!(cri_fs::usage(at("missing")).unwrap(), cri_fs::Usage::default());
}

#[cfg(target_os = "linux")]
#[test]
fn an_entry_that_is_swapped_for_a_link_does_not_redirect_the_change() {
    let scratch = tempfile::tempdir().unwrap();
    let at = |name: &str| scratch.path().join(name);
    let mode = |name| fs::metadata(at(name)).unwrap().permissions().mode() & 0o777;
    fs::create_dir(at("tree")).unwrap();
    fs::write(at("tree/file"), "").unwrap();
    fs::write(at("secret"), "").unwrap();
    fs::set_permissions(at("secret"), Permissions::from_mode(0o600)).unwrap();
    let swap_then_chmod = |entry: &cri_fs::Entry| {
        if entry.metadata().is_file() {
            fs::rename(at("tree/file"), at("moved"))?;
            symlink(at("secret"), at("tree/file"))?;
            fs::set_permissions(entry.path(), Permissions::from_mode(0o666))?;
        }
        Ok(())
    };
    cri_fs::walk(at("tree"), swap_then_chmod).unwrap();
    assert_eq!((mode("moved"), mode("secret")), (0o666, 0o600));
}

#[cfg(target_os = "linux")]
#[test]
fn a_directory_that_is_moved_away_does_not_lead_the_walk_out_of_the_tree() {
    let scratch = tempfile::tempdir().unwrap();
    let at = |name: &str| scratch.path().join(name);
    for name in ["tree/x/a", "tree/x/b", "outside/a", "outside/b"] {
        fs::create_dir_all(at(name)).unwrap();
        fs::write(at(name).join("file"), name).unwrap();
    }
    let mut seen = Vec::new();
    let move_the_first = |entry: &cri_fs::Entry| {
        if entry.metadata().is_file() {
            seen.push(fs::read_to_string(entry.path())?);
            if let [first] = &seen[..] {
                fs::rename(at(first), at("outside/moved"))?;
            }
        }
        Ok(())
    };
    cri_fs::walk(at("tree"), move_the_first).unwrap();
    seen.sort();
    assert_eq!(seen, ["tree/x/a", "tree/x/b"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_copy_keeps_attributes_and_links_and_follows_none() {
    use std::os::unix::fs::{FileTypeExt, MetadataExt};

    let scratch = tempfile::tempdir().unwrap();
    let at = |name: &str| scratch.path().join(name);
    fs::create_dir_all(at("from/dir")).unwrap();
    fs::write(at("from/dir/tool"), "text").unwrap();
    fs::hard_link(at("from/dir/tool"), at("from/again")).unwrap();
    symlink("..", at("from/up")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, at("from/fifo"), Mode::RUSR).unwrap();
    let flags = rustix::fs::XattrFlags::empty();
    let has_xattrs = rustix::fs::setxattr(at("from/again"), "user.note", b"kept", flags).is_ok();
    for (name, mode) in [("from/again", 0o4711), ("from/dir", 0o1770), ("from", 0o750)] {
        fs::set_permissions(at(name), Permissions::from_mode(mode)).unwrap();
        File::open(at(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }

    cri_fs::copy_tree(at("from"), at("to")).unwrap();
    let stat = |tree: &str, name: &str| at(tree).join(name).symlink_metadata().unwrap();
    for name in ["", "dir", "dir/tool", "again", "up", "fifo"] {
        let [old, new] = ["from", "to"].map(|tree| stat(tree, name));
        let facts = |it: fs::Metadata| (it.mode(), it.nlink(), it.modified().unwrap());
        assert_eq!(facts(old), facts(new), "{name}");
    }
    assert!(stat("to", "fifo").file_type().is_fifo());
    assert_eq!(stat("to", "again").ino(), stat("to", "dir/tool").ino());
    assert_eq!(fs::read(at("to/again")).unwrap(), b"text");
    assert_eq!(rustix::fs::getxattr(at("to/again"), "user.note", &mut [0; 4]).is_ok(), has_xattrs);
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 2);
}
