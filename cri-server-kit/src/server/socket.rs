//! Creates, guards and removes the listening socket.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::rpc::Service;
use cri_api::{Endpoint, Error, ErrorKind, Result};
use futures::stream::{self, BoxStream, StreamExt};
use rustix::io::Errno;
use tokio::net::{UnixListener, UnixSocket, UnixStream};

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
    // Declared first so that the file goes while the socket still answers: no other server can
    // take it for stale and put its own in place between our check and our removal.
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
        let opened = tokio::task::spawn_blocking(open).await.unwrap_or_else(|e| Err(e.into()));
        let (file, listener) = opened.map_err(|error| cannot_listen(&endpoint, error))?;
        Ok(Self { endpoint, _file: file, listener })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The socket's connections, each with `only`. Passing failures are waited out.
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
                            wait_out(error).await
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

/// Pauses if the system failed, since accepting would then fail again at once. If only one client
/// failed, the others are not kept waiting.
pub(super) async fn wait_out(error: io::Error) {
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
    let folder = path.parent().unwrap_or(&path);
    fs::DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    let _turn = FolderLock::acquire(folder);
    remove_if_stale(&path)?;

    // Connections are refused until `listen`, so none can slip in before the mode is set. Linux
    // also gives the file the descriptor's mode; other systems refuse this call.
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

/// Makes servers that start together take turns, as one that has bound but does not listen yet
/// looks stale to the other.
struct FolderLock(File);

impl FolderLock {
    /// Gives up after a second: unrelated programs lock shared folders too, some for ever.
    fn acquire(folder: &Path) -> Option<Self> {
        let folder = File::open(folder).ok()?;
        for _ in 0..200 {
            match folder.try_lock() {
                Ok(()) => return Some(Self(folder)),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                Err(TryLockError::Error(_)) => break,
            }
        }
        None
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Closing is not enough while a child that has just forked shares the descriptor.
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
