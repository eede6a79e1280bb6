//! What one container has mounted: its volumes, the hosts file and the termination message file.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cri_api::v1::{Device, Mount, MountPropagation};
use cri_client::Client;
use k8s_openapi::api::core::v1::{Container, VolumeMount};

use super::image::VolumeImages;
use super::mount;
use super::set::Ready;
use crate::config::dns;
use crate::context::PodContext;
use crate::environment::Environment;
use crate::spec::{PodExt, is_relative, list, non_empty, text};
use crate::util::unblock;

const HOSTS: &str = "/etc/hosts";

/// What a container's mounts are made from.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub volumes: &'a Ready,
    pub images: &'a VolumeImages,
    /// To ask what the runtime can do.
    pub client: &'a Client,
}

/// The block devices of one run.
pub(crate) fn devices(container: &Container, volumes: &Ready) -> Result<Vec<Device>> {
    let devices = list(&container.volume_devices).iter().map(|device| {
        let volume = volumes
            .get(&device.name)
            .with_context(|| format!("there is no volume {:?}", device.name))?;
        Ok(Device::new()
            .with_host_path(volume.path.to_string_lossy())
            .with_container_path(&device.device_path)
            .with_permissions(if volume.read_only { "r" } else { "mrw" }))
    });
    devices.collect()
}

/// The mounts of one run: its volumes, the hosts file and the termination message file.
pub(crate) async fn mounts(
    context: PodContext<'_>,
    container: &Container,
    attempt: u32,
    env: &Environment,
    sources: Sources<'_>,
) -> Result<Vec<Mount>> {
    let mut all = Vec::new();
    if !context.host.isolates {
        return Ok(all);
    }
    for (index, mount) in list(&container.volume_mounts).iter().enumerate() {
        let pin = format!("{}/{index}", container.name);
        let mount = volume_mount(context, mount, &pin, env, sources).await;
        all.push(mount.with_context(|| format!("volumeMounts[{index}]"))?);
    }

    let hosts = context.host.pod_dir(context.pod.uid()).join("hosts");
    let message = context.host.message_file(context.pod.uid(), &container.name, attempt);
    if !all.iter().any(|mount| mount.container_path == HOSTS) {
        let security = container.security_context.as_ref();
        let readonly = security.is_some_and(|own| own.read_only_root_filesystem == Some(true));
        all.push(bind(&hosts, HOSTS).with_readonly(readonly));
    }
    let message_path =
        non_empty(&container.termination_message_path).unwrap_or("/dev/termination-log");
    all.push(bind(&message, message_path));
    let node_hosts = match context.pod.host_network() {
        true => tokio::fs::read_to_string(HOSTS).await.unwrap_or_default(),
        false => String::new(),
    };
    let text = dns::hosts_file(context.host, context.pod, context.ips, &node_hosts);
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
    context: PodContext<'_>,
    mount: &VolumeMount,
    pin: &str,
    env: &Environment,
    sources: Sources<'_>,
) -> Result<Mount> {
    let volume = sources.volumes.get(&mount.name);
    let volume = volume.with_context(|| format!("there is no volume {:?}", mount.name))?;
    let mut source = volume.path.clone();
    let expanded = non_empty(&mount.sub_path_expr).map(|template| env.expand_sub_path(template));
    let expanded = expanded.transpose().context("subPathExpr")?;
    let sub_path = expanded.unwrap_or_else(|| text(&mount.sub_path).into());
    ensure!(is_relative(&sub_path), "subPathExpr gives an absolute path or one with `..`");
    let is_recursive = is_recursively_read_only(context, mount, sources.client).await?;
    if let Some(image) = sources.images.get(&mount.name) {
        let mount = bind(Path::new(""), &mount.mount_path).with_selinux_relabel(false);
        let mount = mount.with_readonly(true).with_recursive_read_only(is_recursive);
        return Ok(mount.with_image(image.clone()).with_image_sub_path(sub_path));
    }
    if !sub_path.is_empty() {
        // The bind mount goes where the kubelet puts its own, so that a kubelet which takes over
        // the node unmounts it. Anywhere else it would be missed, and the volume's files would be
        // deleted with the pod's directory.
        let pins = context.host.pod_dir(context.pod.uid()).join("volume-subpaths");
        let pin = pins.join(volume.bound_to.as_ref().unwrap_or(&mount.name)).join(pin);
        let pinned = move || mount::pin_sub_path(&source, Path::new(&sub_path), &pin).map(|()| pin);
        source = unblock(pinned).await.context("subPath")?;
    }
    let propagation = match text(&mount.mount_propagation) {
        "HostToContainer" => MountPropagation::HostToContainer,
        "Bidirectional" => MountPropagation::Bidirectional,
        _ => MountPropagation::Private,
    };
    Ok(bind(&source, &mount.mount_path)
        .with_readonly(mount.read_only == Some(true) || volume.read_only)
        .with_selinux_relabel(volume.relabel)
        .with_recursive_read_only(is_recursive)
        .with_propagation(propagation))
}

/// The kubelet's `resolveRecursiveReadOnly`.
async fn is_recursively_read_only(
    context: PodContext<'_>,
    mount: &VolumeMount,
    client: &Client,
) -> Result<bool> {
    let mode @ ("IfPossible" | "Enabled") = text(&mount.recursive_read_only) else {
        return Ok(false);
    };
    let is_possible = context.runtime_features(client).await?.recursive_read_only_mounts;
    ensure!(
        is_possible || mode == "IfPossible",
        "recursiveReadOnly: the runtime does not support it"
    );
    Ok(is_possible)
}

fn bind(source: &Path, target: &str) -> Mount {
    Mount::new()
        .with_host_path(source.to_string_lossy())
        .with_container_path(Path::new("/").join(target).to_string_lossy())
        .with_selinux_relabel(true)
}
