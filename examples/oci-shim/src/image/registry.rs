//! The pulling side of the OCI distribution protocol.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use cri_api::v1::AuthConfig;
use cri_api::{Error, ErrorKind, Result};
use cri_server_kit::image_ref::ImageRef;
use http_auth::ChallengeRef;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Certificate, Client, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::Deserialize;

use super::credentials::Credentials;
use super::digest::Digest;
use super::{blocking, lock, manifest};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A pull has no deadline, so it is silence that ends a stuck one.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(120);
/// For manifests, configs and tokens, which are read into memory.
const MAX_DOCUMENT_SIZE: u64 = 8 << 20;
const MAX_ERROR_SIZE: u64 = 16 << 10;
const MAX_REDIRECTS: usize = 10;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct RegistryOptions {
    /// Pull every image from this registry, whichever one its name gives
    #[arg(long = "registry-mirror", value_name = "URL")]
    pub mirror: Option<String>,
    /// Also trust the certificate authorities in this PEM file (repeatable)
    #[arg(long = "registry-ca", value_name = "FILE")]
    pub ca_files: Vec<PathBuf>,
    /// Reach this registry over plain HTTP (repeatable)
    #[arg(long = "insecure-registry", value_name = "HOST[:PORT]")]
    pub insecure: Vec<String>,
}

/// Knows where and how to reach the registry of any image.
pub struct Registries {
    mirror: Option<Url>,
    authorities: Vec<Certificate>,
    insecure: Vec<String>,
}

impl Registries {
    pub fn new(options: RegistryOptions) -> Result<Self> {
        install_crypto_provider();
        let mut authorities = Vec::new();
        for path in &options.ca_files {
            let bad = |why: String| Error::invalid_argument(format!("{}: {why}", path.display()));
            let pem = std::fs::read(path).map_err(|error| bad(error.to_string()))?;
            let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            authorities.extend(found.ok_or_else(|| bad("it holds no PEM certificate".into()))?);
        }
        let mirror = options.mirror.as_deref().map(parse_mirror).transpose()?;
        Ok(Self { mirror, authorities, insecure: options.insecure })
    }

    /// Each pull has a client of its own, so an idle shim holds no certificates or connections.
    pub async fn connect(&self, name: &ImageRef, auth: &AuthConfig) -> Result<Registry> {
        let repository = self.repository_url(name)?;
        let credentials = Credentials::for_server(auth, &repository)?;
        let (server, authorities) = (repository.clone(), self.authorities.clone());
        Ok(Registry {
            client: blocking(move || client_for(&server, authorities)).await?,
            repository,
            scope: format!("repository:{}:pull", name.repository()),
            credentials,
            authorization: std::sync::Mutex::default(),
        })
    }

    pub fn repository_url(&self, name: &ImageRef) -> Result<Url> {
        let (registry, repository) = (name.registry(), name.repository());
        let url = if let Some(mirror) = &self.mirror {
            let root = mirror.as_str().trim_end_matches('/').trim_end_matches("/v2");
            format!("{root}/v2/{repository}?ns={registry}")
        } else if self.insecure.iter().any(|host| host == registry) {
            format!("http://{registry}/v2/{repository}")
        } else if registry == "docker.io" {
            format!("https://registry-1.docker.io/v2/{repository}")
        } else {
            format!("https://{registry}/v2/{repository}")
        };
        url.parse().map_err(|error| Error::invalid_argument(format!("cannot pull {name}: {error}")))
    }
}

/// Does nothing if the process has a provider already.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is far lighter to build")]
pub fn install_crypto_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn parse_mirror(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && (url.password(), url.query(), url.fragment()) == (None, None, None)
    };
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| {
        Error::invalid_argument(
            "the registry mirror must be an http:// or https:// URL without credentials or a query",
        )
    })
}

