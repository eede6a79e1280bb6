//! The downward API: a pod's own fields and resources, as text.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::ResourceFieldSelector;

use crate::context::PodContext;
use crate::spec::{PodExt, Quantity, non_empty, subscript};

pub(crate) fn field(context: PodContext<'_>, path: &str) -> Result<String> {
    let pod = context.pod;
    let metadata = &context.pod.metadata;
    let (path, key) = subscript(path).map_or((path, None), |(map, key)| (map, Some(key)));
    Ok(match path {
        "metadata.name" => pod.name().into(),
        "metadata.namespace" => pod.namespace().into(),
        "metadata.uid" => pod.uid().into(),
        "metadata.labels" => entries(&metadata.labels, key),
        "metadata.annotations" => entries(&metadata.annotations, key),
        "spec.nodeName" => context.host.name.clone(),
        "spec.serviceAccountName" => pod.spec().service_account_name.clone().unwrap_or_default(),
        "status.hostIP" => context.host.ip.to_string(),
        "status.hostIPs" => context.host.pod_ips(&context.host.ips()).join(","),
        "status.podIP" => context.addresses().into_iter().next().unwrap_or_default(),
        "status.podIPs" => context.addresses().join(","),
        _ => bail!("the downward API has no field {path:?}"),
    })
}

/// A limit or request in units of the divisor, rounded up. A container with no limit has its pod's,
/// or else all that the node can give: the kubelet's `defaultPodLimitsForDownwardAPI`.
pub(crate) fn resource(
    context: PodContext<'_>,
    own_name: &str,
    selector: &ResourceFieldSelector,
) -> Result<String> {
    let name = non_empty(&selector.container_name).unwrap_or(own_name);
    let container =
        context.pod.container(name).with_context(|| format!("there is no container {name:?}"))?;
    let (kind, resource) = selector.resource.split_once('.').unwrap_or_default();
    let count = if resource == "cpu" { Quantity::millis } else { Quantity::units };
    let amount = count(match (kind, container.resources.limits.get(resource)) {
        ("limits", Quantity::ZERO) if !resource.starts_with("hugepages-") => {
            match context.pod.pod_level().limits.get(resource) {
                Quantity::ZERO => context.host.allocatable(resource),
                of_pod => of_pod,
            }
        }
        ("limits", limit) => limit,
        _ => container.resources.requests.get(resource),
    });
    let divisor = selector.divisor.as_ref().and_then(|divisor| divisor.0.parse().ok());
    let divisor =
        count(divisor.filter(|it| *it > Quantity::ZERO).unwrap_or(Quantity::from_units(1)));
    Ok(amount.unsigned_abs().div_ceil(divisor.unsigned_abs()).to_string())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ObjectSource;
    use crate::host::Host;
    use crate::spec::test_pod;

    struct NoObjects;
    impl ObjectSource for NoObjects {}

    #[test]
    fn a_missing_limit_is_the_pods_or_what_the_node_can_give() {
        let host = Host::for_tests("/state".as_ref());
        for (of_pod, own, name, expected) in [
            ("", "", "limits.memory", 1000 << 20),
            ("", "", "limits.ephemeral-storage", 5000),
            ("", "", "limits.hugepages-2Mi", 0),
            ("", "", "requests.memory", 0),
            ("memory: 64Mi", "", "limits.memory", 64 << 20),
            ("memory: 64Mi", "", "limits.cpu", 2),
            ("memory: 64Mi", "memory: 1Mi", "limits.memory", 1 << 20),
        ] {
            let pod = test_pod(&format!(
                "{{resources: {{limits: {{{of_pod}}}}},
                  containers: [{{name: app, image: i, resources: {{limits: {{{own}}}}}}}]}}"
            ));
            let selector = ResourceFieldSelector { resource: name.into(), ..Default::default() };
            let found = resource(PodContext::new(&host, &pod, &NoObjects), "app", &selector);
            assert_eq!(found.unwrap(), expected.to_string(), "{name} with {of_pod:?}, {own:?}");
        }
    }
}
