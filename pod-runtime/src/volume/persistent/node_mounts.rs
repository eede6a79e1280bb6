//! `local` and `nfs` volumes, which the node's own `mount` serves.
//!
//! They are mounted in the pod's directory, and so are detached with whatever else is left there.

use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::{LocalVolumeSource, NFSVolumeSource};
use tokio::process::Command;
use weak_table::WeakValueHashMap;

use crate::spec::{PodExt, is_dns_subdomain, non_empty};
use crate::util::{lock, unblock};
use crate::volume::claim::{self, Bound};
use crate::volume::ownership::Ownership;
use crate::volume::plugin::{Mounted, SetUp};
use crate::volume::{layout, mount};

/// After this long the pod gets an Event. The work goes on, and the pod's next try waits for it.
const MOUNT_WAIT: Duration = Duration::from_secs(60);
/// What `blkid` exits with when it recognises nothing on a device.
const BLKID_NOTHING: i32 = 2;

#[derive(Default)]
pub(super) struct NodeMounts {
    /// By the path that is being worked on.
    locks: Mutex<WeakValueHashMap<PathBuf, Weak<tokio::sync::Mutex<()>>>>,
}

impl NodeMounts {
    pub(super) async fn nfs(
        &self,
        request: SetUp<'_>,
        source: &NFSVolumeSource,
        bound: Option<&Bound>,
    ) -> Result<Mounted> {
        let share = share(source)?;
        let read_only = source.read_only == Some(true)
            || claim::is_mounted_read_only(&**request.context.pod, request.volume);
        let mut options = bound.map(Bound::mount_options).unwrap_or_default();
        options.extend(read_only.then(|| "ro".to_owned()));
        let name = bound.map_or(&request.volume.name, |bound| &bound.name);
        let dir = layout::pod_volumes(&pod_dir(request), layout::NFS).join(name);
        let point = dir.clone();
        let work = async move { mount(Some("nfs"), &options, share.as_ref(), &point).await };
        self.run_exclusively(&dir, &dir, work).await?;
        Ok(Mounted { read_only, ..Mounted::at(dir) })
    }

    /// `ownership` is applied once for each pod.
    pub(super) async fn local(
        &self,
        request: SetUp<'_>,
        bound: &Bound,
        source: &LocalVolumeSource,
        ownership: Option<Ownership>,
    ) -> Result<Mounted> {
        let named = || format!("the local path {:?}", source.path);
        let path = tokio::fs::canonicalize(Path::new("/").join(&source.path)).await;
        let path = path.with_context(named)?;
        let kind = tokio::fs::metadata(&path).await.with_context(named)?.file_type();
        let is_device = kind.is_block_device();
        if bound.is_block() {
            ensure!(is_device, "{} is not a block device", named());
            return Ok(Mounted::at(path));
        }
        ensure!(
            is_device || kind.is_dir(),
            "{} is neither a directory nor a block device",
            named()
        );

        let fs_type = non_empty(&source.fs_type).unwrap_or("ext4").to_owned();
        let mut options = bound.mount_options();
        let may_format = !claim::is_read_only(request.volume);
        let pod_dir = pod_dir(request);
        let dir = layout::pod_volumes(&pod_dir, layout::LOCAL).join(&bound.name);
        // The marker is not put beside the mount point, where a kubelet would take it for a volume.
        let marker = pod_dir.join(format!("owned-{}", request.volume.name));
        let point = dir.clone();
        let source = path.clone();
        let work = async move {
            if is_device {
                if may_format {
                    format_if_blank(&source, &fs_type).await?;
                }
                mount(Some(&fs_type), &options, &source, &point).await?;
            } else {
                options.push("bind".into());
                mount(None, &options, &source, &point).await?;
            }
            unblock(move || apply_fs_group(&point, &marker, ownership)).await.context("fsGroup")
        };
        self.run_exclusively(&dir, &path, work).await?;
        Ok(Mounted { relabel: true, ..Mounted::at(dir) })
    }

