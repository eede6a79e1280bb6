//! The network configuration files, and what each plugin gets to see of them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use cri_api::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub(super) type Object = Map<String, Value>;
type Version = [u32; 3];

/// The name of the pod's interface: containerd's `defaultIfName`.
pub(super) const INTERFACE: &str = "eth0";

/// The version of the CNI spec from which DEL gets the result of ADD as `prevResult`.
pub(super) const RESULT_IN_DEL_SINCE: Version = [0, 4, 0];
pub(super) const STATUS_SINCE: Version = [1, 1, 0];
const OLDEST: Version = [0, 1, 0];
const NEWEST: Version = [1, 1, 0];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Network {
    pub name: String,
    pub version: Version,
    pub plugins: Vec<Plugin>,
}

/// One plugin's part of the configuration. Keys that we do not know are the plugin's own.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Plugin {
    #[serde(rename = "type")]
    pub program: String,
    #[serde(flatten)]
    settings: Object,
}

impl Plugin {
    pub fn ipam_data_dir(&self) -> Option<&str> {
        self.settings.get("ipam")?["dataDir"].as_str().filter(|dir| !dir.is_empty())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    name: String,
    #[serde(default)]
    cni_version: String,
    #[serde(default)]
    cni_versions: Vec<String>,
    /// Set in the older kind of file, which is one plugin's configuration and has no list.
    #[serde(rename = "type")]
    program: Option<String>,
    plugins: Option<Vec<Object>>,
    /// A `Value` because libcni accepts the string `"true"` as well as a boolean.
    #[serde(default)]
    load_only_inlined_plugins: Value,
}

impl Plugin {
    fn parse(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Known {
            r#type: String,
            capabilities: Option<Object>,
        }
        let known: Known = parse_json(text)?;
        if !is_name(&known.r#type) {
            return Err(format!("the plugin type {:?} is not a file name", known.r#type));
        }
        let mut settings: Object = parse_json(text)?;
        settings.retain(|key, _| !["type", "capabilities"].contains(&&*key.to_ascii_lowercase()));
        settings.extend(known.capabilities.map(|all| ("capabilities".to_owned(), all.into())));
        Ok(Self { program: known.r#type, settings })
    }
}

impl Network {
    /// Reads the first config file in `dir`, in name order. If it is broken, that is an error:
    /// falling back to the next file could attach pods to a different network.
    pub fn load(dir: &Path) -> Result<Self> {
        let unusable = |path: &Path, why: String| {
            Error::unavailable(format!("CNI config {}: {why}", path.display()))
        };
        let files = files_in(dir, &["conflist", "conf", "json"]);
        let files = files.map_err(|error| unusable(dir, error.to_string()))?;
        let first = files
            .first()
            .ok_or_else(|| Error::unavailable(format!("no CNI config in {}", dir.display())))?;
        let text = fs::read(first).map_err(|error| unusable(first, error.to_string()))?;
        Self::parse(&text, dir).map_err(|why| unusable(first, why))
    }

    fn parse(text: &[u8], dir: &Path) -> Result<Self, String> {
        let file: File = parse_json(text)?;
        let plugins = match (&file.plugins, &file.program) {
            (None, Some(_)) => vec![Plugin::parse(text)?],
            _ => file.listed_plugins(dir)?,
        };
        if plugins.is_empty() {
            return Err("it has no `type`, and lists no plugins".into());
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

impl File {
    /// The plugins in the file, then those in `dir/NAME/*.conf`: from CNI 1.1 on, an add-on can
    /// join a network's chain without editing its file.
    fn listed_plugins(&self, dir: &Path) -> Result<Vec<Plugin>, String> {
        let mut plugins = Vec::new();
        for inlined in self.plugins.iter().flatten() {
            plugins.push(Plugin::parse(Value::from(inlined.clone()).to_string().as_bytes())?);
        }
        let only_inlined = match &self.load_only_inlined_plugins {
            Value::String(word) => word.eq_ignore_ascii_case("true"),
            other => *other == true,
        };
        if only_inlined || !is_name(&self.name) {
            return Ok(plugins);
        }
        let dir = dir.join(&self.name);
        for file in files_in(&dir, &["conf"]).map_err(|why| format!("{}: {why}", dir.display()))? {
            let text = fs::read(&file).map_err(|error| error.to_string());
            let plugin = text.and_then(|text| Plugin::parse(&text));
            plugins.push(plugin.map_err(|why| format!("{}: {why}", file.display()))?);
        }
        Ok(plugins)
    }
}

/// The files in `dir` that have one of the `extensions`, in name order.
fn files_in(dir: &Path, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|path| {
        path.extension().is_some_and(|end| extensions.iter().any(|wanted| end == *wanted))
            && path.is_file()
    });
    files.sort();
    Ok(files)
}

fn parse_json<T: DeserializeOwned>(text: &[u8]) -> Result<T, String> {
    cri_json::from_slice(text).map_err(|error| error.to_string())
}

fn parse_version(text: &str) -> Option<Version> {
    let parts: Vec<u32> = text.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
    parts.try_into().ok()
}

/// Whether `text` is a valid CNI container id (libcni's `ValidateContainerID`). Such text is also
/// safe as a file name.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Network, String> {
        Network::parse(text.as_bytes(), "/nonexistent".as_ref())
    }

    #[test]
    fn a_file_is_read_as_go_reads_it() {
        let text = "\u{feff}{\"Name\": \"n\", \"cniVersions\": null, \"plugins\": [
            {\"Type\": \"a\", \"Capabilities\": {\"dns\": true}, \"ownKey\": 1}]}";
        let network = parse(text).unwrap();
        let offered = Object::from_iter([("dns".to_owned(), 7.into())]);
        let input = network.input(&network.plugins[0], &offered, None);
        let expected = serde_json::json!({
            "cniVersion": "0.1.0", "name": "n", "type": "a", "ownKey": 1,
            "capabilities": {"dns": true}, "runtimeConfig": {"dns": 7},
        });
        assert_eq!(serde_json::from_slice::<Value>(&input).unwrap(), expected);
    }

    #[test]
    fn plugins_in_the_networks_directory_follow_the_inlined_ones() {
        let dir = tempfile::tempdir().unwrap();
        fs::create_dir(dir.path().join("n")).unwrap();
        for (file, program) in [("2.conf", "c"), ("1.conf", "b"), ("3.json", "unread")] {
            fs::write(dir.path().join("n").join(file), format!(r#"{{"type": "{program}"}}"#))
                .unwrap();
        }
        for (keys, expected) in [
            (r#""plugins": [{"type": "a"}]"#, "abc"),
            (r#""cniVersion": "1.1.0""#, "bc"),
            (r#""plugins": [{"type": "a"}], "loadOnlyInlinedPlugins": true"#, "a"),
            (r#""plugins": [{"type": "a"}], "loadOnlyInlinedPlugins": "True""#, "a"),
            (r#""type": "a""#, "a"),
        ] {
            let text = format!(r#"{{"name": "n", {keys}}}"#);
            let plugins = Network::parse(text.as_bytes(), dir.path()).unwrap().plugins;
            assert_eq!(String::from_iter(plugins.into_iter().map(|it| it.program)), expected);
        }
    }

    #[test]
    fn the_highest_supported_version_is_chosen() {
        for (versions, expected) in [
            (r#""cniVersion": "0.3.1","#, [0, 3, 1]),
            (r#""cniVersion": "0.4.0", "cniVersions": ["1.0.0", "1.1.0", "2.0.0"],"#, [1, 1, 0]),
            ("", [0, 1, 0]),
        ] {
            let text = format!(r#"{{{versions} "name": "n", "type": "bridge"}}"#);
            assert_eq!(parse(text.as_ref()).unwrap().version, expected);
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
            let why = parse(text).unwrap_err();
            assert!(why.contains(expected), "{why}");
        }
    }
}
