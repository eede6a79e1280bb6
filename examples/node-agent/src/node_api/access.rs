//! Authenticates the node API's callers, and has the API server authorize them.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use examples_common::lock;
use http::header::AUTHORIZATION;
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReviewSpec};
use pod_runtime::BoxError;
use pod_runtime::cluster::Cluster;
use tokio::time::Instant;

use super::request::HttpError;

/// Longer ones are refused unread. A service account's token takes about 1 KiB.
const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_CACHE_ENTRIES: usize = 256;

/// Which callers the node API accepts, beside those with a client certificate.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub anonymous: bool,
    pub bearer_tokens: bool,
    /// Whether every authenticated caller may do everything: `authorization.mode: AlwaysAllow`.
    pub always_allow: bool,
    /// How long a valid token is cached: `authentication.webhook.cacheTTL`.
    pub token_ttl: Duration,
    /// How long an allowed request is cached: `authorization.webhook.cacheAuthorizedTTL`. A denial
    /// is not cached, so that a new permission works at once.
    pub allowed_ttl: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            anonymous: false,
            bearer_tokens: false,
            always_allow: false,
            token_ttl: Duration::from_secs(120),
            allowed_ttl: Duration::from_secs(30),
        }
    }
}

impl Policy {
    pub fn needs_certificate(&self) -> bool {
        !self.anonymous && !self.bearer_tokens
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Caller {
    pub user: String,
    groups: Vec<String>,
    uid: Option<String>,
    extra: Option<BTreeMap<String, Vec<String>>>,
}

impl Caller {
    /// Reads a certificate that TLS has verified. As in all of Kubernetes, its common name is the
    /// user and its organizations are the groups.
    pub fn of(certificate: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate)?;
        let subject = certificate.subject();
        let user = subject.iter_common_name().last().map(|name| name.as_str()).transpose()?;
        let user =
            user.filter(|user| !user.is_empty()).context("the certificate has no common name")?;
        let groups = subject.iter_organization().map(|name| name.as_str());
        let groups = groups.chain([Ok("system:authenticated")]).map(|name| name.map(String::from));
        Ok(Self { user: user.into(), groups: groups.collect::<Result<_, _>>()?, ..Self::default() })
    }

    fn anonymous() -> Self {
        let groups = vec!["system:unauthenticated".into()];
        Self { user: "system:anonymous".into(), groups, ..Self::default() }
    }
}

/// A verb on a subresource of this Node, as in the kubelet's `GetRequestAttributes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Permission {
    pub verb: &'static str,
    pub subresource: &'static str,
}

pub(super) struct Access {
    cluster: Cluster,
    node: String,
    policy: Policy,
    tokens: TtlCache<String, Caller>,
    allowed: TtlCache<(Caller, Permission), ()>,
}

impl Access {
    pub fn new(cluster: Cluster, node: &str, policy: Policy) -> Self {
        Self {
            cluster,
            node: node.into(),
            tokens: TtlCache::new(policy.token_ttl),
            allowed: TtlCache::new(policy.allowed_ttl),
            policy,
        }
    }

    /// A client certificate takes precedence over a token. A caller whose token is invalid is
    /// refused, even if anonymous callers are accepted.
    pub async fn authenticate(
        &self,
        certified: Option<&Caller>,
        headers: &HeaderMap,
    ) -> Result<Caller, HttpError> {
        let caller = match (certified, bearer_token(headers)) {
            (Some(caller), _) => Some(caller.clone()),
            (None, Some(token)) if self.policy.bearer_tokens => self.review_token(token).await?,
            (None, _) => self.policy.anonymous.then(Caller::anonymous),
        };
        caller.ok_or_else(|| HttpError(StatusCode::UNAUTHORIZED, "Unauthorized".into()))
    }

    async fn review_token(&self, token: &str) -> Result<Option<Caller>, HttpError> {
        if token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        let token = token.to_owned();
        if let Some(caller) = self.tokens.get(&token) {
            return Ok(Some(caller));
        }
        let user = self.cluster.authenticate(&token).await.map_err(unavailable)?;
        let caller = user.map(|user| Caller {
            user: user.username.unwrap_or_default(),
            groups: user.groups.unwrap_or_default(),
            uid: user.uid,
            extra: user.extra,
        });
        Ok(caller.inspect(|caller| self.tokens.insert(token, caller.clone())))
    }