    /// Runs `work` to its end even if the pod stops waiting, and never beside other work on `path`.
    /// So no `mkfs` is cut short, and a server that is down collects no pile of `mount` processes.
    async fn run_exclusively(
        &self,
        mount_point: &Path,
        path: &Path,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<()> {
        // The parent is made here and not in `work`. If `work` is still running when the pod is
        // deleted, it finds the directory gone and mounts nothing.
        tokio::fs::create_dir_all(mount_point.parent().unwrap_or(mount_point)).await?;
        let mutex = self.mutex(path);
        let done = tokio::time::timeout(MOUNT_WAIT, async {
            let guard = mutex.lock_owned().await;
            let task = tokio::spawn(async move {
                let _guard = guard;
                work.await
            });
            task.await
        });
        done.await.ok().context("it is still being mounted")??
    }

    fn mutex(&self, path: &Path) -> Arc<tokio::sync::Mutex<()>> {
        lock(&self.locks).entry(path.into()).or_insert_with(Arc::default)
    }
}

/// `server:/path`. `mount` hands it on to `mount.nfs`, which must not take it for an option.
fn share(source: &NFSVolumeSource) -> Result<String> {
    let NFSVolumeSource { server, path, .. } = source;
    let is_plain = server.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:[]%".contains(c));
    let is_host = is_plain && !server.is_empty() && !server.starts_with('-');
    ensure!(is_host, "nfs.server must be a host's name or address, not {server:?}");
    ensure!(path.starts_with('/'), "nfs.path must be an absolute path, not {path:?}");
    Ok(match server.parse::<std::net::Ipv6Addr>() {
        Ok(_) => format!("[{server}]:{path}"),
        Err(_) => format!("{server}:{path}"),
    })
}

fn pod_dir(request: SetUp<'_>) -> PathBuf {
    request.context.host.pod_dir(request.context.pod.uid())
}

/// Applies the `fsGroup`, unless the marker says that this has been done. The walk stops early if
/// the pod's directory is removed. Blocks.
fn apply_fs_group(root: &Path, marker: &Path, ownership: Option<Ownership>) -> io::Result<()> {
    let pod_dir = marker.parent().unwrap_or(marker);
    let is_done = || marker.exists() || layout::has_had_containers(pod_dir);
    let Some(ownership) = ownership.filter(|_| !is_done()) else { return Ok(()) };
    // As with the kubelet, a volume is not taken from the group of a pod that is using it.
    let in_any_pod = root.strip_prefix(pod_dir).unwrap_or(root);
    let points = mount::points_below(pod_dir.parent().unwrap_or(pod_dir))?;
    if !points.iter().any(|point| point != root && point.ends_with(in_any_pod)) {
        ownership.apply(root, || !pod_dir.exists())?;
    }
    std::fs::write(marker, "")
}

/// Does nothing if something is mounted on `dir` already.
async fn mount(fs_type: Option<&str>, options: &[String], source: &Path, dir: &Path) -> Result<()> {
    // `rmdir` fails with `EBUSY` on a mount point. Unlike a comparison of device numbers, that test
    // finds bind mounts too, and does not contact an NFS server.
    let removed = tokio::fs::remove_dir(dir).await;
    if removed.is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
        return Ok(());
    }
    if !tokio::fs::try_exists(dir).await? {
        tokio::fs::create_dir(dir).await?;
    }
    let mut command = Command::new("mount");
    if let Some(fs_type) = fs_type {
        command.args(["-t", fs_type]);
    }
    if !options.is_empty() {
        command.args(["-o", &options.join(",")]);
    }
    run(command.arg(source).arg(dir)).await
}

/// As the kubelet's `SafeFormatAndMount`: a device with any signature or partition table is left
/// alone.
async fn format_if_blank(device: &Path, fs_type: &str) -> Result<()> {
    ensure!(is_dns_subdomain(fs_type), "{fs_type:?} is not a type of file system");
    // `blkid` also recognises nothing on a device that it cannot read.
    let path = device.to_owned();
    let read = unblock(move || std::fs::File::open(path)?.read_exact(&mut [0; 4096]));
    read.await.with_context(|| format!("cannot read {}", device.display()))?;
    let probe = Command::new("blkid").arg("-p").arg(device).stdin(Stdio::null()).output().await;
    let probe = probe.context("cannot run blkid")?;
    if probe.status.code() != Some(BLKID_NOTHING) || !probe.stderr.is_empty() {
        return Ok(());
    }
    tracing::info!(?device, fs_type, "formatting a blank local volume");
    let flags: &[&str] = if fs_type.starts_with("ext") { &["-F", "-m0"] } else { &[] };
    run(Command::new(format!("mkfs.{fs_type}")).args(flags).arg(device)).await
}

/// The error leaves the arguments out, because mount options can hold a password.
async fn run(command: &mut Command) -> Result<()> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().await;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let said: Vec<_> = said.split_whitespace().collect();
        bail!("{program} failed: {}", cri_api::escape_controls(&said.join(" ")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_is_never_an_option() {
        let of = |server: &str, path: &str| {
            share(&NFSVolumeSource { server: server.into(), path: path.into(), read_only: None })
                .ok()
        };
        assert_eq!(of("files.example", "/a b").unwrap(), "files.example:/a b");
        assert_eq!(of("2001:db8::1", "/").unwrap(), "[2001:db8::1]:/");
        assert_eq!(
            [of("-o", "/"), of("", "/"), of("/etc", "/"), of("a", "b")],
            [const { None }; 4]
        );
    }
}
