//! node-agent on real runtimes, and against the real kubelet.

mod differential;
mod example;
mod managers;
mod node;
mod standalone;
