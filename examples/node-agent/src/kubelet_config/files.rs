//! The configuration file and its drop-ins, merged into one document.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Map, Value};

use crate::manifests::syntax;

pub(super) const API_VERSION: &str = "kubelet.config.k8s.io/v1beta1";
pub(super) const KIND: &str = "KubeletConfiguration";
/// The paths that are relative to the main file's directory: the kubelet's
/// `KubeletConfigurationPathRefs`.
const PATHS: [&str; 6] = [
    "/authentication/x509/clientCAFile",
    "/podLogsDir",
    "/resolvConf",
    "/staticPodPath",
    "/tlsCertFile",
    "/tlsPrivateKeyFile",
];

/// Blocks.
pub(super) fn read(file: Option<&Path>, drop_ins: Option<&Path>) -> Result<Value> {
    let mut settings = Value::Object(Map::new());
    if let Some(file) = file {
        let main = settings_in(file).with_context(|| format!("--config {}", file.display()))?;
        merge(&mut settings, main);
        let base = std::path::absolute(file)?.with_file_name("");
        for key in PATHS {
            if let Some(Value::String(path)) = settings.pointer_mut(key).filter(|it| *it != "") {
                *path = base.join(&*path).to_string_lossy().into();
            }
        }
    }
    let Some(directory) = drop_ins else { return Ok(settings) };
    // The kubelet applies its defaults before it merges the drop-ins. So if only a drop-in sets
    // `evictionHard`, the default thresholds stay beside the ones that it sets.
    let has_default_thresholds = settings.get("evictionHard").is_none();
    let paths = list(directory).with_context(|| format!("--config-dir {}", directory.display()))?;
    for path in paths {
        merge(&mut settings, settings_in(&path).with_context(|| path.display().to_string())?);
    }
    if has_default_thresholds && settings.get("evictionHard").is_some() {
        settings["mergeDefaultEvictionSettings"] = true.into();
    }
    Ok(settings)
}

/// The `.conf` files at any depth, in the order of their paths.
fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            paths.extend(list(&entry.path())?);
        } else if entry.path().extension().is_some_and(|it| it == "conf") {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn settings_in(path: &Path) -> Result<Value> {
    let mut settings = document(&fs::read(path)?, KIND)?;
    let version = settings.remove("apiVersion").unwrap_or_default();
    ensure!(version == API_VERSION, "apiVersion must be {API_VERSION}, not {version}");
    Ok(settings.into())
}

/// The file's one document, which must be of this kind.
pub(super) fn document(bytes: &[u8], kind: &str) -> Result<Map<String, Value>> {
    let documents = syntax::parse(bytes).map_err(|fault| match fault.line {
        Some(line) => anyhow!("line {line}: {}", fault.cause),
        None => anyhow!(fault.cause),
    })?;
    let mut documents = documents.into_iter().map(|it| it.value).filter(|it| !it.is_null());
    let (Some(Value::Object(mut fields)), None) = (documents.next(), documents.next()) else {
        bail!("the file must hold one {kind}");
    };
    let found = fields.remove("kind").unwrap_or_default();
    ensure!(found == kind, "kind must be {kind}, not {found}");
    Ok(fields)
}

/// A JSON merge patch (RFC 7386): maps merge, a null removes its key, and anything else replaces.
pub(super) fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (key, change) in changes {
                match change {
                    Value::Null => _ = fields.remove(&key),
                    _ => merge(fields.entry(key).or_insert(Map::new().into()), change),
                }
            }
        }
        (target, patch) => *target = patch,
    }
}
