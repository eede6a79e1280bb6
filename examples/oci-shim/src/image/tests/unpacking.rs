//! What an archive turns into.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use super::*;

fn unpack(tar: Tar) -> (tempfile::TempDir, io::Result<PathBuf>) {
    let dir = scratch();
    let root = dir.path().join("layer");
    let outcome = super::super::unpack::unpack(&tar.0[..], &root);
    (dir, outcome.map(|_| root))
}

fn xattr(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    let len = rustix::fs::lgetxattr(path, name, &mut value).ok()?;
    Some(value[..len].to_vec())
}

fn can_administer() -> bool {
    let dir = scratch();
    let able = rustix::fs::setxattr(dir.path(), "trusted.a", b"", rustix::fs::XattrFlags::empty());
    able.inspect_err(|_| eprintln!("skipped: needs root")).is_ok()
}

#[test]
fn entries_keep_their_kind_mode_and_time() {
    let long = format!("{}/{}", "d".repeat(200), "f".repeat(200));
    let tar = Tar::default()
        .entry(EntryType::Directory, "./tmp/", &[], |h| (h.set_mode(0o1777), h.set_mtime(5)).1)
        .entry(EntryType::Regular, "/tmp/su", b"x", |h| (h.set_mode(0o4755), h.set_mtime(7)).1)
        .link(EntryType::Link, "implied/hard", "./tmp/su")
        .link(EntryType::Symlink, "soft", "/etc/../nowhere")
        .entry(EntryType::Fifo, "fifo", &[], |_| {})
        .pax("path", long.as_bytes())
        .file("short", "by PAX")
        .entry(EntryType::GNULongName, "././@LongLink", format!("{long}2\0").as_bytes(), |_| {})
        .file("short", "by GNU")
        .file("again/child", "")
        .file("again", "first")
        .file("again", "second");
    let (_dir, root) = unpack(tar);
    let root = root.unwrap();
    let stat = |path: &str| fs::symlink_metadata(root.join(path)).unwrap();
    let mode_and_time = |path| (stat(path).mode() & 0o7777, stat(path).mtime());
    let read = |path: &str| fs::read_to_string(root.join(path)).unwrap();
    assert_eq!([mode_and_time("tmp"), mode_and_time("tmp/su")], [(0o1777, 5), (0o4755, 7)]);
    assert_eq!([mode_and_time("").0, mode_and_time("implied").0], [0o755; 2]);
    assert_eq!(stat("implied/hard").ino(), stat("tmp/su").ino());
    assert_eq!(fs::read_link(root.join("soft")).unwrap(), Path::new("/etc/../nowhere"));
    assert!(stat("fifo").file_type().is_fifo());
    assert_eq!(
        [read(&long), read(&format!("{long}2")), read("again")],
        ["by PAX", "by GNU", "second"]
    );
}

#[test]
fn owners_capabilities_and_devices_are_kept() {
    if !can_administer() {
        return;
    }
    // CAP_DAC_OVERRIDE and CAP_FOWNER make the byte 0x0a, a newline inside the PAX record.
    let capability = [&b"\x01\0\0\x02\x0a"[..], &[0; 15]].concat();
    let tar = Tar::default()
        .pax("SCHILY.xattr.security.capability", &capability)
        .pax("uid", b"3000000")
        .entry(EntryType::Regular, "ping", b"", |h| (h.set_gid(7), h.set_mode(0o2755)).1)
        .pax("SCHILY.xattr.trusted.overlay.redirect", b"/x")
        .folder("folder")
        .entry(EntryType::Char, "null", &[], |h| {
            h.set_device_major(1).and(h.set_device_minor(3)).unwrap();
        });
    let (_dir, root) = unpack(tar);
    let root = root.unwrap();
    let ping = fs::metadata(root.join("ping")).unwrap();
    assert_eq!((ping.uid(), ping.gid(), ping.mode() & 0o7777), (3_000_000, 7, 0o2755));
    assert_eq!(xattr(&root.join("ping"), "security.capability"), Some(capability));
    assert_eq!(xattr(&root.join("folder"), "trusted.overlay.redirect"), None);
    assert_eq!(fs::metadata(root.join("null")).unwrap().rdev(), rustix::fs::makedev(1, 3));
}

