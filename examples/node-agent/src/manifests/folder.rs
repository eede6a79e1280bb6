//! Reads a manifest file or folder, and remembers each file's last good contents.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use pod_runtime::fingerprint;

use super::decode::{Key, Object, Rules, decode, decode_static};
use super::syntax::Fault;

/// The largest file accepted, in bytes.
const MAX_FILE_SIZE: u64 = 10 << 20;
const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub(super) struct Folder {
    path: PathBuf,
    rules: Rules,
    files: BTreeMap<PathBuf, Entry>,
    /// The file that supplies each object.
    owners: BTreeMap<Key, PathBuf>,
}

#[derive(Default)]
struct Entry {
    /// Of the bytes last read, so that an unchanged file is not parsed again.
    fingerprint: String,
    last_good: Option<BTreeMap<Key, Object>>,
    fault: Option<Fault>,
    mentions_pod: bool,
}

/// What is wrong with a folder, and whether its objects may have changed.
#[derive(Debug, Default)]
pub(super) struct Scan {
    pub changed: bool,
    /// One line each, as `file:line: cause`.
    pub errors: BTreeSet<String>,
    /// Whether some file has never been read well, so that its pods are not known.
    pub incomplete: bool,
}

impl Folder {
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
        // A copy of a file must not take over from the original.
        self.owners.retain(|key, path| {
            let objects = self.files.get(path).and_then(|entry| entry.last_good.as_ref());
            objects.is_some_and(|objects| objects.contains_key(key))
        });
        for (path, entry) in self.rules.by_precedence(&self.files) {
            // Among static pods, a stray file such as a README must not hold up all cleaning.
            scan.incomplete |= entry.last_good.is_none()
                && (*path == self.path || has_extension(path) || entry.mentions_pod);
            if let Some(Fault { line, cause }) = &entry.fault {
                let line = line.map(|line| format!(":{line}")).unwrap_or_default();
                scan.errors.insert(format!("{}{line}: {cause}", path.display()));
            }
            for key @ (kind, namespace, name) in entry.last_good.iter().flat_map(BTreeMap::keys) {
                let owner = self.owners.entry(key.clone()).or_insert_with(|| path.clone());
                if owner != path {
                    let (path, owner) = (path.display(), owner.display());
                    let cause = format!("{kind} {namespace}/{name} is already defined in {owner}");
                    scan.errors.insert(format!("{path}: {cause}"));
                }
            }
        }
        scan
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
        let bytes = read(path);
        let seen = bytes.as_deref().map(fingerprint).unwrap_or_default();
        if bytes.is_ok() && seen == self.fingerprint {
            return false;
        }
        self.fingerprint = seen;
        self.mentions_pod =
            bytes.as_ref().is_ok_and(|it| it.windows(9).any(|it| it == b"kind: Pod"));
        let bytes = bytes.map_err(|error| Fault { line: None, cause: error.to_string() });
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
            let paths: Vec<_> =
                entries.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?;
            Ok(paths.into_iter().filter(|path| is_manifest(path, are_static)).collect())
        }
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => Ok([path.into()].into()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        Err(error) => Err(error),
    }
}

/// Editors' swap, lock and backup files have another extension or start with a mark. The kubelet passes
/// over only those that start with a dot.
fn is_manifest(path: &Path, is_static: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_wanted = is_static || (!name.starts_with(['#', '~']) && has_extension(path));
    is_wanted && !name.starts_with('.') && path.is_file()
}

fn has_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_SIZE + 1).read_to_end(&mut bytes)?;
    match bytes.len() as u64 {
        // This is how a file looks halfway through being saved.
        0 => Err(io::Error::other("the file is empty; to remove its pods, delete it")),
        1..=MAX_FILE_SIZE => Ok(bytes),
        _ => Err(io::Error::other("the file is larger than 10 MiB")),
    }
}
