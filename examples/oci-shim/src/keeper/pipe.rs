//! Async reads and writes on a pipe or a terminal's master side.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use rustix::io::Errno;
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};

pub const CHUNK: usize = 64 * 1024;

pub struct Pipe(AsyncFd<OwnedFd>);

impl Pipe {
    pub fn new(fd: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&fd, true)?;
        crate::sys::watch(fd).map(Self)
    }

    /// Calls `read` whenever the pipe is readable, until it gives anything but `WouldBlock`.
    pub async fn read_with<T>(
        &self,
        read: impl Fn(BorrowedFd<'_>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.0.async_io(Interest::READABLE, |fd| read(fd.as_fd())).await
    }

    /// How many bytes wait to be read.
    pub fn backlog(&self) -> usize {
        rustix::io::ioctl_fionread(&self.0).unwrap_or(0) as usize
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let read = ready!(self.0.poll_read_ready(cx))?.try_io(|fd| {
                match rustix::io::read(fd, buffer.initialize_unfilled()) {
                    // A terminal's master side reads `EIO` once the other side has closed.
                    Err(Errno::IO) => Ok(0),
                    read => Ok(read?),
                }
            });
            if let Ok(read) = read {
                return Poll::Ready(read.map(|count| buffer.advance(count)));
            }
        }
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut ready = ready!(self.0.poll_write_ready(cx))?;
            // A terminal that has hung up with a full buffer polls as writable, but every write
            // gives `EAGAIN`. Without this check the loop would spin.
            if ready.ready().is_write_closed() {
                return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
            }
            if let Ok(written) = ready.try_io(|fd| Ok(rustix::io::write(fd, bytes)?)) {
                return Poll::Ready(written);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

pub fn read_chunk(source: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK);
    rustix::io::read(source, rustix::buffer::spare_capacity(&mut chunk))?;
    Ok(chunk)
}

pub fn resize(terminal: impl AsFd, columns: u16, rows: u16) -> io::Result<()> {
    Ok(tcsetwinsize(
        terminal,
        Winsize { ws_col: columns, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 },
    )?)
}
