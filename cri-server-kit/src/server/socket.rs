//! Creates, guards and removes the listening socket.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::rpc::Service;
use cri_api::{Endpoint, Error, ErrorKind, Result};
use futures::stream::{self, BoxStream, StreamExt};
use rustix::io::Errno;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

use crate::util::unblock_io;

const BACKLOG: u32 = 1024;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Who may connect.
#[derive(Clone, Copy, Debug)]
pub(super) struct Access {
    pub mode: u32,
    pub group: Option<u32>,
}

pub(super) struct Socket {
    endpoint: Endpoint,
    // Declared before `listener`, so that on drop the file is removed while the socket still
    // accepts. Otherwise another server could find it stale and bind its own, which we might then
    // remove.
    _file: Option<SocketFile>,
    listener: UnixListener,
}

impl Socket {
    /// With `_systemd`, prefers an inherited socket, whose file belongs to someone else.
    pub async fn open(endpoint: Endpoint, access: Access, _systemd: bool) -> Result<Self> {
        let path = endpoint.path().to_owned();
        let open = move || {
            #[cfg(feature = "systemd")]
            if _systemd && let Some(listener) = super::systemd::take_listener(&path) {
                listener.set_nonblocking(true)?;
                return Ok((None, UnixListener::from_std(listener)?));
            }
            listen(&path, access).map(|(file, listener)| (Some(file), listener))
        };
        let opened = unblock_io(open).await;
        let (file, listener) = opened.map_err(|error| cannot_listen(&endpoint, error))?;
        Ok(Self { endpoint, _file: file, listener })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The socket's connections, each paired with `only`. Transient accept errors are retried.
    pub fn incoming(
        self,
        only: Option<Service>,
    ) -> BoxStream<'static, Result<(UnixStream, Option<Service>)>> {
        let accept = move |socket: Self| async move {
            let accepted = loop {
                match socket.listener.accept().await {
                    Ok((stream, _)) => break Ok((stream, only)),
                    Err(error) => match Errno::from_io_error(&error) {
                        Some(Errno::CONNABORTED | Errno::INTR) => {}
                        Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                            back_off(error).await
                        }
                        _ => break Err(cannot_listen(&socket.endpoint, error)),
                    },
                }
            };
            Some((accepted, socket))
        };
        stream::unfold(self, accept).boxed()
    }
}

/// Waits after a failed accept. A system error, such as having no descriptors left, would recur at
/// once, so it sleeps. After an error of one client's it only yields, so as not to delay the
/// others.
pub(super) async fn back_off(error: io::Error) {
    tracing::warn!(%error, "cannot accept a connection; trying again");
    match Errno::from_io_error(&error) {
        None | Some(Errno::CONNABORTED | Errno::CONNRESET | Errno::PIPE) => {
            tokio::task::yield_now().await
        }
        Some(_) => tokio::time::sleep(ACCEPT_RETRY_DELAY).await,
    }
}

fn cannot_listen(endpoint: &Endpoint, error: io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::AddrInUse => ErrorKind::AlreadyExists,
        io::ErrorKind::PermissionDenied => ErrorKind::PermissionDenied,
        io::ErrorKind::InvalidInput => ErrorKind::InvalidArgument,
        _ => ErrorKind::Internal,
    };
    Error::caused_by(kind, format!("cannot listen on {}", endpoint.path().display()), error)
}

fn listen(path: &Path, access: Access) -> io::Result<(SocketFile, UnixListener)> {
    let path = std::path::absolute(path)?;
    let dir = path.parent().unwrap_or(&path);
    fs::DirBuilder::new().recursive(true).mode(0o755).create(dir)?;
    let _guard = DirLock::acquire(dir);
    remove_if_stale(&path)?;

    // A socket refuses connections until `listen`, so no client gets in before the mode is set. On
    // Linux `bind` also creates the file with the mode that `fchmod` sets here. Other systems
    // refuse that call, so its error is ignored.
    let socket = UnixSocket::new_stream()?;
    let _ = rustix::fs::fchmod(&socket, rustix::fs::Mode::RUSR | rustix::fs::Mode::WUSR);
    socket.bind(&path)?;
    let file = SocketFile { identity: identity(&path)?, path };
    if access.group.is_some() {
        std::os::unix::fs::lchown(&file.path, None, access.group)?;
    }
    fs::set_permissions(&file.path, Permissions::from_mode(access.mode))?;
    Ok((file, socket.listen(BACKLOG)?))
}

fn remove_if_stale(path: &Path) -> io::Result<()> {
    let taken = |reason: &str| Err(io::Error::new(io::ErrorKind::AddrInUse, reason));
    match fs::symlink_metadata(path) {
        Ok(existing) if existing.file_type().is_socket() => {}
        Ok(_) => return taken("the path exists and is not a socket"),
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error),
    }
    // A blocking connect would hang on a live server whose backlog is full.
    let probe = tokio::runtime::Handle::current().block_on(UnixStream::connect(path));
    match probe.map_err(|error| (error.kind(), error)) {
        Ok(_) | Err((io::ErrorKind::WouldBlock, _)) => taken("another server is listening there"),
        Err((io::ErrorKind::ConnectionRefused, _)) => fs::remove_file(path),
        Err((io::ErrorKind::NotFound, _)) => Ok(()),
        Err((_, error)) => Err(error),
    }
}

/// A lock on the socket's directory, for servers that start at the same time. Without it, a socket
/// that is bound but not yet listening would look stale to the other server.
struct DirLock(File);

impl DirLock {
    /// Gives up after a second, since an unrelated program may hold a lock on a shared directory
    /// for ever.
    fn acquire(dir: &Path) -> Option<Self> {
        let dir = File::open(dir).ok()?;
        cri_fs::try_lock_for(&dir, Duration::from_secs(1)).ok()?;
        Some(Self(dir))
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing the file would not release the lock while a child that has just forked still
        // shares the descriptor.
        let _ = self.0.unlock();
    }
}

/// Removes the socket's file when dropped, unless another has taken its place.
struct SocketFile {
    path: PathBuf,
    identity: (u64, u64),
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|current| current == self.identity)
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(%error, path = %self.path.display(), "cannot remove the socket");
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}
