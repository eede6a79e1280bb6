//! What an archive turns into.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::{fs, io};

use super::*;

fn unpack(tar: Tar) -> (tempfile::TempDir, io::Result<PathBuf>) {
    let dir = scratch();
    let root = dir.path().join("layer");
    let outcome = crate::layer::unpack(&tar.0[..], &root, || {});
    (dir, outcome.map(|_| root))
}

fn xattr(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    let len = rustix::fs::lgetxattr(path, name, &mut value).ok()?;
    Some(value[..len].to_vec())
}

#[test]
fn entries_keep_their_kind_mode_and_time() {
    let long = format!("{}/{}", "d".repeat(200), "f".repeat(200));
    let tar = Tar::default()
        .entry(EntryType::Directory, "./tmp/", &[], |h| (h.set_mode(0o1777), h.set_mtime(5)).1)
        .entry(EntryType::Regular, "/tmp/su", b"x", |h| (h.set_mode(0o4755), h.set_mtime(7)).1)
        .entry(EntryType::Link, "implied/hard", &[], |header| {
            header.set_link_name("./tmp/su").unwrap();
            header.set_mode(0o4755);
            header.set_mtime(7);
        })
        .entry(EntryType::Directory, "./", &[], |header| header.set_mode(0o700))
        .pax("mtime", b"9.25")
        .pax("path", b"")
        .file("precise", "")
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
    assert_eq!((stat("precise").mtime(), stat("precise").mtime_nsec()), (9, 250_000_000));
    assert!(stat("fifo").file_type().is_fifo());
    assert_eq!(
        [read(&long), read(&format!("{long}2")), read("again")],
        ["by PAX", "by GNU", "second"]
    );
}

#[test]
fn an_owner_of_minus_one_is_root() {
    if !can_administer() {
        return;
    }
    let tar = Tar::default()
        .entry(EntryType::Regular, "binary", &[], |header| header.as_old_mut().uid = [0xff; 8])
        .pax("uid", b"-1")
        .file("signed", "")
        .pax("uid", b"4294967295")
        .file("unsigned", "");
    let (_dir, root) = unpack(tar);
    let root = root.unwrap();
    let owners =
        ["binary", "signed", "unsigned"].map(|it| fs::metadata(root.join(it)).unwrap().uid());
    assert_eq!(owners, [0; 3]);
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
        .directory("directory")
        .entry(EntryType::Char, "null", &[], |h| {
            h.set_device_major(1).and(h.set_device_minor(3)).unwrap();
        });
    let (_dir, root) = unpack(tar);
    let root = root.unwrap();
    let ping = fs::metadata(root.join("ping")).unwrap();
    assert_eq!((ping.uid(), ping.gid(), ping.mode() & 0o7777), (3_000_000, 7, 0o2755));
    assert_eq!(xattr(&root.join("ping"), "security.capability"), Some(capability));
    assert_eq!(xattr(&root.join("directory"), "trusted.overlay.redirect"), None);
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
    let is_opaque = |directory| xattr(&root.join(directory), "trusted.overlay.opaque").is_some();
    assert_eq!(["a", "after", "opaque"].map(is_opaque), [false, true, true]);
}

#[test]
fn links_resolve_as_if_the_layer_were_the_root() {
    let tar = Tar::default()
        .directory("usr/lib")
        .link(EntryType::Symlink, "lib", "/usr/lib")
        .link(EntryType::Symlink, "up", "../..")
        .file("lib/a", "")
        .file("up/usr/lib/b", "")
        .link(EntryType::Symlink, "dangling", "usr/lib/c")
        .file("dangling/d", "");
    let (_dir, root) = unpack(tar);
    assert_eq!(names_in(&root.unwrap().join("usr/lib")), ["a", "b", "c"]);
}

/// Random archives of names and links that all point at a neighbouring directory.
#[test]
fn no_archive_touches_anything_outside_its_directory() {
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
                1 => tar.directory(name),
                2 => tar.link(EntryType::Link, name, target),
                _ => tar.link(EntryType::Symlink, name, target),
            };
        }
        unpacked += usize::from(crate::layer::unpack(&tar.0[..], &root, || {}).is_ok());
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
        (tar().link(EntryType::Symlink, ".", "x"), "root must be a directory"),
        (tar().directory("d").link(EntryType::Link, "a", "d"), "not a file"),
        (tar().file("a", "").file("a/b", ""), "not a directory"),
        (tar().link(EntryType::Symlink, "a", "a").file("a/b", ""), "loop"),
        (tar().pax("GNU.sparse.size", b"1").pax("GNU.sparse.map", b"0,2").file("a", "xy"), "map"),
        (tar().entry(EntryType::Regular, "a", b"abc", |h| h.set_size(9000)), "cut short"),
        (tar().entry(EntryType::XHeader, "a", b"", |h| h.set_size(1 << 40)), "over 1 MiB"),
        (tar().entry(EntryType::XHeader, "a", b"99 a=b\n", |_| {}), "malformed"),
        (tar().pax("uid", b"4294967296").file("a", ""), "out of range"),
        (tar().entry(EntryType::GNUSparse, "a", b"", |_| {}), "sparse"),
    ] {
        let error = unpack(archive).1.unwrap_err().to_string();
        assert!(error.contains(cause), "{cause}: {error}");
    }
}

#[test]
fn sparse_files_are_read_in_each_pax_format() {
    let named = || Tar::default().pax("GNU.sparse.name", b"file");
    let sized = || named().pax("GNU.sparse.size", b"8");
    let extent = |tar: Tar, offset, length| {
        tar.pax("GNU.sparse.offset", offset).pax("GNU.sparse.numbytes", length)
    };
    let version_1 = named().pax("GNU.sparse.major", b"1").pax("GNU.sparse.realsize", b"8");
    for tar in [
        extent(extent(sized(), b"1", b"2"), b"5", b"1").file("stored", "abc"),
        sized().pax("GNU.sparse.map", b"1,2,5,1").file("stored", "abc"),
        version_1.file("stored", &format!("{:\0<512}abc", "2\n1\n2\n5\n1\n")),
    ] {
        let (_dir, root) = unpack(tar.file("next", ""));
        let root = root.unwrap();
        assert_eq!(fs::read(root.join("file")).unwrap(), b"\0ab\0\0c\0\0");
        assert_eq!(names_in(&root), ["file", "next"]);
    }
}
