//! Puts the parts of a spec together.

use std::collections::HashMap;
use std::fmt;
use std::path::{Path, PathBuf};

use cri_api::v1::{ContainerConfig, Mount, PodSandboxConfig, RuntimeHandlerFeatures};
use cri_api::{Error, Result};
use oci_spec::runtime::{Linux, Root, Spec};

use super::capabilities::Granted;
use super::devices::Devices;
use super::host::Host;
use super::lsm::{SelinuxLabels, relabel};
use super::namespaces::{PodNamespaces, namespaces};
use super::resources::resources;
use super::user::Accounts;
use super::{cdi, mounts, process, seccomp, volumes};
use crate::backend::{Container, ImageDefaults};
use crate::util::unblock;

/// The spec uses nothing newer, and crun 1.8, which Debian 12 has, refuses `1.2.0`.
const OCI_VERSION: &str = "1.1.0";

/// Makes the OCI runtime spec of one container.
#[derive(Clone)]
#[must_use]
pub struct SpecBuilder {
    host: Host,
    id: String,
    pod: PodSandboxConfig,
    config: ContainerConfig,
    image: ImageDefaults,
    features: RuntimeHandlerFeatures,
    pod_namespaces: Option<PathBuf>,
    pod_shm: Option<PathBuf>,
    target_pid_namespace: Option<PathBuf>,
    added_mounts: Vec<Mount>,
    volumes: Option<(Vec<String>, PathBuf)>,
}

impl SpecBuilder {
    /// For a container of a [`Backend`](crate::Backend).
    pub fn for_container(host: &Host, container: &Container) -> Self {
        let pod = container.sandbox().config();
        Self::new(host, container.id(), pod, container.config(), container.image_defaults())
    }

    /// For any config, such as that of a pause container. `id` names its cgroup.
    pub fn new(
        host: &Host,
        id: &str,
        pod: &PodSandboxConfig,
        config: &ContainerConfig,
        image: &ImageDefaults,
    ) -> Self {
        Self {
            host: host.clone(),
            id: id.to_owned(),
            pod: pod.clone(),
            config: config.clone(),
            image: image.clone(),
            features: RuntimeHandlerFeatures::new(),
            pod_namespaces: None,
            pod_shm: None,
            target_pid_namespace: None,
            added_mounts: Vec::new(),
            volumes: None,
        }
    }

    /// What the OCI runtime can do, from [`Runtime::features`](super::Runtime::features). Without
    /// it, recursively read-only mounts are refused.
    pub fn features(mut self, features: RuntimeHandlerFeatures) -> Self {
        self.features = features;
        self
    }

    /// The directory that holds the pod's own [namespaces](PodNamespaces), named as in
    /// `/proc/PID/ns`: `net`, `uts`, `ipc`, `pid` and `user`. It may be that very directory of a
    /// pause process.
    pub fn pod_namespaces(mut self, dir: impl Into<PathBuf>) -> Self {
        self.pod_namespaces = Some(dir.into());
        self
    }

    /// The directory that the containers of a pod with its own IPC namespace share as `/dev/shm`.
    pub fn pod_shm(mut self, dir: impl Into<PathBuf>) -> Self {
        self.pod_shm = Some(dir.into());
        self
    }

    /// The namespace to join if the config's PID mode is `Target`.
    pub fn target_pid_namespace(mut self, file: impl Into<PathBuf>) -> Self {
        self.target_pid_namespace = Some(file.into());
        self
    }

    /// Adds bind mounts of the backend's own, such as the pod's `resolv.conf`.
    ///
    /// A mount in the config that names an image is refused, unless the backend has mounted that
    /// image and gives it here with the same container path.
    pub fn mounts(mut self, mounts: impl IntoIterator<Item = Mount>) -> Self {
        self.added_mounts.extend(mounts);
        self
    }

    /// Gives each path that the image declares as `VOLUME` a directory of its own in `dir`, filled
    /// with what the image has there. The backend removes `dir` with the container.
    ///
    /// A path at or below one of the config's mounts is left to that mount.
    pub fn image_volumes(
        mut self,
        paths: impl IntoIterator<Item = impl Into<String>>,
        dir: impl Into<PathBuf>,
    ) -> Self {
        self.volumes = Some((paths.into_iter().map(Into::into).collect(), dir.into()));
        self
    }

    /// Makes the spec of a container whose root file system is mounted at `rootfs`.
    ///
    /// It also prepares what the spec refers to: it creates missing host paths, fills the image's
    /// volumes, and relabels the mounts that ask for it. If the future is dropped, that carries on.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` for a setting that makes no sense or cannot reach the container unchanged,
    /// and `FailedPrecondition` for one that this node cannot honour.
    pub async fn build(self, rootfs: impl Into<PathBuf>) -> Result<Spec> {
        let rootfs = rootfs.into();
        unblock(move || self.build_blocking(&rootfs)).await
    }

