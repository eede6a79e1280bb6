//! What a CDI device changes in a container's OCI spec.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use cri_api::{Error, Result};
use oci_spec::runtime::{
    self as oci, Hooks, Linux, LinuxDevice, LinuxDeviceType, LinuxIntelRdt, LinuxNetDevice,
    Process, Spec, User,
};
use serde::Deserialize;

use crate::oci::devices;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerEdits {
    env: Vec<String>,
    device_nodes: Vec<DeviceNode>,
    net_devices: Vec<NetDevice>,
    hooks: Vec<Hook>,
    mounts: Vec<Mount>,
    intel_rdt: Option<LinuxIntelRdt>,
    additional_gids: Vec<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DeviceNode {
    path: PathBuf,
    host_path: String,
    r#type: String,
    major: i64,
    minor: i64,
    file_mode: Option<u32>,
    permissions: String,
    uid: Option<u32>,
    gid: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NetDevice {
    host_interface_name: String,
    name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Hook {
    hook_name: String,
    path: PathBuf,
    args: Option<Vec<String>>,
    env: Option<Vec<String>>,
    timeout: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Mount {
    host_path: PathBuf,
    container_path: PathBuf,
    #[serde(default)]
    options: Vec<String>,
    r#type: Option<String>,
}

impl ContainerEdits {
    pub fn apply(&self, spec: &mut Spec) -> Result<()> {
        let process = spec.process_mut().get_or_insert_default();
        self.edit_process(process);
        let user = process.user().clone();

        let linux = spec.linux_mut().get_or_insert_default();
        self.device_nodes.iter().try_for_each(|node| node.add_to(linux, &user))?;
        for interface in &self.net_devices {
            let mut device = LinuxNetDevice::default();
            device.set_name(Some(interface.name.clone()));
            let all = linux.net_devices_mut().get_or_insert_default();
            all.insert(interface.host_interface_name.clone(), device);
        }
        if self.intel_rdt.is_some() {
            linux.set_intel_rdt(self.intel_rdt.clone());
        }
        let has_user_namespace = linux.uid_mappings().is_some();

        for mount in &self.mounts {
            mount.add_to(spec.mounts_mut().get_or_insert_default(), has_user_namespace);
        }
        self.hooks.iter().try_for_each(|hook| hook.add_to(spec.hooks_mut().get_or_insert_default()))
    }

    fn edit_process(&self, process: &mut Process) {
        let env = process.env_mut().get_or_insert_default();
        for entry in &self.env {
            env.retain(|old| old.split('=').next() != entry.split('=').next());
            env.push(entry.clone());
        }
        let groups = process.user_mut().additional_gids_mut().get_or_insert_default();
        // The CDI specification says to ignore the root group.
        groups.extend(self.additional_gids.iter().filter(|gid| **gid != 0));
        groups.sort_unstable();
        groups.dedup();
    }
}

impl DeviceNode {
    fn add_to(&self, linux: &mut Linux, user: &User) -> Result<()> {
        let bad = |why: &str| Error::failed_precondition(format!("{}: {why}", self.path.display()));
        let mut node = self.describe().map_err(|why| bad(&why))?;
        // If the CDI spec names no owner, the device belongs to the container's user. A user other
        // than root could not open it otherwise.
        node.set_uid(self.uid.or(Some(user.uid()))).set_gid(self.gid.or(Some(user.gid())));

        if node.typ() != LinuxDeviceType::P && self.permissions != "none" {
            let rules = linux.resources_mut().get_or_insert_default().devices_mut();
            rules
                .get_or_insert_default()
                .push(devices::allow(&node, &self.permissions).map_err(bad)?);
        }
        let nodes = linux.devices_mut().get_or_insert_default();
        nodes.retain(|other| other.path() != node.path());
        nodes.push(node);
        Ok(())
    }

    /// Builds the OCI device. Whatever the CDI spec leaves out is read from the device file on the
    /// node.
    fn describe(&self) -> Result<LinuxDevice, String> {
        let source = if self.host_path.is_empty() { &*self.path } else { self.host_path.as_ref() };
        let file = fs::metadata(source);
        let on_node = file.as_ref().ok().and_then(|file| devices::node(file, &self.path));
        let is_fifo = file.as_ref().is_ok_and(|file| file.file_type().is_fifo());
        let kind = match self.r#type.as_str() {
            "" if is_fifo => Some(LinuxDeviceType::P),
            "" => None,
            "b" => Some(LinuxDeviceType::B),
            "c" | "u" => Some(LinuxDeviceType::C),
            "p" => Some(LinuxDeviceType::P),
            other => return Err(format!("{other:?} is not a type of device")),
        };
        let is_complete = kind.is_some_and(|kind| self.major != 0 || kind == LinuxDeviceType::P);
        let mut node = match on_node {
            Some(node) if is_complete || kind.is_none_or(|kind| kind == node.typ()) => node,
            Some(_) => return Err("the node's device is of another type".into()),
            None if is_complete => LinuxDevice::default(),
            None => return Err(format!("the node has no device {}", source.display())),
        };
        node.set_path(self.path.clone());
        node.set_typ(kind.unwrap_or(node.typ()));
        if self.major != 0 {
            node.set_major(self.major).set_minor(self.minor);
        }
        // Go's `FileMode` has the file's type in its upper bits.
        node.set_file_mode(self.file_mode.map(|mode| mode & 0o777).or(node.file_mode()));
        Ok(node)
    }
}

impl Mount {
    fn add_to(&self, mounts: &mut Vec<oci::Mount>, has_user_namespace: bool) {
        let mut options = self.options.clone();
        let has = |wanted: &str| self.options.iter().any(|option| option == wanted);
        // In a user namespace, a bind mount is id-mapped. Otherwise the driver's files would show
        // as owned by `nobody`.
        if has_user_namespace && !has("idmap") && !has("ridmap") {
            if has("rbind") {
                options.push("ridmap".into());
            } else if has("bind") || self.r#type.as_deref() == Some("bind") {
                options.push("idmap".into());
            }
        }
        let mut mount = oci::Mount::default();
        mount
            .set_destination(self.container_path.clone())
            .set_source(Some(self.host_path.clone()))
            .set_typ(self.r#type.clone())
            .set_options(Some(options));

        mounts.retain(|other| *other.destination() != self.container_path);
        let below = mounts.iter().position(|it| it.destination().starts_with(&self.container_path));
        mounts.insert(below.unwrap_or(mounts.len()), mount);
    }
}

impl Hook {
    fn add_to(&self, hooks: &mut Hooks) -> Result<()> {
        let stage = match self.hook_name.as_str() {
            "prestart" => hooks.prestart_mut(),
            "createRuntime" => hooks.create_runtime_mut(),
            "createContainer" => hooks.create_container_mut(),
            "startContainer" => hooks.start_container_mut(),
            "poststart" => hooks.poststart_mut(),
            "poststop" => hooks.poststop_mut(),
            other => return Err(Error::failed_precondition(format!("unknown hook {other:?}"))),
        };
        let mut hook = oci::Hook::default();
        hook.set_path(self.path.clone())
            .set_args(self.args.clone())
            .set_env(self.env.clone())
            .set_timeout(self.timeout);
        stage.get_or_insert_default().push(hook);
        Ok(())
    }
}
