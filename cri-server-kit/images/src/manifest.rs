//! The parts of OCI's and Docker's image documents that a runtime needs. The two agree on them.

use std::collections::BTreeMap;
use std::fmt;

use cri_api::{Error, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use crate::digest::Digest;

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub enum Manifest {
    Index(Vec<Descriptor>),
    Image(ImageManifest),
}

pub struct ImageManifest {
    pub config: Descriptor,
    /// Bottom first.
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    #[serde(default)]
    pub annotations: BTreeMap<String, String>,
}

impl Descriptor {
    pub fn new(media_type: &str, digest: Digest, size: u64) -> Self {
        let media_type = media_type.to_owned();
        Self { media_type, digest, size, platform: None, annotations: BTreeMap::new() }
    }
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Document {
            schema_version: u32,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        match parse("manifest", json)? {
            Document { schema_version: version @ (0 | 1 | 3..), .. } => {
                Err(Error::invalid_argument(format!(
                    "manifest schema {version} is not supported; push the image again"
                )))
            }
            Document { manifests: Some(entries), config: None, layers: None, .. } => {
                Ok(Self::Index(entries))
            }
            Document { manifests: None, config: Some(config), layers, .. } => {
                Ok(Self::Image(ImageManifest { config, layers: layers.unwrap_or_default() }))
            }
            _ => Err(Error::invalid_argument("the manifest is neither an image nor an index")),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    os: String,
    pub architecture: String,
    variant: String,
}

impl Platform {
    pub fn of_this_node() -> Self {
        let architecture = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "x86" => "386",
            "aarch64" => "arm64",
            "powerpc64" => "ppc64le",
            "loongarch64" => "loong64",
            same => same,
        };
        Self { os: "linux".into(), architecture: architecture.into(), variant: String::new() }
    }

    /// Picks the index entry that suits this platform best; among equals, the first.
    pub fn choose(&self, entries: Vec<Descriptor>) -> Result<Descriptor> {
        let offered: Vec<_> =
            entries.iter().filter_map(|e| Some(e.platform.as_ref()?.to_string())).collect();
        let ranked = entries.into_iter().filter_map(|entry| Some((self.rank(&entry)?, entry)));
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, entry)| entry).ok_or_else(|| {
            Error::not_found(format!("the image is not built for {self}, only for {offered:?}"))
        })
    }

    /// Lower is better, and `None` cannot run. The order is that of containerd's `platforms.Only`.
    pub fn rank(&self, entry: &Descriptor) -> Option<usize> {
        let Some(offer) = &entry.platform else { return Some(usize::MAX) };
        const ARM: [&str; 4] = ["arm/v7", "arm/", "arm/v6", "arm/v5"];
        let baseline = format!("{}/", self.architecture);
        // Variants that need a newer processor than the baseline are left out.
        let runnable = match self.architecture.as_str() {
            "amd64" => vec!["amd64/", "amd64/v1", "386/"],
            "arm64" => {
                [&["arm64/", "arm64/v8", "arm64/8", "arm64/v8.0", "arm/v8"][..], &ARM].concat()
            }
            "arm" => ARM.to_vec(),
            _ => vec![baseline.as_str()],
        };
        let architecture = match offer.architecture.as_str() {
            "x86_64" | "x86-64" => "amd64",
            "aarch64" => "arm64",
            "i386" => "386",
            same => same,
        };
        let offered = format!("{architecture}/{}", offer.variant);
        let is_our_os = offer.os.is_empty() || offer.os.eq_ignore_ascii_case(&self.os);
        runnable.iter().position(|it| is_our_os && it.eq_ignore_ascii_case(&offered))
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.variant.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{slash}{}", self.os, self.architecture, self.variant)
    }
}

/// What an image says about running it. `Debug` leaves out the environment.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ImageConfig {
    /// `user` or `user:group`, by name or number, or empty.
    pub user: String,
    /// The working directory, or empty.
    pub working_dir: String,
    /// The signal that asks it to stop, by name or number, or empty.
    pub stop_signal: String,
    /// Environment entries, each `NAME=value`.
    pub env: Vec<String>,
    /// The program and its leading arguments.
    pub entrypoint: Vec<String>,
    /// The arguments that follow.
    pub cmd: Vec<String>,
    /// The paths that it declares with `VOLUME`.
    pub volumes: Vec<String>,
}

impl ImageConfig {
    /// Returns the settings and the digest of each uncompressed layer, bottom first.
    pub(crate) fn parse(json: &[u8]) -> Result<(Self, Vec<Digest>)> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Settings {
            user: String,
            working_dir: String,
            stop_signal: String,
            env: Vec<String>,
            entrypoint: Vec<String>,
            cmd: Vec<String>,
            volumes: BTreeMap<String, IgnoredAny>,
        }
        #[derive(Deserialize)]
        struct RootFs {
            diff_ids: Option<Vec<Digest>>,
        }
        #[derive(Deserialize)]
        struct Document {
            config: Option<Settings>,
            rootfs: RootFs,
        }
        let Document { config, rootfs } = parse("image config", json)?;
        let settings = config.unwrap_or_default();
        let config = Self {
            user: settings.user,
            working_dir: settings.working_dir,
            stop_signal: settings.stop_signal,
            env: settings.env,
            entrypoint: settings.entrypoint,
            cmd: settings.cmd,
            volumes: settings.volumes.into_keys().collect(),
        };
        Ok((config, rootfs.diff_ids.unwrap_or_default()))
    }
}

impl fmt::Debug for ImageConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The environment may hold secrets.
        f.debug_struct("ImageConfig").field("user", &self.user).finish_non_exhaustive()
    }
}

pub fn parse<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T> {
    cri_json::from_slice(json)
        .map_err(|error| Error::invalid_argument(format!("the {what} is not valid: {error}")))
}
