//! A client for any Kubernetes CRI runtime.
