//! Devices that are described by [CDI](https://github.com/cncf-tags/container-device-interface)
//! specs, as GPUs are by device plugins and by dynamic resource allocation.
//!
//! The specs are read whenever a container names a device, since drivers write them just before.

mod edits;
mod specs;

use std::collections::HashSet;
use std::path::PathBuf;

use cri_api::Result;
use cri_api::v1::ContainerConfig;
use oci_spec::runtime::Spec;

use self::specs::Specs;

/// CDI's `AnnotationPrefix`. Device plugins named devices in such annotations before the CRI had a
/// field for them.
const ANNOTATION_PREFIX: &str = "cdi.k8s.io/";

/// Applies the edits of each device that `config` names.
pub(super) fn inject(spec: &mut Spec, config: &ContainerConfig, dirs: &[PathBuf]) -> Result<()> {
    let annotated = config.annotations.iter().filter(|(key, _)| key.starts_with(ANNOTATION_PREFIX));
    let annotated = annotated.flat_map(|(_, names)| names.split(','));
    let mut seen = HashSet::new();
    let names = config.cdi_devices.iter().map(|device| device.name.as_str()).chain(annotated);
    let names: Vec<_> = names.filter(|name| seen.insert(*name)).collect();
    if names.is_empty() {
        return Ok(());
    }

    let specs = Specs::load(dirs);
    let mut applied = HashSet::new();
    for name in names {
        let (file, device) = specs.find(name)?;
        // What all devices of a spec need, such as the driver's libraries, is added once.
        let common = applied.insert(&file.path).then_some(&file.spec.container_edits);
        for edits in common.into_iter().chain([&device.container_edits]) {
            edits.apply(spec).map_err(|error| error.context(format!("CDI device {name:?}")))?;
        }
    }
    Ok(())
}
