//! The settings that are not about resources, with the defaults of `KubeletConfiguration`.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use pod_runtime::spec::{Quantity, SysctlPattern};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use super::scalar::{GoDuration, Parsed};

const DEFAULT_MAX_PODS: usize = 110;

/// An empty path or name means that there is none.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct General {
    pub container_runtime_endpoint: String,
    pub image_service_endpoint: String,
    pub static_pod_path: String,
    pub pod_logs_dir: String,
    #[serde(deserialize_with = "max_pods")]
    pub max_pods: usize,
    pub pods_per_core: usize,
    pub seccomp_default: bool,
    #[serde(deserialize_with = "sysctls", skip_serializing)]
    pub allowed_unsafe_sysctls: Vec<SysctlPattern>,
    #[serde(rename = "clusterDNS")]
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: String,
    pub resolv_conf: PathBuf,
    #[serde(deserialize_with = "bytes", skip_serializing)]
    pub container_log_max_size: u64,
    pub container_log_max_files: usize,
    #[serde(rename = "imageGCHighThresholdPercent", deserialize_with = "percent")]
    pub image_gc_high_threshold_percent: u8,
    #[serde(rename = "imageMinimumGCAge", deserialize_with = "duration", skip_serializing)]
    pub image_minimum_gc_age: Duration,
    pub healthz_port: u16,
    pub healthz_bind_address: IpAddr,
    pub enable_server: bool,
    pub enable_debugging_handlers: bool,
    pub address: IpAddr,
    pub port: u16,
    pub authentication: Authentication,
    pub authorization: Authorization,
    pub tls_cert_file: String,
    pub tls_private_key_file: String,
    pub tls_min_version: TlsVersion,
    pub tls_cipher_suites: Vec<String>,
    #[serde(rename = "serverTLSBootstrap")]
    pub server_tls_bootstrap: bool,
}

impl General {
    pub(super) fn validate(&self) -> anyhow::Result<()> {
        ensure!(
            self.tls_cert_file.is_empty() == self.tls_private_key_file.is_empty(),
            "tlsCertFile and tlsPrivateKeyFile go together"
        );
        ensure!(self.container_log_max_files > 1, "containerLogMaxFiles: must be at least 2");
        Ok(())
    }
}

/// Nothing older than 1.2 is ever served.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) enum TlsVersion {
    #[default]
    #[serde(rename = "VersionTLS12", alias = "", alias = "VersionTLS10", alias = "VersionTLS11")]
    V1_2,
    #[serde(rename = "VersionTLS13")]
    V1_3,
}

impl Default for General {
    fn default() -> Self {
        Self {
            container_runtime_endpoint: String::new(),
            image_service_endpoint: String::new(),
            static_pod_path: String::new(),
            pod_logs_dir: String::new(),
            max_pods: DEFAULT_MAX_PODS,
            pods_per_core: 0,
            seccomp_default: false,
            allowed_unsafe_sysctls: Vec::new(),
            cluster_dns: Vec::new(),
            cluster_domain: String::new(),
            resolv_conf: "/etc/resolv.conf".into(),
            container_log_max_size: 10 << 20,
            container_log_max_files: 5,
            image_gc_high_threshold_percent: 85,
            image_minimum_gc_age: Duration::from_secs(120),
            healthz_port: 10248,
            healthz_bind_address: Ipv4Addr::LOCALHOST.into(),
            enable_server: true,
            enable_debugging_handlers: true,
            address: Ipv4Addr::UNSPECIFIED.into(),
            port: 10250,
            authentication: Authentication::default(),
            authorization: Authorization::default(),
            tls_cert_file: String::new(),
            tls_private_key_file: String::new(),
            tls_min_version: TlsVersion::default(),
            tls_cipher_suites: Vec::new(),
            server_tls_bootstrap: false,
        }
    }
}

/// A misspelt key here could leave the node API open, so it is an error.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Authentication {
    pub x509: X509,
    pub webhook: TokenWebhook,
    pub anonymous: Anonymous,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct X509 {
    #[serde(rename = "clientCAFile")]
    pub client_ca_file: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TokenWebhook {
    pub enabled: bool,
    #[serde(rename = "cacheTTL", deserialize_with = "duration", skip_serializing)]
    pub cache_ttl: Duration,
}

impl Default for TokenWebhook {
    fn default() -> Self {
        Self { enabled: true, cache_ttl: Duration::ZERO }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Anonymous {
    pub enabled: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Authorization {
    pub mode: AuthorizationMode,
    pub webhook: AuthorizationWebhook,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) enum AuthorizationMode {
    #[default]
    Webhook,
    AlwaysAllow,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub(crate) struct AuthorizationWebhook {
    #[serde(rename = "cacheAuthorizedTTL", deserialize_with = "duration", skip_serializing)]
    pub cache_authorized_ttl: Duration,
}

/// In the kubelet's `SetDefaults_KubeletConfiguration`, zero means that the field is not set.
fn max_pods<'de, D: Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    usize::deserialize(deserializer).map(|count| if count == 0 { DEFAULT_MAX_PODS } else { count })
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    Parsed::deserialize(deserializer).map(|Parsed(GoDuration(duration))| duration)
}

fn bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    let size: Quantity = String::deserialize(deserializer)?.parse().map_err(D::Error::custom)?;
    Ok(size.units().unsigned_abs())
}

fn sysctls<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<SysctlPattern>, D::Error> {
    let parse = |text: String| text.parse().map_err(|e| D::Error::custom(format!("{text:?}: {e}")));
    Vec::deserialize(deserializer)?.into_iter().map(parse).collect()
}

fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u8, D::Error> {
    let percent = u8::deserialize(deserializer)?;
    if percent > 100 { Err(D::Error::custom("must be from 0 to 100")) } else { Ok(percent) }
}
