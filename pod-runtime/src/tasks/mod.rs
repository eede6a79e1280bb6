//! The periodic work that belongs to no one pod.

pub(crate) mod container_gc;
pub(crate) mod log_rotation;
pub(crate) mod runtime_check;
pub(crate) mod volume_refresh;
