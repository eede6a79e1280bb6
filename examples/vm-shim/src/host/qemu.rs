//! Starting a machine's two processes: QEMU, and virtiofsd, which serves it the pod's files.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use cri_api::{Error, Result, escape_controls};
use cri_server_kit::cgroup::Cgroup;
use cri_server_kit::netns;
use examples_common::{lock, unblock};
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use vm_shim::SHARE_TAG;
use vm_shim::greeting::{DATA_SOCKET, DOORBELL_SOCKET};

use crate::args::{Accel, Args};
use crate::network::TAP;
use crate::share::EXPORT;
use crate::size::Size;

const FILES_SOCKET: &str = "files.sock";
/// With `panic=-1` and `-no-reboot`, QEMU ends when the guest's kernel or program does.
/// `no_timer_check` keeps a kernel that is starved of CPU from deciding that its timer is broken.
const KERNEL_ARGUMENTS: &str = "console=ttyS0 quiet panic=-1 reboot=t no_timer_check cryptomgr.notests \
    RUST_LOG=warn -- /bin/vm-guest";
/// A shell wrapper that executes the program only after `start` has put it in its cgroup and
/// written a line. If the shim is killed before that, the wrapper reads EOF and exits, so no
/// process is left outside the cgroup. Standard output becomes descriptor 3, for virtiofsd's
/// `--fd=3`.
const GATE: &str = r#"read -r _ && exec "$@" 3>&1 >&2"#;
const CONSOLE_TAIL: usize = 2048;

pub struct Qemu {
    program: PathBuf,
    virtiofsd: PathBuf,
    kernel: PathBuf,
    initrd: PathBuf,
    accel: Accel,
}

/// Where a machine's processes run.
pub struct Place<'a> {
    pub dir: &'a Path,
    pub netns: &'a Path,
    pub cgroup: &'a Cgroup,
}

pub struct Launched {
    pub qemu: Child,
    pub virtiofsd_pid: u32,
    pub console: Console,
}

impl Qemu {
    pub async fn find(args: &Args) -> Result<Self> {
        let kernel = std::path::absolute(&args.kernel)?;
        let initrd = kernel.with_file_name("initrd.img");
        if let Some(missing) = [&kernel, &initrd].into_iter().find(|file| !file.is_file()) {
            return Err(Error::failed_precondition(format!(
                "there is no {}; make the guest image with vm-shim's make-image",
                missing.display()
            )));
        }
        let accel = args.accel.unwrap_or_else(|| if has_kvm() { Accel::Kvm } else { Accel::Tcg });
        tracing::info!(?accel, kernel = %kernel.display(), "machines will run with");
        let program = runnable(&args.qemu).await?;
        Ok(Self { program, virtiofsd: runnable(&args.virtiofsd).await?, kernel, initrd, accel })
    }

    pub async fn launch(&self, place: &Place<'_>, size: Size) -> Result<Launched> {
        let (output, input) = std::io::pipe()?;
        let console = Console::read(pipe::Receiver::from_owned_fd(output.into())?);
        let dir = place.dir.to_owned();
        let listener = unblock(move || {
            let dir = File::open(dir)?;
            Ok(UnixListener::bind(socket_in(&dir, FILES_SOCKET))?)
        });

        // virtiofsd creates a file as the guest's user, but without that user's supplemental
        // groups, such as the pod's `fsGroup`. The guest has already checked the access, so
        // `no_setuid_fixup` lets virtiofsd keep its capabilities when it switches user.
        let mut virtiofsd = gated("setpriv".as_ref());
        virtiofsd.args(["--securebits", "+no_setuid_fixup", "--"]).arg(&self.virtiofsd);
        virtiofsd.stdout(OwnedFd::from(listener.await?)).stderr(input.try_clone()?);
        // Without `CAP_MKNOD` the guest cannot leave device files on the node.
        virtiofsd.args(["--fd=3", "-o", "xattr,announce_submounts,modcaps=-mknod,log_level=warn"]);
        let source =
            place.dir.join(EXPORT).to_string_lossy().replace('\\', r"\\").replace(',', r"\,");
        virtiofsd.args(["-o", &format!("source={source}")]);
        // It holds a descriptor for each file that the guest has looked up.
        let descriptors = getrlimit(Resource::Nofile).maximum;
        virtiofsd.args(descriptors.map(|limit| format!("--rlimit-nofile={limit}")));
        let virtiofsd_pid = start(virtiofsd, place).await?.1;

        let mut qemu = gated(&self.program);
        qemu.stdout(Stdio::null()).stderr(input).args(self.options(size).split_whitespace());
        qemu.arg("-kernel").arg(&self.kernel).arg("-initrd").arg(&self.initrd);
        qemu.args(["-append", KERNEL_ARGUMENTS]);
        Ok(Launched { qemu: start(qemu, place).await?.0, virtiofsd_pid, console })
    }

