//! Asks a server for an upgrade.

use std::error::Error;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::time::Duration;

use http::header::{
    CONNECTION, CONTENT_LENGTH, HOST, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::menu::{Kind, MAX_HEAD_LEN, MAX_HEADERS, Menu, Upgraded, values};
use crate::Role;

const MAX_REASON_LEN: usize = 4096;
/// How long to wait for the body of an HTTP error. It is short because the status code is usually
/// enough.
const REASON_TIMEOUT: Duration = Duration::from_secs(1);

/// Why [`connect`] failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The connection broke, the server does not speak HTTP, or a name does not fit in a header.
    #[error("the HTTP exchange failed")]
    Http(#[source] Box<dyn Error + Send + Sync>),
    /// The server answered with a status other than 101.
    #[error("the server refused the upgrade with status {}: {reason:?}", status.as_u16())]
    #[non_exhaustive]
    Refused {
        /// The status.
        status: StatusCode,
        /// The first 4 KiB of the body.
        reason: String,
    },
    /// The server's `Sec-WebSocket-Accept` does not answer our key.
    #[error("the server sent a wrong Sec-WebSocket-Accept")]
    WrongAcceptKey,
    /// The server upgraded to a subprotocol that is not on the menu.
    #[error("the server chose none of {}", offered.join(", "))]
    #[non_exhaustive]
    NoCommonProtocol {
        /// What it was offered.
        offered: Vec<&'static str>,
    },
}

fn http_error(error: impl Error + Send + Sync + 'static) -> ConnectError {
    ConnectError::Http(Box::new(error))
}

/// Upgrades `io`, a fresh TCP or TLS connection, offering the subprotocols that `menu` has for
/// `kind`.
///
/// `request` gives the URL and any headers of your own. The method and the upgrade's headers are
/// set here. It waits as long as the server takes, so put a timeout around it.
///
/// # Errors
///
/// See [`ConnectError`].
pub async fn connect<T: Clone>(
    io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Request<()>,
    kind: Kind,
    menu: &Menu<T>,
) -> Result<Upgraded<T>, ConnectError> {
    let key = generate_key();
    let offered = menu.names(kind);
    let request = with_offer(request, kind, &offered, &key).map_err(http_error)?;
    let (mut sender, connection) = http1::Builder::new()
        .title_case_headers(true)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD_LEN)
        .handshake(TokioIo::new(io))
        .await
        .map_err(http_error)?;
    let drive = async {
        // If the connection fails, so does `send_request`, which reports the error.
        let _ = connection.with_upgrades().await;
        pending().await
    };
    let exchange = async {
        let response = sender.send_request(request).await.map_err(http_error)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(refusal(response).await);
        }
        let answer = values(response.headers(), SEC_WEBSOCKET_ACCEPT).next();
        if kind == Kind::WebSocket && answer != Some(derive_accept_key(key.as_bytes()).as_str()) {
            return Err(ConnectError::WrongAcceptKey);
        }
        let chosen = menu.choose(kind, response.headers());
        let choice = chosen.ok_or(ConnectError::NoCommonProtocol { offered })?.1.clone();
        let io = hyper::upgrade::on(response).await.map_err(http_error)?;
        Ok(Upgraded::new(io, Role::Client, kind, choice).await)
    };
    tokio::select! {
        biased;
        outcome = exchange => outcome,
        never = drive => never,
    }
}

fn with_offer(
    request: Request<()>,
    kind: Kind,
    offered: &[&'static str],
    key: &str,
) -> http::Result<Request<String>> {
    let (mut head, ()) = request.into_parts();
    let headers = &mut head.headers;
    // hyper writes the URI into the request line unchanged, so the host is moved to the `Host`
    // header here.
    if let Some(authority) = head.uri.authority() {
        let host = authority.as_str().rsplit('@').next().unwrap_or_default();
        headers.entry(HOST).or_insert(host.parse()?);
        head.uri = head.uri.path_and_query().map_or("/", |path| path.as_str()).parse()?;
    }
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static(kind.token()));
    // Go's SPDY server reads one protocol from each header line, and its WebSocket server reads
    // only the first line. So SPDY repeats the header, and WebSocket joins the names with commas.
    match kind {
        Kind::Spdy => {
            head.method = Method::POST;
            headers.insert(CONTENT_LENGTH, 0.into());
            for name in offered {
                headers.append(kind.protocol_header(), name.parse()?);
            }
        }
        Kind::WebSocket => {
            head.method = Method::GET;
            headers.insert(SEC_WEBSOCKET_VERSION, 13.into());
            headers.insert(SEC_WEBSOCKET_KEY, key.parse()?);
            if !offered.is_empty() {
                headers.insert(kind.protocol_header(), offered.join(", ").parse()?);
            }
        }
    }
    Ok(Request::from_parts(head, String::new()))
}

async fn refusal(response: Response<Incoming>) -> ConnectError {
    let status = response.status();
    let mut body = response.into_body();
    let mut reason = Vec::new();
    let read = async {
        while reason.len() < MAX_REASON_LEN
            && let Some(Ok(frame)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
        {
            reason.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    };
    let _ = timeout(REASON_TIMEOUT, read).await;
    reason.truncate(MAX_REASON_LEN);
    ConnectError::Refused { status, reason: String::from_utf8_lossy(&reason).trim().to_owned() }
}
