//! Grants a client an upgrade, or says why not.

use std::convert::Infallible;
use std::future::ready;
use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use http::header::{
    CONNECTION, CONTENT_TYPE, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION,
    UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use super::menu::{Kind, MAX_HEAD_LEN, MAX_HEADERS, Menu, Upgraded, values};
use crate::Role;
use crate::lock::lock;

/// How long a refused client has to read the reply and close.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// Kubernetes' `HeaderAcceptedProtocolVersions`.
const ACCEPTED_VERSIONS: &str = "x-accepted-stream-protocol-versions";

/// An HTTP error reply to a request for an upgrade.
#[derive(Debug, Clone, thiserror::Error)]
#[error("refused with status {}: {reason}", status.as_u16())]
pub struct Refusal {
    status: StatusCode,
    headers: Vec<(HeaderName, HeaderValue)>,
    reason: String,
}

impl Refusal {
    /// A reply with `reason` as its body.
    pub fn new(status: StatusCode, reason: impl Into<String>) -> Self {
        Self { status, headers: Vec::new(), reason: reason.into() }
    }

    /// Adds a header.
    #[must_use]
    pub fn with_header(mut self, name: HeaderName, value: HeaderValue) -> Self {
        self.headers.push((name, value));
        self
    }

    /// The reply to send. It closes the connection.
    pub fn response(&self) -> Response<String> {
        let mut response = Response::new(format!("{}\n", self.reason));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.extend(self.headers.iter().cloned());
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        response
    }
}

fn bad_request(reason: &str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, reason)
}

/// An upgrade that can be granted. Nothing is sent yet.
#[derive(Debug)]
#[must_use]
pub struct Agreement<T> {
    kind: Kind,
    choice: T,
    headers: HeaderMap,
    on_upgrade: OnUpgrade,
}

impl<T> Agreement<T> {
    /// What the client asked for.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The [`Menu`]'s value for the chosen subprotocol.
    pub fn choice(&self) -> &T {
        &self.choice
    }

    /// Replaces the choice, so as to carry more about the request past the upgrade.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Agreement<U> {
        let Self { kind, choice, headers, on_upgrade } = self;
        Agreement { kind, choice: change(choice), headers, on_upgrade }
    }

    /// The 101 reply to send.
    pub fn response(&self) -> Response<String> {
        let mut response = Response::default();
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        *response.headers_mut() = self.headers.clone();
        response
    }

    /// Waits until hyper has sent the [`response`](Self::response), and takes over the connection.
    ///
    /// # Errors
    ///
    /// If the connection broke first, or is not served with hyper's `with_upgrades`.
    pub async fn upgraded(self) -> io::Result<Upgraded<T>> {
        let io = self.on_upgrade.await.map_err(io::Error::other)?;
        Ok(Upgraded::new(io, Role::Server, self.kind, self.choice).await)
    }
}

impl<T: Clone> Menu<T> {
    /// Decides on a request that hyper has read. It looks at neither the method nor the path.
    ///
    /// # Errors
    ///
    /// 400 if the request asks for no upgrade that we know, and 403 if it offers no subprotocol on
    /// the menu.
    pub fn negotiate<B>(&self, request: &mut Request<B>) -> Result<Agreement<T>, Refusal> {
        let on_upgrade = request.extensions_mut().remove::<OnUpgrade>();
        let asked = request.headers();
        let kind = [Kind::WebSocket, Kind::Spdy]
            .into_iter()
            .find(|kind| has(asked, CONNECTION, "upgrade") && has(asked, UPGRADE, kind.token()));
        let (kind, on_upgrade) = kind
            .zip(on_upgrade)
            .ok_or_else(|| bad_request("this URL needs an upgrade to SPDY/3.1 or WebSocket"))?;

        let mut headers = HeaderMap::new();
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static(kind.token()));
        if kind == Kind::WebSocket {
            headers.insert(SEC_WEBSOCKET_ACCEPT, websocket_accept(asked)?);
        }
        let (name, choice) = self.choose(kind, asked).ok_or_else(|| self.mismatch(kind, asked))?;
        if let Some(name) = name.and_then(|name| name.parse().ok()) {
            headers.insert(kind.protocol_header(), name);
        }
        Ok(Agreement { kind, choice: choice.clone(), headers, on_upgrade })
    }

    fn mismatch(&self, kind: Kind, asked: &HeaderMap) -> Refusal {
        let header = kind.protocol_header();
        if values(asked, header.clone()).next().is_none() {
            return bad_request(&format!("the {header} header is missing"));
        }
        let names = self.names(kind);
        let reason = format!("no common protocol; this server speaks {}", names.join(", "));
        let mut refusal = Refusal::new(StatusCode::FORBIDDEN, reason);
        for name in names.iter().filter_map(|name| name.parse().ok()) {
            refusal = refusal.with_header(HeaderName::from_static(ACCEPTED_VERSIONS), name);
        }
        refusal
    }
}

