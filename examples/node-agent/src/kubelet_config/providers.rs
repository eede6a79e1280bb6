//! `--image-credential-provider-config`: a `CredentialProviderConfig`, or a directory of them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pod_runtime::CredentialProvider;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::files;
use super::scalar::{GoDuration, Parsed};

#[derive(Deserialize)]
struct Config {
    providers: Vec<Provider>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Provider {
    name: String,
    match_images: Vec<String>,
    default_cache_duration: Parsed<GoDuration>,
    api_version: String,
    args: Option<Vec<String>>,
    env: Option<Vec<Variable>>,
    token_attributes: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Variable {
    name: String,
    /// Accepts any JSON value as text, because a type error would quote what may be a credential.
    value: Parsed<String>,
}

/// Blocks.
pub(crate) fn read(config: &Path, bin_dir: &Path) -> Result<Vec<CredentialProvider>> {
    let mut paths = vec![config.to_owned()];
    if config.is_dir() {
        let is_config = |path: &PathBuf| {
            path.extension().is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
        };
        paths = fs::read_dir(config)?.flatten().map(|it| it.path()).filter(is_config).collect();
        paths.sort();
    }
    let mut providers = Vec::new();
    for path in paths {
        providers.extend(read_file(&path, bin_dir).with_context(|| path.display().to_string())?);
    }
    Ok(providers)
}

fn read_file(path: &Path, bin_dir: &Path) -> Result<Vec<CredentialProvider>> {
    let document = files::document(&fs::read(path)?, "CredentialProviderConfig")?;
    let config: Config = serde_path_to_error::deserialize(serde_json::Value::Object(document))?;
    let providers = config.providers.into_iter().map(|entry| {
        let name = &entry.name;
        let program = bin_dir.join(name);
        ensure!(!name.contains('/') && program.is_file(), "{} is no plugin", program.display());
        ensure!(entry.token_attributes.is_none(), "{name}: tokenAttributes is not supported");
        let mut provider = CredentialProvider::new(program, entry.match_images);
        provider.api_version = entry.api_version;
        provider.default_cache_duration = entry.default_cache_duration.0.0;
        provider.args = entry.args.unwrap_or_default();
        provider.env = entry.env.into_iter().flatten().map(|it| (it.name, it.value.0)).collect();
        Ok(provider)
    });
    providers.collect()
}
