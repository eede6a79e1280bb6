//! The forms that names, paths and field selectors must have.

use super::quantity::Quantity;

fn is_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && text.trim_matches('-') == text
}

/// Kubernetes' `IsDNS1123Label`.
pub(crate) fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && is_name(text)
}

/// Kubernetes' `IsDNS1123Subdomain`, which the names of pods and nodes must pass.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_name)
}

/// Kubernetes' `IsValidLabelValue`. The name in a label's key has the same form, but is not empty.
#[cfg(any(feature = "csi", feature = "devices"))]
pub(crate) fn is_label_value(text: &str) -> bool {
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        && text.trim_matches(['-', '_', '.']) == text
}

pub(crate) fn is_quantity(text: &str) -> bool {
    text.parse::<Quantity>().is_ok()
}

/// Whether a path stays inside the directory that it is joined to: Kubernetes'
/// `validateLocalDescendingPath`.
pub(crate) fn is_relative(path: &str) -> bool {
    path.len() < 4096 && !path.starts_with('/') && !path.split('/').any(|part| part == "..")
}

/// Whether a path can name a file in a volume. Names that start with `..` are reserved for the
/// volume's own links, such as `..data`.
pub(crate) fn is_file(path: &str) -> bool {
    let first = path.split('/').find(|part| !matches!(*part, "" | "."));
    is_relative(path) && first.is_some_and(|part| !part.starts_with(".."))
}

const PLAIN_FIELDS: [&str; 11] = [
    "metadata.name",
    "metadata.namespace",
    "metadata.uid",
    "metadata.labels",
    "metadata.annotations",
    "spec.nodeName",
    "spec.serviceAccountName",
    "status.hostIP",
    "status.hostIPs",
    "status.podIP",
    "status.podIPs",
];

pub(crate) fn is_field(path: &str) -> bool {
    match subscript(path) {
        Some((map, _)) => matches!(map, "metadata.labels" | "metadata.annotations"),
        None => PLAIN_FIELDS.contains(&path),
    }
}

pub(crate) fn is_resource(name: &str) -> bool {
    let Some(("limits" | "requests", resource)) = name.split_once('.') else { return false };
    matches!(resource, "cpu" | "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

/// Splits `metadata.labels['app']`.
pub(crate) fn subscript(path: &str) -> Option<(&str, &str)> {
    path.strip_suffix("']")?.split_once("['")
}
