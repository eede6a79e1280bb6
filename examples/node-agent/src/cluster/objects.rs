//! The API server as one pod's [`ObjectSource`].

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cri_api::async_trait;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::authentication::v1::{BoundObjectReference, TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{
    ConfigMap, Pod, Secret, Service, ServiceAccount, ServiceAccountTokenProjection,
};
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, Resource};
use pod_runtime::spec::{self, PodExt, given};
use pod_runtime::{BoxError, ObjectSource};
use serde::de::DeserializeOwned;

use super::api::call;
use super::cache::{Cache, Holder};
use super::services;

/// How long an object is used before it is fetched again.
const FRESH: Duration = Duration::from_secs(20);
const DEFAULT_TOKEN_SECONDS: i64 = 3600;
const LONGEST_TOKEN_USE: Duration = Duration::from_secs(24 * 3600);

/// What the sources of all pods share.
pub(super) struct Lookups {
    client: Client,
    config_maps: Cache<Option<ConfigMap>>,
    secrets: Cache<Option<Secret>>,
    tokens: Cache<String>,
    handlers: Cache<String>,
    services: Cache<Vec<(String, String)>>,
}

impl Lookups {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            config_maps: Cache::new(),
            secrets: Cache::new(),
            tokens: Cache::new(),
            handlers: Cache::new(),
            services: Cache::new(),
        }
    }

    pub fn for_new_pod(self: &Arc<Self>) -> Arc<dyn ObjectSource> {
        Arc::new(PodObjects { shared: self.clone(), holder: Holder::new() })
    }
}

struct PodObjects {
    shared: Arc<Lookups>,
    holder: Holder,
}

impl PodObjects {
    async fn object<T>(
        &self,
        cache: &Cache<Option<T>>,
        what: &'static str,
        namespace: &str,
        name: &str,
    ) -> Result<Option<T>>
    where
        T: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
        T: Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
    {
        let fetch = async {
            let api = Api::<T>::namespaced(self.shared.client.clone(), namespace);
            let mut object = call(what, api.get_opt(path_segment(name)?)).await?;
            object.iter_mut().for_each(|object| *object.meta_mut() = Default::default());
            // A pod that waits for a missing object should see it as soon as it is there.
            let good_for = if object.is_some() { FRESH } else { Duration::ZERO };
            Ok((object, good_for))
        };
        cache.get(format!("{namespace}/{name}"), &self.holder, fetch).await
    }

    async fn services(&self, namespace: &str, fields: &str) -> Result<Vec<(String, String)>> {
        let fetch = async {
            let api = Api::<Service>::namespaced(self.shared.client.clone(), namespace);
            let list =
                call("list Services", api.list(&ListParams::default().fields(fields))).await?;
            Ok((list.iter().flat_map(services::variables).collect(), FRESH))
        };
        self.shared.services.get(format!("{namespace}/{fields}"), &self.holder, fetch).await
    }
}

/// The API server does not check every name that a pod refers to, and a name goes into a URL.
fn path_segment(name: &str) -> Result<&str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    anyhow::ensure!(
        is_plain && !matches!(name, "" | "." | ".."),
        "{name:?} is not an object's name"
    );
    Ok(name)
}

