//! The command line that runc, crun and youki share.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cri_api::v1::{LinuxContainerResources, RuntimeHandlerFeatures};
use cri_api::{Error, Result};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use super::error::cannot;
use super::host::Host;
use super::resources::resources;
use crate::backend::Container;

/// The first kernel with `mount_setattr`, which recursively read-only mounts need.
const RECURSIVE_READ_ONLY_SINCE: [u32; 2] = [5, 12];
/// The first kernel whose overlayfs takes id-mapped layers, which user namespaces need.
const ID_MAPPED_OVERLAY_SINCE: [u32; 2] = [5, 19];
/// The controllers that a hybrid hierarchy leaves to cgroup v2.
const HYBRID_CONTROLLERS: &str = "/sys/fs/cgroup/unified/cgroup.controllers";

/// An OCI runtime whose ways are known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RuntimeKind {
    /// opencontainers/runc.
    Runc,
    /// containers/crun.
    Crun,
}

/// An OCI runtime, and how it is to be called.
///
/// It can be serialized, for a monitor process or a record. Later releases read that form.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Runtime {
    program: PathBuf,
    root: PathBuf,
    systemd_cgroup: bool,
}

impl Runtime {
    /// Finds `program` on `PATH`, unless it is a path. It keeps its state in the directory `root`,
    /// which should not outlast a reboot. Blocks, so call it at start-up.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if there is no such program.
    pub fn find(program: impl AsRef<Path>, root: impl Into<PathBuf>, host: &Host) -> Result<Self> {
        let program = program.as_ref();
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
        Ok(Self {
            program: std::path::absolute(found)?,
            root: root.into(),
            systemd_cgroup: host.systemd_cgroup,
        })
    }

    /// The program's absolute path.
    pub fn program(&self) -> &Path {
        &self.program
    }

    /// The same runtime and state, started through another path.
    #[must_use]
    pub fn with_program(mut self, program: impl Into<PathBuf>) -> Self {
        self.program = program.into();
        self
    }

    /// Which runtime the program is: a binary called `runc` or `crun`, once links are followed.
    /// Anything else may be a wrapper, which can rely on seeing `create` and `start`, not `run`.
    /// Reads the first bytes of the program.
    pub fn kind(&self) -> Option<RuntimeKind> {
        let program = self.program.canonicalize().ok()?;
        let mut magic = [0; 4];
        File::open(&program).ok()?.read_exact_at(&mut magic, 0).ok()?;
        match (&magic, program.file_name()?.to_str()?) {
            (b"\x7fELF", "runc") => Some(RuntimeKind::Runc),
            (b"\x7fELF", "crun") => Some(RuntimeKind::Crun),
            _ => None,
        }
    }

    /// The directory that exists for as long as the runtime has container `id`.
    pub fn state_dir(&self, id: &str) -> PathBuf {
        self.root.join(id)
    }

    /// Checks that the runtime can run every kind of container on this node, for choosing among
    /// several. That takes runc 1.2 or crun 1.9.
    ///
    /// # Errors
    ///
    /// `FailedPrecondition` with what it lacks.
    pub async fn check(&self, host: &Host) -> Result<()> {
        let hybrid = tokio::fs::read(HYBRID_CONTROLLERS).await.is_ok_and(|list| !list.is_empty());
        let lack = match hybrid && self.kind() == Some(RuntimeKind::Crun) {
            true => Some("hybrid cgroups with controllers in the v2 half"),
            false => self.report().await.linux.lack(host),
        };
        lack.map_or(Ok(()), |lack| {
            let program = self.program.display();
            Err(Error::failed_precondition(format!("{program} has no support for {lack}")))
        })
    }

    /// A command with the global flags and no input or output. With `log`, the runtime writes its
    /// messages to that file, for [`failure`](Self::failure) to read.
    pub fn command(&self, log: Option<&Path>) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--root").arg(&self.root);
        command.args(self.systemd_cgroup.then_some("--systemd-cgroup"));
        if let Some(log) = log {
            command.args(["--log-format", "json", "--log"]).arg(log);
        }
        // If systemd started the shim, the OCI runtime would pass these on to the container, and
        // with `NOTIFY_SOCKET` wait for the container to report that it is ready.
        command.env_remove("NOTIFY_SOCKET").env_remove("LISTEN_FDS");
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// Why a [`command`](Self::command) that wrote to `log` ended with `code`.
    pub async fn failure(&self, log: &Path, code: i32) -> Error {
        #[derive(Deserialize)]
        struct Entry {
            level: String,
            msg: String,
        }
        let log = tokio::fs::read(log).await.unwrap_or_default();
        let lines = log.rsplit(|byte| *byte == b'\n');
        let mut entries = lines.filter_map(|line| cri_json::from_slice::<Entry>(line).ok());
        match entries.find(|entry| entry.level == "error" || entry.level == "fatal") {
            Some(entry) => Error::internal(entry.msg),
            None => Error::internal(format!("{} failed with code {code}", self.program.display())),
        }
    }

    /// The optional features that both this runtime and the kernel support. A runtime that is too
    /// old for the `features` command reports none.
    pub async fn features(&self) -> RuntimeHandlerFeatures {
        let report = self.report().await;
        let recursive = report.mount_options.iter().any(|option| option == "rro");
        let id_mapped = report.linux.mount_extensions.idmap.enabled;
        RuntimeHandlerFeatures::new()
            .with_recursive_read_only_mounts(recursive && kernel() >= RECURSIVE_READ_ONLY_SINCE)
            .with_user_namespaces(id_mapped && kernel() >= ID_MAPPED_OVERLAY_SINCE)
    }

