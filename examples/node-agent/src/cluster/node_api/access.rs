//! Who is calling, and whether the API server lets them.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use http::StatusCode;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::time::Instant;

use super::request::Refusal;
use crate::cluster::api::call;
use crate::util::lock;

/// How long a yes is remembered. A no is not, so that a new permission works at once.
const ALLOWED_FOR: Duration = Duration::from_secs(30);

/// As in all of Kubernetes, a certificate's common name is the user and its organizations the groups.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Caller {
    pub user: String,
    groups: Vec<String>,
}

impl Caller {
    /// Reads a certificate that TLS has verified.
    pub fn of(certificate: &[u8]) -> Result<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate)?;
        let subject = certificate.subject();
        let user = subject.iter_common_name().last().map(|name| name.as_str()).transpose()?;
        let user =
            user.filter(|user| !user.is_empty()).context("the certificate has no common name")?;
        let groups = subject.iter_organization().map(|name| name.as_str());
        let groups = groups.chain([Ok("system:authenticated")]).map(|name| name.map(String::from));
        Ok(Self { user: user.into(), groups: groups.collect::<Result<_, _>>()? })
    }
}

pub(super) struct Access {
    reviews: Api<SubjectAccessReview>,
    node: String,
    allowed: Mutex<HashMap<(Caller, &'static str), Instant>>,
}

impl Access {
    pub fn new(client: Client, node: &str) -> Self {
        Self { reviews: Api::all(client), node: node.into(), allowed: Mutex::default() }
    }

    /// Asks about this node's `nodes/proxy`, as the kubelet does. With no answer, it refuses.
    pub async fn check(&self, caller: &Caller, verb: &'static str) -> Result<(), Refusal> {
        let question = (caller.clone(), verb);
        if lock(&self.allowed).get(&question).is_some_and(|since| since.elapsed() < ALLOWED_FOR) {
            return Ok(());
        }
        let spec = SubjectAccessReviewSpec {
            user: Some(caller.user.clone()),
            groups: Some(caller.groups.clone()),
            resource_attributes: Some(ResourceAttributes {
                version: Some("v1".into()),
                resource: Some("nodes".into()),
                subresource: Some("proxy".into()),
                name: Some(self.node.clone()),
                verb: Some(verb.into()),
                ..Default::default()
            }),
            ..Default::default()
        };
        let (params, review) =
            (PostParams::default(), SubjectAccessReview { spec, ..Default::default() });
        let answer = call("authorize the caller", self.reviews.create(&params, &review)).await;
        let answer = answer
            .map_err(|error| Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}")))?;
        if !answer.status.is_some_and(|status| status.allowed) {
            let message =
                format!("user {:?} may not {verb} nodes/proxy of {}", caller.user, self.node);
            return Err(Refusal(StatusCode::FORBIDDEN, message));
        }
        let mut allowed = lock(&self.allowed);
        allowed.retain(|_, since| since.elapsed() < ALLOWED_FOR);
        allowed.insert(question, Instant::now());
        Ok(())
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
