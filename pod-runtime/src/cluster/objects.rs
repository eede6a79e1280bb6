//! The API server as one pod's [`ObjectSource`].

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use cri_api::{PodUid, async_trait};
use k8s_openapi::api::authentication::v1::{
    BoundObjectReference, TokenRequest, TokenRequestSpec, TokenRequestStatus,
};
use k8s_openapi::api::core::v1::{
    ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret, Service, ServiceAccount,
    ServiceAccountTokenProjection,
};
use k8s_openapi::api::node::v1::RuntimeClass;
use k8s_openapi::api::storage::v1::{CSIDriver, VolumeAttachment};
use kube::api::PostParams;
use kube::{Api, Client};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::api::{call, path_segment};
use super::checkpoint::{Checkpoint, Kind};
use super::services;
use super::storage::Storage;
use super::ttl_cache::{PodRefs, TtlCache};
use super::watch_cache::{Items, OnChange, WatchCache};
use crate::error::BoxError;
use crate::source::ObjectSource;
use crate::spec::{self, PodExt, list, non_empty};

/// How long a RuntimeClass is used before it is fetched again.
const TTL: Duration = Duration::from_secs(20);
/// The API server's default for `expirationSeconds`.
const DEFAULT_TOKEN_SECONDS: i64 = 3600;
/// The kubelet's `maxTTL`. As in its `requiresRefresh`, a token is replaced after this long or
/// after 80% of its life, whichever is first.
const LONGEST_TOKEN_USE: Duration = Duration::from_secs(24 * 3600);

/// The caches that all pods share.
pub(super) struct ObjectCaches {
    client: Client,
    checkpoint: Arc<Checkpoint>,
    config_maps: WatchCache<ConfigMap>,
    secrets: WatchCache<Secret>,
    services: WatchCache<Service>,
    storage: Storage,
    tokens: TtlCache<TokenRequestStatus>,
    handlers: TtlCache<String>,
}

impl ObjectCaches {
    pub fn new(client: Client, checkpoint: Arc<Checkpoint>, on_change: OnChange) -> Self {
        let is_final_map = |map: &ConfigMap| map.immutable == Some(true);
        let is_final_secret = |secret: &Secret| secret.immutable == Some(true);
        Self {
            checkpoint,
            config_maps: WatchCache::new(
                client.clone(),
                "watch a ConfigMap",
                is_final_map,
                on_change.clone(),
            ),
            secrets: WatchCache::new(client.clone(), "watch a Secret", is_final_secret, on_change),
            services: WatchCache::new(
                client.clone(),
                "watch Services",
                |_| false,
                Arc::new(|_| {}),
            ),
            storage: Storage::new(client.clone()),
            tokens: TtlCache::new(),
            handlers: TtlCache::new(),
            client,
        }
    }

    pub fn for_pod(self: &Arc<Self>, uid: &str) -> Arc<PodObjects> {
        Arc::new(PodObjects {
            shared: self.clone(),
            uid: Arc::new(uid.into()),
            refs: PodRefs::new(),
        })
    }
}

pub(super) struct PodObjects {
    shared: Arc<ObjectCaches>,
    uid: Arc<PodUid>,
    pub refs: PodRefs,
}

impl PodObjects {
    pub fn save_pod(&self, pod: &Pod) {
        self.shared.checkpoint.save_pod(pod, &self.refs);
    }

    /// Loads the objects that an adopted pod's environment refers to. Nothing else reads them until
    /// a container restarts, and the API server may be down by then. The objects of volumes are
    /// loaded by the periodic refresh.
    pub async fn prefetch(self: Arc<Self>, pod: Arc<Pod>) {
        let spec = pod.spec();
        let mut config_maps = BTreeSet::new();
        let mut secrets =
            BTreeSet::from_iter(list(&spec.image_pull_secrets).iter().map(|it| &it.name));
        for container in list(&spec.init_containers).iter().chain(&spec.containers) {
            for source in list(&container.env_from) {
                config_maps.extend(source.config_map_ref.iter().map(|it| &it.name));
                secrets.extend(source.secret_ref.iter().map(|it| &it.name));
            }
            for source in list(&container.env).iter().filter_map(|it| it.value_from.as_ref()) {
                config_maps.extend(source.config_map_key_ref.iter().map(|it| &it.name));
                secrets.extend(source.secret_key_ref.iter().map(|it| &it.name));
            }
        }
        for name in config_maps {
            _ = self.config_map(pod.namespace(), name).await;
        }
        for name in secrets {
            _ = self.secret(pod.namespace(), name).await;
        }
        if let Some(class) = non_empty(&spec.runtime_class_name) {
            _ = self.runtime_handler(class).await;
        }
        _ = self.service_env(&pod).await;
    }

    async fn checkpointed<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        kind: Kind,
        key: String,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<T, BoxError> {
        Ok(self.shared.checkpoint.fetch_or_load(kind, key, &self.refs, fetch).await?)
    }

    async fn services(
        &self,
        namespace: &str,
        name: Option<&str>,
    ) -> Result<Vec<(String, String)>, BoxError> {
        let to_variables = |all: &Items<Service>| {
            all.iter().flat_map(|(name, service)| services::variables(name, service)).collect()
        };
        let fetch = self.shared.services.read(namespace, name, &self.uid, &self.refs, to_variables);
        self.checkpointed(
            Kind::Object,
            format!("services/{namespace}/{}", name.unwrap_or_default()),
            fetch,
        )
        .await
    }
}

