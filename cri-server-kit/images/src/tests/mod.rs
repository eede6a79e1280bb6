//! The store against registries on the loopback interface. Checks that need root say so and skip.

mod access;
mod formats;
mod importing;
mod mirrors;
mod mock;
mod pulling;
mod rough;
mod stacking;
mod unpacking;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::v1::AuthConfig;
use cri_api::{ErrorKind, ImageId, Result};
use tar::{EntryType, Header};

use crate::digest::Digest;
use crate::{ImageStore, RegistryOptions};

/// Builds archives that `tar::Builder` would refuse to, owned by whoever runs the test.
#[derive(Default)]
struct Tar(Vec<u8>);

impl Tar {
    fn entry(
        mut self,
        kind: EntryType,
        path: &str,
        data: &[u8],
        edit: impl FnOnce(&mut Header),
    ) -> Self {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(if kind.is_dir() { 0o755 } else { 0o644 });
        header.set_uid(rustix::process::geteuid().as_raw().into());
        header.set_gid(rustix::process::getegid().as_raw().into());
        header.set_size(data.len() as u64);
        edit(&mut header);
        header.set_cksum();
        self.0.extend_from_slice(header.as_bytes());
        self.0.extend_from_slice(data);
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    fn file(self, path: &str, content: &str) -> Self {
        self.entry(EntryType::Regular, path, content.as_bytes(), |_| {})
    }

    fn directory(self, path: &str) -> Self {
        self.entry(EntryType::Directory, path, &[], |_| {})
    }

    fn link(self, kind: EntryType, path: &str, target: impl AsRef<Path>) -> Self {
        let target = target.as_ref().as_os_str().as_encoded_bytes();
        self.entry(kind, path, &[], |header| header.set_link_name_literal(target).unwrap())
    }

    /// Applies to the next entry.
    fn pax(self, key: &str, value: &[u8]) -> Self {
        let len = 8 + key.len() + value.len();
        let record = [format!("{len:05} {key}=").as_bytes(), value, b"\n"].concat();
        self.entry(EntryType::XHeader, "pax", &record, |_| {})
    }
}

/// A layer of one file, named like its content.
fn layer(name: &str) -> Vec<u8> {
    Tar::default().file(name, name).0
}

fn gzip(data: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

/// In memory if possible, so that a pull's flush does not wait for a busy disk.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

struct Node {
    store: ImageStore,
    options: RegistryOptions,
    dir: tempfile::TempDir,
}

impl Node {
    async fn new(options: RegistryOptions) -> Self {
        let options = options.retries(1);
        let dir = scratch();
        Self { store: ImageStore::open(dir.path(), options.clone()).await.unwrap(), options, dir }
    }

    async fn restart(self) -> Self {
        let Self { store, options, dir } = self;
        drop(store);
        Self { store: ImageStore::open(dir.path(), options.clone()).await.unwrap(), options, dir }
    }

    async fn pull(&self, name: &str) -> Result<ImageId> {
        self.pull_as(name, AuthConfig::new()).await
    }

    async fn pull_as(&self, name: &str, auth: AuthConfig) -> Result<ImageId> {
        Ok(self.store.pull(name).auth(auth).await?.id)
    }

    async fn remove(&self, name: &str) {
        self.store.remove(name).await.unwrap();
    }

    /// Lets the time pass for which a failed pull's layers are kept.
    async fn outwait_kept_layers(&self, left: usize) {
        let started = std::time::Instant::now();
        while names_in(&self.layers_dir()).len() > left {
            assert!(started.elapsed() < Duration::from_secs(60), "the layers stayed");
            tokio::time::pause();
            tokio::time::advance(crate::store::FAILED_PULL_RETENTION).await;
            tokio::time::resume();
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }

    /// The files in each of an image's layers, top first.
    async fn files(&self, name: &str) -> Vec<String> {
        let leased = self.store.lease("looking", name).await.unwrap();
        let files = leased.lower_dirs.iter().map(|dir| names_in(dir).join(" ")).collect();
        self.store.release("looking").await.unwrap();
        files
    }

    fn layers_dir(&self) -> PathBuf {
        self.dir.path().join("layers")
    }

    async fn until_layers(&self, count: usize) {
        until(|| names_in(&self.layers_dir()).len() == count).await;
    }
}

fn can_administer() -> bool {
    let dir = scratch();
    let able = rustix::fs::setxattr(dir.path(), "trusted.a", b"", rustix::fs::XattrFlags::empty());
    able.inspect_err(|_| eprintln!("skipped: needs root")).is_ok()
}

fn names_in(dir: &Path) -> Vec<String> {
    let entries = std::fs::read_dir(dir).unwrap();
    let mut names: Vec<_> =
        entries.map(|e| e.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect("it never happened");
}
