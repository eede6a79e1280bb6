//! Pod conditions that managers raise.

use k8s_openapi::api::core::v1::PodCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;

/// The time, in the whole seconds that the API keeps.
pub(crate) fn now() -> Time {
    Time(Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default())
}

/// A condition that has just become true.
pub(crate) fn true_condition(kind: &str, reason: &str, message: String) -> PodCondition {
    PodCondition {
        type_: kind.into(),
        status: "True".into(),
        reason: Some(reason.into()),
        message: Some(message),
        last_transition_time: Some(now()),
        ..PodCondition::default()
    }
}

/// Says that the node ended the pod, and not a fault of its own. A Job can choose not to count
/// that.
pub(crate) fn disruption_target(message: &str) -> PodCondition {
    true_condition("DisruptionTarget", "TerminationByKubelet", message.into())
}
