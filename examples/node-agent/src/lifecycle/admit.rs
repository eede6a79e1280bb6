//! Decides whether a pod may run on this node.

use cri_api::v1::PortMapping;
use k8s_openapi::api::core::v1::Pod;
use syncloop_core::Reason;

use crate::config::port_mappings;
use crate::host::Host;
use crate::spec::{self, PodExt, Role, given, list, quantity};

pub(super) fn admit(host: &Host, pod: &Pod, others: &[&Pod]) -> Result<(), Reason> {
    // A faulty ephemeral container fails alone, and must not take a running pod with it.
    let problems = spec::validate(pod).into_iter().filter(|problem| !problem.is_ephemeral());
    let mut problems: Vec<_> = problems.map(|problem| problem.to_string()).collect();
    if !host.isolates() {
        let cause = "needs a container runtime; give --runtime-endpoint";
        problems.extend(needs_isolation(pod).map(|field| format!("{field}: {cause}")));
    }
    if !problems.is_empty() {
        return Err(Reason::new("UnsupportedPodSpec", problems.join("; ")));
    }
    if others.len() >= host.capacity.pods {
        let message = format!("the node is at its limit of {} pods", host.capacity.pods);
        return Err(Reason::new("OutOfpods", message));
    }
    for (resource, unit) in [("cpu", "millicores"), ("memory", "bytes")] {
        let wanted = quantity::pod_request(pod, resource);
        let taken = others.iter().map(|other| quantity::pod_request(other, resource));
        let free = taken.fold(host.capacity.of(resource), i64::saturating_sub);
        if wanted > free.max(0) {
            let message =
                format!("the pod requests {wanted} {unit} of {resource}; {free} are free");
            return Err(Reason::new(format!("OutOf{resource}"), message));
        }
    }
    for port in port_mappings(pod).iter().filter(|port| port.host_port != 0) {
        let holds = |other: &&&Pod| port_mappings(other).iter().any(|held| clash(port, held));
        if let Some(holder) = others.iter().find(holds) {
            let message =
                format!("host port {} is taken by {}", port.host_port, holder.full_name());
            return Err(Reason::new("NodePorts", message));
        }
    }
    Ok(())
}

fn clash(a: &PortMapping, b: &PortMapping) -> bool {
    let everywhere = |port: &PortMapping| matches!(&*port.host_ip, "" | "0.0.0.0");
    (a.host_port, a.protocol) == (b.host_port, b.protocol)
        && (a.host_ip == b.host_ip || everywhere(a) || everywhere(b))
}

/// The first field that would have no effect on a plain process.
fn needs_isolation(pod: &Pod) -> Option<String> {
    fn is_set<T: Default + PartialEq>(field: &Option<T>) -> bool {
        field.as_ref().is_some_and(|value| *value != T::default())
    }
    let first = |fields: &[(&'static str, bool)]| fields.iter().find(|f| f.1).map(|f| f.0);
    let spec = pod.spec();
    let of_pod = first(&[
        ("securityContext", is_set(&spec.security_context)),
        ("hostname", given(&spec.hostname).is_some()),
        ("hostAliases", is_set(&spec.host_aliases)),
        ("dnsConfig", is_set(&spec.dns_config)),
    ]);
    of_pod.map(|field| format!("spec.{field}")).or_else(|| {
        pod.members().iter().filter(|member| member.role != Role::Ephemeral).find_map(|member| {
            let container = &member.container;
            let mut ports = list(&container.ports).iter();
            let field = first(&[
                ("securityContext", is_set(&container.security_context)),
                ("volumeMounts", is_set(&container.volume_mounts)),
                ("resources.limits", container.resources.iter().any(|r| is_set(&r.limits))),
                (
                    "ports.hostPort",
                    ports.any(|p| p.host_port.is_some_and(|h| h != p.container_port)),
                ),
            ])?;
            Some(format!("{field} of container {:?}", container.name))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    fn verdict(host: &Host, fields: &str, others: &[&str]) -> String {
        let pod =
            |fields: &str| test_pod(&format!("containers: [{{name: a, image: i, {fields}}}]"));
        let others: Vec<_> = others.iter().map(|fields| pod(fields)).collect();
        let verdict = admit(host, &pod(fields), &Vec::from_iter(&others));
        verdict.map_or_else(|reason| reason.code().into(), |()| "admitted".into())
    }

    #[test]
    fn counts_what_others_hold() {
        let host = Host::for_tests("/state".as_ref());
        let cpu = "resources: {requests: {cpu: 1500m}}";
        let tcp = "ports: [{containerPort: 80, hostPort: 8080}]";
        let udp = "ports: [{containerPort: 80, hostPort: 8080, protocol: UDP}]";
        assert_eq!(verdict(&host, cpu, &[tcp]), "admitted");
        assert_eq!(verdict(&host, cpu, &[cpu]), "OutOfcpu");
        assert_eq!(verdict(&host, tcp, &[udp]), "admitted");
        assert_eq!(verdict(&host, tcp, &[tcp]), "NodePorts");
        assert_eq!(verdict(&host, "", &["", ""]), "OutOfpods");
    }

    #[test]
    fn a_plain_process_cannot_be_confined() {
        let mut host = Host::for_tests("/state".as_ref());
        host.runtime = process_shim::RUNTIME_NAME.into();
        assert_eq!(verdict(&host, "securityContext: {}", &[]), "admitted");
        assert_eq!(verdict(&host, "securityContext: {runAsUser: 7}", &[]), "UnsupportedPodSpec");
    }
}
