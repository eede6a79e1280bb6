//! Volumes, and the other files that the agent mounts into containers.
//!
//! ```text
//! <root>/pods/<uid>/volumes/<volume>/               emptyDir and generated volumes
//!                   containers/<name>/<attempt>     termination messages
//!                   sub-paths/<name>/<index>        pinned sub-paths
//!                   hosts
//! ```

mod content;
pub(crate) mod files;
mod mounts;

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cri_api::v1::{Mount, MountPropagation};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Container, HostPathVolumeSource, Volume, VolumeMount};
use tokio::time::timeout;

use crate::config::env::Environment;
use crate::config::{Scope, dns};
use crate::host::Host;
use crate::node::Node;
use crate::origin::PodEvent;
use crate::record::Record;
use crate::spec::{PodExt, given, is_relative, is_uid, list, quantity, text};
use crate::unblock;

const HOSTS: &str = "/etc/hosts";
const REFRESH_TIMEOUT: Duration = Duration::from_secs(20);

/// Makes the volumes that containers mount, or brings their files up to date. A failure does not
/// hold up the other volumes, or a deleted ConfigMap would let the pod's token expire.
pub(crate) async fn prepare(scope: Scope<'_>) -> Result<()> {
    let members = scope.pod.members();
    let mounts = || members.iter().flat_map(|member| list(&member.container.volume_mounts));
    let mut outcome = Ok(());
    for volume in list(&scope.pod.spec().volumes) {
        if mounts().any(|mount| mount.name == volume.name) {
            let prepared = prepare_one(scope, volume).await;
            outcome = outcome.and(prepared.with_context(|| format!("volume {:?}", volume.name)));
        }
    }
    outcome
}

async fn prepare_one(scope: Scope<'_>, volume: &Volume) -> Result<()> {
    if let Some(source) = volume.host_path.clone() {
        return unblock(move || check_host_path(&source)).await;
    }
    let dir = source_path(scope, volume);
    let context = scope.pod.spec().security_context.as_ref();
    let group = context.and_then(|context| context.fs_group?.try_into().ok());
    let node_memory = scope.host.capacity.memory;

    if content::is_generated(volume) {
        let (files, secret) = (content::gather(scope, volume).await?, content::is_secret(volume));
        return unblock(move || {
            fs::create_dir_all(&dir)?;
            // Credentials stay off the disk if the agent may mount. If not, the root is private.
            if secret && let Err(error) = mounts::tmpfs(&dir, node_memory) {
                tracing::debug!(%error, "cannot keep a secret volume in memory");
            }
            fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
            Ok(files::write(&dir, &files, group)?)
        })
        .await;
    }
    let source = volume.empty_dir.clone().unwrap_or_default();
    let ready = dir.with_extension("ready");
    unblock(move || {
        fs::create_dir_all(&dir)?;
        let in_memory = text(&source.medium) == "Memory";
        if in_memory {
            let limit =
                source.size_limit.as_ref().and_then(quantity::units).filter(|size| *size > 0);
            mounts::tmpfs(&dir, limit.unwrap_or(node_memory)).context("mounting a tmpfs")?;
        }
        // Once only: an init container may have set an owner and a mode of its own.
        if !ready.exists() {
            chown(&dir, None, group)?;
            let mode = if group.is_some() { 0o2777 } else { 0o777 };
            fs::set_permissions(&dir, Permissions::from_mode(mode))?;
            File::create(ready)?;
        }
        Ok(())
    })
    .await
}

fn source_path(scope: Scope<'_>, volume: &Volume) -> PathBuf {
    match &volume.host_path {
        Some(source) => source.path.clone().into(),
        None => scope.host.pod_dir(scope.pod.uid()).join("volumes").join(&volume.name),
    }
}

fn check_host_path(source: &HostPathVolumeSource) -> Result<()> {
    let (path, wanted) = (Path::new(&source.path), text(&source.type_));
    let context = || format!("hostPath {}", path.display());
    match wanted {
        "" => return Ok(()),
        "DirectoryOrCreate" if !path.exists() => fs::create_dir_all(path).with_context(context)?,
        "FileOrCreate" if !path.exists() => drop(File::create(path).with_context(context)?),
        _ => {}
    }
    let found = fs::metadata(path).with_context(context)?.file_type();
    let wanted = wanted.trim_end_matches("OrCreate");
    let matches = match wanted {
        "Directory" => found.is_dir(),
        "File" => found.is_file(),
        "Socket" => found.is_socket(),
        "CharDevice" => found.is_char_device(),
        _ => found.is_block_device(),
    };
    ensure!(matches, "{} is not a {wanted}", context());
    Ok(())
}

