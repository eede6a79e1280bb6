//! The network configuration files, and what each plugin gets to see of them.

use std::path::Path;
use std::{fs, io};

use cri_api::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) type Object = Map<String, Value>;
type Version = [u32; 3];

pub(super) const RESULT_IN_DEL_SINCE: Version = [0, 4, 0];
pub(super) const STATUS_SINCE: Version = [1, 1, 0];
const OLDEST: Version = [0, 1, 0];
const NEWEST: Version = [1, 1, 0];

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Network {
    pub name: String,
    pub version: Version,
    pub plugins: Vec<Plugin>,
}

/// One plugin's part of the configuration. Keys that we do not know are the plugin's own.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Plugin {
    #[serde(rename = "type")]
    pub program: String,
    #[serde(flatten)]
    settings: Object,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    name: String,
    #[serde(default)]
    cni_version: String,
    #[serde(default)]
    cni_versions: Vec<String>,
    plugins: Option<Vec<Plugin>>,
}

impl Network {
    /// Reads the first file in `dir`. A broken one is an error: the next could be another network.
    pub fn load(dir: &Path) -> Result<Self> {
        let unusable = |path: &Path, why: String| {
            Error::unavailable(format!("CNI config {}: {why}", path.display()))
        };
        let entries = match fs::read_dir(dir) {
            Ok(entries) => Some(entries),
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => return Err(unusable(dir, error.to_string())),
        };
        let first = entries
            .into_iter()
            .flatten()
            .filter_map(|entry| Some(entry.ok()?.path()))
            .filter(|path| {
                path.extension()
                    .is_some_and(|end| end == "conflist" || end == "conf" || end == "json")
            })
            .filter(|path| path.is_file())
            .min()
            .ok_or_else(|| Error::unavailable(format!("no CNI config in {}", dir.display())))?;
        let text = fs::read(&first).map_err(|error| unusable(&first, error.to_string()))?;
        Self::parse(&text).map_err(|why| unusable(&first, why))
    }

    fn parse(text: &[u8]) -> Result<Self, String> {
        let file: File = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        let plugins = match file.plugins {
            Some(plugins) => plugins,
            None => vec![serde_json::from_slice(text).map_err(|error| error.to_string())?],
        };
        if plugins.is_empty() {
            return Err("it lists no plugins".into());
        }
        if let Some(bad) = plugins.iter().find(|plugin| !is_name(&plugin.program)) {
            return Err(format!("the plugin type {:?} is not a file name", bad.program));
        }
        let mut offered = file.cni_versions;
        offered.extend(Some(file.cni_version).filter(|version| !version.is_empty()));
        let supported = offered
            .iter()
            .filter_map(|text| parse_version(text))
            .filter(|version| *version <= NEWEST);
        let version = supported.max().or(offered.is_empty().then_some(OLDEST));
        let version =
            version.ok_or_else(|| format!("none of the CNI versions {offered:?} is supported"))?;
        Ok(Self { name: file.name, version, plugins })
    }

    /// What `plugin` reads on its standard input.
    pub fn input(
        &self,
        plugin: &Plugin,
        capabilities: &Object,
        previous: Option<&Value>,
    ) -> Vec<u8> {
        let [major, minor, patch] = self.version;
        let mut input = plugin.settings.clone();
        input.insert("type".into(), plugin.program.clone().into());
        input.insert("name".into(), self.name.clone().into());
        input.insert("cniVersion".into(), format!("{major}.{minor}.{patch}").into());
        if let Some(previous) = previous {
            input.insert("prevResult".into(), previous.clone());
        }
        let declared =
            |name: &str| plugin.settings.get("capabilities").is_some_and(|all| all[name] == true);
        let wanted: Object = capabilities
            .iter()
            .filter(|(name, _)| declared(name))
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect();
        if !wanted.is_empty() {
            input.insert("runtimeConfig".into(), wanted.into());
        }
        Value::Object(input).to_string().into_bytes()
    }
}

fn parse_version(text: &str) -> Option<Version> {
    let parts: Vec<u32> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    parts.try_into().ok()
}

/// Whether `text` has the form that CNI demands of ids, which also makes it a safe file name.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_supported_version_is_chosen() {
        for (versions, expected) in [
            (r#""cniVersion": "0.3.1","#, [0, 3, 1]),
            (r#""cniVersion": "0.4.0", "cniVersions": ["1.0.0", "1.1.0", "2.0.0"],"#, [1, 1, 0]),
            ("", [0, 1, 0]),
        ] {
            let text = format!(r#"{{{versions} "name": "n", "type": "bridge"}}"#);
            assert_eq!(Network::parse(text.as_bytes()).unwrap().version, expected);
        }
    }

    #[test]
    fn a_bad_file_says_what_is_wrong() {
        for (text, expected) in [
            (r#"{"name": "n", "plugins": []}"#, "no plugins"),
            (r#"{"name": "n", "plugins": [{"type": "../sh"}]}"#, "not a file name"),
            (r#"{"name": "n", "cniVersion": "9.0.0", "type": "a"}"#, "9.0.0"),
            (r#"{"name": "n"}"#, "`type`"),
            (r#"{"type": "a"}"#, "`name`"),
        ] {
            let why = Network::parse(text.as_bytes()).unwrap_err();
            assert!(why.contains(expected), "{why}");
        }
    }
}
