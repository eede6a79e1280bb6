//! node-agent on real runtimes, and against the real kubelet.

mod differential;
mod standalone;
