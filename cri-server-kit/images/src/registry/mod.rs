//! The pulling side of the OCI distribution protocol.

mod auth;
mod challenge;
mod client;
mod download;
mod failover;
mod hosts;
mod loopback;
mod options;
mod response;
mod retry;
mod tls;

use bytes::Bytes;
use cri_api::v1::AuthConfig;
use cri_api::{Error, Result, async_trait};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use reqwest::{Method, Response};

use self::client::HostClient;
use self::download::Download;
use self::failover::{Capability, Failover};
pub use self::options::RegistryOptions;
use self::retry::Failure;
use self::tls::Certificates;
#[cfg(test)]
pub use self::tls::provider;
use crate::digest::Digest;
use crate::manifest::{Descriptor, MEDIA_TYPES};
use crate::reference::ImageRef;
use crate::source::{MAX_DOCUMENT_SIZE, Source};

const DEFAULT_RETRIES: usize = 5;

/// Knows where and how to reach the registry of any image.
pub struct Registries {
    options: RegistryOptions,
    authorities: Certificates,
}

impl Registries {
    /// Checks the options. Blocks.
    pub fn new(options: RegistryOptions) -> Result<Self> {
        options.mirror.as_deref().map(hosts::mirror_root).transpose()?;
        match &options.hosts_dir {
            Some(dir) if dir.is_file() => {
                let message = format!("{} is a file, not a directory of hosts", dir.display());
                return Err(Error::invalid_argument(message));
            }
            // Not an error: a mirror that runs in the cluster may create the directory later.
            Some(dir) if !dir.exists() => tracing::warn!(?dir, "the hosts directory is missing"),
            _ => {}
        }
        Ok(Self { authorities: tls::read_certificates(&options.ca_files)?, options })
    }

    /// Each pull has clients of its own, so an idle store holds no certificates or connections.
    /// Blocks.
    pub fn repository(&self, name: &ImageRef, auth: &AuthConfig) -> Result<Repository> {
        // Errors are ignored. A node with no system certificates can still use a mirror that needs
        // none.
        let system = rustls_native_certs::load_native_certs().certs;
        let mut clients = Vec::new();
        for host in hosts::hosts(&self.options, name.registry())? {
            let tls = host.tls.client_config(&system, &self.authorities)?;
            clients.push(HostClient::new(host, tls, name, auth)?);
        }
        let retries = self.options.retries.unwrap_or(DEFAULT_RETRIES);
        Ok(Repository(Failover { clients, retries }))
    }
}

/// One repository on all its hosts, for the length of one pull.
pub struct Repository(Failover);

/// What a name points at.
pub struct Resolved {
    pub digest: Digest,
    /// The manifest, if it had to be fetched to find that out.
    pub json: Option<Vec<u8>>,
}

impl Repository {
    /// Asks by HEAD where it can, since Docker Hub's rate limit counts only a manifest's GET.
    pub async fn resolve(&self, name: &ImageRef) -> Result<Resolved> {
        let pinned = name.digest().map(|digest| Digest::try_from(digest.to_owned())).transpose()?;
        let reference = name.digest().or(name.tag()).unwrap_or("latest");
        let capability = if pinned.is_some() { Capability::Pull } else { Capability::Resolve };
        let request = |client| resolve_on(client, reference, pinned.as_ref()).boxed();
        self.0.run(capability, &mut self.0.backoff(), request).await
    }
}

#[async_trait]
impl Source for Repository {
    async fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        let reference = digest.to_string();
        let request = |client| get_manifest(client, &reference, Some(digest)).boxed();
        self.0.run(Capability::Pull, &mut self.0.backoff(), request).await
    }

    fn blob<'a>(&'a self, blob: &'a Descriptor) -> BoxStream<'a, Result<Bytes>> {
        let next = |mut download: Download<'a>| async move {
            Ok(download.next().await?.map(|chunk| (chunk, download)))
        };
        futures::stream::try_unfold(Download::new(&self.0, blob), next).boxed()
    }
}

async fn resolve_on(
    client: &HostClient,
    reference: &str,
    pinned: Option<&Digest>,
) -> Result<Resolved, Failure> {
    let announced = match request_manifest(client, Method::HEAD, reference).await {
        Ok(response) => pinned.cloned().or_else(|| announced_digest(&response)),
        // Falls back to a GET. Some registries do not support HEAD, and only the body of a GET's
        // error says what is wrong.
        Err(failure) if failure.is_refusal() => None,
        Err(failure) => return Err(failure),
    };
    if let Some(digest) = announced {
        return Ok(Resolved { digest, json: None });
    }
    let json = get_manifest(client, reference, pinned).await?;
    let digest = pinned.cloned().unwrap_or_else(|| Digest::sha256(&json));
    Ok(Resolved { digest, json: Some(json) })
}

/// The `Docker-Content-Digest` header. For Docker's schema 1 it covers only part of the manifest,
/// so it is ignored: the manifest is then fetched, and refused with a message that names the
/// schema.
fn announced_digest(response: &Response) -> Option<Digest> {
    let header = |name| response.headers().get(name)?.to_str().ok();
    let is_schema_1 = header("content-type").is_some_and(|it| it.contains("manifest.v1+prettyjws"));
    header("docker-content-digest").filter(|_| !is_schema_1)?.to_owned().try_into().ok()
}

async fn get_manifest(
    client: &HostClient,
    reference: &str,
    expected: Option<&Digest>,
) -> Result<Vec<u8>, Failure> {
    let response = request_manifest(client, Method::GET, reference).await?;
    let json = response::read_body(response, MAX_DOCUMENT_SIZE).await?;
    expected.map_or(Ok(()), |digest| digest.verify(&json))?;
    Ok(json)
}

async fn request_manifest(
    client: &HostClient,
    method: Method,
    reference: &str,
) -> Result<Response, Failure> {
    let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(MEDIA_TYPES))]);
    client.request(method, &format!("manifests/{reference}"), headers).await
}