fn client_for(server: &Url, authorities: Vec<Certificate>) -> Result<Client> {
    let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_local =
        host == "localhost" || host.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback());
    let builder = || {
        let builder = Client::builder()
            .user_agent(concat!("oci-shim/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(SILENCE_TIMEOUT)
            .redirect(redirect::Policy::none())
            // Also binds redirects and the token service, so nothing falls back to plain text.
            .https_only(server.scheme() == "https");
        if is_local { builder.no_proxy() } else { builder }
    };
    // The first fails on a node with no system certificates, which may well use only a mirror.
    let client = builder().tls_certs_merge(authorities.clone()).build();
    client
        .or_else(|_| builder().tls_certs_only(authorities).build())
        .map_err(|error| Error::caused_by(ErrorKind::Internal, "cannot set up TLS", error))
}

/// One repository, for the length of one pull.
pub struct Registry {
    client: Client,
    repository: Url,
    scope: String,
    credentials: Credentials,
    authorization: std::sync::Mutex<Option<Authorization>>,
}

#[derive(Clone)]
enum Authorization {
    Basic(String, String),
    Bearer(String),
}

impl Registry {
    pub async fn manifest_by_tag(&self, tag: &str) -> Result<Vec<u8>> {
        let response = self.get("manifests", tag, manifest::MEDIA_TYPES).await?;
        Download::new(response, MAX_DOCUMENT_SIZE).into_vec().await
    }

    pub async fn manifest_by_digest(&self, digest: &Digest) -> Result<Vec<u8>> {
        let json = self.manifest_by_tag(&digest.to_string()).await?;
        digest.verify(&json).map(|()| json)
    }

    pub async fn small_blob(&self, digest: &Digest) -> Result<Vec<u8>> {
        let content = self.blob(digest, MAX_DOCUMENT_SIZE).await?.into_vec().await?;
        digest.verify(&content).map(|()| content)
    }

    /// The caller verifies the content.
    pub async fn blob(&self, digest: &Digest, max_size: u64) -> Result<Download> {
        Ok(Download::new(self.get("blobs", &digest.to_string(), "*/*").await?, max_size))
    }

    /// Answers one challenge on each request, which also renews a token that expires mid-pull.
    async fn get(&self, kind: &str, reference: &str, accept: &str) -> Result<Response> {
        let mut url = self.repository.clone();
        url.set_path(&format!("{}/{kind}/{reference}", self.repository.path()));
        let request = || {
            let request = self.client.get(url.clone()).header(ACCEPT, accept);
            match &*lock(&self.authorization) {
                Some(Authorization::Basic(user, password)) => {
                    request.basic_auth(user, Some(password))
                }
                Some(Authorization::Bearer(token)) => request.bearer_auth(token),
                None => request,
            }
        };
        let mut response = send(request()).await?;
        // A server that the registry redirected to has no claim to the credentials.
        if response.status() == StatusCode::UNAUTHORIZED
            && response.url().origin() == url.origin()
            && let Some(authorization) = self.answer_challenge(&response).await?
        {
            *lock(&self.authorization) = Some(authorization);
            response = send(request()).await?;
        }
        check_status(response, &url).await
    }

    async fn answer_challenge(&self, response: &Response) -> Result<Option<Authorization>> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE);
        let challenges: Vec<_> = headers
            .iter()
            .filter_map(|header| http_auth::parse_challenges(header.to_str().ok()?).ok())
            .flatten()
            .collect();
        let offered = |scheme| challenges.iter().find(|c| c.scheme.eq_ignore_ascii_case(scheme));
        Ok(match (&self.credentials, offered("bearer"), offered("basic")) {
            (Credentials::AccessToken(token), ..) => Some(Authorization::Bearer(token.clone())),
            (_, Some(bearer), _) => Some(Authorization::Bearer(self.fetch_token(bearer).await?)),
            (Credentials::Password { user, password }, None, Some(_)) => {
                Some(Authorization::Basic(user.clone(), password.clone()))
            }
            _ => None,
        })
    }

    async fn fetch_token(&self, challenge: &ChallengeRef<'_>) -> Result<String> {
        let parameter = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let unusable = |why: &str| Error::new(ErrorKind::Unauthenticated, why.to_owned());
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let realm = realm.ok_or_else(|| unusable("the registry names no token service"))?;
        if self.repository.scheme() == "https" && realm.scheme() != "https" {
            return Err(unusable("the registry's token service does not use TLS"));
        }
        let mut fields = vec![("scope", parameter("scope").unwrap_or_else(|| self.scope.clone()))];
        fields.extend(parameter("service").map(|service| ("service", service)));

        let get = || self.client.get(realm.clone()).query(&fields);
        let request = match &self.credentials {
            Credentials::Password { user, password } => get().basic_auth(user, Some(password)),
            Credentials::RefreshToken(token) => {
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs(&fields)
                    .append_pair("grant_type", "refresh_token")
                    .append_pair("client_id", "oci-shim")
                    .append_pair("refresh_token", token)
                    .finish();
                let post = self.client.post(realm.clone());
                post.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
            }
            Credentials::Anonymous | Credentials::AccessToken(_) => get(),
        };

        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let response = check_status(send(request).await?, &realm).await?;
        let json = Download::new(response, MAX_DOCUMENT_SIZE).into_vec().await?;
        let grant = serde_json::from_slice::<Grant>(&json).ok();
        let token =
            grant.and_then(|g| g.token.filter(|token| !token.is_empty()).or(g.access_token));
        token.ok_or_else(|| unusable("the registry's token service gave no token"))
    }
}

