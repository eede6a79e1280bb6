//! A pod's containers, whichever list they are in.

use k8s_openapi::api::core::v1::{Container, LifecycleHandler, Probe};

use super::fields::text;
use super::resources::Requirements;

/// Which kind of container it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Runs to completion before the next container starts.
    Init,
    /// An init container with `restartPolicy: Always`, which runs as long as the pod does.
    Sidecar,
    /// An entry of `spec.containers`.
    Regular,
    /// Added to a running pod, and never restarted.
    Ephemeral,
}

/// The three kinds of probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ProbeKind {
    /// Whether the container has started. The other two wait for it.
    Startup,
    /// Whether it must be restarted.
    Liveness,
    /// Whether it can take traffic.
    Readiness,
}

impl ProbeKind {
    /// Every kind.
    pub(crate) const ALL: [Self; 3] = [Self::Startup, Self::Liveness, Self::Readiness];

    /// The container's probe of this kind.
    pub(crate) fn of(self, spec: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => spec.startup_probe.as_ref(),
            Self::Liveness => spec.liveness_probe.as_ref(),
            Self::Readiness => spec.readiness_probe.as_ref(),
        }
    }

    /// The kind in lower case.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Startup => "startup",
            Self::Liveness => "liveness",
            Self::Readiness => "readiness",
        }
    }
}

/// A container of any of a pod's three lists.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct PodContainer<'a> {
    /// Which kind of container it is.
    pub role: Role,
    /// Its spec.
    pub spec: &'a Container,
    /// The container whose process namespace an ephemeral container joins.
    pub target: Option<&'a str>,
    /// Its requests and limits.
    pub resources: &'a Requirements,
}

impl PodContainer<'_> {
    /// The container's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The image as the spec gives it.
    pub fn image(&self) -> &str {
        text(&self.spec.image)
    }

    pub(crate) fn post_start(&self) -> Option<&LifecycleHandler> {
        self.spec.lifecycle.as_ref()?.post_start.as_ref()
    }

    /// Whether it is listed under `initContainers`.
    pub fn is_init(&self) -> bool {
        matches!(self.role, Role::Init | Role::Sidecar)
    }
}
