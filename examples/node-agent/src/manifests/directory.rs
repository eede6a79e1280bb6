//! Reads a manifest file or directory, and remembers each file's last good contents.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use k8s_openapi::api::core::v1::Pod;
use pod_runtime::spec::PodExt;
use pod_runtime::static_pods::api_reference;

use super::decode::{Key, Object, Rules, decode, decode_static};
use super::syntax::ManifestError;
use super::writers::has_no_writer;

/// The largest file accepted, in bytes: the kubelet's `maxConfigLength`.
const MAX_FILE_SIZE: u64 = 10 << 20;
/// FAT keeps times in steps of two seconds, and [`Stamp`] rounds down to a second.
const COARSEST_TIMESTAMP: Duration = Duration::from_secs(3);
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub(super) struct Directory {
    path: PathBuf,
    rules: Rules,
    files: BTreeMap<PathBuf, Entry>,
    /// The file that supplies each object.
    owners: BTreeMap<Key, PathBuf>,
}

#[derive(Default)]
struct Entry {
    /// The hash of the bytes last read, so that an unchanged file is not parsed again.
    hash: Option<u64>,
    /// The stamp of the file last read, so that an unchanged file is not even read again.
    stamp: Option<Stamp>,
    last_good: Option<BTreeMap<Key, Object>>,
    fault: Option<ManifestError>,
    mentions_pod: bool,
}

/// A file's device, inode and change time. Any write, `chmod` or replacement gives another.
#[derive(PartialEq)]
struct Stamp(u64, u64, i64, i64);

impl Stamp {
    /// `None` for a file that changed just now. Timestamps are coarse, so a second change could
    /// still get the same one.
    fn of(path: &Path) -> Option<Self> {
        let file = fs::metadata(path).ok()?;
        let changed = UNIX_EPOCH + Duration::from_secs(file.ctime().try_into().ok()?);
        let is_old = changed.elapsed().ok()? > COARSEST_TIMESTAMP;
        is_old.then(|| Self(file.dev(), file.ino(), file.ctime(), file.ctime_nsec()))
    }
}

/// What is wrong with a directory, and whether its objects may have changed.
#[derive(Debug, Default)]
pub(super) struct Scan {
    pub changed: bool,
    /// One line each, as `file:line: cause`.
    pub errors: BTreeSet<String>,
    /// Whether some file has never been read well, so that its pods are not known.
    pub incomplete: bool,
}

impl Directory {
    pub(super) fn new(path: PathBuf, rules: Rules) -> Self {
        Self { path, rules, files: BTreeMap::new(), owners: BTreeMap::new() }
    }

    /// Reads the files again. This blocks.
    pub(super) fn scan(&mut self) -> Scan {
        let mut scan = Scan::default();
        match list(&self.path, self.rules.static_pods.is_some()) {
            Ok(paths) => {
                let before = self.files.len();
                self.files.retain(|path, _| paths.contains(path));
                scan.changed = self.files.len() != before;
                for path in self.rules.by_precedence(paths) {
                    scan.changed |=
                        self.files.entry(path.clone()).or_default().update(&path, &self.rules);
                }
            }
            Err(error) => {
                scan.errors.insert(format!("{}: {error}", self.path.display()));
                scan.incomplete = true;
            }
        }
        // An object stays with the file that first defined it, so that a backup copy cannot replace
        // a running pod.
        self.owners.retain(|key, path| {
            let objects = self.files.get(path).and_then(|entry| entry.last_good.as_ref());
            objects.is_some_and(|objects| objects.contains_key(key))
        });
        for (path, entry) in self.rules.by_precedence(&self.files) {
            // An unreadable file stops orphans from being removed, but only if it looks like a
            // manifest. Every file counts as a static pod, and a stray README must not block
            // cleanup for ever.
            scan.incomplete |= entry.last_good.is_none()
                && (*path == self.path || has_extension(path) || entry.mentions_pod);
            if let Some(ManifestError { line, cause }) = &entry.fault {
                let line = line.map(|line| format!(":{line}")).unwrap_or_default();
                scan.errors.insert(format!("{}{line}: {cause}", path.display()));
            }
            for key @ (kind, namespace, name) in entry.last_good.iter().flat_map(BTreeMap::keys) {
                let owner = self.owners.entry(key.clone()).or_insert_with(|| path.clone());
                if owner != path {
                    let path = path.display();
                    let owner = owner.display();
                    let cause = format!("{kind} {namespace}/{name} is already defined in {owner}");
                    scan.errors.insert(format!("{path}: {cause}"));
                }
            }
        }
        scan
    }

