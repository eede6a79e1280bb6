//! The seam through which a pod gets the objects that it refers to.

use cri_api::async_trait;
use k8s_openapi::api::core::v1::{
    ConfigMap, PersistentVolume, PersistentVolumeClaim, Pod, Secret, ServiceAccountTokenProjection,
};

use crate::error::BoxError;

/// Looks objects up for a pod. By default none exists.
///
/// A call may wait or fail: that holds up only its pod, which tries again. Objects in volumes are
/// asked for at every refresh, so cache them, and call
/// [`Pods::refresh_volumes`](crate::Pods::refresh_volumes) when one changes.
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