    fn build_blocking(&self, rootfs: &Path) -> Result<Spec> {
        let Self { host, pod, config, image, .. } = self;
        let security = config.linux().security_context();
        let own = PodNamespaces::of(pod)?;
        let labels = SelinuxLabels::of(host, pod, config)?;
        let capabilities = Granted::new(security, &host.capabilities)?;

        let user = Accounts::read(rootfs)?.resolve(security, &image.user)?;
        let mut process = process::process(host, pod, config, image, &user)?;
        process.set_capabilities(Some(capabilities.to_oci()));
        process.set_selinux_label(labels.as_ref().map(|labels| labels.process.clone()));

        let mut linux = self.linux(&own)?;
        linux.set_seccomp(seccomp::profile(security, &capabilities.all)?);
        linux.set_mount_label(labels.as_ref().map(|labels| labels.files.clone()));

        let mut binds = self.binds()?;
        if let Some((paths, dir)) = &self.volumes {
            // The image's volumes are mounted first, so that they do not hide a mount below one of
            // them.
            binds.splice(..0, volumes::create(rootfs, paths, dir, &binds, own.user)?);
        }
        let mut all = mounts::kernel_mounts(host, security, &own, self.pod_shm.as_deref(), &binds)?;
        for bind in &binds {
            all.push(mounts::bind(bind, &self.features)?);
        }
        linux.set_rootfs_propagation(mounts::root_propagation(&binds).map(Into::into));
        if let Some(labels) = &labels {
            let asked = binds.iter().filter(|bind| bind.selinux_relabel);
            let shm = self.pod_shm.as_deref().filter(|_| own.ipc);
            for path in asked.map(|bind| Path::new(&bind.host_path)).chain(shm) {
                relabel(path, &labels.files)?;
            }
        }

        let mut root = Root::default();
        root.set_path(rootfs.to_owned()).set_readonly(Some(security.readonly_rootfs));
        let mut spec = Spec::default();
        spec.set_version(OCI_VERSION.into())
            .set_root(Some(root))
            .set_process(Some(process))
            .set_hostname(None)
            .set_mounts(Some(all))
            .set_annotations(Some(self.annotations()))
            .set_linux(Some(linux));
        cdi::inject(&mut spec, config, &host.cdi_dirs)?;
        Ok(spec)
    }

    fn linux(&self, own: &PodNamespaces) -> Result<Linux> {
        let security = self.config.linux().security_context();
        let devices = Devices::new(&self.config)?;
        let mut limits = resources(&self.host, self.config.linux().resources())?;
        limits.set_devices(Some(devices.rules));
        let pod_dir = self.pod_namespaces.as_deref();
        let target = self.target_pid_namespace.as_deref();
        let unless_privileged = |paths: &[String]| (!security.privileged).then(|| paths.to_vec());

        let mut linux = Linux::default();
        linux
            .set_cgroups_path(Some(self.host.cgroups_path(&self.pod, &self.id)?.into()))
            .set_resources(Some(limits))
            .set_namespaces(Some(namespaces(&self.host, security, own, pod_dir, target)?))
            .set_devices(Some(devices.nodes))
            .set_masked_paths(unless_privileged(&security.masked_paths))
            .set_readonly_paths(unless_privileged(&security.readonly_paths));
        if let Some(user) = own.user {
            linux.set_uid_mappings(Some(vec![user.uids.to_oci()?]));
            linux.set_gid_mappings(Some(vec![user.gids.to_oci()?]));
        }
        Ok(linux)
    }

    /// The backend's mounts and the config's, each parent before its children.
    fn binds(&self) -> Result<Vec<Mount>> {
        let mut binds = self.added_mounts.clone();
        for mount in &self.config.mounts {
            if mount.image().image.is_empty() {
                binds.push(mount.clone());
            } else if self.added_mounts.iter().all(|it| it.container_path != mount.container_path) {
                return Err(Error::unimplemented(format!(
                    "this runtime cannot mount an image at {:?}",
                    mount.container_path
                )));
            }
        }
        binds.sort_by_key(|mount| mounts::destination(mount).components().count());
        Ok(binds)
    }

    /// The pod's and container's names, under containerd's annotation keys, which OCI hooks and
    /// tracing tools look for.
    fn annotations(&self) -> HashMap<String, String> {
        let pod = self.pod.metadata();
        let all = [
            ("sandbox-name", &pod.name),
            ("sandbox-namespace", &pod.namespace),
            ("sandbox-uid", &pod.uid),
            ("container-name", &self.config.metadata().name),
        ];
        let known = all.into_iter().filter(|(_, value)| !value.is_empty());
        let names = known.map(|(key, value)| (format!("io.kubernetes.cri.{key}"), value.clone()));
        // crun otherwise runs the container in a cgroup below its scope, where runc uses the scope.
        let no_subgroup = ("run.oci.systemd.subgroup".to_owned(), String::new());
        names.chain(self.host.systemd_cgroup.then_some(no_subgroup)).collect()
    }
}

impl fmt::Debug for SpecBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SpecBuilder").field("id", &self.id).finish_non_exhaustive()
    }
}