#[allow(clippy::useless_conversion, reason = "Kubernetes 1.36 made the token's fields optional")]
#[async_trait]
impl ObjectSource for PodObjects {
    async fn config_map(&self, namespace: &str, name: &str) -> Result<Option<ConfigMap>, BoxError> {
        let copy = |found: &Items<ConfigMap>| found.get(name).cloned();
        let fetch =
            self.shared.config_maps.read(namespace, Some(name), &self.uid, &self.refs, copy);
        self.checkpointed(Kind::Object, format!("configmap/{namespace}/{name}"), fetch).await
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<Secret>, BoxError> {
        let copy = |found: &Items<Secret>| found.get(name).cloned();
        let fetch = self.shared.secrets.read(namespace, Some(name), &self.uid, &self.refs, copy);
        self.checkpointed(Kind::Secret, format!("secret/{namespace}/{name}"), fetch).await
    }

    async fn claim(
        &self,
        namespace: &str,
        name: &str,
    ) -> Result<Option<PersistentVolumeClaim>, BoxError> {
        let fetch = self.shared.storage.claim(namespace, name, &self.refs);
        self.checkpointed(Kind::Object, format!("claim/{namespace}/{name}"), fetch).await
    }

    async fn persistent_volume(&self, name: &str) -> Result<Option<PersistentVolume>, BoxError> {
        let fetch = self.shared.storage.volume(name, &self.refs);
        // Saved like a Secret, because its mount options may hold a password.
        self.checkpointed(Kind::Secret, format!("volume/{name}"), fetch).await
    }

    async fn update_claim_status(
        &self,
        claim: &PersistentVolumeClaim,
    ) -> Result<PersistentVolumeClaim, BoxError> {
        Ok(self.shared.storage.update_claim_status(claim).await?)
    }

    async fn csi_driver(&self, name: &str) -> Result<Option<CSIDriver>, BoxError> {
        self.checkpointed(
            Kind::Object,
            format!("driver/{name}"),
            self.shared.storage.driver(name, &self.refs),
        )
        .await
    }

    async fn volume_attachment(&self, name: &str) -> Result<Option<VolumeAttachment>, BoxError> {
        Ok(self.shared.storage.attachment(name).await?)
    }

    async fn node(&self, name: &str) -> Result<Option<Node>, BoxError> {
        let api = Api::<Node>::all(self.shared.client.clone());
        Ok(call("get the node", api.get_opt(path_segment(name)?)).await?)
    }

    async fn token(
        &self,
        pod: &Pod,
        projection: &ServiceAccountTokenProjection,
    ) -> Result<String, BoxError> {
        let token: Option<String> = self.token_with_expiry(pod, projection).await?.token.into();
        Ok(token.ok_or("the API server sent no token")?)
    }

    async fn token_with_expiry(
        &self,
        pod: &Pod,
        projection: &ServiceAccountTokenProjection,
    ) -> Result<TokenRequestStatus, BoxError> {
        let seconds = projection.expiration_seconds.unwrap_or(DEFAULT_TOKEN_SECONDS);
        let audience = non_empty(&projection.audience);
        let fetch = async {
            let bound = BoundObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                name: pod.metadata.name.clone(),
                uid: pod.metadata.uid.clone(),
            };
            #[allow(clippy::needless_update, reason = "later versions of the API have more fields")]
            let spec = TokenRequestSpec {
                audiences: Vec::from_iter(audience.map(String::from)).into(),
                bound_object_ref: Some(bound),
                expiration_seconds: Some(seconds),
                ..Default::default()
            };
            let request = TokenRequest { spec: spec.into(), ..Default::default() };
            let account = non_empty(&pod.spec().service_account_name).unwrap_or("default");
            let api =
                Api::<ServiceAccount>::namespaced(self.shared.client.clone(), pod.namespace());
            let params = PostParams::default();
            let create = api.create_token_request(path_segment(account)?, &params, &request);
            let reply = call("create a service account token", create).await?;
            // The server may grant less than was asked for.
            let issued: Option<TokenRequestSpec> = reply.spec.into();
            let life =
                spec::seconds(issued.and_then(|it| it.expiration_seconds).unwrap_or(seconds));
            let token = reply.status.context("the API server sent no token")?;
            Ok((token, (life * 4 / 5).min(LONGEST_TOKEN_USE)))
        };
        let key = format!("token/{}/{seconds}/{audience:?}", pod.uid());
        self.checkpointed(Kind::Secret, key.clone(), self.shared.tokens.get(key, &self.refs, fetch))
            .await
    }

    async fn runtime_handler(&self, class: &str) -> Result<String, BoxError> {
        let fetch = async {
            let api = Api::<RuntimeClass>::all(self.shared.client.clone());
            Ok((call("get a RuntimeClass", api.get(path_segment(class)?)).await?.handler, TTL))
        };
        let fetch = self.shared.handlers.get(class.into(), &self.refs, fetch);
        self.checkpointed(Kind::Object, format!("class/{class}"), fetch).await
    }

    async fn service_env(&self, pod: &Pod) -> Result<Vec<(String, String)>, BoxError> {
        let mut variables = self.services("default", Some("kubernetes")).await?;
        if pod.spec().enable_service_links != Some(false) {
            let own = self.services(pod.namespace(), None).await?;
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
            let status = json!({"token": token, "expirationTimestamp": crate::status::now()});
            let reply = json!({"spec": {"expirationSeconds": 1000}, "status": status});
            Ok(http::Response::new(kube::client::Body::from(reply.to_string().into_bytes())))
        });
        let client = Client::new(server, "default");
        let root = tempfile::tempdir().unwrap();
        let checkpoint = Checkpoint::open(root.path().into(), root.path().into()).unwrap();
        let origin =
            Arc::new(ObjectCaches::new(client, checkpoint.into(), Arc::new(|_| {}))).for_pod("u1");
        let pod = crate::spec::test_pod("containers: []");
        let projection = Default::default();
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
