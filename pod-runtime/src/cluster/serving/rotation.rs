//! `serverTLSBootstrap`: a serving certificate from the cluster, renewed before it ends.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{Client, ResourceExt};
use syncloop_core::Manager;
use x509_parser::extensions::GeneralName;

use super::tls::Tls;
use crate::cluster::credentials::certificate::CertKeyPair;
use crate::cluster::credentials::csr::{self, Purpose};
use crate::cluster::credentials::pause;
use crate::cluster::node_cache::NodeCache;
use crate::spec::list;
use crate::util::{unblock, until_stopped};

pub(crate) fn manager(tls: Arc<Tls>, client: Client, node: Arc<NodeCache>) -> Manager {
    let keep = move |stop| until_stopped(stop, rotate(tls.clone(), client.clone(), node.clone()));
    Manager::continuous(keep).backoff(csr::BACKOFF)
}

async fn rotate(tls: Arc<Tls>, client: Client, node: Arc<NodeCache>) -> Result<()> {
    let pem = tokio::fs::read(tls.store.current()).await.unwrap_or_default();
    let mut current = CertKeyPair::parse(&pem).ok();
    // The names that the certificate covers. After a request, these are the names that were asked
    // for, or a signer that leaves one out would be asked again without end.
    let mut covered = current.as_ref().and_then(names_in).unwrap_or_default();
    let mut obtained = None;
    loop {
        let names = node.snapshot().node.as_deref().map(addresses).unwrap_or_default();
        let is_due =
            current.as_ref().is_none_or(|it| it.rotation_deadline(obtained) <= SystemTime::now());
        if !names.is_empty() && (is_due || !names.is_subset(&covered)) {
            let purpose = Purpose::Serving(names.iter().cloned().collect());
            let pem = csr::obtain(&client, &node.initial.name_any(), purpose).await?;
            current = Some(CertKeyPair::parse(&pem)?);
            covered = names;
            obtained = Some(SystemTime::now());
            let tls = tls.clone();
            unblock(move || tls.store.save(&pem).and_then(|()| tls.reload())).await?;
            tracing::info!("the node has a new serving certificate");
        }
        pause(current.as_ref().map(|it| it.rotation_deadline(obtained))).await;
    }
}

/// The names to certify. They are read from the Node, because a cloud provider may have added
/// addresses that the agent does not know.
fn addresses(node: &Node) -> BTreeSet<String> {
    node.status.iter().flat_map(|it| list(&it.addresses)).map(|it| it.address.clone()).collect()
}

fn names_in(identity: &CertKeyPair) -> Option<BTreeSet<String>> {
    let (_, certificate) = x509_parser::parse_x509_certificate(identity.key.cert.first()?).ok()?;
    let names = certificate.subject_alternative_name().ok()??.value.general_names.iter();
    let names = names.filter_map(|name| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_string())
        }
        _ => None,
    });
    Some(names.collect())
}