/// The mounts of one run: its volumes, the hosts file and the termination message file.
pub(crate) async fn mounts(
    scope: Scope<'_>,
    container: &Container,
    attempt: u32,
    env: &Environment,
) -> Result<Vec<Mount>> {
    let mut all = Vec::new();
    if !scope.host.isolates() {
        return Ok(all);
    }
    for (index, mount) in list(&container.volume_mounts).iter().enumerate() {
        let pin = format!("sub-paths/{}/{index}", container.name);
        let mount = volume_mount(scope, mount, &pin, env).await;
        all.push(mount.with_context(|| format!("volumeMounts[{index}]"))?);
    }

    let hosts = scope.host.pod_dir(scope.pod.uid()).join("hosts");
    let message = message_file(scope.host, scope.pod.uid(), &container.name, attempt);
    if !all.iter().any(|mount| mount.container_path == HOSTS) {
        let context = container.security_context.as_ref();
        let readonly = context.is_some_and(|own| own.read_only_root_filesystem == Some(true));
        all.push(bind(&hosts, HOSTS).with_readonly(readonly));
    }
    let message_path = given(&container.termination_message_path).unwrap_or("/dev/termination-log");
    all.push(bind(&message, message_path));
    let node_hosts = match scope.pod.host_network() {
        true => tokio::fs::read_to_string(HOSTS).await.unwrap_or_default(),
        false => String::new(),
    };
    let text = dns::hosts_file(scope.pod, scope.ips, &node_hosts);
    unblock(move || {
        fs::create_dir_all(message.parent().unwrap_or(&message))?;
        File::create(&message)?.set_permissions(Permissions::from_mode(0o666))?;
        // Running containers share the file, and must not see it empty for a moment.
        if !fs::read(&hosts).is_ok_and(|old| old == text.as_bytes()) {
            fs::write(&hosts, text)?;
            fs::set_permissions(&hosts, Permissions::from_mode(0o644))?;
        }
        Ok(all)
    })
    .await
}

async fn volume_mount(
    scope: Scope<'_>,
    mount: &VolumeMount,
    pin: &str,
    env: &Environment,
) -> Result<Mount> {
    let volume = list(&scope.pod.spec().volumes).iter().find(|volume| volume.name == mount.name);
    let volume = volume.with_context(|| format!("there is no volume {:?}", mount.name))?;
    let mut source = source_path(scope, volume);
    let expanded = given(&mount.sub_path_expr).map(|template| env.expand_text(template));
    if let Some(sub_path) = expanded.or(given(&mount.sub_path).map(Into::into)) {
        ensure!(is_relative(&sub_path), "subPathExpr gives an absolute path or one with `..`");
        let pin = scope.host.pod_dir(scope.pod.uid()).join(pin);
        let pinned =
            move || mounts::pin_sub_path(&source, Path::new(&sub_path), &pin).map(|()| pin);
        source = unblock(pinned).await.context("subPath")?;
    }
    let propagation = match text(&mount.mount_propagation) {
        "HostToContainer" => MountPropagation::HostToContainer,
        "Bidirectional" => MountPropagation::Bidirectional,
        _ => MountPropagation::Private,
    };
    Ok(bind(&source, &mount.mount_path)
        .with_readonly(mount.read_only == Some(true) || content::is_generated(volume))
        .with_selinux_relabel(volume.host_path.is_none())
        .with_propagation(propagation))
}

fn bind(source: &Path, target: &str) -> Mount {
    Mount::new()
        .with_host_path(source.to_string_lossy())
        .with_container_path(Path::new("/").join(target).to_string_lossy())
        .with_selinux_relabel(true)
}

/// The file in which a run can leave a termination message.
pub(crate) fn message_file(host: &Host, uid: &str, name: &str, attempt: u32) -> PathBuf {
    host.pod_dir(uid).join("containers").join(name).join(attempt.to_string())
}

/// Unmounts and deletes all of a pod's files.
pub(crate) async fn remove(host: &Host, uid: &str) -> io::Result<()> {
    if !is_uid(uid) {
        return Ok(());
    }
    let dir = host.pod_dir(uid);
    unblock(move || {
        if dir.exists() {
            mounts::unmount_below(&dir)?;
        }
        files::remove(&dir)
    })
    .await
}

/// Brings the generated files of every live pod up to date. A pod whose ConfigMap has gone keeps
/// the files that it has.
pub(crate) async fn refresh_all(node: &Node) -> Result<()> {
    let refresh = |record: Arc<Record>| async move {
        let generated =
            list(&record.desired().pod.spec().volumes).iter().any(content::is_generated);
        if generated && record.observed().usable_sandbox().is_some() {
            let refreshed =
                timeout(REFRESH_TIMEOUT, record.prepare_volumes(&node.host, true)).await;
            if let Err(error) = refreshed.context("refreshing volumes").flatten() {
                record.event(PodEvent::warning("FailedMount", format!("{error:#}")));
            }
        }
    };
    futures::stream::iter(node.records()).for_each_concurrent(4, refresh).await;
    Ok(())
}
