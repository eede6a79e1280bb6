//! Creates, guards and removes the listening socket.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::{Endpoint, Error, ErrorKind, Result};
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
    /// Blocks, and needs a tokio context.
    pub fn bind(endpoint: Endpoint, access: Access) -> Result<Self> {
        let (file, listener) =
            listen(endpoint.path(), access).map_err(|error| cannot_listen(&endpoint, error))?;
        Ok(Self { endpoint, _file: Some(file), listener })
    }

    /// Uses a socket whose file belongs to someone else.
    #[cfg(feature = "systemd")]
    pub fn inherit(endpoint: Endpoint, listener: std::os::unix::net::UnixListener) -> Result<Self> {
        let listener = listener
            .set_nonblocking(true)
            .and_then(|()| UnixListener::from_std(listener))
            .map_err(|error| cannot_listen(&endpoint, error))?;
        Ok(Self { endpoint, _file: None, listener })
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Waits out passing failures. Cancel safe.
    pub async fn accept(&self) -> Result<UnixStream> {
        loop {
            let error = match self.listener.accept().await {
                Ok((stream, _)) => return Ok(stream),
                Err(error) => error,
            };
            match Errno::from_io_error(&error) {
                Some(Errno::CONNABORTED | Errno::INTR) => {}
                Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM) => {
                    tracing::warn!(%error, "cannot accept a connection; trying again");
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
                _ => return Err(cannot_listen(&self.endpoint, error)),
            }
        }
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
