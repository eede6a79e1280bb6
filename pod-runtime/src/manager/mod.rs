//! The seam for what shares the node out among pods, and the built-in managers.

mod fit;
mod qos;
mod seam;

pub(crate) use fit::Fit;
pub(crate) use qos::Qos;
pub use seam::{Candidate, ResourceManager, Running, Verdict};
