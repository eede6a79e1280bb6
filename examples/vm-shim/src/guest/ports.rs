//! The serial ports, as a listener with one connection at a time.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net;
use std::thread;
use std::time::Duration;

use futures::channel::mpsc::UnboundedSender;
use tokio::io::{AsyncReadExt, BufReader, DuplexStream, copy, split};
use tokio::net::UnixStream;
use vm_shim::greeting::{self, Marker};

/// Ports 1 and 2 of the machine's first virtio device.
const DATA: &str = "/dev/vport0p1";
const DOORBELL: &str = "/dev/vport0p2";
/// The most that the driver takes in one write.
const BUFFER: usize = 32 << 10;
const DEVICE_POLL: Duration = Duration::from_millis(2);
const HOST_POLL: Duration = Duration::from_millis(20);

/// Each time a shim writes to the doorbell, ends the current connection and sends a new one to
/// `connections`.
pub async fn accept(connections: UnboundedSender<DuplexStream>) -> io::Result<()> {
    let mut data = BufReader::new(open(DATA).await?);
    let mut doorbell = open(DOORBELL).await?;
    let mut marker = Marker::default();
    doorbell.read_exact(&mut marker).await?;
    loop {
        let current = marker;
        let serve = async {
            greeting::answer(&mut data, current).await?;
            let (ours, theirs) = tokio::io::duplex(BUFFER);
            connections.unbounded_send(theirs).map_err(io::Error::other)?;
            let (mut from_port, mut to_port) = split(&mut data);
            let (mut from_server, mut to_server) = split(ours);
            // Whichever way the connection ends, the port stays open for the next.
            tokio::select! {
                _ = copy(&mut from_port, &mut to_server) => {}
                _ = copy(&mut from_server, &mut to_port) => {}
            }
            std::future::pending().await
        };
        tokio::select! {
            rung = doorbell.read_exact(&mut marker) => rung?,
            failed = serve => return failed,
        };
    }
}

/// Opens a port as a stream that never ends.
///
/// While no shim is connected, a port reads EOF and polls `POLLHUP`, which tokio treats as
/// permanent. So tokio gets one end of a socket pair, and two threads copy between the port and the
/// other end.
async fn open(device: &str) -> io::Result<UnixStream> {
    // The driver adds its devices a moment after it has loaded.
    while !std::fs::exists(device)? {
        tokio::time::sleep(DEVICE_POLL).await;
    }
    let port = File::options().read(true).write(true).open(device)?;
    let (near, far) = net::UnixStream::pair()?;
    let input = port.try_clone()?;
    let output = far.try_clone()?;
    thread::spawn(move || copy_forever(input, output));
    thread::spawn(move || copy_forever(far, port));
    near.set_nonblocking(true)?;
    UnixStream::from_std(near)
}

fn copy_forever(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER];
    loop {
        match from.read(&mut buffer) {
            Ok(length @ 1..) => to.write_all(&buffer[..length])?,
            _ => thread::sleep(HOST_POLL),
        }
    }
}
