//! Random layers over a few names, so that they often meet.
//!
//! They hold what builders emit: parents that are left out or come late, `./`, whiteouts, opaque
//! directories, one kind of entry on top of another, links, devices and extended attributes. They
//! leave out the two cases in which containerd departs from the OCI image spec and we do not: an
//! opaque root, and a whiteout beside an entry of the same name.

use std::collections::BTreeMap;

use fastrand::Rng;
use tar::{Builder, EntryType, Header};

/// Every entry is older than this, so a later time is that of the unpacking.
pub const LATEST_MTIME: u64 = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Made {
    Directory,
    ImpliedDirectory,
    File,
    Other,
}

struct Changeset<'a> {
    random: &'a mut Rng,
    tar: Builder<Vec<u8>>,
    made: BTreeMap<String, Made>,
    prefix: &'static str,
}

pub fn random_layer(random: &mut Rng) -> Vec<u8> {
    let prefix = random.choice(["", "./", "/"]).unwrap();
    let mut layer =
        Changeset { random, tar: Builder::new(Vec::new()), made: BTreeMap::new(), prefix };
    if layer.random.bool() {
        layer.append(EntryType::Directory, "./", "", false);
    }
    for _ in 0..layer.random.usize(1..12) {
        layer.add_something();
    }
    layer.tar.into_inner().unwrap()
}

impl Changeset<'_> {
    fn path(&mut self) -> String {
        let depth = self.random.choice([1, 2, 2, 3, 3, 3]).unwrap();
        let names: Vec<_> =
            (0..depth).filter_map(|_| self.random.choice(["a", "b", "c"])).collect();
        names.join("/")
    }

    fn add_something(&mut self) {
        let path = self.path();
        let parents: Vec<_> = path.match_indices('/').map(|(end, _)| &path[..end]).collect();
        if parents.iter().any(|it| matches!(self.made.get(*it), Some(Made::File | Made::Other))) {
            return;
        }
        let made = match self.made.get(&path) {
            None => None,
            // containerd keeps an attribute that the directory inherited before its entry came.
            Some(Made::ImpliedDirectory) => {
                Some(self.append(EntryType::Directory, &path, "", true))
            }
            Some(Made::File) => Some(self.append(EntryType::Regular, &path, "", false)),
            Some(_) => return,
        };
        for parent in parents {
            if !self.made.contains_key(parent) {
                let made = match self.random.bool() {
                    true => self.append(EntryType::Directory, parent, "", false),
                    false => Made::ImpliedDirectory,
                };
                self.made.insert(parent.into(), made);
            }
        }
        let made = made.unwrap_or_else(|| self.add_new(&path));
        self.made.insert(path, made);
    }

    fn add_new(&mut self, path: &str) -> Made {
        let files = self.made.iter().filter(|(_, made)| **made == Made::File);
        let file = self.random.choice(files.map(|(path, _)| path.clone()).collect::<Vec<_>>());
        let has_xattr = self.random.bool();
        match (self.random.u8(..12), file) {
            (0..3, _) => self.append(EntryType::Directory, path, "", has_xattr),
            (3, _) => {
                let (parent, name) = path.split_at(path.len() - 1);
                self.append(EntryType::Regular, &format!("{parent}.wh.{name}"), "", false);
                Made::Other
            }
            (4, _) => {
                self.append(EntryType::Regular, &format!("{path}/.wh..wh..opq"), "", false);
                Made::ImpliedDirectory
            }
            (5, _) => {
                let target = format!("{}{}", self.random.choice(["", "/"]).unwrap(), self.path());
                self.append(EntryType::Symlink, path, &target, false)
            }
            (6, _) => {
                let kind = self.random.choice([EntryType::Fifo, EntryType::Char]).unwrap();
                self.append(kind, path, "", false)
            }
            (7 | 8, Some(file)) => self.append(EntryType::Link, path, &file, false),
            _ => self.append(EntryType::Regular, path, "", has_xattr),
        }
    }

    fn append(&mut self, kind: EntryType, path: &str, target: &str, has_xattr: bool) -> Made {
        let random = &mut *self.random;
        let word = random.u32(..).to_string();
        let mtime = format!("{}.{}", random.u64(1..LATEST_MTIME), random.u8(..));
        let mut records = vec![("mtime", mtime.as_bytes())];
        records.extend(has_xattr.then_some(("SCHILY.xattr.user.note", word.as_bytes())));
        self.tar.append_pax_extensions(records).unwrap();

        let content = if kind.is_file() && !path.contains(".wh.") { word.as_bytes() } else { b"" };
        let modes =
            if kind.is_dir() { [0o755, 0o700, 0o1777, 0o555] } else { [0o644, 0o4755, 0o2750, 0] };
        let name = format!("{}{path}", self.prefix);
        let mut header = Header::new_ustar();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_link_name_literal(target).unwrap();
        header.set_entry_type(kind);
        header.set_size(content.len() as u64);
        header.set_mode(random.choice(modes).unwrap());
        header.set_uid(random.choice([0, 1000]).unwrap());
        header.set_gid(random.choice([0, 7]).unwrap());
        header.set_device_major(1).unwrap();
        header.set_device_minor(3).unwrap();
        header.set_cksum();
        self.tar.append(&header, content).unwrap();
        match kind {
            EntryType::Directory => Made::Directory,
            EntryType::Regular | EntryType::Link => Made::File,
            _ => Made::Other,
        }
    }
}
