//! The kubelet's control loop as a generic library.
