//! The downward API: a pod's own fields and resources, as text.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ResourceFieldSelector;

use super::Scope;
use crate::spec::{PodExt, given, quantity};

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
    matches!(name.split_once('.'), Some(("limits" | "requests", "cpu" | "memory")))
}

pub(crate) fn field(scope: Scope<'_>, path: &str) -> Result<String> {
    let (pod, metadata) = (scope.pod, &scope.pod.metadata);
    let (path, key) = subscript(path).map_or((path, None), |(map, key)| (map, Some(key)));
    Ok(match path {
        "metadata.name" => pod.name().into(),
        "metadata.namespace" => pod.namespace().into(),
        "metadata.uid" => pod.uid().into(),
        "metadata.labels" => entries(&metadata.labels, key),
        "metadata.annotations" => entries(&metadata.annotations, key),
        "spec.nodeName" => scope.host.name.clone(),
        "spec.serviceAccountName" => pod.spec().service_account_name.clone().unwrap_or_default(),
        "status.hostIP" | "status.hostIPs" => scope.host.ip.to_string(),
        "status.podIP" => scope.addresses().into_iter().next().unwrap_or_default(),
        "status.podIPs" => scope.addresses().join(","),
        _ => bail!("the downward API has no field {path:?}"),
    })
}

/// A limit or request in units of the divisor, rounded up. No limit means the whole node.
pub(crate) fn resource(
    scope: Scope<'_>,
    own_name: &str,
    selector: &ResourceFieldSelector,
) -> Result<String> {
    let name = given(&selector.container_name).unwrap_or(own_name);
    let members = scope.pod.members();
    let member = members.iter().find(|member| member.name() == name);
    let container = &member.with_context(|| format!("there is no container {name:?}"))?.container;
    let (kind, resource) = selector.resource.split_once('.').unwrap_or_default();
    let amount = match kind {
        "limits" => {
            quantity::limit(container, resource).unwrap_or(scope.host.capacity.of(resource))
        }
        _ => quantity::request(container, resource),
    };
    let divisor = selector.divisor.as_ref().and_then(|divisor| quantity::amount(resource, divisor));
    let divisor = divisor.filter(|d| *d > 0).unwrap_or(if resource == "cpu" { 1000 } else { 1 });
    Ok(amount.unsigned_abs().div_ceil(divisor.unsigned_abs()).to_string())
}

/// Splits `metadata.labels['app']`.
fn subscript(path: &str) -> Option<(&str, &str)> {
    path.strip_suffix("']")?.split_once("['")
}

/// One value, or every entry as a line `key="value"`.
fn entries(map: &Option<BTreeMap<String, String>>, key: Option<&str>) -> String {
    let Some(map) = map else { return String::new() };
    if let Some(key) = key {
        return map.get(key).cloned().unwrap_or_default();
    }
    let line = |(key, value): (&String, &String)| {
        format!("{key}={}", serde_json::Value::from(value.as_str()))
    };
    map.iter().map(line).collect::<Vec<_>>().join("\n")
}
