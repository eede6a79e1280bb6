//! The kit's hooks. Each hands over to the module that does the work.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cri_api::v1::{
    CgroupDriver, RuntimeCondition, RuntimeFeatures, RuntimeHandler, RuntimeHandlerFeatures,
    UpdateContainerResourcesRequest, UpdatePodSandboxResourcesRequest,
};
use cri_api::{Error, Result, async_trait, conditions};
use cri_images::ImageStore;
use cri_server_kit::backend::{
    Adopted, AttachSpec, Connection, Container, ContainerInfo, ExecSpec, Images, RuntimeInfo,
    Sandbox, SandboxInfo, Spawned, Stats, Stdio,
};
use cri_server_kit::cgroup::Hierarchy;
use cri_server_kit::cni::Cni;
use cri_server_kit::{Backend, netns};

use crate::args::Args;
use crate::folders;
use crate::host::Host;
use crate::keeper::Keeper;
use crate::runtime::OciRuntime;

pub struct Oci {
    pub root: PathBuf,
    pub host: Host,
    pub cgroups: Hierarchy,
    pub cni: Cni,
    pub images: ImageStore,
    pub keeper: Keeper,
    pub pause_image: String,
    pub handlers: BTreeMap<String, Handler>,
    _lock: std::fs::File,
}

/// What a RuntimeClass handler stands for.
#[derive(Clone)]
pub struct Handler {
    pub runtime: OciRuntime,
    pub features: RuntimeHandlerFeatures,
}

impl Oci {
    pub async fn open(args: &Args) -> Result<Self> {
        let host = Host::probe(args.systemd_cgroup());
        let root = folders::create_root(&args.root)?;
        let lock = folders::lock(&root).await?;
        let volatile = folders::create_volatile(&root)?;
        let mut handlers = BTreeMap::new();
        for (name, program) in args.handlers()? {
            let runtime = OciRuntime::find(
                &program,
                volatile.join(format!("runtime-{name}")),
                host.systemd_cgroup,
            )?;
            handlers.insert(name, Handler { features: runtime.features(&host).await, runtime });
        }
        let images = ImageStore::open(&root.join("images"), args.registry.clone()).await?;
        images.pin(&args.pause_image)?;
        for path in &args.import {
            images.preload(path).await?;
        }
        Ok(Self {
            cgroups: Hierarchy::detect(),
            cni: Cni::new(root.join("cni")).conf_dir(&args.cni_conf_dir).bin_dir(&args.cni_bin_dir),
            keeper: Keeper::connect(volatile).await?,
            pause_image: args.pause_image.clone(),
            root,
            host,
            images,
            handlers,
            _lock: lock,
        })
    }

    pub fn handler(&self, sandbox: &Sandbox) -> Result<&Handler> {
        let name = sandbox.runtime_handler();
        self.handlers.get(name).ok_or_else(|| {
            Error::failed_precondition(format!("the handler {name:?} is no longer configured"))
        })
    }
}

#[async_trait]
impl Backend for Oci {
    fn info(&self) -> RuntimeInfo {
        let handlers = self.handlers.iter().map(|(name, it)| {
            RuntimeHandler::new().with_name(name).with_features(it.features.clone())
        });
        RuntimeInfo::new("oci-shim", env!("CARGO_PKG_VERSION"))
            .with_streaming(true)
            .with_handlers(handlers)
            .with_features(RuntimeFeatures::new().with_supplemental_groups_policy(true))
    }

    async fn conditions(&self) -> Vec<RuntimeCondition> {
        let Err(error) = self.cni.status().await else { return Vec::new() };
        let not_ready = RuntimeCondition::new().with_type(conditions::NETWORK_READY);
        vec![not_ready.with_reason("NetworkPluginNotReady").with_message(error.message())]
    }

    async fn cgroup_driver(&self) -> Result<Option<CgroupDriver>> {
        Ok(Some(if self.host.systemd_cgroup {
            CgroupDriver::Systemd
        } else {
            CgroupDriver::Cgroupfs
        }))
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(&self.images)
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        self.set_up_pod(sandbox).await
    }

    async fn wait_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.wait_for_pause(sandbox).await
    }

    async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.tear_down_pod(sandbox).await
    }

    async fn adopt_sandbox(&self, sandbox: &Sandbox) -> Result<bool> {
        self.pod_is_intact(sandbox).await
    }

    /// The pod's cgroup is the kubelet's, and nothing of ours depends on its size.
    async fn update_sandbox(
        &self,
        _: &Sandbox,
        _: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        Ok(())
    }

    async fn dial(&self, sandbox: &Sandbox, port: u16) -> Result<Box<dyn Connection>> {
        let namespace = (!sandbox.host_network()).then(|| self.pod(sandbox).namespace("net"));
        Ok(Box::new(netns::connect(namespace.as_deref(), port).await?))
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        Ok(ContainerInfo::new().with_user(self.create(container).await?))
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        self.launch(container.sandbox(), container.id(), container.config(), container.log_path())
            .await
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        self.destroy(container.id()).await
    }

    async fn adopt_container(&self, container: &Container) -> Result<Adopted> {
        self.adopt(container.id()).await
    }

    async fn update_container(
        &self,
        container: &Container,
        request: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        self.update(container, request.linux()).await
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        self.keeper.exec(self.bundle(container.id()).dir(), spec).await
    }

    async fn attach(&self, container: &Container, spec: &AttachSpec) -> Result<Stdio> {
        let bundle = self.bundle(container.id());
        self.keeper.attach(bundle.dir(), spec.stdin, container.config().tty).await
    }

    async fn reopen_log(&self, container: &Container) -> Result<()> {
        self.keeper.reopen_log(self.bundle(container.id()).dir()).await
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }
}
