//! Makes a pod's namespaces and pins them with bind mounts, so that no process has to hold them.
//!
//! Each is pinned in the pod's directory, under its name in `/proc/PID/ns`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use cri_api::{Error, Result};
use cri_server_kit::oci::{PodNamespaces, Sysctl, UserMapping};
use rustix::fs::Uid;
use rustix::thread::{UnshareFlags, move_into_link_name_space, set_thread_res_uid};

use crate::error::Cannot;
use crate::sys;

/// The first argument that makes the program run [`hold_user_namespace`].
pub const SUBCOMMAND: &str = "hold-user-namespace";
/// The file system type that `statfs` gives for a namespace, from `linux/magic.h`.
const NSFS_MAGIC: u64 = 0x6e73_6673;

/// The namespaces that a thread can enter.
fn kinds(own: &PodNamespaces) -> impl Iterator<Item = (&'static str, UnshareFlags)> {
    let all = [
        own.network.then_some(("net", UnshareFlags::NEWNET)),
        own.network.then_some(("uts", UnshareFlags::NEWUTS)),
        own.ipc.then_some(("ipc", UnshareFlags::NEWIPC)),
    ];
    all.into_iter().flatten()
}

pub fn create(dir: &Path, own: &PodNamespaces, hostname: &str) -> Result<()> {
    on_own_thread(|| {
        if let Some(users) = own.user {
            create_in_user_namespace(dir, own, users).cannot("make a user namespace")?;
            enter(dir, own)?;
        } else {
            for (kind, flag) in kinds(own) {
                sys::unshare(flag).cannot(format_args!("make a {kind} namespace"))?;
                pin(format!("/proc/thread-self/ns/{kind}").as_ref(), &dir.join(kind))?;
            }
        }
        if own.network {
            sys::loopback_up().cannot("bring up the loopback interface")?;
            if !hostname.is_empty() {
                rustix::system::sethostname(hostname.as_bytes())
                    .cannot(format_args!("set the host name {hostname:?}"))?;
            }
        }
        Ok(())
    })
}

pub fn apply_sysctls(dir: &Path, own: &PodNamespaces, mut sysctls: Vec<Sysctl>) -> Result<()> {
    sysctls.sort_by_key(|sysctl| sysctl.of_ipc);
    on_own_thread(|| {
        enter(dir, own)?;
        for Sysctl { file, value, of_ipc, .. } in sysctls {
            // IPC sysctls can be written only by the root of the user namespace that owns them. The
            // thread keeps that uid, so they are sorted last.
            if let (true, Some(users)) = (of_ipc, own.user) {
                set_thread_res_uid(None, Uid::from_raw(users.uids.root), None)
                    .cannot("become the pod's root")?;
            }
            fs::write(&file, &value).map_err(|error| {
                Error::invalid_argument(format!(
                    "cannot set {} to {value:?}: {error}",
                    file.display()
                ))
            })?;
        }
        Ok(())
    })
}

pub fn pin(namespace: &Path, at: &Path) -> Result<()> {
    File::create(at).cannot_at("create", at)?;
    rustix::mount::mount_bind(namespace, at).cannot_at("pin a namespace at", at)
}

pub fn are_pinned(dir: &Path, own: &PodNamespaces) -> bool {
    kinds(own).all(|(kind, _)| {
        rustix::fs::statfs(dir.join(kind)).is_ok_and(|found| found.f_type as u64 == NSFS_MAGIC)
    })
}

/// The helper process that makes a user namespace. It unshares, writes the errno to stdout, and
/// stays alive until its stdin closes, so that the shim can pin the namespaces.
///
/// It is needed because only a single-threaded process can make a user namespace, and the pod's
/// other namespaces must be made inside that one to belong to it.
pub fn hold_user_namespace() -> ExitCode {
    let made = sys::unshare(
        UnshareFlags::NEWUSER | UnshareFlags::NEWNET | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC,
    );
    let errno = made.err().map_or(0, |error| error.raw_os_error().unwrap_or(libc::EINVAL));
    let mut stdout = io::stdout();
    let held = stdout
        .write_all(&errno.to_ne_bytes())
        .and_then(|()| stdout.flush())
        .and_then(|()| io::stdin().read(&mut [0]));
    if held.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn create_in_user_namespace(dir: &Path, own: &PodNamespaces, users: UserMapping) -> io::Result<()> {
    let mut command = Command::new("/proc/self/exe");
    let mut holder = command
        .arg0("oci-shim")
        .arg(SUBCOMMAND)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut set_up = || {
        let mut errno = [0; 4];
        holder.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?.read_exact(&mut errno)?;
        if errno != [0; 4] {
            return Err(io::Error::from_raw_os_error(i32::from_ne_bytes(errno)));
        }
        let process = Path::new("/proc").join(holder.id().to_string());
        for (file, ids) in [("uid_map", users.uids), ("gid_map", users.gids)] {
            fs::write(process.join(file), format!("0 {} {}\n", ids.root, ids.length))?;
        }
        let mut all = kinds(own).map(|(kind, _)| kind).chain(["user"]);
        all.try_for_each(|kind| pin(&process.join("ns").join(kind), &dir.join(kind)))
            .map_err(io::Error::other)
    };
    let outcome = set_up();
    holder.wait()?;
    outcome
}

fn enter(dir: &Path, own: &PodNamespaces) -> Result<()> {
    kinds(own).try_for_each(|(kind, _)| {
        let pin = dir.join(kind);
        move_into_link_name_space(File::open(&pin).cannot_at("open", &pin)?.as_fd(), None)
            .cannot_at("enter", &pin)
    })
}

/// Runs `work` on a new thread, which then ends. A thread that has changed its namespaces or uid
/// must not go back to a pool.
fn on_own_thread(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().spawn_scoped(scope, work).cannot("start a thread")?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
