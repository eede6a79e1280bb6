//! Turns a CRI container config into an OCI `config.json`.

mod capabilities;
mod devices;
mod lsm;
mod mounts;
mod resources;
mod seccomp;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use cri_api::v1::{
    ContainerConfig, LinuxContainerUser, Mount, NamespaceMode, PodSandboxConfig,
    RuntimeHandlerFeatures,
};
use cri_api::{Error, Result};
use serde_json::{Value, json};

pub use self::lsm::{Labels, relabel};
pub use self::resources::resources;
use crate::host::Host;
use crate::sandbox::{Pod, Sharing};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Everything that decides a container's spec.
pub struct Plan<'a> {
    pub id: &'a str,
    pub host: &'a Host,
    pub features: &'a RuntimeHandlerFeatures,
    pub pod: &'a Pod,
    pub pod_config: &'a PodSandboxConfig,
    pub config: &'a ContainerConfig,
    pub command: Vec<String>,
    pub env: Vec<(String, Vec<u8>)>,
    pub working_dir: &'a str,
    pub user: &'a LinuxContainerUser,
    pub rootfs: &'a Path,
    /// The config's mounts and the runtime's own, each with a host path.
    pub mounts: Vec<Mount>,
    /// The PID namespace of the container that the config targets.
    pub target_pid_namespace: Option<PathBuf>,
    pub labels: Option<&'a Labels>,
}

impl Plan<'_> {
    /// Reads the node's devices, mounts and seccomp profiles, so it blocks.
    pub fn spec(&self) -> Result<Value> {
        let security = self.config.linux().security_context();
        if let Some(device) = self.config.cdi_devices.first() {
            return Err(Error::unimplemented(format!(
                "CDI devices such as {:?} are not supported",
                device.name
            )));
        }
        let sharing = Sharing::of(self.pod_config)?;
        let capabilities = capabilities::Granted::new(security, self.host)?;
        let devices = devices::Devices::new(self.config)?;
        let (mounts, propagation) = mounts::mounts(self, &sharing)?;
        let mut limits = resources(self.config.linux().resources(), self.host)?;
        limits["devices"] = devices.rules.into();
        let unless_privileged =
            |paths: &[String]| if security.privileged { json!([]) } else { json!(paths) };
        let oom_score =
            self.config.linux().resources().oom_score_adj.clamp(self.host.lowest_oom_score, 1000);
        let mut spec = json!({
            "ociVersion": "1.2.0",
            "root": {"path": self.rootfs, "readonly": security.readonly_rootfs},
            "process": {
                "terminal": self.config.tty,
                "user": {
                    "uid": self.user.uid,
                    "gid": self.user.gid,
                    "additionalGids": self.user.supplemental_groups,
                },
                "args": self.command,
                "env": self.environment()?,
                "cwd": Path::new("/").join(self.working_dir),
                "capabilities": capabilities.to_json(),
                "noNewPrivileges": security.no_new_privs,
                "oomScoreAdj": oom_score,
                "apparmorProfile": lsm::apparmor_profile(security, self.host)?,
                "selinuxLabel": self.labels.map(|labels| &labels.process),
            },
            "mounts": mounts,
            "linux": {
                "cgroupsPath": self.host.cgroup_of(&self.pod_config.linux().cgroup_parent, self.id)?,
                "resources": limits,
                "namespaces": self.namespaces(&sharing)?,
                "uidMappings": sharing.users.map(|users| [users.uids.to_json()]),
                "gidMappings": sharing.users.map(|users| [users.gids.to_json()]),
                "devices": devices.nodes,
                "rootfsPropagation": propagation,
                "maskedPaths": unless_privileged(&security.masked_paths),
                "readonlyPaths": unless_privileged(&security.readonly_paths),
                "seccomp": seccomp::profile(security, &capabilities)?,
                "mountLabel": self.labels.map(|labels| &labels.files),
            },
        });
        if self.config.tty {
            default_term(&mut spec["process"]);
        }
        drop_nulls(&mut spec);
        Ok(spec)
    }

    fn environment(&self) -> Result<Vec<String>> {
        let has_path = self.env.iter().any(|(name, _)| name == "PATH");
        let mut entries = Vec::from_iter((!has_path).then(|| format!("PATH={DEFAULT_PATH}")));
        for (name, value) in &self.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains(&0) {
                return Err(Error::invalid_argument(format!(
                    "the environment variable {name:?} has a bad name, or a NUL byte in its value"
                )));
            }
            if str::from_utf8(value).is_err() {
                tracing::warn!(container = self.id, name, "an environment value is not UTF-8");
            }
            entries.push(format!("{name}={}", String::from_utf8_lossy(value)));
        }
        Ok(entries)
    }

    fn namespaces(&self, pod: &Sharing) -> Result<Vec<Value>> {
        let security = self.config.linux().security_context();
        let wanted = security.namespace_options();
        let private = |kind: &str| Some(json!({"type": kind}));
        let join = |kind: &str, path: PathBuf| Some(json!({"type": kind, "path": path}));
        let choose = |kind: &str, pin: &str, mode, pod_has_one: bool| match mode {
            NamespaceMode::Pod => Ok(join(kind, self.pod.namespace(pin)).filter(|_| pod_has_one)),
            NamespaceMode::Container => Ok(private(kind)),
            NamespaceMode::Node if pod.users.is_none() => Ok(None),
            _ => Err(Error::invalid_argument(format!(
                "the {kind} namespace cannot have the mode {mode:?} here"
            ))),
        };
        let pid = match (wanted.pid, pod.pid, &self.target_pid_namespace) {
            (_, _, Some(target)) => join("pid", target.clone()),
            // This pod has no PID namespace, and the node's would be more than was asked for.
            (NamespaceMode::Pod, NamespaceMode::Container, _) => private("pid"),
            (mode, pod_mode, _) => choose("pid", "pid", mode, pod_mode == NamespaceMode::Pod)?,
        };
        if wanted.userns_options.is_some() && Sharing::users_of(wanted)? != pod.users {
            return Err(Error::invalid_argument(
                "a container's user namespace must be that of its sandbox",
            ));
        }
        let all = [
            pod.users.and_then(|_| join("user", self.pod.namespace("user"))),
            private("mount"),
            pid,
            choose("network", "net", wanted.network, pod.network)?,
            choose("ipc", "ipc", wanted.ipc, pod.ipc)?,
            choose("uts", "uts", NamespaceMode::Pod, pod.network)?,
            private("cgroup").filter(|_| self.host.cgroup_v2 && !security.privileged),
        ];
        Ok(all.into_iter().flatten().collect())
    }
}

/// Gives an OCI process on a terminal a `TERM`, unless it has one.
pub fn default_term(process: &mut Value) {
    if let Some(env) = process["env"].as_array_mut()
        && !env.iter().filter_map(Value::as_str).any(|entry| entry.starts_with("TERM="))
    {
        env.push("TERM=xterm".into());
    }
}

/// The OCI schema has absent fields, but no `null`.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
