//! The client against servers that misbehave or speak less than the kit's.

use std::io;
use std::time::Duration;

use cri_api::v1::{ExecRequest, ExecResponse};
use cri_api::{Context, ErrorKind, ImageService, Result, RuntimeService, async_trait};
use cri_streaming::Status;
use cri_streaming::channel::Protocol;
use cri_streaming::upgrade::{self, Menu, Refusal};
use cri_streaming::{Connection, Stream, Transport};
use http::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use super::ConnectOptions;
use crate::Client;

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

/// Upgrades the next connection to v4, over whichever transport it asks for.
async fn accept(listener: &TcpListener) -> Transport {
    let v4 = [(Protocol::V4.name(), ())];
    let menu = Menu::new().spdy(v4).websocket(v4);
    let tcp = listener.accept().await.unwrap().0;
    upgrade::accept(tcp, |request| menu.negotiate(request)).await.unwrap().transport
}

async fn refuse(listener: &TcpListener, status: StatusCode, reason: &str) {
    let tcp = listener.accept().await.unwrap().0;
    upgrade::accept::<()>(tcp, |_| Err(Refusal::new(status, reason))).await.unwrap_err();
}

/// The error and stdout streams of an exec with no others.
async fn accept_spdy(listener: &TcpListener) -> (Connection, Stream, Stream) {
    let mut connection = Connection::spdy(accept(listener).await);
    let mut next = async || connection.incoming().await.inspect(Stream::accept).unwrap();
    let error = next().await;
    let stdout = next().await;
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
        let mut child = child.unwrap();
        let mut bytes = Vec::new();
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
        refuse(&listener, StatusCode::BAD_REQUEST, "").await;
        Connection::channels(accept(&listener).await, Protocol::V4, 5).unwrap()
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
    let server = refuse(&listener, StatusCode::NOT_FOUND, "gone");
    let (refused, ()) = tokio::join!(client.exec("c", ["true"]).output(), server);
    assert!(refused.unwrap_err().message().ends_with("status 404: \"gone\""));

    let silent = client
        .exec("c", ["true"])
        .options(ConnectOptions::new().timeout(Duration::from_millis(10)))
        .await;
    assert_eq!(silent.unwrap_err().kind(), ErrorKind::TimedOut);
}
