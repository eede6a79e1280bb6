//! The kubelet's `vol_data.json` files, through which it and this agent take over each other's
//! volumes.
//!
//! ```text
//! pods/UID/volumes/kubernetes.io~csi/NAME/{vol_data.json,mount}      a published file system
//! pods/UID/volumeDevices/kubernetes.io~csi/NAME                      a link to a published device
//! plugins/kubernetes.io/csi/DRIVER/HASH/{vol_data.json,globalmount}  a staged file system
//! plugins/kubernetes.io/csi/volumeDevices/NAME/data/vol_data.json    a device, which is staged at
//!     volumeDevices/staging/NAME and published at volumeDevices/publish/NAME/UID
//! ```
//!
//! The kubelet cannot clean up a directory that holds any other file. Everything here blocks, and
//! removes only these files and empty directories, so it can never reach a volume's contents.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::drivers::is_driver_name;
use super::ledger::{Record, TargetRecord};
use crate::spec::is_uid;
use crate::volume::layout::{self, names_in};
use crate::volume::mount;

const FILE: &str = "vol_data.json";
const POD_LINKS: &str = "volumeDevices/kubernetes.io~csi";

/// The kubelet's `volDataKey` names the fields.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct VolData {
    #[serde(rename = "attachmentID")]
    pub attachment_id: String,
    pub driver_name: String,
    pub node_name: String,
    #[serde(rename = "specVolID")]
    pub spec_vol_id: String,
    pub volume_handle: String,
    pub volume_lifecycle_mode: String,
}

impl VolData {
    /// Makes what must exist before a driver stages the volume at `path`.
    pub(super) fn prepare_staging(&self, path: &Path) -> io::Result<()> {
        make_directory(path)?;
        match device_dir(path) {
            Some(device) => {
                make_directory(&device.join("dev"))?;
                self.write(&device.join("data"))
            }
            None => self.write(parent(path)),
        }
    }

    /// Makes what must exist before a driver publishes the volume. The driver makes `path` itself.
    pub(super) fn prepare_target(&self, path: &Path, pod_dir: &Path) -> io::Result<()> {
        let Some(link) = device_link(path, pod_dir) else { return self.write(parent(path)) };
        make_directory(parent(path))?;
        make_directory(parent(&link))?;
        match std::os::unix::fs::symlink(path, link) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }
    }

    /// Not synced, because it is the ledger that must outlast a power cut.
    fn write(&self, directory: &Path) -> io::Result<()> {
        let is_there = Self::read(directory).is_some_and(|old| {
            old.driver_name == self.driver_name && old.volume_handle == self.volume_handle
        });
        if is_there {
            return Ok(());
        }
        make_directory(directory)?;
        fs::write(directory.join(FILE), serde_json::to_vec(self)?)
    }

    fn read(directory: &Path) -> Option<Self> {
        let data: Self =
            serde_json::from_str(&fs::read_to_string(directory.join(FILE)).ok()?).ok()?;
        (is_driver_name(&data.driver_name) && !data.volume_handle.is_empty()).then_some(data)
    }

    /// The file does not say whether the volume is attached. Assuming so only lists it in
    /// `volumesInUse`, which does no harm.
    fn record(&self, staging_path: Option<PathBuf>, targets: Vec<TargetRecord>) -> Record {
        Record {
            driver: self.driver_name.clone(),
            handle: self.volume_handle.clone(),
            attached: self.volume_lifecycle_mode != "Ephemeral",
            staging_path,
            targets,
        }
    }
}

