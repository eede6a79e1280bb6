//! What is wrong with a pod, given the volume plugins and managers that this node has.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Volume;

use crate::manager::ResourceManager;
use crate::spec::{
    self, FieldError, ParsedPod, PodExt, Role, SysctlPattern, list, non_empty, sysctl,
};
use crate::volume::VolumePlugin;

pub(crate) struct Support {
    pub volumes: Vec<Arc<dyn VolumePlugin>>,
    pub managers: Vec<Arc<dyn ResourceManager>>,
    pub unsafe_sysctls: Vec<SysctlPattern>,
}

impl Support {
    pub(crate) fn problems(&self, pod: &ParsedPod) -> Vec<FieldError> {
        let mut problems = spec::validate(pod);
        problems.retain(|problem| {
            !problem.is_unsupported
                || !self.managers.iter().any(|manager| manager.supports(problem))
        });
        for (index, volume) in list(&pod.spec().volumes).iter().enumerate() {
            if !self.volumes.iter().any(|plugin| plugin.handles(volume)) {
                let known: Vec<_> = self.volumes.iter().map(|plugin| plugin.name()).collect();
                let cause = format!("is not supported; use {}", known.join(", "));
                problems.push(FieldError::unsupported(
                    format!("spec.volumes[{index}].{}", kind(volume)),
                    cause,
                ));
            }
        }
        let sysctls = pod.spec().security_context.iter().flat_map(|context| list(&context.sysctls));
        for (index, wanted) in sysctls.enumerate() {
            if !sysctl::is_allowed(&wanted.name, &self.unsafe_sysctls) {
                let field = format!("spec.securityContext.sysctls[{index}].name");
                let cause = format!("{:?} is neither safe nor allowed on this node", wanted.name);
                problems.push(FieldError::unsupported(field, cause));
            }
        }
        problems
    }
}

fn kind(volume: &Volume) -> String {
    let json = serde_json::to_value(volume).unwrap_or_default();
    let mut keys = json.as_object().into_iter().flatten().map(|(key, _)| key);
    keys.find(|key| *key != "name").cloned().unwrap_or_default()
}

/// The first field that needs a real container, and that a runtime of plain processes would ignore.
pub(super) fn needs_isolation(pod: &ParsedPod) -> Option<String> {
    fn is_set<T: Default + PartialEq>(field: &Option<T>) -> bool {
        field.as_ref().is_some_and(|value| *value != T::default())
    }
    let first = |fields: &[(&'static str, bool)]| fields.iter().find(|f| f.1).map(|f| f.0);
    let spec = pod.spec();
    let of_pod = first(&[
        ("securityContext", is_set(&spec.security_context)),
        ("hostUsers", spec.host_users == Some(false)),
        ("hostname", non_empty(&spec.hostname).is_some()),
        ("hostAliases", is_set(&spec.host_aliases)),
        ("dnsConfig", is_set(&spec.dns_config)),
    ]);
    of_pod.map(|field| format!("spec.{field}")).or_else(|| {
        pod.containers().iter().filter(|it| it.role != Role::Ephemeral).find_map(|it| {
            let container = it.spec;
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