    /// Succeeds if the caller may `get` at least one of these subresources.
    pub async fn check_any(
        &self,
        caller: &Caller,
        subresources: &[&'static str],
    ) -> Result<(), HttpError> {
        let permissions = Vec::from_iter(
            subresources.iter().map(|&subresource| Permission { verb: "get", subresource }),
        );
        if permissions
            .iter()
            .any(|permission| self.allowed.get(&(caller.clone(), *permission)).is_some())
        {
            return Ok(());
        }
        let mut outcome = Err(HttpError(StatusCode::FORBIDDEN, "Forbidden".into()));
        for permission in permissions {
            if matches!(outcome, Err(HttpError(StatusCode::FORBIDDEN, _))) {
                outcome = self.check(caller, permission).await;
            }
        }
        outcome
    }

    /// Sends a SubjectAccessReview. If the API server does not answer, the request is refused.
    pub async fn check(&self, caller: &Caller, permission: Permission) -> Result<(), HttpError> {
        let question = (caller.clone(), permission);
        if self.policy.always_allow || self.allowed.get(&question).is_some() {
            return Ok(());
        }
        let Permission { verb, subresource } = permission;
        let spec = SubjectAccessReviewSpec {
            user: Some(caller.user.clone()),
            groups: Some(caller.groups.clone()),
            uid: caller.uid.clone(),
            extra: caller.extra.clone(),
            resource_attributes: Some(ResourceAttributes {
                version: Some("v1".into()),
                resource: Some("nodes".into()),
                subresource: Some(subresource.into()),
                name: Some(self.node.clone()),
                verb: Some(verb.into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        if !self.cluster.authorize(spec).await.map_err(unavailable)? {
            let message = format!(
                "user {:?} may not {verb} nodes/{subresource} of {}",
                caller.user, self.node
            );
            return Err(HttpError(StatusCode::FORBIDDEN, message));
        }
        self.allowed.insert(question, ());
        Ok(())
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    Some(token.trim()).filter(|token| scheme.eq_ignore_ascii_case("bearer") && !token.is_empty())
}

fn unavailable(error: BoxError) -> HttpError {
    HttpError(StatusCode::SERVICE_UNAVAILABLE, format!("{:#}", anyhow::Error::from_boxed(error)))
}

/// The API server's recent answers. When it is full, further ones are not remembered.
struct TtlCache<K, V> {
    ttl: Duration,
    entries: Mutex<HashMap<K, (Instant, V)>>,
}

impl<K: Eq + Hash, V: Clone> TtlCache<K, V> {
    fn new(ttl: Duration) -> Self {
        Self { ttl, entries: Mutex::default() }
    }

    fn get(&self, key: &K) -> Option<V> {
        let entries = lock(&self.entries);
        entries.get(key).filter(|(at, _)| at.elapsed() < self.ttl).map(|(_, value)| value.clone())
    }

    fn insert(&self, key: K, value: V) {
        let mut entries = lock(&self.entries);
        entries.retain(|_, (at, _)| at.elapsed() < self.ttl);
        if entries.len() < MAX_CACHE_ENTRIES {
            entries.insert(key, (Instant::now(), value));
        }
    }
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};

    use super::*;

    fn named(names: &[(DnType, &str)]) -> CertificateParams {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        names.iter().for_each(|(kind, name)| params.distinguished_name.push(kind.clone(), *name));
        params
    }

    #[test]
    fn the_caller_is_the_subject_and_never_the_issuer() {
        let key = KeyPair::generate().unwrap();
        let issuer = Issuer::new(named(&[(DnType::CommonName, "admin")]), &key);
        let read = |names| Caller::of(named(names).signed_by(&key, &issuer).unwrap().der());
        let caller =
            read(&[(DnType::OrganizationName, "ops"), (DnType::CommonName, "zoë,O=x")]).unwrap();
        assert_eq!(caller.user, "zoë,O=x");
        assert_eq!(caller.groups, ["ops", "system:authenticated"]);
        assert!(read(&[(DnType::OrganizationName, "ops")]).is_err());
        assert!(Caller::of(b"\x30\x00").is_err());
    }
}
