//! Registries on the node itself, which seldom have a certificate.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConnection, InvalidMessage};

use super::tls::TlsFiles;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Whether `registry` is a `HOST:PORT` on the loopback interface that does not speak TLS. Docker
/// and containerd use plain HTTP for such a registry unasked, and names such as
/// `localhost:5000/app` rely on that. Blocks.
pub fn lacks_tls(registry: &str) -> bool {
    let connect = |address| TcpStream::connect_timeout(address, PROBE_TIMEOUT).ok();
    addresses(registry).iter().find_map(connect).and_then(answers_without_tls).unwrap_or(false)
}

/// Empty for any other host, and for the port of HTTPS.
fn addresses(registry: &str) -> Vec<SocketAddr> {
    let mut all = match registry.strip_prefix("localhost:").map(str::parse::<u16>) {
        Some(Ok(port)) => [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()]
            .map(|ip| SocketAddr::new(ip, port))
            .into(),
        _ => Vec::from_iter(registry.parse::<SocketAddr>()),
    };
    all.retain(|address| address.ip().is_loopback() && address.port() != 443);
    all
}

/// Begins a TLS handshake. A plain HTTP server answers with text where a TLS record should be.
fn answers_without_tls(mut socket: TcpStream) -> Option<bool> {
    socket.set_read_timeout(Some(PROBE_TIMEOUT)).ok()?;
    let config = TlsFiles::default().client_config(&Vec::new(), &Vec::new()).ok()?;
    let name = ServerName::from(socket.peer_addr().ok()?.ip());
    let mut handshake = ClientConnection::new(Arc::new(config), name).ok()?;
    let error = handshake.complete_io(&mut socket).err()?;
    let cause = error.get_ref()?.downcast_ref::<rustls::Error>()?;
    Some(matches!(cause, rustls::Error::InvalidMessage(InvalidMessage::InvalidContentType)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_node_itself_counts() {
        for registry in ["localhost:5000", "127.0.0.2:80", "[::1]:5000"] {
            assert!(!addresses(registry).is_empty(), "{registry}");
        }
        for registry in ["localhost", "localhost:443", "localhost.example:80", "192.0.2.1:5000"] {
            assert!(addresses(registry).is_empty(), "{registry}");
        }
    }
}
