//! Images from an OCI archive, or from what `docker save` writes.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use cri_api::{Error, Result, async_trait};
use futures::StreamExt;
use futures::stream::BoxStream;
use serde::Deserialize;

use super::attempt::Attempt;
use super::catalog::{Entry, Image};
use super::progress::Reporter;
use super::state::State;
use super::tarball::Tarball;
use crate::digest::Digest;
use crate::manifest::{self, Descriptor, ImageConfig, ImageManifest, Manifest, Platform};
use crate::reference::ImageRef;
use crate::source::Source;
use crate::util::{failed, unblock};

/// containerd's `AnnotationImageName`.
const CONTAINERD_NAME: &str = "io.containerd.image.name";
/// The OCI image spec's `AnnotationRefName`.
const OCI_NAME: &str = "org.opencontainers.image.ref.name";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";

/// `path` itself, or the archives in it by name. Blocks.
pub fn archives(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let files = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut files = files.collect::<io::Result<Vec<_>>>()?;
    let is_archive = |extension: std::ffi::OsString| {
        ["tar", "tgz", "gz", "zst"].iter().any(|it| extension == *it)
    };
    files.retain(|file| file.extension().map(|it| it.to_ascii_lowercase()).is_some_and(is_archive));
    files.sort();
    Ok(files)
}

pub async fn import(state: Arc<State>, path: &Path) -> Result<Vec<Image>> {
    let tarball = {
        let path = path.to_owned();
        let scratch = state.disk.dir().to_owned();
        unblock(move || Tarball::open(&path, &scratch).map_err(failed("import", &path))).await?
    };
    let attempt = Attempt::new(state, Reporter::default());
    let mut archive = ImageArchive { tarball, paths: HashMap::new() };
    let has = |name| archive.tarball.member(name).is_ok();
    let fetched = if has("index.json") {
        archive.read_oci(&attempt).await
    } else if has("manifest.json") {
        archive.read_docker(&attempt).await
    } else {
        Err(Error::invalid_argument(
            "it has neither index.json nor manifest.json, so it is no OCI or `docker save` archive",
        ))
    };
    let images = attempt.finish(fetched).await;
    images.map_err(|error| error.context(format!("cannot import {}", path.display())))
}

struct ImageArchive {
    tarball: Tarball,
    /// Where Docker's older layout keeps each blob.
    paths: HashMap<Digest, String>,
}

impl ImageArchive {
    async fn read_oci(&self, attempt: &Attempt) -> Result<Vec<Entry>> {
        let index = Manifest::parse(&self.tarball.document("index.json").await?)?;
        let Manifest::Index(mut listed) = index else {
            return Err(Error::invalid_argument("index.json is not an index"));
        };
        let platform = Platform::of_this_node();
        listed.retain(|descriptor| platform.rank(descriptor).is_some());
        // The best match for this platform is added last, so that it gets a name that several
        // entries share.
        listed.sort_by_key(|descriptor| std::cmp::Reverse(platform.rank(descriptor)));
        let mut entries = Vec::new();
        for descriptor in &listed {
            let manifest = self.resolve_platform(self.manifest(&descriptor.digest).await?).await?;
            // Signatures and attestations are listed beside their images.
            if manifest.layers.iter().any(|layer| layer.media_type.contains("json")) {
                continue;
            }
            let mut entry = attempt.fetch(self, &manifest).await?;
            if let Some(name) = name_of(descriptor)? {
                entry.record.add_name(&name, Some(&descriptor.digest));
            }
            entries.push(entry);
        }
        if entries.is_empty() {
            return Err(Error::invalid_argument(format!("it holds no image for {platform}")));
        }
        Ok(entries)
    }

    async fn read_docker(&mut self, attempt: &Attempt) -> Result<Vec<Entry>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Saved {
            config: String,
            repo_tags: Vec<String>,
            layers: Vec<String>,
        }
        let json = self.tarball.document("manifest.json").await?;
        let listed: Vec<Saved> = manifest::parse("manifest.json", &json)?;
        let mut entries = Vec::new();
        for saved in listed {
            let json = self.tarball.document(&saved.config).await?;
            let (_, diff_ids) = ImageConfig::parse(&json)?;
            if diff_ids.len() != saved.layers.len() {
                return Err(Error::invalid_argument(
                    "an image and its config list different layers",
                ));
            }
            let config = self.describe(saved.config, Digest::sha256(&json))?;
            let mut layers = Vec::new();
            // Docker's layout gives no digest of a layer's file, so the diff id serves as the
            // blob's digest.
            for (path, diff_id) in saved.layers.into_iter().zip(diff_ids) {
                layers.push(self.describe(path, diff_id)?);
            }
            let mut entry = attempt.fetch(self, &ImageManifest { config, layers }).await?;
            for tag in saved.repo_tags {
                entry.record.add_name(&tag.parse()?, None);
            }
            entries.push(entry);
        }
        if entries.is_empty() {
            return Err(Error::invalid_argument("it holds no image"));
        }
        Ok(entries)
    }

    fn describe(&mut self, path: String, digest: Digest) -> Result<Descriptor> {
        let size = self.tarball.member(&path)?.size;
        self.paths.insert(digest.clone(), path);
        Ok(Descriptor::new(LAYER_TYPE, digest, size))
    }

    fn path_of(&self, digest: &Digest) -> String {
        let in_oci_layout = || format!("blobs/{}", digest.to_string().replace(':', "/"));
        self.paths.get(digest).cloned().unwrap_or_else(in_oci_layout)
    }
}

#[async_trait]
impl Source for ImageArchive {
    async fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        let json = self.tarball.document(&self.path_of(digest)).await?;
        digest.verify(&json).map(|()| json)
    }

    fn blob<'a>(&'a self, blob: &'a Descriptor) -> BoxStream<'a, Result<Bytes>> {
        match self.tarball.member(&self.path_of(&blob.digest)) {
            Ok(member) => self.tarball.stream(member),
            Err(error) => futures::stream::iter([Err(error)]).boxed(),
        }
    }
}

/// The OCI annotation often holds a bare tag such as `latest`, which names no repository.
fn name_of(descriptor: &Descriptor) -> Result<Option<ImageRef>> {
    let annotation = |key| descriptor.annotations.get(key);
    let oci_name = annotation(OCI_NAME).filter(|name| name.contains(['/', ':']));
    annotation(CONTAINERD_NAME).or(oci_name).map(|name| name.parse()).transpose()
}
