//! Requests to one host for one repository, through redirects and logins.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use cri_api::v1::AuthConfig;
use cri_api::{Error, ErrorKind, Result};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Client, Method, Response, StatusCode, Url, redirect};

use super::auth::{self, Authorization};
use super::hosts::{Host, Role};
use super::response::{MAX_REDIRECTS, bad_redirect, check_status, redirection};
use super::retry::Failure;
use crate::credentials::{Credentials, is_same_server};
use crate::reference::ImageRef;
use crate::util::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A pull has no overall deadline, so one that is stuck ends when nothing has arrived for this
/// long.
const READ_TIMEOUT: Duration = Duration::from_secs(120);

/// Lasts for one pull, so that no credential or token is ever used for another.
pub struct HostClient {
    pub host: Host,
    client: Client,
    repository: Url,
    scope: String,
    credentials: Credentials,
    /// By origin: each server is shown only the answer to its own challenge.
    authorizations: Mutex<HashMap<String, Authorization>>,
    has_answered: AtomicBool,
    is_failing: AtomicBool,
}

impl HostClient {
    pub fn new(
        host: Host,
        tls: rustls::ClientConfig,
        name: &ImageRef,
        auth: &AuthConfig,
    ) -> Result<Self> {
        let mut repository = host.root.clone();
        let root = host.root.path().trim_end_matches('/');
        repository.set_path(&format!("{root}/{}", name.repository()));
        if !is_same_server(host.root.as_str(), name.registry()) {
            repository.set_query(Some(&format!("ns={}", name.registry())));
        }
        Ok(Self {
            client: http_client(&host, tls)?,
            repository,
            scope: format!("repository:{}:pull", name.repository()),
            credentials: credentials_for(&host, name, auth)?,
            authorizations: Mutex::default(),
            has_answered: AtomicBool::new(false),
            is_failing: AtomicBool::new(false),
            host,
        })
    }

    /// Whether the rest of the pull should try the other hosts first.
    pub fn is_failing(&self) -> bool {
        self.is_failing.load(Ordering::Relaxed)
    }

    pub fn mark_failing(&self) {
        self.is_failing.store(true, Ordering::Relaxed);
    }

    /// Answers one challenge from each server, which also renews a token that expires mid-pull.
    pub async fn request(
        &self,
        method: Method,
        path: &str,
        headers: HeaderMap,
    ) -> Result<Response, Failure> {
        let mut asked = self.repository.clone();
        asked.set_path(&format!("{}/{path}", self.repository.path()));
        let mut url = asked.clone();
        let mut redirects = 0;
        let mut challengers = HashSet::new();
        loop {
            let response = self.send(method.clone(), &url, headers.clone()).await?;
            if let Some(next) = redirection(&response) {
                redirects += 1;
                if redirects > MAX_REDIRECTS {
                    return Err(bad_redirect(&asked, "too often"));
                }
                url = next;
                continue;
            }
            // The credentials go only to the host's own origin, never to a server that it redirects
            // to.
            let is_ours = url.origin() == self.repository.origin();
            let credentials = if is_ours { &self.credentials } else { &Credentials::Anonymous };
            let own_headers = if is_ours { self.host.headers.clone() } else { HeaderMap::new() };
            if response.status() == StatusCode::UNAUTHORIZED
                && challengers.insert(origin(&url))
                && let Some(answer) =
                    auth::answer(&self.client, &response, credentials, &self.scope, own_headers)
                        .await?
            {
                lock(&self.authorizations).insert(origin(&url), answer);
                continue;
            }
            return check_status(response, &asked).await;
        }
    }

    async fn send(
        &self,
        method: Method,
        url: &Url,
        mut headers: HeaderMap,
    ) -> Result<Response, Failure> {
        if url.origin() == self.repository.origin() {
            headers.extend(self.host.headers.clone());
        }
        let mut request = self.client.request(method, url.clone());
        if let Some(authorization) = lock(&self.authorizations).get(&origin(url)) {
            headers.remove(AUTHORIZATION);
            request = authorization.add_to(request);
        }
        let response = request.headers(headers).send().await.map_err(|error| {
            // A refused connection is retried only if the host has answered before in this pull,
            // since it may then be restarting.
            let is_absent = error.is_connect() && !self.has_answered.load(Ordering::Relaxed);
            self.mark_failing();
            let mut failure = Failure::of_transport(error);
            failure.retry_after.take_if(|_| is_absent);
            failure
        })?;
        self.has_answered.store(true, Ordering::Relaxed);
        Ok(response)
    }
}

fn origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn credentials_for(host: &Host, name: &ImageRef, auth: &AuthConfig) -> Result<Credentials> {
    match host.role {
        Role::Registry if is_same_server(&auth.server_address, name.registry()) => {
            Credentials::for_server(auth, name.registry())
        }
        // The kubelet leaves `server_address` empty, which means the image's registry. A mirror
        // does not get those credentials.
        Role::Mirror if auth.server_address.is_empty() => Ok(Credentials::Anonymous),
        _ => Credentials::for_server(auth, host.root.as_str()),
    }
}

fn http_client(host: &Host, tls: rustls::ClientConfig) -> Result<Client> {
    let name = host.root.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local =
        name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let builder = Client::builder()
        .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(host.dial_timeout.filter(|it| !it.is_zero()).unwrap_or(CONNECT_TIMEOUT))
        .read_timeout(READ_TIMEOUT)
        .redirect(redirect::Policy::none())
        .tls_backend_preconfigured(tls)
        // This also applies to redirects and the token service, so a TLS host never falls back to
        // plain HTTP.
        .https_only(host.root.scheme() == "https");
    let builder = if is_local { builder.no_proxy() } else { builder };
    builder
        .build()
        .map_err(|error| Error::caused_by(ErrorKind::Internal, "cannot set up HTTP", error))
}
