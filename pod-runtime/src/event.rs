//! Events about pods.

use crate::reason::{Failure, Reason};

/// One line of `kubectl describe pod`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodEvent {
    /// Whether something went wrong.
    pub warning: bool,
    /// One word in the kubelet's vocabulary, such as `Pulled` or `BackOff`.
    pub reason: Reason,
    /// The detail, for people.
    pub message: String,
    /// The container concerned, if the event is not about the whole pod.
    pub container: Option<String>,
}

impl PodEvent {
    /// An event of type `Normal`.
    pub fn normal(reason: Reason, message: impl Into<String>) -> Self {
        Self { warning: false, reason, message: message.into(), container: None }
    }

    /// An event of type `Warning`.
    pub fn warning(reason: Reason, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    /// Names the container concerned.
    pub fn with_container(mut self, name: &str) -> Self {
        self.container = Some(name.to_owned());
        self
    }
}

impl From<&Failure> for PodEvent {
    fn from(failure: &Failure) -> Self {
        Self::warning(failure.reason.clone(), &failure.message)
    }
}
