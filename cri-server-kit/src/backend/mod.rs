//! What a runtime supplies to [`Shim`](crate::Shim): how to make, start and destroy things.
//!
//! Implement [`Backend`]. Its hooks are handed a [`Sandbox`] or a [`Container`], and whatever they
//! start comes back as a [`Spawned`] process.

#[cfg(feature = "process")]
mod command;
mod container;
pub(crate) mod image;
mod images;
pub(crate) mod info;
pub(crate) mod locals;
pub(crate) mod merge;
pub(crate) mod process;
mod sandbox;
mod setting;
mod stats;
mod writable_layer;

use cri_api::v1::{
    CgroupDriver, CheckpointContainerRequest, ImageFsInfoResponse, PullImageRequest,
    RuntimeCondition, UpdateContainerResourcesRequest, UpdatePodSandboxResourcesRequest,
};
use cri_api::{Error, ImageId, Result, async_trait};

#[cfg(feature = "process")]
pub use self::command::SpawnOptions;
pub use self::image::{ImageDefaults, ImageInfo};
pub use self::images::Images;
pub use self::info::{Adopted, ContainerInfo, RuntimeInfo, SandboxInfo};
pub use self::process::{
    AttachSpec, Connection, ExecSpec, Exit, Process, Reader, Spawned, Stdio, Writer,
};
pub use self::setting::Setting;
pub use self::stats::Stats;
pub use crate::shim::entry::{Container, Sandbox};

