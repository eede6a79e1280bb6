//! The GET of a probe or a hook: the kubelet's headers, and its rules for redirects.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderName, HeaderValue};
use http_body_util::{BodyExt, Empty};
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::api::core::v1::HTTPGetAction;
use tokio::io::{AsyncWriteExt, BufReader};

use super::connection::{self, SchemeMismatch, Stream};
use super::http1::{self, Framing};
use super::url::Url;
use crate::spec::{list, non_empty};

/// Servers and service meshes tell probes from other requests by this.
pub(super) const PROBE_AGENT: &str = "kube-probe/1.34";
const HOOK_AGENT: &str = "kube-lifecycle/1.34";
/// The kubelet's `maxRespBodyLength`.
pub(super) const MAX_BODY_BYTES: u64 = 10 << 10;
/// Go's `maxBodySlurpSize`: how much it reads of a redirect's body.
const MAX_REDIRECT_BODY_BYTES: u64 = 2 << 10;
/// The kubelet's `RedirectChecker` stops here.
const MAX_REQUESTS: usize = 10;

/// The kubelet has an HTTP client for each, and they differ in what they send.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Probe,
    Hook,
}

#[derive(Clone)]
pub(super) struct Request {
    purpose: Purpose,
    url: Url,
    /// The `Host` header, if the spec gives one.
    host: Option<String>,
    headers: Vec<(String, String)>,
}

pub(super) struct Reply {
    pub status: u16,
    location: String,
    body: Body,
}

enum Body {
    Http1(BufReader<Box<dyn Stream>>, Framing),
    Http2(Incoming),
}

impl Request {
    /// The kubelet's `NewRequestForHTTPGetAction`.
    pub(super) fn new(purpose: Purpose, action: &HTTPGetAction, address: &str, port: u16) -> Self {
        let scheme = non_empty(&action.scheme).unwrap_or("http");
        let host = non_empty(&action.host).unwrap_or(address);
        let url = Url::new(scheme, host, port, non_empty(&action.path).unwrap_or("/"));
        let headers = list(&action.http_headers).iter();
        let headers = headers.map(|it| (canonical(&it.name), it.value.trim_matches(' ').into()));
        let mut request = Self { purpose, url, host: None, headers: headers.collect() };

        request.host = request.remove("Host").filter(|host| !host.is_empty());
        for name in ["Content-Length", "Transfer-Encoding", "Trailer"] {
            request.remove(name);
        }
        // An empty value in the spec means that the header is not sent.
        let agent = if purpose == Purpose::Probe { PROBE_AGENT } else { HOOK_AGENT };
        let agent = request.remove("User-Agent").unwrap_or(agent.into());
        match request.header("Accept") {
            None => request.add("Accept", "*/*"),
            Some("") => _ = request.remove("Accept"),
            Some(_) => {}
        }
        if !agent.is_empty() {
            request.add("User-Agent", &agent);
        }
        request
    }

    /// The headers in the order that Go sends them: `User-Agent`, the rest by name, and then those
    /// that its transport adds.
    fn wire_headers(&self) -> Vec<(&str, &str)> {
        let mut headers =
            Vec::from_iter(self.headers.iter().map(|(name, value)| (&**name, &**value)));
        headers.sort_by_key(|(name, _)| (*name != "User-Agent", *name));
        let lacks = |name| self.header(name).is_none_or(str::is_empty);
        let closes = self.header("Connection").is_some_and(|it| it.eq_ignore_ascii_case("close"));
        match self.purpose {
            Purpose::Probe if !closes => headers.push(("Connection", "close")),
            Purpose::Hook if lacks("Accept-Encoding") && lacks("Range") => {
                headers.push(("Accept-Encoding", "gzip"));
            }
            _ => {}
        }
        headers
    }

    /// Sends the request and follows the redirects that stay on its host. The last body is unread.
    pub(super) async fn send(&self) -> Result<Reply> {
        let mut request = self.clone();
        for _ in 0..MAX_REQUESTS {
            let reply = request.exchange().await?;
            if !matches!(reply.status, 301 | 302 | 303 | 307 | 308) || reply.location.is_empty() {
                return Ok(reply);
            }
            let next = request.url.join(&reply.location);
            let (url, is_absolute) = next.context("a redirect has a malformed Location")?;
            if url.host() != self.url.host() {
                return Ok(reply);
            }
            reply.discard(MAX_REDIRECT_BODY_BYTES).await;
            request.host.take_if(|_| is_absolute);
            request.headers.clone_from(&self.headers);
            let is_downgrade = request.url.is_tls() && !url.is_tls();
            if self.header("Referer").is_none() && !is_downgrade {
                request.add("Referer", &request.url.to_string());
            }
            request.url = url;
        }
        anyhow::bail!("stopped after {MAX_REQUESTS} redirects")
    }