/// All that the files under `root` say is staged or published. A volume can be listed several
/// times.
pub(super) fn find_all(root: &Path) -> Vec<Record> {
    let pods = root.join("pods");
    let uids = Vec::from_iter(names_in(&pods).into_iter().filter(|uid| is_uid(uid)));
    let target = |path, uid: &str| TargetRecord {
        path,
        pod: uid.into(),
        ready: layout::has_had_containers(&pods.join(uid)),
    };
    let mut found = Vec::new();
    let mut has_unknown_target = false;
    for uid in &uids {
        let volumes = layout::pod_volumes(&pods.join(uid), layout::CSI);
        for directory in names_in(&volumes).into_iter().map(|name| volumes.join(name)) {
            match VolData::read(&directory) {
                Some(data) => {
                    found.push(data.record(None, vec![target(directory.join("mount"), uid)]))
                }
                None => has_unknown_target |= names_in(&directory).iter().any(|it| it == "mount"),
            }
        }
    }

    let plugin = layout::plugin_dir(root, layout::CSI);
    for driver in names_in(&plugin).into_iter().map(|name| plugin.join(name)) {
        for directory in names_in(&driver).into_iter().map(|name| driver.join(name)) {
            let Some(data) = VolData::read(&directory) else { continue };
            let record = data.record(Some(directory.join("globalmount")), Vec::new());
            // A volume with no known pod is unstaged at once. If some pod's file is damaged, that
            // pod may be using it, so the volume is left alone.
            if !has_unknown_target || found.iter().any(|other| other.name() == record.name()) {
                found.push(record);
            }
        }
    }

    let devices = plugin.join("volumeDevices");
    for name in names_in(&devices) {
        let Some(data) = VolData::read(&devices.join(&name).join("data")) else { continue };
        let published = devices.join("publish").join(&name);
        let is_linked = |uid: &&String| pods.join(uid).join(POD_LINKS).join(&name).is_symlink();
        let mut users = BTreeSet::from_iter(uids.iter().filter(is_linked).cloned());
        users.extend(names_in(&published).into_iter().filter(|uid| is_uid(uid)));
        let targets = users.iter().map(|uid| target(published.join(uid), uid)).collect();
        found.push(data.record(Some(devices.join("staging").join(name)), targets));
    }
    found
}

/// Clears away a target that the driver has unpublished.
pub(super) fn remove_target(path: &Path, pod_dir: &Path) -> io::Result<()> {
    // A driver that was killed right after mounting may have no record of the mount, and report
    // success without unmounting it.
    mount::unmount_below(path)?;
    let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
    let note = device_link(path, pod_dir).unwrap_or_else(|| path.with_file_name(FILE));
    let _ = fs::remove_file(&note);
    // A late call can have made the pod's directory again after it was removed.
    for directory in note.ancestors().skip(1).take_while(|it| it.starts_with(pod_dir)) {
        let _ = fs::remove_dir(directory);
    }
    Ok(())
}

/// While something is still mounted there, the volume stays in use and is not detached.
pub(super) fn remove_staging(path: &Path) -> Result<()> {
    let is_busy = fs::remove_dir(path).is_err_and(|it| it.kind() == io::ErrorKind::ResourceBusy);
    ensure!(!is_busy, "the driver has left {} mounted", path.display());
    let directories = match device_dir(path) {
        Some(device) => {
            let published = parent(&device).join("publish").join(name(path));
            vec![device.join("data"), device.join("dev"), device, published]
        }
        None => vec![parent(path).to_owned()],
    };
    let _ = fs::remove_file(directories[0].join(FILE));
    directories.iter().for_each(|directory| _ = fs::remove_dir(directory));
    Ok(())
}

/// `volumeDevices/NAME`, if this is a device's staging path.
fn device_dir(staging_path: &Path) -> Option<PathBuf> {
    let staging = parent(staging_path);
    staging.ends_with("volumeDevices/staging").then(|| staging.with_file_name(name(staging_path)))
}

/// The link in the pod's directory, if this is a device's target path.
fn device_link(target_path: &Path, pod_dir: &Path) -> Option<PathBuf> {
    let is_device = !target_path.starts_with(pod_dir);
    is_device.then(|| pod_dir.join(POD_LINKS).join(name(parent(target_path))))
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn name(path: &Path) -> &std::ffi::OsStr {
    path.file_name().unwrap_or_default()
}

fn make_directory(path: &Path) -> io::Result<()> {
    use std::os::unix::fs::DirBuilderExt;
    match fs::DirBuilder::new().recursive(true).mode(0o750).create(path) {
        // If a driver has died, `stat` fails on its mount and this is the error. The driver must
        // repair that mount.
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}
