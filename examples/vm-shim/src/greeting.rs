//! Starting a connection on a serial port.
//!
//! A serial port has no connections. When a shim is killed, half a message may be left in each
//! direction, and the guest may never notice that it left. So the next shim sends a random marker
//! on a second port, the doorbell. Each side then writes that marker on the data port, and discards
//! all that it reads up to the other's.

use std::io;

use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::VERSION;

/// The socket of the data port, in the sandbox's directory.
pub const DATA_SOCKET: &str = "data.sock";
/// The socket of the doorbell, in the sandbox's directory.
pub const DOORBELL_SOCKET: &str = "doorbell.sock";

/// What the host sends on the doorbell.
pub type Marker = [u8; 16];

/// The host's side of the greeting. It waits for as long as the guest takes to boot.
///
/// # Errors
///
/// If a port closes, or the guest has another [`VERSION`].
pub async fn ring(
    doorbell: &mut (impl AsyncWrite + Unpin),
    data: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut marker = Marker::default();
    getrandom::fill(&mut marker).map_err(|error| io::Error::other(error.to_string()))?;
    doorbell.write_all(&marker).await?;
    skip_past(data, marker).await?;
    match data.read_u8().await? {
        VERSION => data.write_all(&marker).await,
        other => Err(io::Error::other(format!(
            "the guest speaks version {other} and this shim {VERSION}; make the image again"
        ))),
    }
}

/// The guest's side, once it has read `marker` from the doorbell.
///
/// # Errors
///
/// If the port closes.
pub async fn answer(
    data: &mut (impl AsyncBufRead + AsyncWrite + Unpin),
    marker: Marker,
) -> io::Result<()> {
    data.write_all(&[&marker[..], &[VERSION]].concat()).await?;
    skip_past(data, marker).await
}

async fn skip_past(data: &mut (impl AsyncBufRead + Unpin), marker: Marker) -> io::Result<()> {
    let mut last_bytes = 0;
    while last_bytes != u128::from_be_bytes(marker) {
        last_bytes = last_bytes << 8 | u128::from(data.read_u8().await?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::io::{BufReader, duplex};

    use super::*;

    #[tokio::test]
    async fn what_an_earlier_connection_left_is_discarded() {
        let (mut bell, mut rung) = duplex(64);
        let (host, guest) = duplex(256);
        let [mut host, mut guest] = [host, guest].map(BufReader::new);
        host.write_all(b"half a request").await.unwrap();
        guest.write_all(b"half a reply").await.unwrap();
        let host = async {
            ring(&mut bell, &mut host).await.unwrap();
            host.write_u8(1).await.unwrap();
            host.read_u8().await.unwrap()
        };
        let guest = async {
            answer(&mut guest, rung.read_u128().await.unwrap().to_be_bytes()).await.unwrap();
            guest.write_u8(2).await.unwrap();
            guest.read_u8().await.unwrap()
        };
        assert_eq!(tokio::join!(host, guest), (2, 1));
    }

    #[tokio::test]
    async fn a_guest_of_another_version_is_refused() {
        let (mut bell, mut rung) = duplex(64);
        let (host, mut guest) = duplex(64);
        let mut host = BufReader::new(host);
        let guest = async {
            guest.write_u128(rung.read_u128().await.unwrap()).await.unwrap();
            guest.write_u8(2).await.unwrap();
        };
        let (refusal, ()) = tokio::join!(ring(&mut bell, &mut host), guest);
        assert!(refusal.unwrap_err().to_string().contains("version 2"));
    }
}