    /// Sends a hook's request, and waits for the body, whose end tells that the hook has done its
    /// work. Any status will do. Returns whether it had to fall back from HTTPS to HTTP.
    pub(super) async fn deliver(mut self) -> Result<bool> {
        let (reply, fell_back) = match self.send().await {
            Err(error) if error.is::<SchemeMismatch>() => {
                self.url.scheme = "http".into();
                self.remove("Authorization");
                (self.send().await.map_err(|_| error)?, true)
            }
            sent => (sent?, false),
        };
        reply.discard(MAX_BODY_BYTES).await;
        Ok(fell_back)
    }

    async fn exchange(&self) -> Result<Reply> {
        let host = self.host.as_ref().unwrap_or(&self.url.authority);
        HeaderValue::try_from(host).context("header \"Host\"")?;
        for (name, value) in &self.headers {
            let is_valid =
                HeaderName::try_from(name).is_ok() && HeaderValue::try_from(value).is_ok();
            ensure!(is_valid, "header {name:?} is malformed");
        }
        let port = self.url.port()?;
        let (mut stream, is_http2) = match self.url.scheme.as_str() {
            "https" => {
                connection::tls(self.url.host(), port, self.purpose == Purpose::Probe).await?
            }
            "http" => (Box::new(connection::tcp(self.url.host(), port).await?) as _, false),
            _ => anyhow::bail!("a redirect leads to neither HTTP nor HTTPS"),
        };
        if is_http2 {
            return self.exchange_http2(stream, host).await;
        }
        let mut text = format!("GET {} HTTP/1.1\r\nHost: {host}\r\n", self.url.target());
        text.extend(self.wire_headers().iter().map(|(name, value)| format!("{name}: {value}\r\n")));
        text += "\r\n";
        // A server may answer and close without reading. Any other fault shows in the read.
        _ = stream.write_all(text.as_bytes()).await;
        _ = stream.flush().await;
        let mut reader = BufReader::new(stream);
        let http1::Head { status, location, framing } = http1::read_head(&mut reader).await?;
        Ok(Reply { status, location, body: Body::Http1(reader, framing) })
    }

    async fn exchange_http2(&self, stream: Box<dyn Stream>, host: &str) -> Result<Reply> {
        let mut request = http::Request::get(format!("https://{host}{}", self.url.target()));
        for (name, value) in
            self.wire_headers().into_iter().filter(|(name, _)| *name != "Connection")
        {
            request = request.header(name, value);
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let handshake = builder.max_header_list_size(1 << 20).handshake(TokioIo::new(stream));
        let (mut sender, connection) = handshake.await?;
        // It ends when the sender and the reply are dropped.
        tokio::spawn(connection);
        let reply = sender.send_request(request.body(Empty::<Bytes>::new())?).await?;
        let location = reply.headers().get(LOCATION).map_or(&[][..], HeaderValue::as_bytes);
        let location = String::from_utf8_lossy(location).into();
        Ok(Reply {
            status: reply.status().as_u16(),
            location,
            body: Body::Http2(reply.into_body()),
        })
    }

    fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    }

    fn add(&mut self, name: &str, value: &str) {
        self.headers.push((name.into(), value.into()));
    }

    /// Removes every header of this name, and returns the value of the first.
    fn remove(&mut self, unwanted: &str) -> Option<String> {
        let first = self.header(unwanted).map(Into::into);
        self.headers.retain(|(name, _)| name != unwanted);
        first
    }
}

impl Reply {
    /// Reads the body until it ends, or `limit` bytes of it have come.
    pub(super) async fn skip_body(self, mut limit: u64) -> Result<()> {
        match self.body {
            Body::Http1(mut reader, framing) => http1::skip_body(&mut reader, framing, limit).await,
            Body::Http2(mut body) => {
                while limit > 0
                    && let Some(frame) = body.frame().await
                {
                    limit = limit.saturating_sub(frame?.data_ref().map_or(0, Bytes::len) as u64);
                }
                Ok(())
            }
        }
    }

    /// Reads and drops the body, unless it is declared to be longer than `limit`. Errors are
    /// ignored.
    async fn discard(self, limit: u64) {
        let declared = match &self.body {
            Body::Http1(_, Framing::Length(length)) => *length,
            Body::Http1(..) => 0,
            Body::Http2(body) => body.size_hint().lower(),
        };
        if declared <= limit {
            _ = self.skip_body(limit).await;
        }
    }
}

/// Go's `CanonicalMIMEHeaderKey`. Small servers compare names byte for byte.
fn canonical(name: &str) -> String {
    let capitalised = name.split_inclusive('-').flat_map(|word| {
        let mut letters = word.chars().map(|c| c.to_ascii_lowercase());
        letters.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(letters)
    });
    capitalised.collect()
}