#[async_trait]
impl ObjectSource for PodObjects {
    async fn config_map(&self, namespace: &str, name: &str) -> Result<Option<ConfigMap>, BoxError> {
        Ok(self.object(&self.shared.config_maps, "get a ConfigMap", namespace, name).await?)
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, BoxError> {
        Ok(self.object(&self.shared.secrets, "get a Secret", namespace, name).await?)
    }

    async fn token(
        &self,
        pod: &Pod,
        projection: &ServiceAccountTokenProjection,
    ) -> Result<String, BoxError> {
        let seconds = projection.expiration_seconds.unwrap_or(DEFAULT_TOKEN_SECONDS);
        let audience = given(&projection.audience);
        let fetch = async {
            let bound = BoundObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                name: pod.metadata.name.clone(),
                uid: pod.metadata.uid.clone(),
            };
            let spec = TokenRequestSpec {
                audiences: audience.into_iter().map(String::from).collect(),
                bound_object_ref: Some(bound),
                expiration_seconds: Some(seconds),
            };
            let request = TokenRequest { spec, ..Default::default() };
            let account = given(&pod.spec().service_account_name).unwrap_or("default");
            let api =
                Api::<ServiceAccount>::namespaced(self.shared.client.clone(), pod.namespace());
            let params = PostParams::default();
            let create = api.create_token_request(path_segment(account)?, &params, &request);
            let reply = call("create a service account token", create).await?;
            // The server may grant less than was asked for.
            let life = spec::seconds(reply.spec.expiration_seconds.unwrap_or(seconds));
            let token = reply.status.context("the API server sent no token")?.token;
            Ok((token, (life * 4 / 5).min(LONGEST_TOKEN_USE)))
        };
        let key = format!("{}/{seconds}/{audience:?}", pod.uid());
        Ok(self.shared.tokens.get(key, &self.holder, fetch).await?)
    }

    async fn runtime_handler(&self, class: &str) -> Result<String, BoxError> {
        let fetch = async {
            let api = Api::<RuntimeClass>::all(self.shared.client.clone());
            Ok((call("get a RuntimeClass", api.get(path_segment(class)?)).await?.handler, FRESH))
        };
        Ok(self.shared.handlers.get(class.into(), &self.holder, fetch).await?)
    }

    async fn service_env(&self, pod: &Pod) -> Result<Vec<(String, String)>, BoxError> {
        let mut variables = self.services("default", "metadata.name=kubernetes").await?;
        if pod.spec().enable_service_links != Some(false) {
            let own = self.services(pod.namespace(), "").await?;
            variables.retain(|(name, _)| own.iter().all(|(other, _)| other != name));
            variables.extend(own);
        }
        Ok(variables)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

    use serde_json::json;
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_token_is_renewed_at_four_fifths_of_the_life_that_it_was_granted() {
        static ISSUED: AtomicU32 = AtomicU32::new(0);
        static DOWN: AtomicBool = AtomicBool::new(false);
        let server = tower::service_fn(async |request: http::Request<kube::client::Body>| {
            assert_eq!(
                request.uri().path(),
                "/api/v1/namespaces/shop/serviceaccounts/default/token"
            );
            if DOWN.load(Relaxed) {
                return Err(std::io::Error::other("down"));
            }
            let token = (ISSUED.fetch_add(1, Relaxed) + 1).to_string();
            let status = json!({"token": token, "expirationTimestamp": crate::cluster::api::now()});
            let reply = json!({"spec": {"expirationSeconds": 1000}, "status": status});
            Ok(http::Response::new(kube::client::Body::from(reply.to_string().into_bytes())))
        });
        let client = Client::new(server, "default");
        let origin = Arc::new(Lookups::new(client)).for_new_pod();
        let (pod, projection) = (crate::util::test_pod("containers: []"), Default::default());
        let after = async |seconds| {
            advance(Duration::from_secs(seconds)).await;
            origin.token(&pod, &projection).await.unwrap()
        };
        assert_eq!([after(0).await, after(799).await, after(1).await], ["1", "1", "2"]);

        DOWN.store(true, Relaxed);
        assert_eq!(after(800).await, "2");
        DOWN.store(false, Relaxed);
        assert_eq!(after(10).await, "3");
    }

    #[test]
    fn a_name_cannot_lead_elsewhere_in_the_api() {
        assert!(path_segment("kube-root-ca.crt").is_ok());
        for name in ["", "..", "../../other/secrets/key", "a?watch=1", "a%2fb", "a b"] {
            assert!(path_segment(name).is_err(), "{name}");
        }
    }
}
