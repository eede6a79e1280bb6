//! Everything a Kubernetes CRI runtime needs except its backend.
