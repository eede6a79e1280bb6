//! Where the node API listens, and for whom.

use std::net::IpAddr;
use std::path::PathBuf;

use super::access::Policy;
use crate::kubelet_config::{AuthorizationMode, General, TlsVersion};

/// The default is that of the flags alone: the node's address, and callers with a certificate.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` for the node's address.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub client_ca: Option<PathBuf>,
    pub policy: Policy,
    /// Whether logs, exec, attach and port-forward are served.
    pub debugging_handlers: bool,
    /// The files of a given certificate and of its key.
    pub identity: Option<[PathBuf; 2]>,
    /// Whether the cluster is asked for a certificate.
    pub bootstraps: bool,
    pub needs_tls13: bool,
    /// Under Go's names. If there are none, all are allowed.
    pub cipher_suites: Vec<String>,
}

impl Default for Settings {
    fn default() -> Self {
        let policy = Policy::default();
        Self {
            address: None,
            port: 10250,
            client_ca: None,
            policy,
            debugging_handlers: true,
            identity: None,
            bootstraps: false,
            needs_tls13: false,
            cipher_suites: Vec::new(),
        }
    }
}

impl From<&General> for Settings {
    fn from(file: &General) -> Self {
        let General { authentication, authorization, .. } = file;
        let mut policy = Policy {
            anonymous: authentication.anonymous.enabled,
            bearer_tokens: authentication.webhook.enabled,
            always_allow: authorization.mode == AuthorizationMode::AlwaysAllow,
            ..Policy::default()
        };
        // kubeadm writes `0s` for a setting that it leaves at its default.
        if !authentication.webhook.cache_ttl.is_zero() {
            policy.token_ttl = authentication.webhook.cache_ttl;
        }
        if !authorization.webhook.cache_authorized_ttl.is_zero() {
            policy.allowed_ttl = authorization.webhook.cache_authorized_ttl;
        }
        let client_ca = &authentication.x509.client_ca_file;
        Self {
            address: Some(file.address),
            port: file.port,
            client_ca: (!client_ca.is_empty()).then(|| client_ca.into()),
            policy,
            debugging_handlers: file.enable_debugging_handlers,
            identity: (!file.tls_cert_file.is_empty())
                .then(|| [&file.tls_cert_file, &file.tls_private_key_file].map(PathBuf::from)),
            bootstraps: file.server_tls_bootstrap,
            needs_tls13: file.tls_min_version == TlsVersion::V1_3,
            cipher_suites: file.tls_cipher_suites.clone(),
        }
    }
}
