//! Reading a Pod: the API server's defaults, applied where a field is absent.

pub mod quantity;
mod validate;

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, EphemeralContainer, Pod, PodSpec, Probe};

pub use validate::{Problem, validate};
pub(crate) use validate::{is_domain, is_domain as is_uid, is_file, is_relative};

const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// The part that a container plays in its pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// The three questions that a probe can ask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProbeKind {
    /// Has it come up? Holds back the other two.
    Startup,
    /// Should it be restarted?
    Liveness,
    /// Can it take traffic?
    Readiness,
}

impl ProbeKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Startup, Self::Liveness, Self::Readiness];

    /// The container's probe of this kind.
    pub fn of(self, container: &Container) -> Option<&Probe> {
        match self {
            Self::Startup => container.startup_probe.as_ref(),
            Self::Liveness => container.liveness_probe.as_ref(),
            Self::Readiness => container.readiness_probe.as_ref(),
        }
    }

    /// The kind in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Startup => "startup",
            Self::Liveness => "liveness",
            Self::Readiness => "readiness",
        }
    }
}

/// A container of any of a pod's three lists.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    /// Its part in the pod.
    pub role: Role,
    /// Its spec.
    pub container: Cow<'a, Container>,
    /// The container whose process namespace an ephemeral container joins.
    pub target: Option<&'a str>,
}

impl Member<'_> {
    /// The container's name.
    pub fn name(&self) -> &str {
        &self.container.name
    }

    /// The image as the spec gives it.
    pub fn image(&self) -> &str {
        text(&self.container.image)
    }

    /// Whether it is listed under `initContainers`.
    pub fn is_init(&self) -> bool {
        matches!(self.role, Role::Init | Role::Sidecar)
    }
}

/// Accessors that spare callers the `Option` around nearly every field of a Pod.
pub trait PodExt {
    /// The spec, or an empty one.
    fn spec(&self) -> &PodSpec;
    /// The name.
    fn name(&self) -> &str;
    /// The namespace, `default` if none is given.
    fn namespace(&self) -> &str;
    /// The UID.
    fn uid(&self) -> &str;
    /// `namespace/name`.
    fn full_name(&self) -> String;
    /// Init, regular and ephemeral containers, in that order.
    fn members(&self) -> Vec<Member<'_>>;
    /// The time that containers get to stop.
    fn grace(&self) -> Duration;
    /// Whether the pod shares the node's network.
    fn host_network(&self) -> bool;
    /// The readiness gates whose condition is not yet true.
    fn closed_gates(&self) -> impl Iterator<Item = &str>;
}

impl PodExt for Pod {
    fn spec(&self) -> &PodSpec {
        static EMPTY: LazyLock<PodSpec> = LazyLock::new(PodSpec::default);
        self.spec.as_ref().unwrap_or_else(|| &EMPTY)
    }

    fn name(&self) -> &str {
        text(&self.metadata.name)
    }

    fn namespace(&self) -> &str {
        given(&self.metadata.namespace).unwrap_or("default")
    }

    fn uid(&self) -> &str {
        text(&self.metadata.uid)
    }

    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    fn members(&self) -> Vec<Member<'_>> {
        let spec = self.spec();
        let member = |role, container| Member { role, container, target: None };
        let init = list(&spec.init_containers).iter().map(|container| {
            let sidecar = text(&container.restart_policy) == "Always";
            member(if sidecar { Role::Sidecar } else { Role::Init }, Cow::Borrowed(container))
        });
        let regular = spec.containers.iter().map(|c| member(Role::Regular, Cow::Borrowed(c)));
        let ephemeral = list(&spec.ephemeral_containers).iter().map(|container| Member {
            target: given(&container.target_container_name),
            ..member(Role::Ephemeral, Cow::Owned(as_container(container)))
        });
        init.chain(regular).chain(ephemeral).collect()
    }

    fn grace(&self) -> Duration {
        self.spec().termination_grace_period_seconds.map_or(DEFAULT_GRACE, seconds)
    }

    fn host_network(&self) -> bool {
        self.spec().host_network == Some(true)
    }

    fn closed_gates(&self) -> impl Iterator<Item = &str> {
        let conditions = self.status.as_ref().map_or(&[][..], |status| list(&status.conditions));
        list(&self.spec().readiness_gates)
            .iter()
            .map(|gate| gate.condition_type.as_str())
            .filter(move |gate| !conditions.iter().any(|c| c.type_ == *gate && c.status == "True"))
    }
}

/// The two types have the same fields, apart from the target.
fn as_container(ephemeral: &EphemeralContainer) -> Container {
    // From text, as kube reads them: each other source of JSON adds a copy of the decoder to the program.
    serde_json::to_string(ephemeral)
        .and_then(|json| serde_json::from_str(&json))
        .unwrap_or_default()
}

/// An optional list as a slice.
pub fn list<T>(field: &Option<Vec<T>>) -> &[T] {
    field.as_deref().unwrap_or_default()
}

/// An optional string, empty if absent.
pub fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// An optional string, where empty means absent as it does in Go.
pub fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|value| !value.is_empty())
}

/// A count of seconds from a spec, held to a range that is safe to add to an `Instant`.
pub fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, i32::MAX.into()).unsigned_abs())
}

/// A pod named `web` around a spec written in YAML.
#[cfg(test)]
pub(crate) fn test_pod(spec: &str) -> Pod {
    let metadata = serde_json::json!({"name": "web", "namespace": "shop", "uid": "u1"});
    let spec: serde_json::Value = serde_saphyr::from_str(spec).unwrap();
    serde_json::from_value(serde_json::json!({"metadata": metadata, "spec": spec})).unwrap()
}
