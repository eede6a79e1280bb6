//! A Pod, checked and typed. Nothing here does I/O.

mod container;
mod fields;
mod names;
pub(crate) mod node_selector;
mod parsed;
mod quantity;
mod resources;
mod rules;
pub(crate) mod sysctl;
mod totals;
mod uid;
mod validate;

pub(crate) use container::ProbeKind;
pub use container::{PodContainer, Role};
pub use fields::{PodExt, container_statuses};
pub(crate) use fields::{list, non_empty, seconds, text};
pub use names::is_dns_subdomain;
#[cfg(any(feature = "csi", feature = "devices"))]
pub(crate) use names::is_label_value;
pub(crate) use names::{is_dns_subdomain as is_uid, is_file, is_relative, subscript};
pub(crate) use parsed::CRITICAL_PRIORITY;
pub use parsed::ParsedPod;
pub use quantity::{ParseQuantityError, Quantity};
pub use resources::{QosClass, Requirements, Resources};
pub use sysctl::{ParseSysctlPatternError, SysctlPattern};
pub use uid::derive_uid;
pub use validate::{FieldError, validate};

/// A pod named `web` around a spec written in YAML.
#[cfg(test)]
pub(crate) fn test_pod(spec: &str) -> ParsedPod {
    let metadata = serde_json::json!({"name": "web", "namespace": "shop", "uid": "u1"});
    let spec: serde_json::Value = serde_saphyr::from_str(spec).unwrap();
    let pod = serde_json::json!({"metadata": metadata, "spec": spec});
    ParsedPod::new(serde_json::from_value::<k8s_openapi::api::core::v1::Pod>(pod).unwrap())
}
