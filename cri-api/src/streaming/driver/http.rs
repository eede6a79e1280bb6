//! The one HTTP/1.1 exchange that comes before the upgrade.

use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::handshake;

const MAX_HEAD_LEN: usize = 256 * 1024;
const MAX_HEADERS: usize = 256;
const MAX_BODY_LEN: usize = 4096;

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

/// A connection that still speaks HTTP.
pub struct Socket {
    pub(super) io: Box<dyn Io>,
    /// What was read beyond the head, which belongs to the next protocol.
    pub(super) unread: Vec<u8>,
}

/// The head of a request or a response.
#[derive(Debug, Default)]
pub struct Head {
    /// A request's method.
    pub method: String,
    /// A request's path and query.
    pub target: String,
    /// A response's status code.
    pub status: u16,
    headers: Vec<(String, String)>,
}

impl Head {
    /// Every value of a header, whether it is repeated or holds a comma list.
    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let lines = self.headers.iter().filter(move |(key, _)| key.eq_ignore_ascii_case(name));
        lines.flat_map(|(_, line)| line.split(',')).map(str::trim).filter(|value| !value.is_empty())
    }

    /// Whether a header has this value, in any case.
    pub fn has(&self, name: &str, value: &str) -> bool {
        self.values(name).any(|found| found.eq_ignore_ascii_case(value))
    }

    /// A fresh `Sec-WebSocket-Key`.
    pub fn websocket_key() -> String {
        handshake::client::generate_key()
    }

    /// The `Sec-WebSocket-Accept` that answers `key`.
    pub fn websocket_accept(key: &str) -> String {
        handshake::derive_accept_key(key.as_bytes())
    }
}

impl Socket {
    /// Wraps a TCP or TLS stream.
    pub fn new(io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Self {
        Self { io: Box::new(io), unread: Vec::new() }
    }

    /// Writes and flushes `text`.
    pub async fn send(&mut self, text: &str) -> io::Result<()> {
        self.io.write_all(text.as_bytes()).await?;
        self.io.flush().await
    }

    /// Reads the head of a request. A malformed or oversized one is `InvalidData`.
    pub async fn read_request(&mut self) -> io::Result<Head> {
        self.read_head(|bytes| {
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut request = httparse::Request::new(&mut headers);
            let httparse::Status::Complete(len) = request.parse(bytes)? else { return Ok(None) };
            let (method, target) = (
                request.method.unwrap_or_default().into(),
                request.path.unwrap_or_default().into(),
            );
            Ok(Some((Head { method, target, status: 0, headers: owned(request.headers) }, len)))
        })
        .await
    }

    /// Reads the head of a response. A malformed or oversized one is `InvalidData`.
    pub async fn read_response(&mut self) -> io::Result<Head> {
        self.read_head(|bytes| {
            let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
            let mut response = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(len) = response.parse(bytes)? else { return Ok(None) };
            Ok(Some((
                Head {
                    status: response.code.unwrap_or_default(),
                    headers: owned(response.headers),
                    ..Head::default()
                },
                len,
            )))
        })
        .await
    }

    /// The start of a refusal's body, for an error message. Empty unless its length is declared.
    pub async fn read_body(mut self, head: &Head) -> String {
        let len = head
            .values("content-length")
            .find_map(|len| len.parse().ok())
            .unwrap_or(0)
            .min(MAX_BODY_LEN);
        while self.unread.len() < len
            && self.io.read_buf(&mut self.unread).await.is_ok_and(|read| read > 0)
        {}
        self.unread.truncate(len);
        String::from_utf8_lossy(&self.unread).trim().to_owned()
    }

    /// Stops writing and waits for the peer to close. Closing over unread input would reset the
    /// connection and lose the reply.
    pub async fn close(mut self) -> io::Result<()> {
        self.io.shutdown().await?;
        tokio::io::copy(&mut self.io, &mut tokio::io::sink()).await.map(drop)
    }

    async fn read_head(&mut self, parse: fn(&[u8]) -> Parsed) -> io::Result<Head> {
        let invalid = |cause: String| io::Error::new(io::ErrorKind::InvalidData, cause);
        loop {
            let seen = self.unread.len();
            self.unread.reserve(4096);
            if self.io.read_buf(&mut self.unread).await? == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "the connection closed inside the HTTP head",
                ));
            }
            // Only a line's end can complete the head, so a long line is not parsed again for each
            // piece.
            if (seen == 0 || self.unread[seen..].contains(&b'\n'))
                && let Some((head, len)) = parse(&self.unread)
                    .map_err(|error| invalid(format!("malformed HTTP: {error}")))?
                && len <= MAX_HEAD_LEN
            {
                self.unread.drain(..len);
                return Ok(head);
            }
            if self.unread.len() > MAX_HEAD_LEN {
                return Err(invalid(format!("the HTTP head is longer than {MAX_HEAD_LEN} bytes")));
            }
        }
    }
}

type Parsed = Result<Option<(Head, usize)>, httparse::Error>;

fn owned(headers: &[httparse::Header<'_>]) -> Vec<(String, String)> {
    headers
        .iter()
        .map(|header| (header.name.to_owned(), String::from_utf8_lossy(header.value).into_owned()))
        .collect()
}

impl fmt::Debug for Socket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Socket").finish_non_exhaustive()
    }
}
