//! The kit's hooks, in Docker's terms.

use std::collections::HashSet;
use std::sync::Arc;

use bollard::models::SystemInfoCgroupDriverEnum;
use cri_api::v1::{
    CgroupDriver, ImageFsInfoResponse, ListContainersRequest, ListPodSandboxRequest,
    PullImageRequest, RuntimeCondition, RuntimeHandler, RuntimeHandlerFeatures,
    UpdateContainerResourcesRequest, UpdatePodSandboxResourcesRequest,
};
use cri_api::{Context, Error, ImageId, Result, RuntimeService, async_trait, conditions};
use cri_server_kit::backend::{
    Adopted, AttachSpec, Connection, Container, ContainerInfo, ExecSpec, ImageInfo, RuntimeInfo,
    Sandbox, SandboxInfo, Spawned, Stats, Stdio,
};
use cri_server_kit::cgroup::Hierarchy;
use cri_server_kit::cni::Cni;
use cri_server_kit::pod_files::PodFiles;
use cri_server_kit::{Backend, Shim, netns};

use crate::engine::{self, Engine};
use crate::error::{OrFail, retryable};
use crate::images::Images;
use crate::logs::Inotify;
use crate::pause::{netns_of, netns_path};
use crate::stats::StatsCollector;
use crate::storage::Storage;
use crate::{container, exec, mounts, spec, stdio, unified};

pub struct DockerBackend {
    engine: Arc<Engine>,
    images: Images,
    cni: Cni,
    inotify: Arc<Inotify>,
    storage: Arc<Storage>,
    collector: StatsCollector,
    handlers: Vec<String>,
}

impl DockerBackend {
    /// Docker's runtimes become the handlers. If Docker is down, there is only the default one.
    pub async fn new(engine: Arc<Engine>, images: Images, cni: Cni, inotify: Arc<Inotify>) -> Self {
        let runtimes = engine.session().await.ok().and_then(|it| it.info.runtimes.clone());
        let mut handlers: Vec<_> = runtimes.unwrap_or_default().into_keys().collect();
        handlers.push(String::new());
        handlers.sort();
        let storage = Arc::new(Storage::new(engine.clone()));
        let collector = StatsCollector::new(engine.clone(), storage.clone());
        Self { engine, images, cni, inotify, storage, collector, handlers }
    }
}

/// Removes this shim's containers that it has no record of. Docker finishes a create even if the
/// shim has died, so one can appear after the kit has cleaned up. Must run before serving.
pub async fn remove_strays(engine: &Engine, shim: &Shim<DockerBackend>) -> Result<()> {
    // A record that is from a newer shim, or could not be opened, is not listed. Its container
    // would look like a stray.
    if !shim.damaged_records().is_empty() {
        return Err(Error::failed_precondition("some records could not be read"));
    }
    let cx = Context::new();
    let sandboxes = shim.list_sandbox_briefs(&cx, ListPodSandboxRequest::new()).await?;
    let containers = shim.list_container_briefs(&cx, ListContainersRequest::new()).await?;
    let known: HashSet<_> =
        sandboxes.iter().map(|it| &*it.id).chain(containers.iter().map(|it| &*it.id)).collect();
    for id in engine.own_ids().await?.iter().filter(|id| !known.contains(id.as_str())) {
        tracing::warn!(id, "removing a container that has no record");
        engine.remove(id).await?;
    }
    Ok(())
}

fn condition(name: &str, reason: &str, health: Result<()>) -> RuntimeCondition {
    let condition = RuntimeCondition::new().with_type(name).with_status(health.is_ok());
    match health {
        Ok(()) => condition,
        Err(error) => condition.with_reason(reason).with_message(error.message()),
    }
}

#[async_trait]
impl Backend for DockerBackend {
    fn info(&self) -> RuntimeInfo {
        let features = RuntimeHandlerFeatures::new()
            .with_recursive_read_only_mounts(mounts::kernel_has_recursive_read_only());
        let handler = |name| RuntimeHandler::new().with_name(name).with_features(features.clone());
        RuntimeInfo::new("docker-shim", env!("CARGO_PKG_VERSION"))
            .with_streaming(true)
            .with_handlers(self.handlers.iter().map(handler))
    }