#[test]
fn whiteouts_hide_lower_layers_only() {
    if !can_administer() {
        return;
    }
    let tar = Tar::default()
        .file("a/.wh.gone", "")
        .file("before", "kept")
        .file(".wh.before", "")
        .file(".wh.after", "")
        .file("after/child", "kept")
        .file("opaque/child", "kept")
        .file("opaque/.wh..wh..opq", "");
    let (_dir, root) = unpack(tar);
    let root = root.unwrap();
    let gone = fs::metadata(root.join("a/gone")).unwrap();
    assert!(gone.file_type().is_char_device() && gone.rdev() == 0);
    assert_eq!(names_in(&root), ["a", "after", "before", "opaque"]);
    for kept in ["before", "after/child", "opaque/child"] {
        assert_eq!(fs::read_to_string(root.join(kept)).unwrap(), "kept");
    }
    let is_opaque = |folder| xattr(&root.join(folder), "trusted.overlay.opaque").is_some();
    assert_eq!(["a", "after", "opaque"].map(is_opaque), [false, true, true]);
}

#[test]
fn links_resolve_as_if_the_layer_were_the_root() {
    let tar = Tar::default()
        .folder("usr/lib")
        .link(EntryType::Symlink, "lib", "/usr/lib")
        .link(EntryType::Symlink, "up", "../..")
        .file("lib/a", "")
        .file("up/usr/lib/b", "");
    let (_dir, root) = unpack(tar);
    assert_eq!(names_in(&root.unwrap().join("usr/lib")), ["a", "b"]);
}

/// Random archives of names and links that all point at a neighbouring folder.
#[test]
fn no_archive_touches_anything_outside_its_folder() {
    let mut random = fastrand::Rng::with_seed(8);
    let mut unpacked = 0;
    for _ in 0..1500 {
        let dir = scratch();
        let (outside, root) = (dir.path().join("outside"), dir.path().join("layer"));
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "untouched").unwrap();
        let state = || {
            let stat =
                |path: &Path| fs::metadata(path).map(|m| (m.mode(), m.ctime_nsec(), m.nlink()));
            let file = outside.join("file");
            (names_in(&outside), fs::read(&file).ok(), stat(&outside).ok(), stat(&file).ok())
        };
        let before = state();

        let absolute = outside.to_str().unwrap();
        let names = [
            "a",
            "b",
            "a/file",
            "b/file",
            "a/b",
            "a/.wh.file",
            "b/.wh..wh..opq",
            ".wh.a",
            "../outside/file",
            absolute,
        ];
        let targets = [
            "..",
            "../outside",
            "../outside/file",
            absolute,
            &format!("{absolute}/file"),
            "a",
            "b",
            "a/file",
        ];
        let mut tar = Tar::default();
        for _ in 0..random.usize(2..5) {
            let (name, target) = (random.choice(names).unwrap(), random.choice(targets).unwrap());
            tar = match random.u8(..5) {
                0 => tar.file(name, "changed"),
                1 => tar.folder(name),
                2 => tar.link(EntryType::Link, name, target),
                _ => tar.link(EntryType::Symlink, name, target),
            };
        }
        unpacked += usize::from(super::super::unpack::unpack(&tar.0[..], &root).is_ok());
        assert_eq!(state(), before);
        assert_eq!(names_in(dir.path()), ["layer", "outside"]);
    }
    assert!(unpacked > 100, "{unpacked}");
}

#[test]
fn bad_archives_name_the_cause() {
    let tar = Tar::default;
    for (archive, cause) in [
        (tar().file("a/../../x", ""), "leads outside the layer"),
        (tar().file("a/.wh...", ""), "names no entry"),
        (tar().link(EntryType::Symlink, ".", "x"), "root must be a folder"),
        (tar().link(EntryType::Link, "a", "absent"), "not in the layer"),
        (tar().entry(EntryType::Regular, "a", b"abc", |h| h.set_size(9000)), "cut short"),
        (tar().entry(EntryType::XHeader, "a", b"", |h| h.set_size(1 << 40)), "over 1 MiB"),
        (tar().entry(EntryType::XHeader, "a", b"99 a=b\n", |_| {}), "malformed"),
        (tar().pax("uid", b"4294967295").file("a", ""), "out of range"),
        (tar().entry(EntryType::GNUSparse, "a", b"", |_| {}), "sparse"),
    ] {
        let error = unpack(archive).1.unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn the_attributes_of_folders_cannot_fill_the_memory() {
    let add =
        |tar: Tar, n: u32| tar.pax("SCHILY.xattr.user.a", &[0; 90_000]).folder(&n.to_string());
    let (archive, dir) = ((0..200).fold(Tar::default(), add).0, scratch());
    let outcome = super::super::unpack::unpack(&archive[..], &dir.path().join("layer"));
    assert!(outcome.err().unwrap().to_string().contains("16 MiB of attributes"));
}
