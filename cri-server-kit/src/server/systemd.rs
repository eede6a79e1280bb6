//! Socket activation and readiness, as in `sd_listen_fds(3)` and `sd_notify(3)`.

use std::ffi::OsStr;
use std::io;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use crate::util::lock;

/// The sockets that systemd passed in. They are global because `LISTEN_FDS` can be consumed only
/// once, and a process may run several servers.
static INHERITED: LazyLock<Mutex<Vec<UnixListener>>> = LazyLock::new(|| {
    let mut passed = listenfd::ListenFd::from_env();
    let unix_listeners = (0..passed.len()).filter_map(|i| passed.take_unix_listener(i).ok()?);
    Mutex::new(unix_listeners.collect())
});

/// Takes the inherited socket that is bound to `path`, under that name or another.
pub(super) fn take_listener(path: &Path) -> Option<UnixListener> {
    let mut inherited = lock(&INHERITED);
    let wanted = path.canonicalize().ok()?;
    let bound_path = |l: &UnixListener| l.local_addr().ok()?.as_pathname()?.canonicalize().ok();
    let index = inherited.iter().position(|l| bound_path(l).as_ref() == Some(&wanted))?;
    Some(inherited.swap_remove(index))
}

pub(super) fn notify(state: &str) {
    let Some(manager) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let send = || {
        let socket = UnixDatagram::unbound()?;
        socket.set_nonblocking(true)?;
        socket.send_to_addr(state.as_bytes(), &address(&manager)?)
    };
    if let Err(error) = send() {
        tracing::warn!(%error, state, "cannot notify systemd");
    }
}

fn address(name: &OsStr) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if let Some(name) = name.as_encoded_bytes().strip_prefix(b"@") {
        use std::os::linux::net::SocketAddrExt;
        return SocketAddr::from_abstract_name(name);
    }
    SocketAddr::from_pathname(name)
}
