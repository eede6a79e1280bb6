//! The client against servers that misbehave or speak less than the kit's.

use std::io;
use std::time::Duration;

use cri_api::streaming::Status;
use cri_api::streaming::channel::Protocol;
use cri_api::streaming::driver::{self, Connection, Head, Role, Socket, Stream};
use cri_api::v1::{ExecRequest, ExecResponse};
use cri_api::{Context, ErrorKind, ImageService, Result, RuntimeService, async_trait};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::ConnectOptions;
use crate::Client;

const SERVER: Role = Role::Server { idle_timeout: Duration::MAX };
const SWITCH: &str = "HTTP/1.1 101 Switching Protocols\r\n";

struct Redirect(String);

#[async_trait]
impl RuntimeService for Redirect {
    async fn exec(&self, _: &Context, _: ExecRequest) -> Result<ExecResponse> {
        Ok(ExecResponse::new().with_url(&self.0))
    }
}

impl ImageService for Redirect {}

async fn start() -> (Client, TcpListener) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (
        Client::from_service(Redirect(format!(
            "http://{}/exec/token",
            listener.local_addr().unwrap()
        ))),
        listener,
    )
}

async fn accept(listener: &TcpListener) -> (Socket, Head) {
    let mut socket = Socket::new(listener.accept().await.unwrap().0);
    let head = socket.read_request().await.unwrap();
    (socket, head)
}

/// The error and stdout streams of an exec with no others.
async fn accept_spdy(listener: &TcpListener) -> (Connection, Stream, Stream) {
    let (mut socket, _) = accept(listener).await;
    socket
        .send(&format!("{SWITCH}X-Stream-Protocol-Version: v4.channel.k8s.io\r\n\r\n"))
        .await
        .unwrap();
    let mut connection = Connection::spdy(driver::Transport::bare(socket), SERVER);
    let mut next = async || connection.incoming().await.inspect(Stream::accept).unwrap();
    let (error, stdout) = (next().await, next().await);
    (connection, error, stdout)
}

#[tokio::test]
async fn no_status_or_half_of_one_is_an_error() {
    for (status, kind) in
        [("", ErrorKind::Unavailable), (r#"{"status":"Succ"#, ErrorKind::MalformedReply)]
    {
        let (client, listener) = start().await;
        let server = async {
            accept_spdy(&listener).await.1.writer.write_all(status.as_bytes()).await.unwrap()
        };
        let (output, ()) = tokio::join!(client.exec("c", ["true"]).stderr(false).output(), server);
        assert_eq!(output.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn cut_output_fails_unless_a_status_vouches_for_it() {
    for vouched in [false, true] {
        let (client, listener) = start().await;
        let server = async {
            let (mut connection, mut error, mut stdout) = accept_spdy(&listener).await;
            stdout.writer.write_all(b"some").await.unwrap();
            stdout.writer.reset();
            if vouched {
                error.writer.write_all(&Status::Exited(0).to_json()).await.unwrap();
            }
            connection.close().await;
        };
        let (child, ()) =
            tokio::join!(client.exec("c", ["true"]).stderr(false).into_future(), server);
        let (mut child, mut bytes) = (child.unwrap(), Vec::new());
        let stdout = child.stdout.as_mut().unwrap();
        assert_eq!(stdout.read_to_end(&mut bytes).await.is_ok(), vouched);
        assert_eq!(stdout.read_to_end(&mut bytes).await.is_ok(), vouched, "a second read agrees");
        assert_eq!(bytes, b"some");
        assert_eq!(child.wait().await.is_ok(), vouched);
    }
}

#[tokio::test]
async fn a_server_with_only_websocket_v4_is_reached_on_the_second_try() {
    let (client, listener) = start().await;
    let server = async {
        accept(&listener).await.0.send("HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        let (mut socket, head) = accept(&listener).await;
        let key = Head::websocket_accept(head.values("sec-websocket-key").next().unwrap());
        socket.send(&format!("{SWITCH}Sec-WebSocket-Accept: {key}\r\nSec-WebSocket-Protocol: v4.channel.k8s.io\r\n\r\n")).await.unwrap();
        Connection::channels(
            driver::Transport::websocket(socket, SERVER).await,
            SERVER,
            Protocol::V4,
            5,
        )
    };
    let (child, (mut connection, mut channels)) =
        tokio::join!(client.exec("c", ["cat"]).stdin(true).into_future(), server);
    let mut child = child.unwrap();
    assert_eq!(
        child.stdin.as_mut().unwrap().shutdown().await.unwrap_err().kind(),
        io::ErrorKind::Unsupported
    );
    channels[3].writer.write_all(&Status::Exited(3).to_json()).await.unwrap();
    connection.close().await;
    assert_eq!(child.wait().await.unwrap().code(), 3);
}

#[tokio::test]
async fn a_refusal_is_quoted_and_silence_times_out() {
    let (client, listener) = start().await;
    let server = async {
        accept(&listener)
            .await
            .0
            .send("HTTP/1.1 404 Not Found\r\nContent-Length: 4\r\n\r\ngone")
            .await
            .unwrap()
    };
    let (refused, ()) = tokio::join!(client.exec("c", ["true"]).output(), server);
    assert!(refused.unwrap_err().message().ends_with("status 404: \"gone\""));

    let silent = client
        .exec("c", ["true"])
        .options(ConnectOptions::new().timeout(Duration::from_millis(10)))
        .await;
    assert_eq!(silent.unwrap_err().kind(), ErrorKind::TimedOut);
}
