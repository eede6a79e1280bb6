//! Pod lifecycle events and a status cache for any Kubernetes CRI runtime.