    /// Reads one file that has just been renamed into the directory, and returns its pods. This
    /// blocks.
    ///
    /// Gives `None`, and leaves the file to the next scan, if it is not whole or if what it means
    /// depends on other files, which may be halfway through a change.
    pub(super) fn add_renamed(&mut self, file_name: &OsStr) -> Option<Vec<Arc<Pod>>> {
        let path = self.path.join(file_name);
        let is_new = !self.files.contains_key(&path)
            && has_manifest_name(&path, self.rules.static_pods.is_some());
        let mut entry = Entry::default();
        if !(is_new && path.is_file() && has_no_writer(&path) && entry.update(&path, &self.rules)) {
            return None;
        }
        let objects = entry.last_good.as_ref()?;
        let stands_alone =
            |pod: &Pod| api_reference(pod).is_none() && pod.spec().runtime_class_name.is_none();
        let pods = objects.iter().map(|(key, object)| match object {
            Object::Pod(pod) if stands_alone(pod) && !self.owners.contains_key(key) => {
                Some(pod.clone())
            }
            _ => None,
        });
        let pods = pods.collect::<Option<_>>()?;
        self.owners.extend(objects.keys().map(|key| (key.clone(), path.clone())));
        self.files.insert(path, entry);
        Some(pods)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Object> {
        let object =
            |(key, path)| self.files.get::<PathBuf>(path)?.last_good.as_ref()?.get::<Key>(key);
        self.owners.iter().filter_map(object)
    }
}

impl Entry {
    /// Returns whether there are new objects.
    fn update(&mut self, path: &Path, rules: &Rules) -> bool {
        let stamp = Stamp::of(path);
        if stamp.is_some() && stamp == self.stamp {
            return false;
        }
        let bytes = read(path);
        self.stamp = stamp.filter(|_| bytes.is_ok());
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let hash = bytes.as_ref().ok().map(|bytes| hasher.hash_one(bytes));
        if hash.is_some() && hash == self.hash {
            return false;
        }
        self.hash = hash;
        self.mentions_pod =
            bytes.as_ref().is_ok_and(|it| it.windows(9).any(|it| it == b"kind: Pod"));
        let bytes = bytes.map_err(|error| ManifestError { line: None, cause: error.to_string() });
        let objects = bytes.and_then(|bytes| match &rules.static_pods {
            Some(static_pods) => {
                let modified = fs::metadata(path).and_then(|file| file.modified());
                decode_static(&bytes, modified.unwrap_or(SystemTime::now()), rules, static_pods)
            }
            None => decode(&bytes, rules),
        });
        match objects {
            Ok(objects) => (self.last_good, self.fault) = (Some(objects), None),
            Err(fault) => self.fault = Some(fault),
        }
        self.fault.is_none()
    }
}

/// The path itself if it is a file, or the manifests directly inside it.
fn list(path: &Path, are_static: bool) -> io::Result<BTreeSet<PathBuf>> {
    match fs::read_dir(path) {
        Ok(entries) => {
            let mut paths = BTreeSet::new();
            for entry in entries {
                let entry = entry?;
                let path = entry.path();
                // The first test needs no system call, and the second follows a link.
                let is_file = || entry.file_type().is_ok_and(|it| it.is_file()) || path.is_file();
                if has_manifest_name(&path, are_static) && is_file() {
                    paths.insert(path);
                }
            }
            Ok(paths)
        }
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok([path.into()].into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        Err(error) => Err(error),
    }
}

/// Skips editors' swap, lock and backup files. Among static pods only dot files are skipped, as
/// with the kubelet.
fn has_manifest_name(path: &Path, is_static: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_wanted = is_static || (!name.starts_with(['#', '~']) && has_extension(path));
    is_wanted && !name.starts_with('.')
}

fn has_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 {
        // An editor truncates a file before it writes it, so an empty file must not delete its
        // pods.
        0 => Err(io::Error::other("the file is empty; to remove its pods, delete it")),
        1..=MAX_FILE_SIZE => Ok(bytes),
        _ => Err(io::Error::other("the file is larger than 10 MiB")),
    }
}
