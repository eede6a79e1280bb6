//! Where a pod gets the objects that it refers to.

use cri_api::async_trait;
use k8s_openapi::api::authentication::v1::TokenRequestStatus;
use k8s_openapi::api::core::v1::{
    ConfigMap, Node, PersistentVolume, PersistentVolumeClaim, Pod, Secret,
    ServiceAccountTokenProjection,
};
use k8s_openapi::api::storage::v1::{CSIDriver, VolumeAttachment};

use crate::error::BoxError;

/// Looks objects up for a pod. By default none exists.
///
/// A call may wait or fail: that holds up only its pod, which tries again. Objects in volumes are
/// asked for at every refresh, so cache them, and call
/// [`Pods::refresh_volumes`](crate::Pods::refresh_volumes) when one changes.
///
/// ```
/// use std::sync::Arc;
///
/// use pod_runtime::k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// use pod_runtime::{BoxError, DesiredPod, ObjectSource, async_trait};
///
/// /// Serves one ConfigMap, `settings`, in every namespace.
/// struct Settings(ConfigMap);
///
/// #[async_trait]
/// impl ObjectSource for Settings {
///     async fn config_map(&self, _: &str, name: &str) -> Result<Option<ConfigMap>, BoxError> {
///         Ok((name == "settings").then(|| self.0.clone()))
///     }
/// }
///
/// fn desired(pod: Pod, settings: Arc<Settings>) -> DesiredPod {
///     DesiredPod::new(pod).with_objects(settings)
/// }
/// ```
#[async_trait]
pub trait ObjectSource: Send + Sync {
    /// A ConfigMap. `None` means that it does not exist.
    async fn config_map(
        &self,
        _namespace: &str,
        _name: &str,
    ) -> Result<Option<ConfigMap>, BoxError> {
        Ok(None)
    }

    /// A Secret. `None` means that it does not exist.
    async fn secret(&self, _namespace: &str, _name: &str) -> Result<Option<Secret>, BoxError> {
        Ok(None)
    }

    /// A PersistentVolumeClaim. `None` means that it does not exist.
    async fn claim(
        &self,
        _namespace: &str,
        _name: &str,
    ) -> Result<Option<PersistentVolumeClaim>, BoxError> {
        Ok(None)
    }

    /// A PersistentVolume. `None` means that it does not exist.
    async fn persistent_volume(&self, _name: &str) -> Result<Option<PersistentVolume>, BoxError> {
        Ok(None)
    }

    /// Stores the `capacity`, `conditions` and `allocatedResourceStatuses` of a claim's status,
    /// unless the claim has changed since it was read. Gives the claim as it then is.
    async fn update_claim_status(
        &self,
        _claim: &PersistentVolumeClaim,
    ) -> Result<PersistentVolumeClaim, BoxError> {
        Err("this pod's source cannot update a claim".into())
    }

    /// A CSIDriver. `None` means that it does not exist.
    async fn csi_driver(&self, _name: &str) -> Result<Option<CSIDriver>, BoxError> {
        Ok(None)
    }

    /// A VolumeAttachment, never from a cache. `None` means that it does not exist.
    async fn volume_attachment(&self, _name: &str) -> Result<Option<VolumeAttachment>, BoxError> {
        Ok(None)
    }

    /// This node's Node, never from a cache. `None` means that it does not exist.
    async fn node(&self, _name: &str) -> Result<Option<Node>, BoxError> {
        Ok(None)
    }

    /// A valid service account token with the time at which it ends, for a CSI driver.
    async fn token_with_expiry(
        &self,
        _pod: &Pod,
        _projection: &ServiceAccountTokenProjection,
    ) -> Result<TokenRequestStatus, BoxError> {
        Err("tokenRequests: only pods from an API server can have a token".into())
    }

    /// A valid service account token.
    async fn token(
        &self,
        _pod: &Pod,
        _projection: &ServiceAccountTokenProjection,
    ) -> Result<String, BoxError> {
        Err("serviceAccountToken: only pods from an API server can have one".into())
    }

    /// The runtime handler that a RuntimeClass names.
    async fn runtime_handler(&self, class: &str) -> Result<String, BoxError> {
        Err(format!("runtimeClassName: there is no RuntimeClass {class:?}").into())
    }

    /// The variables that announce Services to the pod's containers.
    async fn service_env(&self, _pod: &Pod) -> Result<Vec<(String, String)>, BoxError> {
        Ok(Vec::new())
    }
}

/// The source of a pod that refers to nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoObjects;

impl ObjectSource for NoObjects {}
