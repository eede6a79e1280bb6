//! Gets a certificate from the cluster, through a CertificateSigningRequest.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use syncloop_core::Backoff;
use tokio::time::{sleep, timeout};

use super::certificate::{CertKeyPair, join};
use crate::cluster::api::{RETRY, call};
use crate::cluster::list_watch::{Change, ListWatch};
use crate::spec::{list, text};

/// client-go's `certificateWaitTimeout`, after which another request is made.
const APPROVAL_TIMEOUT: Duration = Duration::from_secs(15 * 60);
/// The delays after failed requests.
pub(crate) const BACKOFF: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(32));

pub(crate) enum Purpose {
    Client,
    /// For these names and addresses.
    Serving(Vec<String>),
}

/// Generates a key and requests a certificate for it. Returns both as PEM once the request has been
/// approved and signed.
pub(crate) async fn obtain(client: &Client, node: &str, purpose: Purpose) -> Result<Vec<u8>> {
    let (signer, usage, names) = match purpose {
        Purpose::Client => ("kube-apiserver-client-kubelet", "client auth", Vec::new()),
        Purpose::Serving(names) => ("kubelet-serving", "server auth", names),
    };
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{node}"));
    let mut request = CertificateSigningRequest::default();
    request.metadata.generate_name = Some("csr-".into());
    request.spec.request = ByteString(params.serialize_request(&key)?.pem()?.into());
    request.spec.signer_name = format!("kubernetes.io/{signer}");
    request.spec.usages = Some(vec!["digital signature".into(), usage.into()]);

    let api = Api::all(client.clone());
    let params = PostParams::default();
    let name = call("request a certificate", api.create(&params, &request)).await?.name_any();
    tracing::info!("waiting for the CertificateSigningRequest {name} ({usage}) to be approved");
    let watch =
        ListWatch::new(api, "watch a certificate request", &format!("metadata.name={name}"));
    let certificate = timeout(APPROVAL_TIMEOUT, issued(watch)).await.context("it was not approved");
    let certificate = certificate.flatten().with_context(|| format!("the request {name}"))?;
    let pem = join(&certificate, key.serialize_pem().as_bytes());
    CertKeyPair::parse(&pem).context("the signer's certificate")?;
    Ok(pem)
}

async fn issued(mut watch: ListWatch<CertificateSigningRequest>) -> Result<Vec<u8>> {
    loop {
        let request = match watch.next().await {
            Ok(Change::Listed(mut found)) => found.pop(),
            Ok(Change::Applied(request)) => Some(request),
            Ok(Change::Deleted(_)) => None,
            Err(error) => {
                tracing::debug!("{error:#}");
                sleep(RETRY.delay(u32::MAX)).await;
                continue;
            }
        };
        let status = request.context("it was deleted")?.status.unwrap_or_default();
        let mut conditions = list(&status.conditions).iter();
        if let Some(end) = conditions.find(|it| matches!(&*it.type_, "Denied" | "Failed")) {
            bail!("{}: {}", end.type_, text(&end.message));
        }
        if let Some(ByteString(certificate)) = status.certificate {
            return Ok(certificate);
        }
    }
}