    async fn conditions(&self) -> Vec<RuntimeCondition> {
        let (docker, network) = tokio::join!(self.engine.ping(), self.cni.status());
        vec![
            condition(conditions::RUNTIME_READY, "DockerNotReady", docker),
            condition(conditions::NETWORK_READY, "NetworkPluginNotReady", network),
        ]
    }

    async fn cgroup_driver(&self) -> Result<Option<CgroupDriver>> {
        Ok(match self.engine.session().await?.info.cgroup_driver {
            Some(SystemInfoCgroupDriverEnum::SYSTEMD) => Some(CgroupDriver::Systemd),
            Some(SystemInfoCgroupDriverEnum::CGROUPFS) => Some(CgroupDriver::Cgroupfs),
            _ => None,
        })
    }

    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        self.images.pull(&request.image().image.parse()?, request.auth.as_ref()).await
    }

    async fn find_image(&self, reference: &str) -> Result<Option<ImageInfo>> {
        self.images.find(reference).await
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        self.images.list().await
    }

    async fn remove_image(&self, image: &ImageInfo) -> Result<()> {
        self.images.remove(&image.id).await
    }

    async fn image_fs_info(&self) -> Result<ImageFsInfoResponse> {
        Ok(ImageFsInfoResponse::new().with_image_filesystems(self.storage.image_usage().await))
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        let session = self.engine.session().await?;
        let mut body = spec::sandbox(sandbox, &session.info)?;
        body.image = Some(self.images.pause().await?.into());
        PodFiles::new(sandbox.dir()).write(sandbox.config()).await?;
        self.engine.create(sandbox.id(), body).await?;
        let state = self.engine.start(sandbox.id()).await?;
        let pid =
            engine::pid(&state).ok_or_else(|| Error::internal("the pause container exited"))?;

        let info = SandboxInfo::new().with_pid(pid);
        if sandbox.host_network() {
            return Ok(info);
        }
        Ok(info.with_ips(self.cni.add(sandbox.id(), sandbox.config(), &netns_path(pid)).await?))
    }

    async fn wait_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.engine.ended(sandbox.id()).await.map(drop)
    }

    async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        // The network goes first, while the pause process still holds its namespace.
        self.cni.del(sandbox.id()).await?;
        self.engine.remove(sandbox.id()).await
    }

    async fn adopt_sandbox(&self, sandbox: &Sandbox) -> Result<bool> {
        let state = self.engine.state(sandbox.id()).await.map_err(retryable)?;
        // The pid must be the recorded one. A pause container that was restarted by hand has a new
        // network namespace, which CNI has not set up.
        Ok(state.and_then(|state| engine::pid(&state)).is_some_and(|it| Some(it) == sandbox.pid()))
    }

    async fn update_sandbox(
        &self,
        _: &Sandbox,
        _: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        // The pod's cgroup is the kubelet's, and Docker keeps no copy of its limits.
        Ok(())
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        let body = spec::container(container, &self.engine.session().await?.info).await?;
        self.engine.create(container.id(), body).await?;
        Ok(ContainerInfo::new())
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        container::start(&self.engine, &self.inotify, container).await
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        self.engine.remove(container.id()).await
    }

    async fn adopt_container(&self, container: &Container) -> Result<Adopted> {
        container::adopt(&self.engine, &self.inotify, container).await.map_err(retryable)
    }

    async fn update_container(
        &self,
        container: &Container,
        request: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        let resources = request.linux();
        let limits = spec::limits(resources, &Hierarchy::detect())?;
        let name = self.engine.find(container.id()).await?;
        let updated = self.engine.api().await?.update_container(&name, limits).await;
        updated.or_fail("Docker cannot update the container")?;
        // After Docker's update, which sets a swap limit of its own.
        unified::apply(name, container.pid(), resources.unified.clone()).await
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        exec::start(&self.engine, container, spec).await
    }

    async fn attach(&self, container: &Container, spec: &AttachSpec) -> Result<Stdio> {
        stdio::attach(&self.engine, container, spec.stdin).await
    }

    async fn dial(&self, sandbox: &Sandbox, port: u16) -> Result<Box<dyn Connection>> {
        Ok(Box::new(netns::connect(netns_of(sandbox)?.as_deref(), port).await?))
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(&self.collector)
    }
}
