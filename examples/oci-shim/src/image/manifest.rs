//! The parts of OCI's and Docker's image documents that a runtime needs. The two agree on them.

use std::collections::BTreeMap;
use std::fmt;

use cri_api::{Error, Result};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::digest::Digest;

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub enum Manifest {
    Index(Vec<Descriptor>),
    Image { config: Descriptor, layers: Vec<Descriptor> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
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
                Ok(Self::Image { config, layers: layers.unwrap_or_default() })
            }
            _ => Err(Error::invalid_argument("the manifest is neither an image nor an index")),
        }
    }
}

#[derive(Deserialize)]
pub struct Platform {
    os: String,
    pub architecture: String,
    #[serde(default)]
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

    fn rank(&self, entry: &Descriptor) -> Option<usize> {
        let Some(offer) = &entry.platform else { return Some(usize::MAX) };
        // Variants that need a newer processor than the baseline are left out.
        let variants: &[&str] = match self.architecture.as_str() {
            "amd64" => &["", "v1"],
            "arm64" => &["", "v8", "v8.0"],
            "arm" => &["v7", "", "v6", "v5"],
            _ => &[""],
        };
        let same_kind = (&offer.os, &offer.architecture) == (&self.os, &self.architecture);
        variants.iter().position(|variant| same_kind && *variant == offer.variant)
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.variant.is_empty() { "" } else { "/" };
        write!(f, "{}/{}{slash}{}", self.os, self.architecture, self.variant)
    }
}

/// What an image says about running it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageConfig {
    pub user: String,
    pub working_dir: String,
    pub stop_signal: String,
    pub env: Vec<String>,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    pub volumes: Vec<String>,
}

impl ImageConfig {
    /// Returns the settings and the digest of each uncompressed layer, bottom first.
    pub fn parse(json: &[u8]) -> Result<(Self, Vec<Digest>)> {
        // Go writes `null` for whatever is empty.
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Settings {
            user: Option<String>,
            working_dir: Option<String>,
            stop_signal: Option<String>,
            env: Option<Vec<String>>,
            entrypoint: Option<Vec<String>>,
            cmd: Option<Vec<String>>,
            volumes: Option<BTreeMap<String, IgnoredAny>>,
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
            user: settings.user.unwrap_or_default(),
            working_dir: settings.working_dir.unwrap_or_default(),
            stop_signal: settings.stop_signal.unwrap_or_default(),
            env: settings.env.unwrap_or_default(),
            entrypoint: settings.entrypoint.unwrap_or_default(),
            cmd: settings.cmd.unwrap_or_default(),
            volumes: settings.volumes.unwrap_or_default().into_keys().collect(),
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

fn parse<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json)
        .map_err(|error| Error::invalid_argument(format!("the {what} is not valid: {error}")))
}