fn has(headers: &HeaderMap, name: HeaderName, value: &str) -> bool {
    values(headers, name).any(|found| found.eq_ignore_ascii_case(value))
}

fn websocket_accept(asked: &HeaderMap) -> Result<HeaderValue, Refusal> {
    if !has(asked, SEC_WEBSOCKET_VERSION, "13") {
        let refusal = bad_request("only WebSocket version 13 is served");
        return Err(refusal.with_header(SEC_WEBSOCKET_VERSION, 13.into()));
    }
    let key = values(asked, SEC_WEBSOCKET_KEY).next();
    key.and_then(|key| derive_accept_key(key.as_bytes()).parse().ok())
        .ok_or_else(|| bad_request("the Sec-WebSocket-Key header is missing"))
}

/// Reads one request from `io`, a fresh TCP or TLS connection, and answers as `decide` says.
///
/// `decide` checks the path and any credentials, and calls [`Menu::negotiate`]. This waits as long
/// as the client takes to send its request, so put a timeout around it.
///
/// # Errors
///
/// If the connection breaks or the request is malformed. After a refusal, the error holds the
/// [`Refusal`].
pub async fn accept<T>(
    io: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    decide: impl FnOnce(&mut Request<()>) -> Result<Agreement<T>, Refusal>,
) -> io::Result<Upgraded<T>> {
    let state = Mutex::new((Some(decide), None));
    let service = service_fn(|request: Request<Incoming>| {
        let (decide, decision) = &mut *lock(&state);
        // Either answer ends HTTP on the connection, so there is no second request.
        let decided = match decide.take() {
            Some(decide) => decide(&mut request.map(drop)),
            None => Err(bad_request("a connection carries one request")),
        };
        let response = decided.as_ref().map_or_else(Refusal::response, Agreement::response);
        *decision = Some(decided);
        ready(Ok::<_, Infallible>(response))
    });
    let mut connection = http1::Builder::new()
        .title_case_headers(true)
        .half_close(true)
        .header_read_timeout(None)
        .max_headers(MAX_HEADERS)
        .max_buf_size(MAX_HEAD_LEN)
        .serve_connection(TokioIo::new(io), service)
        .with_upgrades();
    let served = (&mut connection).await;
    if let Some(not_upgraded) = connection.into_parts().map(|parts| parts.io.into_inner()) {
        let _ = timeout(REFUSAL_TIMEOUT, wait_for_close(not_upgraded)).await;
    }
    served.map_err(io::Error::other)?;
    let (_, decision) = state.into_inner().unwrap_or_else(PoisonError::into_inner);
    let decision = decision.ok_or_else(|| {
        io::Error::new(io::ErrorKind::UnexpectedEof, "the client left without a request")
    })?;
    decision.map_err(io::Error::other)?.upgraded().await
}

/// Discards input until the client closes. Closing a socket with unread input sends a TCP reset,
/// which could make the client lose our reply.
async fn wait_for_close(mut io: impl AsyncRead + AsyncWrite + Unpin) {
    let _ = io.shutdown().await;
    let _ = tokio::io::copy(&mut io, &mut tokio::io::sink()).await;
}
