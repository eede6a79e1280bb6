//! oci-shim with real runc, crun, CNI plugins, critest, kubelet and API server.

mod add_ons;
mod conformance;
mod damage;
mod example;
mod features;
mod keeper;
mod kubelet;
mod node;
mod restart;
mod runtimes;
mod volumes;
