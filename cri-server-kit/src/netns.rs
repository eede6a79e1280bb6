//! Making a pod's network namespace, and reaching into it for port-forward and traffic stats.
//!
//! A namespace is named by a file, such as `/proc/PID/ns/net` or a bind mount of one. Entering it
//! needs Linux and `CAP_SYS_ADMIN`, and happens on a short-lived thread: never on the executor's.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use cri_api::v1::{NetworkInterfaceUsage, NetworkUsage, UInt64Value};
use cri_api::{Error, ErrorKind, Result};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::{Child, Command};

/// Makes a network namespace, and keeps it alive with a mount at the new file `netns`. Its loopback
/// interface is down. Call [`remove`] in the end, also after an error.
///
/// # Errors
///
/// `Internal` if the file exists, or the namespace cannot be made.
#[cfg(target_os = "linux")]
pub async fn create(netns: &Path) -> Result<()> {
    let path = netns.to_owned();
    on_own_thread(netns, move || {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        std::fs::File::create_new(&path)?;
        #[allow(deprecated, reason = "it is unsound only with `FILES`")]
        rustix::thread::unshare(rustix::thread::UnshareFlags::NEWNET)?;
        Ok(rustix::mount::mount_bind("/proc/thread-self/ns/net", &path)?)
    })
    .await
}

/// Undoes [`create`], however far that came. The namespace and its interfaces go once no process
/// is left in it.
///
/// # Errors
///
/// `Internal` if the file cannot be removed.
#[cfg(target_os = "linux")]
pub async fn remove(netns: &Path) -> Result<()> {
    use rustix::io::Errno;
    use rustix::mount::{UnmountFlags, unmount};

    let path = netns.to_owned();
    on_own_thread(netns, move || match unmount(&path, UnmountFlags::DETACH) {
        Ok(()) | Err(Errno::INVAL) => match std::fs::remove_file(&path) {
            // If `ip netns` has since bind-mounted the directory over itself, a copy of our mount
            // is hidden below it and keeps the file busy. No retry would help.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                tracing::warn!(path = %path.display(), %error, "cannot remove a network namespace");
                Ok(())
            }
            removed => removed,
        },
        Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    })
    .await
}

/// Starts `command` in `netns`.
///
/// # Errors
///
/// `Internal` if the namespace cannot be entered, or the program cannot be started.
pub async fn spawn(netns: &Path, mut command: Command) -> Result<Child> {
    let runtime = tokio::runtime::Handle::current();
    let program = command.as_std().get_program().to_owned();
    let spawn = move || {
        let _runtime = runtime.enter();
        Ok(command.spawn())
    };
    inside(netns, spawn).await?.map_err(|error| {
        Error::caused_by(ErrorKind::Internal, format!("cannot run {program:?}"), error)
    })
}

/// Connects to `port` on the loopback interface of `netns`, or of the node if that is `None`.
/// IPv4 is tried first, then IPv6. Cancel safe.
///
/// # Errors
///
/// `Unavailable` if nothing listens on the port, `Internal` if the namespace cannot be entered.
pub async fn connect(netns: Option<&Path>, port: u16) -> Result<TcpStream> {
    // The sockets are created inside the namespace, and stay in it when they are used from this
    // thread.
    let open = || Ok((TcpSocket::new_v4(), TcpSocket::new_v6()));
    let (v4, v6) = match netns {
        Some(netns) => inside(netns, open).await?,
        None => open()?,
    };
    let dial = async |socket: io::Result<TcpSocket>, address: IpAddr| {
        socket?.connect((address, port).into()).await
    };
    let stream = match dial(v4, Ipv4Addr::LOCALHOST.into()).await {
        Ok(stream) => stream,
        Err(error) => dial(v6, Ipv6Addr::LOCALHOST.into()).await.map_err(|_| {
            Error::caused_by(
                ErrorKind::Unavailable,
                format!("cannot connect to port {port} of the pod"),
                error,
            )
        })?,
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Reads the traffic counters of `netns`: `eth0` is the default interface, and `interfaces` holds
/// the others except loopback. Cancel safe.
///
/// # Errors
///
/// `Internal` if the namespace cannot be entered.
pub async fn usage(netns: &Path) -> Result<NetworkUsage> {
    let table = inside(netns, || std::fs::read_to_string("/proc/thread-self/net/dev")).await?;
    Ok(parse_usage(&table))
}

fn parse_usage(table: &str) -> NetworkUsage {
    let mut usage = NetworkUsage::new().with_timestamp(cri_api::time::now_nanos());
    for (name, counters) in table.lines().filter_map(|line| line.rsplit_once(':')) {
        let counters: Vec<_> = counters.split_whitespace().collect();
        let column =
            |index: usize| Some(UInt64Value::new().with_value(counters.get(index)?.parse().ok()?));
        let mut interface = NetworkInterfaceUsage::new().with_name(name.trim());
        (interface.rx_bytes, interface.rx_errors) = (column(0), column(2));
        (interface.tx_bytes, interface.tx_errors) = (column(8), column(10));
        match name.trim() {
            "lo" => {}
            "eth0" => usage.default_interface = Some(interface),
            _ => usage.interfaces.push(interface),
        }
    }
    usage
}

async fn inside<T: Send + 'static>(
    netns: &Path,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let path = netns.to_owned();
    on_own_thread(netns, move || enter(&path).and_then(|()| work())).await
}

async fn on_own_thread<T: Send + 'static>(
    netns: &Path,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().name("netns".into()).spawn(move || {
        let _ = sender.send(work());
    })?;
    receiver.await.map_err(io::Error::other).flatten().map_err(|error| {
        Error::caused_by(
            ErrorKind::Internal,
            format!("cannot use network namespace {}", netns.display()),
            error,
        )
    })
}

#[cfg(target_os = "linux")]
fn enter(netns: &Path) -> io::Result<()> {
    use std::os::fd::AsFd;

    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

    Ok(move_into_link_name_space(
        std::fs::File::open(netns)?.as_fd(),
        Some(LinkNameSpaceType::Network),
    )?)
}

#[cfg(not(target_os = "linux"))]
fn enter(_netns: &Path) -> io::Result<()> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "network namespaces need Linux"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_read_by_column() {
        let usage = parse_usage(
            "Inter-|   Receive    |  Transmit\n face |bytes packets errs|bytes\n\
             \x20   lo: 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9 9\n\
             \x20 eth0:1500 10 2 0 0 0 0 0 700 5 3 0 0 0 0 0\n\
             \x20 net1: 40 1\n",
        );
        let eth0 = usage.default_interface();
        let values =
            [eth0.rx_bytes(), eth0.rx_errors(), eth0.tx_bytes(), eth0.tx_errors()].map(|v| v.value);
        assert_eq!(values, [1500, 2, 700, 3]);
        let [net1] = &usage.interfaces[..] else { panic!("{usage:?}") };
        assert_eq!(
            (net1.name.as_str(), net1.rx_bytes().value, &net1.tx_bytes),
            ("net1", 40, &None)
        );
    }

    #[tokio::test]
    async fn a_bad_namespace_never_falls_back_to_the_node() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        assert_eq!(connect(None, address.port()).await.unwrap().peer_addr().unwrap(), address);
        let plain_file = tempfile::NamedTempFile::new().unwrap();
        let error = connect(Some(plain_file.path()), address.port()).await.unwrap_err();
        assert!(error.message().contains("cannot use network namespace"), "{error}");
    }
}
