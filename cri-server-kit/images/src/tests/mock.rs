//! A registry on the loopback interface, with switches for TLS, authentication and faults.
//! `/goto/URL` redirects to `URL`.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::*;

/// `user:hunter2`
pub const BASIC: &str = "dXNlcjpodW50ZXIy";

type Response = hyper::Response<UnsyncBoxBody<Bytes, std::io::Error>>;

#[derive(Clone, Default)]
pub enum Auth {
    #[default]
    Open,
    Basic,
    /// Each token is good for this many requests. Repositories under `public/` need no login.
    Token {
        uses: usize,
    },
}

#[derive(Clone)]
pub enum Fault {
    Status(u16),
    Redirect(String),
    /// Sends half, and the rest once the token is cancelled.
    Stall(CancellationToken),
    /// Breaks off in the middle of the whole, whatever range is asked for.
    Cut,
    /// Honours `Range`, and breaks off after this many bytes.
    CutAfter(usize),
    /// The fault for one request, and then none.
    Once(Box<Fault>),
}

#[derive(Default)]
pub struct State {
    pub auth: Auth,
    pub realm: String,
    /// What a challenge names in place of the repository's scope.
    pub scope: Option<String>,
    /// By digest, or by `repository:tag`.
    pub content: HashMap<String, Vec<u8>>,
    pub faults: HashMap<String, Fault>,
    pub refuses_head: bool,
    /// Each request's method and URL, and its `Authorization`.
    pub requests: Vec<(String, String)>,
    pub tokens: HashMap<String, usize>,
}

pub struct Mock {
    pub url: String,
    pub host: String,
    state: Arc<Mutex<State>>,
    certificate: Option<tempfile::NamedTempFile>,
}

impl Mock {
    pub async fn plain() -> Self {
        Self::start(None, None).await
    }

    pub async fn tls() -> Self {
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        Self::secured(&issued.cert, &issued.signing_key, &issued.cert, None).await
    }

