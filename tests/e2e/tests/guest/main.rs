//! What only a whole machine can show: systemd, cgroup v2, AppArmor and power cuts.
//!
//! `tests/e2e/run-guest` runs these tests one after another in one guest. Each begins with
//! [`node::Node::start`], and ends with [`node::Node::clear`] so that the next finds no pods.

mod apparmor;
mod cgroups;
mod managers;
mod node;
mod power_cut;
mod units;
