//! oci-shim with real runc, crun, CNI plugins, critest, kubelet and API server.

mod conformance;
mod damage;
mod features;
mod kubelet;
mod node;
mod restart;
mod volumes;