    /// Shows `certificate`, is to be trusted through `trusted`, and may demand a client's.
    pub async fn secured(
        certificate: &rcgen::Certificate,
        key: &rcgen::KeyPair,
        trusted: &rcgen::Certificate,
        client: Option<&rcgen::Certificate>,
    ) -> Self {
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(key.serialize_der().into());
        let provider = crate::registry::provider();
        let config = rustls::ServerConfig::builder_with_provider(provider.clone());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = match client {
            None => config.with_no_client_auth(),
            Some(client) => {
                let mut roots = rustls::RootCertStore::empty();
                roots.add(client.der().clone()).unwrap();
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider);
                config.with_client_cert_verifier(verifier.build().unwrap())
            }
        };
        // Not `with_single_cert`, which refuses a certificate that webpki cannot parse.
        let key = crate::registry::provider().key_provider.load_private_key(key).unwrap();
        let shown = CertifiedKey::new(vec![certificate.der().clone()], key);
        let config = config.with_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(trusted.pem().as_bytes()).unwrap();
        Self::start(Some(Arc::new(config).into()), Some(file)).await
    }

    async fn start(
        tls: Option<tokio_rustls::TlsAcceptor>,
        certificate: Option<tempfile::NamedTempFile>,
    ) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let url = format!("http{}://{host}", if tls.is_some() { "s" } else { "" });
        let state =
            Arc::new(Mutex::new(State { realm: format!("{url}/token"), ..State::default() }));
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (state, tls) = (shared.clone(), tls.clone());
                socket.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    let socket = match tls {
                        Some(tls) => {
                            tokio_util::either::Either::Left(tls.accept(socket).await.ok()?)
                        }
                        None => tokio_util::either::Either::Right(socket),
                    };
                    let service = hyper::service::service_fn(|request| answer(&state, request));
                    let http = hyper::server::conn::http1::Builder::new();
                    http.serve_connection(TokioIo::new(socket), service).await.ok()
                });
            }
        });
        Self { url, host, state, certificate }
    }

    /// Options under which this registry can be pulled from by name.
    pub fn trust(&self) -> RegistryOptions {
        match &self.certificate {
            Some(file) => RegistryOptions::new().ca_file(file.path()),
            None => RegistryOptions::new().insecure_registry(&self.host),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn requests_for(&self, text: &str) -> usize {
        self.state().requests.iter().filter(|(url, _)| url.contains(text)).count()
    }

    /// Stores content and returns its descriptor.
    pub fn put(&self, media_type: &str, content: Vec<u8>) -> Value {
        let (digest, size) = (Digest::sha256(&content).to_string(), content.len());
        self.state().content.insert(digest.clone(), content);
        json!({ "mediaType": media_type, "digest": digest, "size": size })
    }

    pub fn tag(&self, name: &str, manifest: &Value) -> Value {
        self.state().content.insert(name.into(), manifest.to_string().into());
        self.put(manifest["mediaType"].as_str().unwrap_or_default(), manifest.to_string().into())
    }

    pub fn manifest(&self, layers: &[Vec<u8>], compress: fn(&[u8]) -> Vec<u8>) -> Value {
        let diff_ids: Vec<_> = layers.iter().map(|layer| Digest::sha256(layer)).collect();
        let settings = json!({
            "User": "1002:3", "Env": ["A=b"], "Entrypoint": null, "Cmd": ["sh"],
            "StopSignal": "SIGQUIT", "Volumes": { "/data": {} },
        });
        let config = json!({ "config": settings, "rootfs": { "diff_ids": diff_ids } });
        let put_layer =
            |l: &Vec<u8>| self.put("application/vnd.oci.image.layer.v1.tar", compress(l));
        json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": self.put("application/vnd.oci.image.config.v1+json", config.to_string().into()),
            "layers": layers.iter().map(put_layer).collect::<Vec<_>>(),
        })
    }

    /// Pushes an image of gzipped one-file layers, bottom first, and returns its manifest.
    pub fn push(&self, name: &str, files: &[&str]) -> Value {
        let manifest = self.manifest(&files.iter().map(|f| layer(f)).collect::<Vec<_>>(), gzip);
        self.tag(name, &manifest);
        manifest
    }
}

pub fn digest_of(descriptor: &Value) -> String {
    descriptor["digest"].as_str().unwrap().to_owned()
}

async fn answer(
    state: &Mutex<State>,
    request: hyper::Request<Incoming>,
) -> Result<Response, Infallible> {
    let (head, body) = request.into_parts();
    let form = body.collect().await.unwrap().to_bytes();
    let authorization =
        head.headers.get("authorization").map_or("", |value| value.to_str().unwrap());
    let mut state = state.lock().unwrap();
    state.requests.push((format!("{} {}", head.method, head.uri), authorization.to_owned()));
    if let Some(location) = head.uri.to_string().strip_prefix("/goto/") {
        return Ok(redirect(location));
    }
    if head.uri.path() == "/token" {
        let query = head.uri.query().map_or(&form[..], str::as_bytes);
        return Ok(
            state.grant(&form_urlencoded::parse(query).into_owned().collect(), authorization)
        );
    }
    if state.refuses_head && head.method == "HEAD" {
        return Ok(refusal(405));
    }
    let range = head.headers.get("range").map(|range| range.to_str().unwrap());
    let start = range.map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap());
    let path = head.uri.path().strip_prefix("/v2/").unwrap();
    let (repository, reference) =
        path.split_once("/manifests/").or_else(|| path.split_once("/blobs/")).unwrap();
    Ok(state
        .challenge(repository, authorization)
        .unwrap_or_else(|| state.serve(repository, reference, start)))
}