/// A response body of bounded size.
pub struct Download {
    response: Response,
    max_size: u64,
    received: u64,
}

impl Download {
    fn new(response: Response, max_size: u64) -> Self {
        Self { response, max_size, received: 0 }
    }

    pub async fn chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = self.response.chunk().await.map_err(unreachable_registry)?;
        self.received += chunk.as_ref().map_or(0, |chunk| chunk.len() as u64);
        if self.received > self.max_size {
            let (what, limit) = (place(self.response.url()), self.max_size);
            return Err(Error::new(ErrorKind::DataLoss, format!("{what} is over {limit} bytes")));
        }
        Ok(chunk)
    }

    async fn into_vec(mut self) -> Result<Vec<u8>> {
        let mut content = Vec::new();
        while let Some(chunk) = self.chunk().await? {
            content.extend_from_slice(&chunk);
        }
        Ok(content)
    }
}

/// Follows redirects itself. reqwest would post a token's form to any server, and would put
/// `Authorization` back when another server redirects to itself.
async fn send(request: RequestBuilder) -> Result<Response> {
    let (client, request) = request.build_split();
    let mut request = request.map_err(unreachable_registry)?;
    let asked = request.url().clone();
    let refused = |why| Error::new(ErrorKind::Unknown, format!("{} {why}", place(&asked)));
    for _ in 0..=MAX_REDIRECTS {
        let again = request.try_clone();
        let response = client.execute(request).await.map_err(unreachable_registry)?;
        let Some((mut again, next)) = again.zip(redirection(&response)) else {
            return Ok(response);
        };
        if next.origin() != asked.origin() {
            if again.body().is_some() {
                return Err(refused("redirects the login to another server"));
            }
            again.headers_mut().remove(AUTHORIZATION);
        }
        *again.url_mut() = next;
        request = again;
    }
    Err(refused("redirects too often"))
}

fn redirection(response: &Response) -> Option<Url> {
    let location =
        response.headers().get(LOCATION).filter(|_| response.status().is_redirection())?;
    response.url().join(str::from_utf8(location.as_bytes()).ok()?).ok()
}

/// The kubelet recognises this prefix, and only under the code `Unknown`.
const UNAVAILABLE: &str = "RegistryUnavailable";

fn unreachable_registry(error: reqwest::Error) -> Error {
    let what = error.url().map_or_else(|| "the download broke off".into(), place);
    Error::caused_by(ErrorKind::Unknown, format!("{UNAVAILABLE}: {what}"), error.without_url())
}

async fn check_status(response: Response, asked: &Url) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = Download::new(response, MAX_ERROR_SIZE).into_vec().await.unwrap_or_default();
    let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let detail = body["errors"][0]["message"].as_str().map(|text| format!(": {text:?}"));
    let message = format!("{} answered {status}{}", place(asked), detail.unwrap_or_default());
    Err(match status.as_u16() {
        401 => Error::new(ErrorKind::Unauthenticated, message),
        403 => Error::new(ErrorKind::PermissionDenied, message),
        404 => Error::not_found(message),
        429 | 500.. => Error::new(ErrorKind::Unknown, format!("{UNAVAILABLE}: {message}")),
        _ => Error::new(ErrorKind::Unknown, message),
    })
}

/// A URL without its query, which after a redirect is often a signature.
fn place(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}
