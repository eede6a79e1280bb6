//! Serves clients that send the socket's path as `:authority`.
//!
//! h2 resets such a call before any service sees it, and a library cannot hand its users a patched
//! h2. A CRI server has no use for the authority, so this module overwrites it on its way to h2.
//! [`hpack`] explains why that keeps header compression intact.

mod hpack;
#[cfg(test)]
mod tests;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const PREFACE_LEN: usize = 24;
const FRAME_HEAD_LEN: usize = 9;
/// The protocol's default, which this server does not raise.
const MAX_FRAME_LEN: usize = 16 << 10;
/// The most of one header block that is buffered. It is far above `MAX_HEADER_LIST_SIZE`, so h2
/// refuses any larger block anyway.
const MAX_HELD: usize = 128 << 10;

const HEADERS: u8 = 0x1;
const CONTINUATION: u8 = 0x9;

const END_STREAM: u8 = 0x1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// A client's connection with every `:authority` masked. Writes pass untouched.
pub(super) struct MaskedAuthority<T> {
    io: T,
    filter: Filter,
    filtered: BytesMut,
}

impl<T> MaskedAuthority<T> {
    pub fn new(io: T) -> Self {
        Self { io, filter: Filter::new(), filtered: BytesMut::new() }
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for MaskedAuthority<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let start = buf.filled().len();
        while this.filtered.is_empty() {
            ready!(Pin::new(&mut this.io).poll_read(cx, buf))?;
            if buf.filled().len() == start {
                return Poll::Ready(Ok(()));
            }
            this.filter.push(&buf.filled()[start..], &mut this.filtered);
            buf.set_filled(start);
        }
        let len = this.filtered.len().min(buf.remaining());
        buf.put_slice(&this.filtered[..len]);
        this.filtered.advance(len);
        Poll::Ready(Ok(()))
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for MaskedAuthority<T> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

/// Holds back each header block until it is whole, and lets all other frames flow.
///
/// At the first breach of the protocol it hands over what it holds and stops filtering, so that h2
/// gives its usual answer.
struct Filter {
    /// How many of the next bytes are passed through without being parsed.
    passing: u64,
    /// The frames of the header block being collected, as they arrived.
    held: Vec<u8>,
    /// Where the last, incomplete frame starts in `held`.
    frame_start: usize,
    /// The block's content so far.
    block: Vec<u8>,
    masker: hpack::Masker,
}

impl Filter {
    fn new() -> Self {
        Self {
            passing: PREFACE_LEN as u64,
            held: Vec::new(),
            frame_start: 0,
            block: Vec::new(),
            masker: hpack::Masker::default(),
        }
    }

    fn push(&mut self, mut input: &[u8], output: &mut BytesMut) {
        while !input.is_empty() {
            if self.passing > 0 {
                let len = usize::try_from(self.passing).unwrap_or(usize::MAX).min(input.len());
                output.put_slice(&input[..len]);
                input.advance(len);
                self.passing -= len as u64;
                continue;
            }
            let frame = &self.held[self.frame_start..];
            let whole = FRAME_HEAD_LEN + FrameHead::parse(frame).map_or(0, |head| head.len);
            let len = (whole - frame.len()).min(input.len());
            self.held.extend_from_slice(&input[..len]);
            input.advance(len);
            if self.examine(output).is_none() {
                self.release(output);
                self.passing = u64::MAX;
            }
        }
    }

    /// Acts on the last frame as far as it has arrived. `None` means a breach of the protocol.
    fn examine(&mut self, output: &mut BytesMut) -> Option<()> {
        let frame = &self.held[self.frame_start..];
        let Some(head) = FrameHead::parse(frame) else { return Some(()) };
        let first = FrameHead::parse(&self.held)?;
        if first.kind != HEADERS {
            self.release(output);
            self.passing = head.len as u64;
            return Some(());
        }
        let in_sequence =
            self.frame_start == 0 || (head.kind, head.stream) == (CONTINUATION, first.stream);
        if !in_sequence || head.len > MAX_FRAME_LEN || self.held.len() > MAX_HELD {
            return None;
        }
        let payload = &frame[FRAME_HEAD_LEN..];
        if payload.len() < head.len {
            return Some(());
        }
        self.block.extend_from_slice(head.fragment(payload)?);
        self.frame_start = self.held.len();
        if head.flags & END_HEADERS != 0 {
            if let Some(masked) = self.masker.mask(&self.block).ok()? {
                self.held.clear();
                write_block(first, &masked, output);
            }
            self.release(output);
        }
        Some(())
    }

    fn release(&mut self, output: &mut BytesMut) {
        output.put_slice(&self.held);
        self.held.clear();
        self.block.clear();
        self.frame_start = 0;
    }
}

#[derive(Clone, Copy)]
struct FrameHead {
    len: usize,
    kind: u8,
    flags: u8,
    stream: u32,
}

impl FrameHead {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let [l0, l1, l2, kind, flags, stream @ ..] = *bytes.first_chunk::<FRAME_HEAD_LEN>()?;
        let len = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        Some(Self { len, kind, flags, stream: u32::from_be_bytes(stream) })
    }

    fn write(self, output: &mut impl BufMut) {
        output.put_uint(self.len as u64, 3);
        output.put_slice(&[self.kind, self.flags]);
        output.put_u32(self.stream);
    }

    /// The part of `payload` that belongs to the header block.
    fn fragment(self, mut payload: &[u8]) -> Option<&[u8]> {
        if self.kind == HEADERS && self.flags & PADDED != 0 {
            let (&padding, rest) = payload.split_first()?;
            payload = &rest[..rest.len().checked_sub(padding.into())?];
        }
        if self.kind == HEADERS && self.flags & PRIORITY != 0 {
            payload = payload.get(5..)?;
        }
        Some(payload)
    }
}

/// Frames `block` afresh, without padding or priority, neither of which h2 uses.
fn write_block(first: FrameHead, block: &[u8], output: &mut BytesMut) {
    let mut kind = HEADERS;
    let mut flags = first.flags & END_STREAM;
    let mut fragments = block.chunks(MAX_FRAME_LEN).peekable();
    while let Some(fragment) = fragments.next() {
        if fragments.peek().is_none() {
            flags |= END_HEADERS;
        }
        FrameHead { len: fragment.len(), kind, flags, stream: first.stream }.write(output);
        output.put_slice(fragment);
        (kind, flags) = (CONTINUATION, 0);
    }
}
