//! node-agent's resource managers on containerd, and against the real kubelet.

mod differential;
mod node;
mod pressure;
