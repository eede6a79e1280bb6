//! A client that says exactly what a test tells it to.

use std::time::Duration;

use cri_streaming::spdy::Headers;
use cri_streaming::{Connection, Role, Stream, Transport};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol;

pub const SPDY: &str = "Connection: Upgrade\r\nUpgrade: SPDY/3.1\r\n";
pub const WEBSOCKET: &str = "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

pub async fn connect(url: &str) -> (TcpStream, String) {
    let (authority, path) = url.strip_prefix("http://").unwrap().split_once('/').unwrap();
    let tcp = TcpStream::connect(authority).await.unwrap();
    tcp.set_nodelay(true).unwrap();
    (tcp, format!("/{path}"))
}

/// Sends a request and returns the head of the reply.
pub async fn request(url: &str, headers: &str) -> (TcpStream, String) {
    let (mut tcp, path) = connect(url).await;
    tcp.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n{headers}\r\n").as_bytes())
        .await
        .unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(tcp.read_u8().await.unwrap().into());
    }
    (tcp, head)
}

pub async fn spdy_socket(url: &str, protocol: &str) -> TcpStream {
    let (tcp, head) =
        request(url, &format!("{SPDY}X-Stream-Protocol-Version: {protocol}\r\n")).await;
    assert!(head.starts_with("HTTP/1.1 101"), "{head}");
    tcp
}

pub fn spdy(tcp: TcpStream) -> Connection {
    Connection::spdy(Transport::bare(tcp, Role::Client))
}

pub async fn open(
    connection: &Connection,
    kind: &str,
    more: &[(&str, &str)],
) -> std::io::Result<Stream> {
    let headers =
        more.iter().fold(Headers::new().with("streamtype", kind), |headers, (name, value)| {
            headers.with(name, *value)
        });
    let stream = connection.open(headers)?;
    stream.accepted().await.map(|()| stream)
}

pub async fn websocket(url: &str, offer: &str) -> (WebSocketStream<TcpStream>, String) {
    let offer = if offer.is_empty() {
        String::new()
    } else {
        format!("Sec-WebSocket-Protocol: {offer}\r\n")
    };
    let (tcp, head) = request(url, &format!("{WEBSOCKET}{offer}")).await;
    assert!(head.contains("Sec-Websocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n"), "{head}");
    (WebSocketStream::from_raw_socket(tcp, protocol::Role::Client, None).await, head)
}

pub async fn text(mut reader: impl AsyncRead + Unpin) -> String {
    let mut text = String::new();
    reader.read_to_string(&mut text).await.unwrap();
    text
}

/// Shorter than any timeout that the server has by default.
pub async fn assert_closes(mut tcp: impl AsyncRead + Unpin) {
    let _reset_or_end =
        tokio::time::timeout(Duration::from_secs(20), tcp.read_to_end(&mut Vec::new()))
            .await
            .expect("the server closes");
}
