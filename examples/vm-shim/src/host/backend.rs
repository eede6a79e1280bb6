//! The kit's hooks. Each hands over to the module that does the work.

use std::time::Duration;

use cri_api::v1::{
    CgroupDriver, RuntimeCondition, RuntimeFeatures, RuntimeHandler, RuntimeHandlerFeatures,
    UpdateContainerResourcesRequest, UpdatePodSandboxResourcesRequest,
};
use cri_api::{Error, Result, async_trait};
use cri_images::ImageStore;
use cri_server_kit::Backend;
use cri_server_kit::backend::{
    Adopted, AttachSpec, Connection, Container, ContainerInfo, ExecSpec, Images, RuntimeInfo,
    Sandbox, SandboxInfo, Spawned, Stats, Stdio,
};
use cri_server_kit::cni::Cni;
use cri_server_kit::oci::{Host, Sysctl};

use crate::args::Args;
use crate::container::{self, GuestContainer};
use crate::machine::{self, Machine, Machines};
use crate::qemu::Qemu;
use crate::stats::StatsCollector;
use crate::{config, streams};

const NAME: &str = "vm-shim";
const CANNOT_GROW: &str = "a pod's machine cannot grow; make the pod anew";

pub struct Vms {
    machines: Machines,
    images: ImageStore,
    collector: StatsCollector,
}

impl Vms {
    pub async fn open(args: &Args) -> Result<Self> {
        let root = std::path::absolute(&args.root)?;
        let machines = Machines {
            qemu: Qemu::find(args).await?,
            cni: Cni::new(root.join("cni")).conf_dir(&args.cni_conf_dir).bin_dir(&args.cni_bin_dir),
            host: Host::detect(NAME).await?,
            default_memory: args.default_memory,
            hang_timeout: Duration::from_secs(args.hang_timeout.into()),
        };
        let images = ImageStore::open(root.join("images"), args.registry.clone()).await?;
        Ok(Self { machines, collector: StatsCollector { images: images.clone() }, images })
    }
}

#[async_trait]
impl Backend for Vms {
    fn info(&self) -> RuntimeInfo {
        let mounts = RuntimeHandlerFeatures::new().with_recursive_read_only_mounts(true);
        let features = RuntimeFeatures::new().with_supplemental_groups_policy(true);
        RuntimeInfo::new(NAME, env!("CARGO_PKG_VERSION"))
            .with_streaming(true)
            .with_handlers([RuntimeHandler::new().with_features(mounts)])
            .with_features(features.with_mount_options(true))
    }

    async fn conditions(&self) -> Vec<RuntimeCondition> {
        self.machines.cni.condition().await.into_iter().collect()
    }

    async fn cgroup_driver(&self) -> Result<Option<CgroupDriver>> {
        Ok(Some(self.machines.host.cgroup_driver()))
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(&self.images)
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(&self.collector)
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        sandbox.refuse_except(config::HONOURED)?;
        // The guest would refuse the same, but only after it has booted.
        Sysctl::of(sandbox.config())?;
        self.machines.boot(sandbox).await
    }

    async fn wait_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        Machine::of(sandbox)?.wait().await
    }

    async fn adopt_sandbox(&self, sandbox: &Sandbox) -> Result<bool> {
        self.machines.adopt(sandbox).await.map(|()| true)
    }

    async fn kill_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        machine::kill(sandbox).await
    }

    async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.machines.stop(sandbox).await
    }

    async fn update_sandbox(
        &self,
        sandbox: &Sandbox,
        request: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        let size = Machine::of(sandbox)?.saved.size;
        if self.machines.size(request.resources()).cpus > size.cpus
            || !size.holds(request.resources())
        {
            return Err(Error::failed_precondition(CANNOT_GROW));
        }
        Ok(())
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        container.refuse_except(config::HONOURED)?;
        container::create(&self.images, container).await
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        container::start(container).await
    }

    async fn adopt_container(&self, container: &Container) -> Result<Adopted> {
        container::adopt(container).await
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        container::remove(&self.images, container).await
    }

    async fn update_container(
        &self,
        container: &Container,
        request: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        let GuestContainer { machine, guest_id, .. } = GuestContainer::of(container)?;
        let limits = config::resources(request.linux().clone());
        let grows = limits.memory_limit_in_bytes > container.resources().memory_limit_in_bytes;
        if grows && !machine.saved.size.holds(&limits) {
            return Err(Error::failed_precondition(CANNOT_GROW));
        }
        machine.link.call(|cri| cri.update_container_resources(guest_id.as_str(), limits)).await
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        let guest = GuestContainer::of(container)?;
        streams::exec(&guest.machine.link, &guest.guest_id, spec).await
    }

    async fn attach(&self, container: &Container, spec: &AttachSpec) -> Result<Stdio> {
        let guest = GuestContainer::of(container)?;
        streams::attach(&guest.machine.link, &guest.guest_id, container, spec).await
    }

    async fn dial(&self, sandbox: &Sandbox, port: u16) -> Result<Box<dyn Connection>> {
        let machine = Machine::of(sandbox)?;
        streams::dial(&machine.link, &machine.saved.guest_id, port).await
    }
}
