//! A container runtime for the kubelet in one file: it pulls images and runs them with runc, on a
//! CNI network. It needs root, and `unshare` and `ip`. `docs/runtimes/backend.md` lists its limits.
//!
//! ```sh
//! cargo build -p cri-server-kit --example runc_shim --features cni,images,oci,streaming
//! sudo target/debug/examples/runc_shim /run/runc-shim.sock /var/lib/runc-shim [MIRROR_URL]
//! ```

use cri_api::v1::{CgroupDriver, ContainerStats};
use cri_api::{Endpoint, Error, Result, async_trait};
use cri_images::{ImageStore, RegistryOptions};
use cri_server_kit::backend::{
    Adopted, Connection, Container, ContainerInfo, ExecSpec, Exit, Images, RuntimeInfo, Sandbox,
    SandboxInfo, Setting, Spawned, Stats,
};
use cri_server_kit::cgroup::Hierarchy;
use cri_server_kit::cni::Cni;
use cri_server_kit::oci::{self, Host, PodNamespaces, Runtime, SpecBuilder};
use cri_server_kit::pod_files::PodFiles;
use cri_server_kit::{Backend, Server, Shim, netns};

/// A pod that asks for more, such as sysctls or a user namespace, is refused.
const POD_SETTINGS: &[Setting] = &[
    Setting::Hostname,
    Setting::Dns,
    Setting::HostPorts,
    Setting::CgroupParent,
    Setting::HostNetwork,
    Setting::HostPid,
    Setting::HostIpc,
    // These would apply to a pause process. There is none, and each container has its own.
    Setting::RunAsUser,
    Setting::SupplementalGroups,
    Setting::Privileged,
    Setting::Seccomp,
    Setting::AppArmor,
];

// Each namespace is pinned to a file in the sandbox's directory, so no process has to hold it.
const MAKE_IPC: &str = "touch ipc; unshare --ipc=ipc true
    mkdir shm; mount -t tmpfs -o nosuid,nodev,noexec,mode=1777,size=64m shm shm";
const MAKE_NETWORK: &str = r#"touch net uts; unshare --net=net --uts=uts sh -ec '
    ip link set lo up; printf %s "$POD_HOSTNAME" >/proc/sys/kernel/hostname'"#;
const UNMOUNT: &str = "for it in net uts ipc shm; do ! mountpoint -q $it || umount $it; done";

struct RuncShim {
    host: Host,
    runc: Runtime,
    images: ImageStore,
    cni: Cni,
}

#[async_trait]
impl Backend for RuncShim {
    fn info(&self) -> RuntimeInfo {
        RuntimeInfo::new("runc-shim", "0.1.0").with_streaming(true)
    }

    fn images(&self) -> Option<&dyn Images> {
        Some(&self.images)
    }

    fn stats(&self) -> Option<&dyn Stats> {
        Some(self)
    }

    async fn cgroup_driver(&self) -> Result<Option<CgroupDriver>> {
        Ok(Some(self.host.cgroup_driver()))
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        sandbox.refuse_except(POD_SETTINGS)?;
        PodFiles::new(sandbox.dir()).write(sandbox.config()).await?;
        let own = PodNamespaces::of(sandbox.config())?;
        if own.ipc {
            shell(sandbox, MAKE_IPC).await?;
        }
        if !own.network {
            return Ok(SandboxInfo::new());
        }
        shell(sandbox, MAKE_NETWORK).await?;
        let ips = self.cni.add(sandbox.id(), sandbox.config(), &sandbox.dir().join("net")).await?;
        Ok(SandboxInfo::new().with_ips(ips))
    }

    async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.cni.del(sandbox.id()).await?;
        shell(sandbox, UNMOUNT).await
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        let rootfs = self.images.mount(container.id(), container.image_id()).await?;
        let pod = container.sandbox().dir();
        let spec = SpecBuilder::for_container(&self.host, container)
            .pod_namespaces(&pod)
            .pod_shm(pod.join("shm"))
            .mounts(PodFiles::new(&pod).mounts(container.config()))
            .image_volumes(rootfs.config.volumes, container.dir().join("volumes"))
            .build(rootfs.path)
            .await?;
        oci::write_spec(&container.dir(), &spec).await?;
        Ok(ContainerInfo::new().with_user(oci::user_of(&spec)))
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        self.runc.run(&self.host, container, &container.dir()).await
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        self.runc.delete(container.id()).await?;
        self.images.release(container.id()).await
    }

    /// A container's pipes went with the last shim, so it is ended, and the kubelet starts another.
    async fn adopt_container(&self, container: &Container) -> Result<Adopted> {
        self.runc.delete(container.id()).await?;
        Ok(Adopted::Exited(Exit::unknown()))
    }

    async fn exec(&self, container: &Container, spec: &ExecSpec) -> Result<Spawned> {
        self.runc.exec(container, spec).await
    }

    async fn dial(&self, sandbox: &Sandbox, port: u16) -> Result<Box<dyn Connection>> {
        let namespace = (!sandbox.host_network()).then(|| sandbox.dir().join("net"));
        Ok(Box::new(netns::connect(namespace.as_deref(), port).await?))
    }
}

#[async_trait]
impl Stats for RuncShim {
    async fn container_stats(&self, container: &Container) -> Result<ContainerStats> {
        let name = self.host.cgroups_path(container.sandbox().config(), container.id())?;
        let read = move || {
            let cgroup = Hierarchy::detect().cgroup(&name)?;
            Ok(ContainerStats::new().with_cpu(cgroup.cpu()?).with_memory(cgroup.memory()?))
        };
        tokio::task::spawn_blocking(read)
            .await
            .map_err(|error| Error::internal(error.to_string()))?
    }
}

async fn shell(sandbox: &Sandbox, script: &str) -> Result<()> {
    let mut command = tokio::process::Command::new("sh");
    command.args(["-ec", script]).current_dir(sandbox.dir());
    let output = command.env("POD_HOSTNAME", &sandbox.config().hostname).output().await?;
    if !output.status.success() {
        return Err(Error::internal(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let (socket, root, registries) = match &args[..] {
        [socket, root] => (socket, root, RegistryOptions::new()),
        [socket, root, mirror] => (socket, root, RegistryOptions::new().mirror(mirror)),
        _ => return Err(Error::invalid_argument("usage: runc_shim SOCKET ROOT [MIRROR_URL]")),
    };
    let root = std::path::absolute(root)?;
    let host = Host::detect("runc-shim").await?;
    let backend = RuncShim {
        runc: Runtime::find("runc", "/run/runc-shim", &host)?,
        images: ImageStore::open(root.join("images"), registries).await?,
        cni: Cni::new(root.join("cni")),
        host,
    };
    let endpoint: Endpoint = socket.parse()?;
    let server = Server::new(Shim::open(backend, root).await?).bind(endpoint).await?;
    server.serve(std::future::pending()).await
}
