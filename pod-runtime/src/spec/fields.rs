//! Reading a Pod's fields, with the API server's defaults where one is absent.

use std::sync::LazyLock;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodSpec, PodStatus};

/// Kubernetes' `DefaultTerminationGracePeriodSeconds`.
const DEFAULT_GRACE: Duration = Duration::from_secs(30);

/// Accessors that spare callers the `Option` around nearly every field of a Pod.
///
/// It is implemented for [`Pod`] alone, so that methods can be added.
pub trait PodExt: sealed::Sealed {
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
    /// `terminationGracePeriodSeconds`, or its default of 30.
    fn termination_grace_period(&self) -> Duration;
    /// Whether the pod shares the node's network.
    fn host_network(&self) -> bool;
    /// The readiness gates whose condition is not yet true.
    fn unmet_readiness_gates(&self) -> impl Iterator<Item = &str>;
}

mod sealed {
    #[allow(unnameable_types)]
    pub trait Sealed {}

    impl Sealed for k8s_openapi::api::core::v1::Pod {}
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
        non_empty(&self.metadata.namespace).unwrap_or("default")
    }

    fn uid(&self) -> &str {
        text(&self.metadata.uid)
    }

    fn full_name(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    fn termination_grace_period(&self) -> Duration {
        self.spec().termination_grace_period_seconds.map_or(DEFAULT_GRACE, seconds)
    }

    fn host_network(&self) -> bool {
        self.spec().host_network == Some(true)
    }

    fn unmet_readiness_gates(&self) -> impl Iterator<Item = &str> {
        let conditions = self.status.as_ref().map_or(&[][..], |status| list(&status.conditions));
        list(&self.spec().readiness_gates)
            .iter()
            .map(|gate| gate.condition_type.as_str())
            .filter(move |gate| !conditions.iter().any(|c| c.type_ == *gate && c.status == "True"))
    }
}

/// An optional list as a slice.
pub(crate) fn list<T>(field: &Option<Vec<T>>) -> &[T] {
    field.as_deref().unwrap_or_default()
}

/// An optional string, empty if absent.
pub(crate) fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

/// An optional string, where empty means absent as it does in Go.
pub(crate) fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|value| !value.is_empty())
}

/// A count of seconds from a spec, held to a range that is safe to add to an `Instant`.
pub(crate) fn seconds(count: impl Into<i64>) -> Duration {
    Duration::from_secs(count.into().clamp(0, i32::MAX.into()).unsigned_abs())
}

/// The statuses of init, regular and ephemeral containers together.
pub fn container_statuses(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let init = list(&status.init_container_statuses).iter();
    init.chain(list(&status.container_statuses)).chain(list(&status.ephemeral_container_statuses))
}
