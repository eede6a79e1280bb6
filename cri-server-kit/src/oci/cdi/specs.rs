//! The spec files on the node.

use std::fs;
use std::path::{Path, PathBuf};

use cri_api::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use super::edits::ContainerEdits;

/// The major and minor version whose edits are all known here.
const NEWEST_VERSION: [u32; 2] = [1, 1];
/// The fields that hold numbers or booleans, in lower case. All others hold text.
const NOT_TEXT: &str =
    "additionalgids enablecmt enablembm enablemonitoring filemode gid major minor timeout uid";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Spec {
    cdi_version: String,
    kind: String,
    devices: Vec<Device>,
    #[serde(default)]
    pub container_edits: ContainerEdits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Device {
    name: String,
    #[serde(default)]
    pub container_edits: ContainerEdits,
}

pub(super) struct SpecFile {
    pub path: PathBuf,
    pub spec: Spec,
}

pub(super) struct Specs {
    /// For each directory, in rising priority.
    files: Vec<Vec<SpecFile>>,
    /// Why files could not be read. They are skipped, so that one vendor's broken file does not
    /// disable another's devices, and are named only if a device is not found.
    problems: Vec<String>,
}

impl Specs {
    pub fn load(dirs: &[PathBuf]) -> Self {
        let mut specs = Self { files: Vec::new(), problems: Vec::new() };
        for dir in dirs {
            let mut files = Vec::new();
            for path in fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path()) {
                match read(&path) {
                    Ok(spec) => files.extend(spec.map(|spec| SpecFile { path, spec })),
                    Err(why) => specs.problems.push(format!("; {}: {why}", path.display())),
                }
            }
            specs.files.push(files);
        }
        specs
    }

    /// `name` has the form `vendor.com/class=device`.
    pub fn find(&self, name: &str) -> Result<(&SpecFile, &Device)> {
        let Some((kind, wanted)) = name.split_once('=') else {
            return Err(Error::invalid_argument(format!(
                "the CDI device {name:?} is not of the form vendor.com/class=name"
            )));
        };
        for dir in self.files.iter().rev() {
            let mut found = dir.iter().filter(|file| file.spec.kind == kind).filter_map(|file| {
                Some((file, file.spec.devices.iter().find(|device| device.name == wanted)?))
            });
            match (found.next(), found.next()) {
                (None, _) => {}
                (Some(only), None) => return Ok(only),
                (Some((one, _)), Some((other, _))) => {
                    return Err(Error::failed_precondition(format!(
                        "both {} and {} describe the CDI device {name:?}",
                        one.path.display(),
                        other.path.display()
                    )));
                }
            }
        }
        Err(Error::failed_precondition(format!(
            "no spec on this node describes the CDI device {name:?}{}",
            self.problems.concat()
        )))
    }
}

/// `None` for a file that is not named like a spec.
fn read(path: &Path) -> Result<Option<Spec>, String> {
    let extension = path.extension().unwrap_or_default();
    if extension != "json" && extension != "yaml" || !path.is_file() {
        return Ok(None);
    }
    let text = fs::read(path).map_err(|error| error.to_string())?;
    // CDI's library reads either format under either name.
    let spec: Spec = cri_json::from_slice(&text).or_else(|not_json| {
        from_yaml(&text).map_err(|why| if extension == "json" { not_json.to_string() } else { why })
    })?;
    let version = spec.cdi_version.trim_start_matches('v').split('.').take(2);
    if version.map(|part| part.parse().unwrap_or(u32::MAX)).gt(NEWEST_VERSION) {
        return Err(format!("CDI version {:?} is not supported", spec.cdi_version));
    }
    Ok(Some(spec))
}

/// Reads YAML by way of JSON, as Go's `sigs.k8s.io/yaml` does, so that keys match in any case.
fn from_yaml(text: &[u8]) -> Result<Spec, String> {
    // As in Go's parser, a file mode such as 0660 is octal.
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true, strict_booleans: true, with_snippet: false
    };
    let mut document: Value =
        serde_saphyr::from_slice_with_options(text, options).map_err(|error| error.to_string())?;
    quote_text(&mut document);
    cri_json::from_slice(document.to_string().as_bytes()).map_err(|error| error.to_string())
}

/// Turns the likes of `name: 0` into text. The YAML parser has already limited the depth.
fn quote_text(value: &mut Value) {
    match value {
        Value::Bool(_) | Value::Number(_) => *value = value.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(quote_text),
        Value::Object(fields) => {
            let is_text = |key: &str| !NOT_TEXT.split(' ').any(|it| it.eq_ignore_ascii_case(key));
            fields.iter_mut().filter(|(key, _)| is_text(key)).for_each(|(_, it)| quote_text(it));
        }
        Value::Null | Value::String(_) => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn yaml_is_read_as_go_reads_it_under_either_name() {
        let text = "\u{feff}CDIVersion: 0.5.0\r
Kind: a.example/gpu\r
containerEdits:\r
devices:\r
- name: 0\r
  ContainerEdits: {Env: [GPU=y], mounts: null, AdditionalGIDs: [44]}\r
";
        for name in ["gpu.yaml", "gpu.json"] {
            let dir = tempfile::tempdir().unwrap();
            fs::write(dir.path().join(name), text).unwrap();
            let specs = Specs::load(&[dir.path().to_owned()]);
            let (_, device) = specs.find("a.example/gpu=0").unwrap();
            let mut spec = oci_spec::runtime::Spec::default();
            device.container_edits.apply(&mut spec).unwrap();
            let process = spec.process().as_ref().unwrap();
            assert_eq!(process.env().iter().flatten().last().unwrap(), "GPU=y");
            assert_eq!(*process.user().additional_gids(), Some(vec![44]));
        }
    }
}