    /// The machine is a `q35`. A `pc` is slower to set up each device, and a `microvm` has no timer
    /// against which an emulated kernel can reliably calibrate its clock, and then hangs. Sockets
    /// are named relative to the machine's directory.
    fn options(&self, Size { cpus, memory_mib }: Size) -> String {
        let processor = match self.accel {
            Accel::Kvm => "-accel kvm -cpu host",
            // x86-64-v2, which current distributions need, and a source of entropy.
            Accel::Tcg => "-accel tcg,tb-size=128 -cpu Nehalem-v1,+rdrand",
        };
        format!(
            "-machine q35,sata=off,smbus=off,memory-backend=ram {processor} -smp {cpus} -m {memory_mib}M
            -object memory-backend-memfd,id=ram,size={memory_mib}M,share=on
            -nodefaults -no-user-config -display none -no-reboot -serial file:/dev/stderr
            -sandbox on,obsolete=deny,spawn=deny,resourcecontrol=deny -runas 65534:65534
            -device virtio-serial-pci,max_ports=3
            -chardev socket,id=data,path={DATA_SOCKET},server=on,wait=off
            -device virtserialport,chardev=data,nr=1
            -chardev socket,id=doorbell,path={DOORBELL_SOCKET},server=on,wait=off
            -device virtserialport,chardev=doorbell,nr=2
            -chardev socket,id=files,path={FILES_SOCKET}
            -device vhost-user-fs-pci,chardev=files,tag={SHARE_TAG}
            -netdev tap,id=net,ifname={TAP},script=no,downscript=no
            -device virtio-net-pci,netdev=net,romfile="
        )
    }
}

/// A path to the socket `name` in `dir` that fits in `sun_path` (107 bytes), however long `dir`'s
/// is.
pub fn socket_in(dir: &File, name: &str) -> String {
    format!("/proc/self/fd/{}/{name}", dir.as_raw_fd())
}

/// A node that is itself a virtual machine can have `/dev/kvm` without nested virtualization, so
/// the CPU flags are checked too.
fn has_kvm() -> bool {
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    processor.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && Path::new("/dev/kvm").exists()
}

/// Checks that `program` runs. A relative path is made absolute, since it is started in the
/// sandbox's directory.
async fn runnable(program: &Path) -> Result<PathBuf> {
    if let Err(error) = Command::new(program).arg("--version").output().await {
        return Err(Error::failed_precondition(format!("cannot run {program:?}: {error}")));
    }
    Ok(if program.components().count() > 1 {
        std::path::absolute(program)?
    } else {
        program.into()
    })
}

fn gated(program: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", GATE, "sh"]).arg(program).stdin(Stdio::piped());
    // With a process group of its own, it is spared a Ctrl-C that is meant for the shim.
    command.process_group(0).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command
}

async fn start(mut command: Command, place: &Place<'_>) -> Result<(Child, u32)> {
    command.current_dir(place.dir);
    let mut child = netns::spawn(place.netns, command).await?;
    let (pid, mut gate) =
        child.id().zip(child.stdin.take()).ok_or_else(|| Error::internal("sh ended"))?;
    let cgroup = place.cgroup.clone();
    unblock(move || cgroup.add_process(pid)).await?;
    gate.write_all(b"\n").await?;
    Ok((child, pid))
}

/// The end of what the guest's console, QEMU and virtiofsd have printed. It goes to a pipe and not
/// to a file, which a guest could make grow without limit.
#[derive(Clone, Default)]
pub struct Console(Arc<Mutex<Vec<u8>>>);

impl Console {
    fn read(mut output: pipe::Receiver) -> Self {
        let console = Self::default();
        let shared = console.0.clone();
        tokio::spawn(async move {
            let mut buffer = [0; 512];
            while let Ok(length @ 1..) = output.read(&mut buffer).await {
                let mut tail = lock(&shared);
                tail.extend_from_slice(&buffer[..length]);
                let excess = tail.len().saturating_sub(CONSOLE_TAIL);
                tail.drain(..excess);
            }
        });
        console
    }

    pub fn tail(&self) -> String {
        escape_controls(String::from_utf8_lossy(&lock(&self.0)).trim()).into_owned()
    }
}
