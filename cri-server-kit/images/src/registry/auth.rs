//! Answering a server's demand for a login.

use cri_api::{Error, ErrorKind};
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, Url};
use serde::Deserialize;

use super::challenge::{self, Challenge};
use super::response::{MAX_REDIRECTS, bad_redirect, check_status, read_body, redirection};
use super::retry::Failure;
use crate::credentials::Credentials;
use crate::source::MAX_DOCUMENT_SIZE;

#[derive(Clone)]
pub enum Authorization {
    Basic(String, String),
    Bearer(String),
}

impl Authorization {
    pub fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::Basic(username, password) => request.basic_auth(username, Some(password)),
            Self::Bearer(token) => request.bearer_auth(token),
        }
    }
}

/// Answers the challenge of a 401, or gives `None` if `credentials` do not suit it. `scope` is asked
/// for beside the challenge's own. `host_headers` go to a token service on the refusing server.
pub async fn answer(
    client: &Client,
    refusal: &Response,
    credentials: &Credentials,
    scope: &str,
    mut host_headers: HeaderMap,
) -> Result<Option<Authorization>, Failure> {
    let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter();
    let challenges: Vec<_> =
        headers.flat_map(|it| challenge::parse(&String::from_utf8_lossy(it.as_bytes()))).collect();
    let offered = |scheme| challenges.iter().find(|it| it.scheme == scheme);
    let token_service = offered("bearer")
        .and_then(|bearer| Some((bearer, refusal.url().join(bearer.parameter("realm")?).ok()?)));
    Ok(match (credentials, token_service) {
        (Credentials::RegistryToken(token), _) => Some(Authorization::Bearer(token.clone())),
        (_, Some((_, realm))) if refusal.url().scheme() == "https" && realm.scheme() != "https" => {
            return Err(unusable("the registry's token service does not use TLS"));
        }
        (_, Some((bearer, realm))) => {
            if realm.origin() != refusal.url().origin() {
                host_headers.clear();
            } else if *credentials != Credentials::Anonymous {
                host_headers.remove(AUTHORIZATION);
            }
            let request = token_request(client, &realm, bearer, credentials, scope);
            Some(Authorization::Bearer(fetch_token(request, &realm, &host_headers).await?))
        }
        (Credentials::Password { username, password }, None) if offered("basic").is_some() => {
            Some(Authorization::Basic(username.clone(), password.clone()))
        }
        _ => None,
    })
}

fn token_request(
    client: &Client,
    realm: &Url,
    challenge: &Challenge,
    credentials: &Credentials,
    own_scope: &str,
) -> RequestBuilder {
    // As in containerd, the repository's scope is always among them. Proxies pass on challenges
    // that name another repository, or none.
    let named = challenge.parameter("scope").unwrap_or_default().split_whitespace();
    let scopes: Vec<_> = named.filter(|scope| *scope != own_scope).chain([own_scope]).collect();
    let service = challenge.parameter("service").map(|service| ("service", service));
    // A GET repeats the `scope` parameter for each scope. The OAuth form below has them all in one
    // field.
    let query: Vec<_> = scopes.iter().map(|it| ("scope", *it)).chain(service).collect();
    let get = || client.get(realm.clone()).query(&query);
    match credentials {
        Credentials::Password { username, password } => get().basic_auth(username, Some(password)),
        Credentials::IdentityToken(token) => {
            let form = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(service)
                .append_pair("scope", &scopes.join(" "))
                .append_pair("grant_type", "refresh_token")
                .append_pair("client_id", env!("CARGO_PKG_NAME"))
                .append_pair("refresh_token", token)
                .finish();
            let post = client.post(realm.clone());
            post.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
        }
        Credentials::Anonymous | Credentials::RegistryToken(_) => get(),
    }
}

async fn fetch_token(
    request: RequestBuilder,
    realm: &Url,
    host_headers: &HeaderMap,
) -> Result<String, Failure> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Grant {
        token: String,
        access_token: String,
    }
    let response = check_status(send(request, realm, host_headers).await?, realm).await?;
    let json = read_body(response, MAX_DOCUMENT_SIZE).await?;
    let grant: Grant = cri_json::from_slice(&json).unwrap_or_default();
    let token = [grant.token, grant.access_token].into_iter().find(|token| !token.is_empty());
    token.ok_or_else(|| unusable("the registry's token service gave no token"))
}

/// Sends a token request, and follows redirects by hand to keep the credentials on the realm's
/// origin. reqwest would post the form to any server, and would add `Authorization` again when
/// another server redirects to itself.
async fn send(
    request: RequestBuilder,
    realm: &Url,
    host_headers: &HeaderMap,
) -> Result<Response, Failure> {
    let (client, request) = request.build_split();
    let mut request = request.map_err(Failure::of_transport)?;
    for _ in 0..=MAX_REDIRECTS {
        let again = request.try_clone();
        if request.url().origin() == realm.origin() {
            request.headers_mut().extend(host_headers.clone());
        }
        let response = client.execute(request).await.map_err(Failure::of_transport)?;
        let Some((mut again, next)) = again.zip(redirection(&response)) else {
            return Ok(response);
        };
        if next.origin() != realm.origin() {
            if again.body().is_some() {
                return Err(bad_redirect(realm, "the login to another server"));
            }
            again.headers_mut().remove(AUTHORIZATION);
        }
        *again.url_mut() = next;
        request = again;
    }
    Err(bad_redirect(realm, "too often"))
}

fn unusable(why: &str) -> Failure {
    Error::new(ErrorKind::Unauthenticated, why).into()
}
