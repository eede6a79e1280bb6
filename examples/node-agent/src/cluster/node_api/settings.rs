//! Where the node API listens, and for whom.

use std::net::IpAddr;
use std::path::PathBuf;

use super::access::Policy;
use crate::kubelet_config::{AuthorizationMode, General};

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
}

impl Default for Settings {
    fn default() -> Self {
        let policy = Policy::default();
        Self { address: None, port: 10250, client_ca: None, policy, debugging_handlers: true }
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
        }
    }
}
