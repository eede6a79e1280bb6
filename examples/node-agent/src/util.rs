//! Helpers that several modules need.

/// Locks a mutex whose data stays usable after a panic, which the loop treats as one failed step.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A pod named `web` around a spec written in YAML.
#[cfg(test)]
pub(crate) fn test_pod(spec: &str) -> k8s_openapi::api::core::v1::Pod {
    let metadata = serde_json::json!({"name": "web", "namespace": "shop", "uid": "u1"});
    let spec: serde_json::Value = serde_saphyr::from_str(spec).unwrap();
    serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
}