impl State {
    fn challenge(&mut self, repository: &str, authorization: &str) -> Option<Response> {
        let challenge = match (&self.auth, self.tokens.get_mut(authorization)) {
            (Auth::Open, _) => return None,
            (Auth::Basic, _) if authorization == format!("Basic {BASIC}") => return None,
            (Auth::Basic, _) => r#"Basic realm="mock""#.to_owned(),
            (Auth::Token { .. }, Some(uses @ 1..)) => {
                *uses -= 1;
                return None;
            }
            (Auth::Token { .. }, _) => format!(
                r#"Bearer realm="{}",service="a, mock",scope="{}""#,
                self.realm,
                self.scope.clone().unwrap_or_else(|| format!("repository:{repository}:pull")),
            ),
        };
        let mut response = refusal(401);
        response.headers_mut().insert("www-authenticate", challenge.parse().unwrap());
        Some(response)
    }

    fn grant(&mut self, fields: &HashMap<String, String>, authorization: &str) -> Response {
        let Auth::Token { uses } = self.auth else { return refusal(404) };
        let refreshing = fields.get("refresh_token").is_some_and(|token| token == "re&fresh");
        let allowed = refreshing
            || authorization == format!("Basic {BASIC}")
            || fields["scope"].starts_with("repository:public/");
        if !allowed || fields["service"] != "a, mock" {
            return refusal(401);
        }
        let token = format!("token-{}", self.tokens.len());
        self.tokens.insert(format!("Bearer {token}"), uses);
        whole(
            json!({ if refreshing { "access_token" } else { "token" }: token }).to_string().into(),
        )
    }

    fn serve(&mut self, repository: &str, reference: &str, start: usize) -> Response {
        let tagged = format!("{repository}:{reference}");
        let Some(content) = self.content.get(reference).or_else(|| self.content.get(&tagged))
        else {
            return refusal(404);
        };
        let mut first = Bytes::from(content.clone());
        let fault = match self.faults.get(reference).cloned() {
            Some(Fault::Once(fault)) => self.faults.remove(reference).and(Some(*fault)),
            fault => fault,
        };
        let mut head = hyper::Response::builder()
            .header("docker-content-digest", Digest::sha256(content).to_string());
        let mut middle = content.len() / 2;
        let gate = match fault {
            None | Some(Fault::Once(_)) => return head.body(whole(first).into_body()).unwrap(),
            Some(Fault::CutAfter(length)) => {
                let range = format!("bytes {start}-{}/{}", content.len() - 1, content.len());
                head = head.status(206).header("content-range", range);
                first = first.split_off(start);
                middle = length.min(first.len());
                None
            }
            Some(Fault::Status(status)) => return refusal(status),
            Some(Fault::Redirect(server)) => {
                return redirect(&format!(
                    "{server}/v2/{repository}/blobs/{reference}?signature=s3cret"
                ));
            }
            Some(Fault::Stall(gate)) => Some(gate),
            Some(Fault::Cut) => None,
        };
        let second = first.split_off(middle);
        let rest = async move {
            tokio::task::yield_now().await;
            gate.ok_or(std::io::ErrorKind::BrokenPipe)?.cancelled().await;
            Ok(Frame::data(second))
        };
        let frames =
            futures::stream::iter([Ok(Frame::data(first))]).chain(futures::stream::once(rest));
        head.body(StreamBody::new(frames).boxed_unsync()).unwrap()
    }
}

fn whole(content: Bytes) -> Response {
    Response::new(Full::new(content).map_err(|never| match never {}).boxed_unsync())
}

fn redirect(location: &str) -> Response {
    let mut response = refusal(307);
    response.headers_mut().insert("location", location.parse().unwrap());
    response
}

fn refusal(status: u16) -> Response {
    let mut response =
        whole(json!({ "errors": [{ "message": "says the mock" }] }).to_string().into());
    *response.status_mut() = status.try_into().unwrap();
    response
}

impl Node {
    pub async fn mirroring(registry: &Mock) -> Self {
        Self::new(registry.trust().mirror(&registry.url)).await
    }
}