/// The part of a runtime that [`Shim`](crate::Shim) cannot supply.
///
/// A runtime needs `info`, `start_container`, and either [`images`](Self::images) or the hooks that
/// pull, find and list them. The others default to doing nothing where that is a valid runtime,
/// and to `Unimplemented` where it is not.
///
/// # What the kit promises
///
/// - Requests are validated and states checked before a hook runs.
/// - The hooks that change one sandbox or container never overlap, and a sandbox is never stopped
///   while one of its containers is being created or started. Different containers run in parallel.
/// - The record and the state directory exist before `run_sandbox` or `create_container` runs. If
///   the hook fails, or the shim dies during it, the matching stop and remove hooks follow. A hook
///   therefore never undoes its own work: it calls `save` before each side effect, and returns.
/// - A hook that changes a sandbox or container keeps running when its caller goes away. It is
///   dropped, and counts as failed, only after
///   [`cancel_grace`](crate::shim::Builder::cancel_grace) more. A panic counts as a failure.
///   Pulls, checkpoints and hooks that only read are dropped as soon as their call is.
///
/// # What the backend promises
///
/// - The stop and remove hooks are idempotent, and cope with something only half made. If a
///   record was damaged, they may get nothing but the right id. `NotFound` counts as done.
/// - `Unavailable` means "ask again later". The kit retries waits and adoptions that return it.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Names the runtime and what it offers. Asked once, when the shim opens.
    fn info(&self) -> RuntimeInfo;

    /// Reports health. The kit adds `RuntimeReady` and `NetworkReady`, as true, where missing.
    async fn conditions(&self) -> Vec<RuntimeCondition> {
        Vec::new()
    }

    /// The cgroup driver that the kubelet must use, or `None` to leave it its own setting.
    async fn cgroup_driver(&self) -> Result<Option<CgroupDriver>> {
        Ok(None)
    }

    /// Takes note of the node's pod address ranges. Never called with an empty list.
    async fn set_pod_cidrs(&self, _cidrs: &[String]) -> Result<()> {
        Ok(())
    }

    /// A ready-made image service, to which the five image hooks below default.
    fn images(&self) -> Option<&dyn Images> {
        None
    }

    /// Fetches an image and returns its id. Dropped if the call is cancelled.
    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        self.images().ok_or_else(|| cannot("pull"))?.pull_image(request).await
    }

    /// Looks up an image on this node by id, tag or digest. Never pulls.
    async fn find_image(&self, reference: &str) -> Result<Option<ImageInfo>> {
        self.images().ok_or_else(|| cannot("find"))?.find_image(reference).await
    }

    /// Lists the images on this node, one entry for each id. `defaults` may be left empty, but
    /// for `user`.
    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        self.images().ok_or_else(|| cannot("list"))?.list_images().await
    }

    /// Removes an image that `find_image` returned, with all its tags. An error counts as done if
    /// `find_image` then no longer finds the id.
    ///
    /// Removals never overlap. It need not be atomic: the kit repeats a lookup or a pull that it
    /// may have disturbed.
    async fn remove_image(&self, image: &ImageInfo) -> Result<()> {
        self.images().ok_or_else(|| cannot("remove"))?.remove_image(image).await
    }

    /// Reports the space that images use. The kit fills in missing timestamps and stats, and
    /// names the shim's root directory if no filesystem is given.
    async fn image_fs_info(&self) -> Result<ImageFsInfoResponse> {
        match self.images() {
            Some(images) => images.image_fs_info().await,
            None => Ok(ImageFsInfoResponse::new()),
        }
    }

    /// Sets up what a pod's containers share, such as namespaces and a network.
    async fn run_sandbox(&self, _sandbox: &Sandbox) -> Result<SandboxInfo> {
        Ok(SandboxInfo::new())
    }

    /// Returns when a ready sandbox has died by itself, which makes it not ready. Dropped when
    /// the sandbox is stopped. An error other than `Unavailable` counts as a death.
    async fn wait_sandbox(&self, _sandbox: &Sandbox) -> Result<()> {
        std::future::pending().await
    }

    /// Ends a sandbox and all its containers at once, as by powering off a virtual machine.
    ///
    /// The kit calls it when a sandbox is being stopped or removed, and a container cannot be
    /// killed or holds that up for [`kill_sandbox_after`](crate::shim::Builder::kill_sandbox_after).
    /// Unlike other hooks it runs beside those that hang, and must make them and each
    /// [`Process::wait`] return. `stop_sandbox` follows as usual.
    async fn kill_sandbox(&self, _sandbox: &Sandbox) -> Result<()> {
        Err(Error::unimplemented("this runtime cannot kill a sandbox whole"))
    }

    /// Releases a sandbox's processes and network. Its containers have already exited. Called on
    /// each stop or remove until it has succeeded once.
    async fn stop_sandbox(&self, _sandbox: &Sandbox) -> Result<()> {
        Ok(())
    }

    /// Releases the rest of a stopped sandbox. Its containers have already been removed. The kit
    /// then deletes [`Sandbox::dir`], and refuses to if something is still mounted there.
    async fn remove_sandbox(&self, _sandbox: &Sandbox) -> Result<()> {
        Ok(())
    }

    /// After a restart, says whether a sandbox that was ready still is. Runs before its containers
    /// are adopted. An error other than `Unavailable` counts as `false`.
    ///
    /// After a reboot of a Linux node it is not asked: no sandbox is ready then.
    async fn adopt_sandbox(&self, _sandbox: &Sandbox) -> Result<bool> {
        Ok(false)
    }

    /// Prepares a container without running it, and refuses settings that cannot be honoured: see
    /// [`Container::refuse_except`].
    async fn create_container(&self, _container: &Container) -> Result<ContainerInfo> {
        Ok(ContainerInfo::new())
    }

    /// Runs a created container. Called at most once for each. The log file already exists.
    ///
    /// Output reaches the log in one of three ways:
    ///
    /// | The backend | It also implements |
    /// |---|---|
    /// | returns the pipes in [`Spawned`] | nothing: the kit logs them and serves attach |
    /// | passes timestamped output to [`Container::write_log`] | [`attach`](Self::attach) |
    /// | has another process run a [`LogWriter`](crate::log::LogWriter) | [`attach`](Self::attach), [`reopen_log`](Self::reopen_log) |
    ///
    /// On an error the kit calls `remove_container`, in case a process was left behind, and the
    /// container becomes exited with reason `StartError`.
    async fn start_container(&self, container: &Container) -> Result<Spawned>;

    /// Releases all that a container holds, killing whatever of it still runs. The kit then
    /// deletes [`Container::dir`], and refuses to if something is still mounted there.
    async fn remove_container(&self, _container: &Container) -> Result<()> {
        Ok(())
    }

    /// After a restart, finds a container that was not known to have exited.
    ///
    /// After `Unavailable` the container keeps its recorded state until a retry succeeds. After
    /// any other error its state is unknown, and stopping it calls `remove_container`.
    async fn adopt_container(&self, _container: &Container) -> Result<Adopted> {
        Ok(Adopted::Exited(Exit::unknown()))
    }

    /// Runs a command in a running container, with the container's user, environment and working
    /// directory. Serves both `ExecSync` and streaming exec.
    ///
    /// The kit always waits for the process, and first sends `SIGKILL` if the call timed out, the
    /// client left or the shim closes. Output that is returned but was not asked for is discarded.
    async fn exec(&self, _container: &Container, _spec: &ExecSpec) -> Result<Spawned> {
        Err(Error::unimplemented("this runtime cannot run commands in containers"))
    }

    /// Connects one client to a running container for which [`Spawned`] had no pipes.
    ///
    /// The readers end when the container does, and dropping the streams detaches. Terminal sizes
    /// go to [`Process::resize`]. The kit shuts `stdin` down only if the container has
    /// `stdin_once`, so a shutdown should close the container's input.
    async fn attach(&self, _container: &Container, _spec: &AttachSpec) -> Result<Stdio> {
        Err(Error::unimplemented("this runtime cannot attach to containers"))
    }

    /// Makes a log writer outside the kit reopen [`Container::log_path`], and waits until it has.
    async fn reopen_log(&self, _container: &Container) -> Result<()> {
        Ok(())
    }

    /// Opens a TCP connection to a port of a ready sandbox, for port-forward.
    async fn dial(&self, _sandbox: &Sandbox, _port: u16) -> Result<Box<dyn Connection>> {
        Err(Error::unimplemented("this runtime cannot forward ports"))
    }

    /// Changes the limits of a created or running container, all or nothing. The request's
    /// `linux` is the whole new set: what the caller sent, merged over [`Container::resources`].
    async fn update_container(
        &self,
        _container: &Container,
        _request: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        Err(Error::unimplemented("this runtime cannot update container resources"))
    }

    /// Takes note that the kubelet has resized a pod's cgroup. If it succeeds,
    /// [`Sandbox::resources`] and [`Sandbox::overhead`] become those that the request has.
    async fn update_sandbox(
        &self,
        _sandbox: &Sandbox,
        _request: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        Err(Error::unimplemented("this runtime cannot update sandbox resources"))
    }

    /// Writes a checkpoint archive of a running container to the request's `location`, which is
    /// absolute. Dropped at the request's timeout.
    async fn checkpoint_container(
        &self,
        _container: &Container,
        _request: &CheckpointContainerRequest,
    ) -> Result<()> {
        Err(Error::unimplemented("this runtime cannot checkpoint containers"))
    }

    /// The source of stats: `Some(self)` for a backend that implements [`Stats`].
    /// With `None` the stats and metrics RPCs are `Unimplemented`.
    fn stats(&self) -> Option<&dyn Stats> {
        None
    }
}

fn cannot(verb: &str) -> Error {
    Error::unimplemented(format!("this runtime cannot {verb} images"))
}
