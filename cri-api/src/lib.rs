//! Messages, service traits and formats of the Kubernetes Container Runtime Interface.
