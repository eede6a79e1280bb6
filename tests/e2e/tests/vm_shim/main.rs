//! `vm-shim` with emulated machines. A boot takes seconds, so each test covers much.

mod conformance;
mod failures;
mod features;
mod kubelet;
mod mock_guest;
mod node;
