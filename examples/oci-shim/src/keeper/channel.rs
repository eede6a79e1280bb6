//! JSON messages and file descriptors on a Unix socket.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;

/// Above the largest exec command that a CRI request can carry.
const MAX_MESSAGE: usize = 32 << 20;
/// Room for the five descriptors of a container that the guardian holds.
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(5));

/// Each message is a big-endian `u32` length and then that many bytes of JSON. Descriptors travel
/// with the first bytes.
pub struct Channel(pub UnixStream);

impl Channel {
    pub async fn send(&mut self, message: &impl Serialize, fds: &[OwnedFd]) -> io::Result<()> {
        let text = serde_json::to_vec(message)?;
        let frame = [&(text.len() as u32).to_be_bytes()[..], &text].concat();
        let fds: Vec<_> = fds.iter().map(AsFd::as_fd).collect();
        let send = || send_with_fds(self.0.as_fd(), &frame, &fds);
        let sent = self.0.async_io(Interest::WRITABLE, send).await?;
        self.0.write_all(&frame[sent..]).await
    }

    /// Sends the keeper's answer. A failure is ignored: a shim that has died meanwhile asks again
    /// after its restart.
    pub async fn reply<T: Serialize>(&mut self, outcome: cri_api::Result<T>, fds: &[OwnedFd]) {
        let _ = self.send(&outcome.map_err(|error| error.message().to_owned()), fds).await;
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<(T, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let (received, fds) = receive_fds(&self.0, &mut length).await?;
        self.0.read_exact(&mut length[received..]).await?;
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_MESSAGE {
            return Err(io::Error::other(format!("a message of {length} bytes is too long")));
        }
        let mut text = vec![0; length];
        self.0.read_exact(&mut text).await?;
        Ok((serde_json::from_slice(&text)?, fds))
    }

    /// Waits until the peer closes the connection. The peer must have nothing more to send.
    pub async fn closed(&mut self) {
        let _ = self.0.read_u8().await;
    }

    pub fn is_closed(&self) -> bool {
        rustix::net::recv(&self.0, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT).err()
            != Some(rustix::io::Errno::AGAIN)
    }
}

pub async fn receive_fds(
    socket: &UnixStream,
    buffer: &mut [u8],
) -> io::Result<(usize, Vec<OwnedFd>)> {
    socket
        .async_io(Interest::READABLE, || receive_with_fds(socket, buffer, RecvFlags::empty()))
        .await
}

pub fn send_with_fds(
    socket: BorrowedFd<'_>,
    bytes: &[u8],
    fds: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    let bytes = [IoSlice::new(bytes)];
    Ok(retry_on_intr(|| sendmsg(socket, &bytes, &mut control, SendFlags::NOSIGNAL))?)
}

pub fn receive_with_fds(
    socket: impl AsFd,
    buffer: &mut [u8],
    flags: RecvFlags,
) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let message = recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, flags)?;
    let mut fds = Vec::new();
    for part in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = part {
            fds.extend(rights);
        }
    }
    Ok((message.bytes, fds))
}

/// A path that opens what `fd` refers to.
pub fn path_of(fd: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd()).into()
}

/// An open directory, through which sockets in it get a short `/proc/PID/fd/N/NAME` address. A Unix
/// socket's path is limited to 108 bytes.
pub struct SocketDir(File);

impl SocketDir {
    pub fn open(dir: &Path) -> io::Result<Self> {
        File::open(dir).map(Self)
    }

    /// Valid in other processes too, while `self` lives.
    pub fn address(&self, name: &str) -> PathBuf {
        format!("/proc/{}/fd/{}/{name}", std::process::id(), self.0.as_raw_fd()).into()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    #[tokio::test]
    async fn descriptors_stay_with_their_message() {
        let (near, far) = UnixStream::pair().unwrap();
        let mut near = Channel(near);
        let mut far = Channel(far);
        let (mut reader, writer) = io::pipe().unwrap();
        let long = "x".repeat(1 << 20);
        let send = async {
            near.send(&long, &[]).await.unwrap();
            near.send(&7, &[writer.into()]).await.unwrap();
        };
        let receive =
            async { (far.receive::<String>().await.unwrap(), far.receive::<u8>().await.unwrap()) };
        let ((), (first, mut second)) = tokio::join!(send, receive);
        assert!(first.0 == long && first.1.is_empty());
        File::from(second.1.remove(0)).write_all(&[second.0]).unwrap();
        let mut byte = [0];
        reader.read_exact(&mut byte).unwrap();
        assert_eq!(byte, [7]);
        assert!(!far.is_closed());
        near.0.shutdown().await.unwrap();
        assert!(far.is_closed());
    }
}
