//! The streaming server, with our client and with raw bytes.

mod exec;
mod forward;
mod handshake;
mod protocols;
mod runtime;
#[cfg(feature = "fake")]
mod shim;
mod wire;

use std::time::Duration;

use cri_client::streaming::{ConnectOptions, Transport};

fn transports() -> [ConnectOptions; 2] {
    [Transport::Spdy, Transport::WebSocket]
        .map(|transport| ConnectOptions::new().transport(transport))
}

/// Bytes in which a loss, a repeat or a swap shows.
fn pattern(len: usize) -> Vec<u8> {
    let mut block = [0; 4099];
    fastrand::Rng::with_seed(7).fill(&mut block);
    let mut bytes = block.repeat(len / block.len() + 1);
    bytes.truncate(len);
    bytes
}

async fn eventually(what: &str, check: impl Fn() -> bool) {
    let wait = async {
        while !check() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.expect(what);
}
