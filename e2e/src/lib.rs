//! Tests against real containerd, Docker, kubelet and API server.
