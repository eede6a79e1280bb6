//! The kit's hooks. Each hands over to the module that does the work.

use std::sync::Arc;

use cri_api::v1::{
    CgroupDriver, RuntimeCondition, RuntimeFeatures, UpdateContainerResourcesRequest,
    UpdatePodSandboxResourcesRequest,
};
use cri_api::{Result, async_trait};
use cri_images::ImageStore;
use cri_server_kit::backend::{
    Adopted, AttachSpec, Connection, Container, ContainerInfo, ExecSpec, Images, RuntimeInfo,
    Sandbox, SandboxInfo, Spawned, Stats, Stdio,
};
use cri_server_kit::cni::Cni;
use cri_server_kit::oci::Host;
use cri_server_kit::{Backend, netns};

use crate::args::Args;
use crate::container::Containers;
use crate::handlers::Handlers;
use crate::keeper::Keeper;
use crate::sandbox::Sandboxes;
use crate::stats::StatsCollector;
use crate::{cgroup_lock, dirs};

pub const NAME: &str = "oci-shim";

pub struct Oci {
    images: ImageStore,
    containers: Arc<Containers>,
    sandboxes: Sandboxes,
    collector: StatsCollector,
    /// Whether `/run` has been emptied since a shim last ran. The kit detects a reboot by the boot
    /// id, but that does not change on a node that is itself a container, and older records have
    /// none.
    rebooted: bool,
    _lock: std::fs::File,
}

impl Oci {
    pub async fn open(args: &Args, host: Host) -> Result<Self> {
        let root = dirs::create_root(&args.root)?;
        let lock = dirs::lock(&root).await?;
        let volatile = dirs::create_volatile(&root)?;
        let handlers = Handlers::find(args.handlers()?, &volatile, &host).await?;
        let images = ImageStore::open(&root.join("images"), args.registry.clone()).await?;
        images.pin(&args.pause_image)?;
        for path in &args.import {
            images.preload(path).await?;
        }
        let cni =
            Cni::new(root.join("cni")).conf_dir(&args.cni_conf_dir).bin_dir(&args.cni_bin_dir);
        let rebooted = !Keeper::has_run_in(&volatile);
        let keeper = Keeper::connect(volatile).await?;
        let containers =
            Arc::new(Containers { root, host, handlers, images: images.clone(), keeper });
        Ok(Self {
            sandboxes: Sandboxes {
                containers: containers.clone(),
                cni,
                pause_image: args.pause_image.clone(),
            },
            collector: StatsCollector::new(containers.clone()),
            images,
            containers,
            rebooted,
            _lock: lock,
        })
    }
}

#[async_trait]
impl Backend for Oci {
    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new(NAME, env!("CARGO_PKG_VERSION"))
            .with_streaming(true)
            .with_handlers(self.containers.handlers.describe())
            .with_features(
                RuntimeFeatures::new()
                    .with_supplemental_groups_policy(true)
                    .with_mount_options(true),
            )
    }

    async fn conditions(&self) -> Vec<RuntimeCondition> {
        self.sandboxes.cni.condition().await.into_iter().collect()
    }

    async fn cgroup_driver(&self) -> Result<Option<CgroupDriver>> {
        Ok(Some(self.containers.host.cgroup_driver()))
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(&self.images)
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        cgroup_lock::warm_up();
        self.sandboxes.run(sandbox).await
    }

    async fn wait_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.sandboxes.wait(sandbox).await
    }

    async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.sandboxes.stop(sandbox).await
    }

    async fn adopt_sandbox(&self, sandbox: &Sandbox) -> Result<bool> {
        Ok(!self.rebooted && self.sandboxes.is_intact(sandbox).await?)
    }

    /// Nothing to do: the kubelet resizes the pod's cgroup itself.
    async fn update_sandbox(
        &self,
        _: &Sandbox,
        _: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        Ok(())
    }

    async fn dial(&self, sandbox: &Sandbox, port: u16) -> Result<Box<dyn Connection>> {
        let namespace =
            (!sandbox.host_network()).then(|| self.containers.pod(sandbox).namespace("net"));
        Ok(Box::new(netns::connect(namespace.as_deref(), port).await?))
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        cgroup_lock::warm_up();
        Ok(ContainerInfo::new().with_user(self.containers.create(container).await?))
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        self.containers
            .launch(container.sandbox(), container.id(), container.config(), container.log_path())
            .await
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        self.containers.destroy(container.id()).await
    }

    async fn adopt_container(&self, container: &Container) -> Result<Adopted> {
        self.containers.adopt(container.id()).await
    }

    async fn update_container(
        &self,
        container: &Container,
        request: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        self.containers.update(container, request.linux()).await
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        self.containers.keeper.exec(self.containers.bundle(container.id()).dir(), spec).await
    }

    async fn attach(&self, container: &Container, spec: &AttachSpec) -> Result<Stdio> {
        let bundle = self.containers.bundle(container.id());
        self.containers.keeper.attach(bundle.dir(), spec.stdin, container.config().tty).await
    }

    async fn reopen_log(&self, container: &Container) -> Result<()> {
        self.containers.keeper.reopen_log(self.containers.bundle(container.id()).dir()).await
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(&self.collector)
    }
}
