//! A kubeconfig with the files that it names. Everything here blocks.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, Cluster, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use secrecy::ExposeSecret;
use serde_json::json;

use super::certificate::{CertKeyPair, join, write_private};
use crate::cluster::transport;
use crate::spec::non_empty;
use crate::util::fingerprint;

pub(super) struct KubeconfigFile {
    file: Kubeconfig,
    cluster: Cluster,
    /// The user's own certificate and key, and when they were written.
    pub pem: Option<(Vec<u8>, SystemTime)>,
    /// A hash of the kubeconfig and of the files that it names, to notice a change.
    pub fingerprint: String,
}

impl KubeconfigFile {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path)?;
        let mut file = Kubeconfig::read_from(path).map_err(|error| match error {
            // The parser quotes the lines around a mistake, and they may hold credentials.
            KubeconfigError::Parse(_) => anyhow!("it is not a valid kubeconfig"),
            error => anyhow!("{error}"),
        })?;
        let current =
            file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref());
        let context =
            current.and_then(|it| it.context.clone()).context("it has no current context")?;
        let cluster = file.clusters.iter().find(|it| it.name == context.cluster);
        let cluster =
            cluster.and_then(|it| it.cluster.clone()).context("it has no such cluster")?;
        let user = file.auth_infos.iter_mut().find(|it| Some(&it.name) == context.user.as_ref());
        let user = user.and_then(|it| it.auth_info.as_mut());
        let pem = user.map(|user| take_certificate(user, path)).transpose()?.flatten();
        let authority = cluster.certificate_authority.iter().flat_map(fs::read).flatten();
        let all = bytes.into_iter().chain(authority).chain(pem.iter().flat_map(|it| it.0.clone()));
        Ok(Self { fingerprint: fingerprint(&Vec::from_iter(all)), file, cluster, pem })
    }

    pub fn identity(&self) -> Result<Option<CertKeyPair>> {
        let identity = self.pem.as_ref().map(|(pem, _)| CertKeyPair::parse(pem));
        identity.transpose().context("its client certificate")
    }

    /// Builds a client. This calls `block_on`, so it must run on tokio's blocking pool.
    pub fn connect(&self, identity: Option<&CertKeyPair>, user_agent: &str) -> Result<Client> {
        let options = KubeConfigOptions::default();
        let config = Config::from_custom_kubeconfig(self.file.clone(), &options);
        let config = tokio::runtime::Handle::current().block_on(config)?;
        transport::connect(
            config,
            identity.map(|it| it.key.clone()),
            non_empty(&self.cluster.proxy_url),
            user_agent,
        )
    }

    /// Writes a kubeconfig for the same cluster, whose certificate and key are in the file `pem`.
    pub fn write_with(&self, pem: &Path, path: &Path) -> Result<()> {
        let context = json!({"cluster": "default-cluster", "user": "default-auth"});
        let file = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "default-cluster", "cluster": self.cluster}],
            "users": [{"name": "default-auth", "user": {"client-certificate": pem, "client-key": pem}}],
            "contexts": [{"name": "default-context", "context": context}],
            "current-context": "default-context",
        });
        write_private(path, &serde_json::to_vec_pretty(&file)?)
    }
}

/// Removes the client certificate from `user` and returns it with its modification time. kube
/// refuses X.509 v1, so the certificate is handed to rustls directly.
fn take_certificate(
    user: &mut AuthInfo,
    kubeconfig: &Path,
) -> Result<Option<(Vec<u8>, SystemTime)>> {
    let read = |what: &str, data: Option<&str>, file: Option<&str>| match (data, file) {
        (Some(data), _) => {
            let decoded = BASE64_STANDARD.decode(String::from_iter(data.split_whitespace()));
            decoded.map(Some).map_err(|_| anyhow!("{what}-data is not base64"))
        }
        (None, Some(file)) => fs::read(file).map(Some).with_context(|| format!("{what} {file}")),
        (None, None) => Ok(None),
    };
    let data = user.client_certificate_data.take();
    let file = user.client_certificate.take();
    let key_data = user.client_key_data.take();
    let key_file = user.client_key.take();
    let Some(certificate) = read("client-certificate", non_empty(&data), non_empty(&file))? else {
        return Ok(None);
    };
    let key =
        read("client-key", key_data.as_ref().map(|it| it.expose_secret()), non_empty(&key_file))?;
    let origin =
        non_empty(&file).filter(|_| non_empty(&data).is_none()).map_or(kubeconfig, Path::new);
    Ok(Some((join(&certificate, &key.unwrap_or_default()), fs::metadata(origin)?.modified()?)))
}
