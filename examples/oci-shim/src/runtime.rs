//! The command line that runc and crun share.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cri_api::v1::RuntimeHandlerFeatures;
use cri_api::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::error::Cannot;
use crate::host::Host;

/// An OCI runtime, and how it is to be called.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct OciRuntime {
    pub program: PathBuf,
    /// Where it keeps its own state.
    pub root: PathBuf,
    pub systemd_cgroup: bool,
}

impl OciRuntime {
    /// Finds `program` on `PATH` unless it is a path, so that a typing error shows at start-up.
    pub fn find(program: &Path, root: PathBuf, systemd_cgroup: bool) -> Result<Self> {
        let search_path = match program.components().count() {
            1 => std::env::var_os("PATH").unwrap_or_default(),
            _ => OsString::new(),
        };
        let runnable = |path: &PathBuf| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        };
        let found = std::env::split_paths(&search_path).map(|dir| dir.join(program)).find(runnable);
        let found = found.ok_or_else(|| {
            Error::invalid_argument(format!("there is no OCI runtime {program:?}"))
        })?;
        Ok(Self { program: std::path::absolute(found)?, root, systemd_cgroup })
    }

    /// A command with the global flags and no input or output.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .arg("--root")
            .arg(&self.root)
            .args(self.systemd_cgroup.then_some("--systemd-cgroup"));
        // The runtime would pass it to the container, and wait for the container to use it.
        command.env_remove("NOTIFY_SOCKET").env_remove("LISTEN_FDS");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// What both this runtime and the kernel can do. A runtime too old to say can do neither.
    pub async fn features(&self, host: &Host) -> RuntimeHandlerFeatures {
        let report = self.output(&["features".as_ref()]).await.unwrap_or_default();
        let report: Features = cri_json::from_slice(&report).unwrap_or_default();
        let recursive = report.mount_options.iter().any(|option| option == "rro");
        let id_mapped = report.linux.mount_extensions.idmap.enabled;
        RuntimeHandlerFeatures::new()
            .with_recursive_read_only_mounts(recursive && host.kernel >= (5, 12))
            .with_user_namespaces(id_mapped && host.kernel >= (5, 19))
    }

    /// Applies the OCI resources in the file `resources` to a running container.
    pub async fn update(&self, id: &str, resources: &Path) -> Result<()> {
        self.output(&["update".as_ref(), "--resources".as_ref(), resources, id.as_ref()])
            .await
            .map(drop)
    }

    /// Whether the runtime has state for container `id`. runc, crun and youki all keep it in a
    /// folder of that name.
    pub async fn knows(&self, id: &str) -> bool {
        tokio::fs::try_exists(self.root.join(id)).await.unwrap_or(true)
    }

    /// Kills container `id` and removes its cgroup.
    pub async fn delete(&self, id: &str) -> Result<()> {
        self.output(&["delete".as_ref(), "--force".as_ref(), id.as_ref()]).await.map(drop)
    }

    async fn output(&self, arguments: &[&Path]) -> Result<Vec<u8>> {
        let mut command = tokio::process::Command::from(self.command());
        let output = command
            .args(arguments)
            .kill_on_drop(true)
            .output()
            .await
            .cannot_at("run", &self.program)?;
        if !output.status.success() {
            let said = String::from_utf8_lossy(&output.stderr);
            return Err(Error::internal(format!(
                "{} failed: {}",
                self.program.display(),
                said.trim()
            )));
        }
        Ok(output.stdout)
    }
}

/// The parts of the `features` report that matter here. `oci_spec`'s own type rejects the whole
/// report if it names a seccomp action or an architecture that is newer than that crate.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Features {
    mount_options: Vec<String>,
    linux: LinuxFeatures,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LinuxFeatures {
    mount_extensions: MountExtensions,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MountExtensions {
    idmap: Support,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Support {
    enabled: bool,
}
