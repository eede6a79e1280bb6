//! The [`VolumePlugin`] trait and the types of its arguments.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cri_api::async_trait;
use k8s_openapi::api::core::v1::Volume;

use crate::context::PodContext;
use crate::error::BoxError;
use crate::pods::Startup;
use crate::spec::PodExt;

/// Sets up and tears down one kind of volume.
///
/// A call that waits or fails holds up its pod alone. It may be dropped at any await and made
/// again, also by the next agent or after a reboot, so each works from what it finds on the node.
///
/// A Pod's spec has a fixed list of volume kinds, so a new kind takes a driver's name under `csi`:
///
/// ```
/// use pod_runtime::k8s_openapi::api::core::v1::Volume;
/// use pod_runtime::volume::{Mounted, SetUp, VolumePlugin};
/// use pod_runtime::{BoxError, Builder, async_trait};
///
/// /// A directory with the node's name in the file `name`.
/// struct NodeName;
///
/// #[async_trait]
/// impl VolumePlugin for NodeName {
///     fn name(&self) -> &str {
///         "node-name.example.com"
///     }
///
///     fn handles(&self, volume: &Volume) -> bool {
///         volume.csi.as_ref().is_some_and(|csi| csi.driver == self.name())
///     }
///
///     async fn set_up(&self, request: SetUp<'_>) -> Result<Mounted, BoxError> {
///         tokio::fs::create_dir_all(request.dir).await?;
///         tokio::fs::write(request.dir.join("name"), &request.context.host.name).await?;
///         let mut mounted = Mounted::at(request.dir);
///         mounted.read_only = true;
///         Ok(mounted)
///     }
/// }
///
/// fn add(builder: Builder) -> Builder {
///     builder.volume(NodeName)
/// }
/// ```
#[async_trait]
pub trait VolumePlugin: Send + Sync {
    /// The kind as a Pod's spec names it, such as `emptyDir`.
    fn name(&self) -> &str;

    /// Whether this plugin serves the volume. The one that was added last is asked first.
    fn handles(&self, volume: &Volume) -> bool;

    /// Finds what an earlier agent left, and starts background tasks. An error keeps the agent from
    /// starting.
    async fn start(self: Arc<Self>, _startup: &mut Startup) -> Result<(), BoxError> {
        Ok(())
    }

    /// Makes the volume, or brings it up to date. After an error, or two minutes, the pod gets a
    /// `FailedMount` Event and tries again.
    async fn set_up(&self, request: SetUp<'_>) -> Result<Mounted, BoxError>;

    /// Undoes all that was set up for a stopped pod. It is called for every pod, orphans included,
    /// and so has no spec. Once every plugin has succeeded, what is still mounted in the pod's
    /// directory is detached and the directory is deleted, never across a mount point.
    async fn tear_down(&self, _request: TearDown<'_>) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A volume that a pod needs.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SetUp<'a> {
    /// The pod.
    pub context: PodContext<'a>,
    /// The volume's spec.
    pub volume: &'a Volume,
    /// A path for the plugin to make and use, which is deleted with the pod.
    pub dir: &'a Path,
}

impl<'a> SetUp<'a> {
    /// A request as the runtime makes it, for a plugin's own tests.
    pub fn new(context: PodContext<'a>, volume: &'a Volume, dir: &'a Path) -> Self {
        Self { context, volume, dir }
    }

    /// The group that should own the volume's files.
    pub fn fs_group(&self) -> Option<u32> {
        self.context.pod.spec().security_context.as_ref()?.fs_group?.try_into().ok()
    }
}

/// A pod whose containers have stopped.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TearDown<'a> {
    /// The pod's UID.
    pub uid: &'a str,
    /// The pod's directory, which may not exist.
    pub pod_dir: &'a Path,
}

impl<'a> TearDown<'a> {
    /// A request as the runtime makes it, for a plugin's own tests.
    pub fn new(uid: &'a str, pod_dir: &'a Path) -> Self {
        Self { uid, pod_dir }
    }
}

/// A volume that is ready for containers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Mounted {
    /// The directory or file on the node, or the block device for `volumeDevices`.
    pub path: PathBuf,
    /// Whether containers get it read-only, whatever their mounts say.
    pub read_only: bool,
    /// Whether the runtime may give it the pod's SELinux label.
    pub relabel: bool,
    /// Whether to call [`set_up`](VolumePlugin::set_up) again at each refresh.
    pub refresh: bool,
    /// The name of its PersistentVolume, under which the kubelet keeps the volume's sub-path
    /// mounts.
    pub(crate) bound_to: Option<String>,
}

impl Mounted {
    /// A writable volume that is neither relabelled nor refreshed.
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }
}