    /// Changes the limits of the running `container` to `new`, all or nothing.
    ///
    /// # Errors
    ///
    /// As for [`resources`], or the runtime's failure.
    pub async fn update(
        &self,
        host: &Host,
        container: &Container,
        new: &LinuxContainerResources,
    ) -> Result<()> {
        let id = container.id().as_str();
        let apply = async |limits: &LinuxContainerResources| {
            let input =
                serde_json::to_vec(&resources(host, limits)?).map_err(std::io::Error::from)?;
            self.output(&["update", "--resources", "/dev/stdin", id], &input).await
        };
        let Err(error) = apply(new).await else { return Ok(()) };
        // The runtime writes one controller after another and may leave the earlier ones changed
        // when one fails, so the old limits are applied again.
        if let Err(error) = apply(&rollback_limits(new, container.resources())).await {
            tracing::warn!(container = id, %error, "cannot restore the resources");
        }
        Err(error)
    }

    /// Kills container `id` and removes its cgroup. Returns whether the runtime had it.
    ///
    /// # Errors
    ///
    /// The runtime's failure.
    pub async fn delete(&self, id: &str) -> Result<bool> {
        if !tokio::fs::try_exists(self.state_dir(id)).await? {
            return Ok(false);
        }
        self.output(&["delete", "--force", id], &[]).await.map(|_| true)
    }

    async fn report(&self) -> Features {
        let report = self.output(&["features"], &[]).await.unwrap_or_default();
        cri_json::from_slice(&report).unwrap_or_default()
    }

    async fn output(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let mut command = tokio::process::Command::from(self.command(None));
        command.args(arguments).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(cannot("run", &self.program))?;
        if let Some(mut stdin) = child.stdin.take() {
            // The write fails if the runtime exits without reading. Its exit status then gives the
            // cause.
            let _ = stdin.write_all(input).await;
        }
        let output = child.wait_with_output().await.map_err(cannot("run", &self.program))?;
        if !output.status.success() {
            let message = String::from_utf8_lossy(&output.stderr);
            let program = self.program.display();
            return Err(Error::internal(format!("{program} failed: {}", message.trim())));
        }
        Ok(output.stdout)
    }
}

/// The limits that undo a failed update to `new`. To the OCI runtime zero means "leave unchanged",
/// so a limit that only `new` sets is reset explicitly: to -1, or to the default of 1024 shares.
fn rollback_limits(
    new: &LinuxContainerResources,
    mut old: LinuxContainerResources,
) -> LinuxContainerResources {
    for (old, new, none) in [
        (&mut old.memory_limit_in_bytes, new.memory_limit_in_bytes, -1),
        (&mut old.cpu_quota, new.cpu_quota, -1),
        (&mut old.cpu_shares, new.cpu_shares, 1024),
    ] {
        if *old == 0 && new != 0 {
            *old = none;
        }
    }
    old
}

/// The major and minor version.
fn kernel() -> [u32; 2] {
    let uname = rustix::system::uname();
    let release = uname.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit());
    [(); 2].map(|()| numbers.next().and_then(|number| number.parse().ok()).unwrap_or(0))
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
    cgroup: CgroupFeatures,
    seccomp: Support,
    apparmor: Support,
    selinux: Support,
}

impl LinuxFeatures {
    /// The first thing that `host` needs and the runtime was built without.
    fn lack(&self, host: &Host) -> Option<&'static str> {
        let needs = [
            ("id-mapped mounts", self.mount_extensions.idmap.enabled),
            ("this cgroup version", if host.cgroup_v2 { self.cgroup.v2 } else { self.cgroup.v1 }),
            ("the systemd cgroup driver", self.cgroup.systemd || !host.systemd_cgroup),
            ("seccomp", self.seccomp.enabled),
            ("AppArmor", self.apparmor.enabled || host.apparmor_profiles.is_none()),
            ("SELinux", self.selinux.enabled || !host.selinux),
        ];
        needs.into_iter().find_map(|(need, met)| (!met).then_some(need))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CgroupFeatures {
    v1: bool,
    v2: bool,
    systemd: bool,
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

#[cfg(test)]
mod tests {
    use std::fs;

    use cri_api::v1::CgroupDriver;

    use super::*;

    #[test]
    fn a_script_or_a_link_to_another_program_may_be_a_wrapper() {
        let dir = tempfile::tempdir().unwrap();
        let kind = |name: &str| {
            let program = dir.path().join(name);
            Runtime { program, root: PathBuf::new(), systemd_cgroup: false }.kind()
        };
        fs::write(dir.path().join("crun"), b"\x7fELF").unwrap();
        fs::write(dir.path().join("runc"), "#!/bin/sh").unwrap();
        assert_eq!([kind("crun"), kind("runc")], [Some(RuntimeKind::Crun), None]);
        fs::rename(dir.path().join("crun"), dir.path().join("nvidia")).unwrap();
        std::os::unix::fs::symlink("nvidia", dir.path().join("crun")).unwrap();
        assert_eq!(kind("crun"), None);
    }

    #[test]
    fn a_build_without_systemd_suits_only_the_cgroupfs_driver() {
        let report = r#"{"cgroup": {"v2": true, "systemd": false}, "seccomp": {"enabled": true},
            "mountExtensions": {"idmap": {"enabled": true}}}"#;
        let features: LinuxFeatures = serde_json::from_str(report).unwrap();
        let host = Host::typical();
        assert_eq!(features.lack(&host), Some("the systemd cgroup driver"));
        assert_eq!(features.lack(&host.with_cgroup_driver(CgroupDriver::Cgroupfs)), None);
    }
}
