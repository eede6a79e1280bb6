//! Where the node API listens, and for whom.

use std::net::IpAddr;

use pod_runtime::cluster::ServingConfig;

use super::access::Policy;
use crate::kubelet_config::{AuthorizationMode, General, TlsVersion};

/// Kubernetes' `KubeletPort`.
const DEFAULT_PORT: u16 = 10250;

/// The default is that of the flags alone: the node's address, and callers with a certificate.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// `None` for the node's address.
    pub address: Option<IpAddr>,
    pub port: u16,

    pub policy: Policy,
    /// Whether logs, exec, attach and port-forward are served.
    pub debugging_handlers: bool,
    pub tls: ServingConfig,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: None,
            port: DEFAULT_PORT,
            policy: Policy::default(),
            debugging_handlers: true,
            tls: ServingConfig::default(),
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
        let mut tls = ServingConfig::default();
        tls.client_ca = (!client_ca.is_empty()).then(|| client_ca.into());
        tls.require_client_cert = policy.needs_certificate();
        if !file.tls_cert_file.is_empty() {
            tls.cert_and_key_files =
                Some(((&file.tls_cert_file).into(), (&file.tls_private_key_file).into()));
        }
        tls.server_tls_bootstrap = file.server_tls_bootstrap;
        tls.require_tls13 = file.tls_min_version == TlsVersion::V1_3;
        tls.cipher_suites.clone_from(&file.tls_cipher_suites);
        Self {
            address: Some(file.address),
            port: file.port,
            policy,
            debugging_handlers: file.enable_debugging_handlers,
            tls,
        }
    }
}
