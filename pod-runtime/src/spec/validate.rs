//! Finds what is wrong with a pod, or beyond this agent, before anything runs.
//!
//! Manifests pass through no API server, so every value that ends up in a path or a file is
//! checked here. The rules walk the pod's JSON form, which gives each problem its field path.

use std::collections::BTreeSet;
use std::fmt;

use serde_json::Value;

use super::container::Role;
use super::parsed::ParsedPod;
use super::quantity::Quantity;
use super::rules::{CONTAINER, FILES, POD, Rule, SECURITY};
use super::sysctl;

/// A field that is invalid or unsupported.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FieldError {
    /// Its path, such as `spec.volumes[0].nfs`.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
    /// Whether Kubernetes allows it, so that a manager could implement it.
    pub is_unsupported: bool,
}

impl FieldError {
    pub(crate) fn invalid(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { field: field.into(), cause: cause.into(), is_unsupported: false }
    }

    pub(crate) fn unsupported(field: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { is_unsupported: true, ..Self::invalid(field, cause) }
    }

    /// Whether the field belongs to an ephemeral container.
    pub fn is_ephemeral(&self) -> bool {
        self.field.starts_with("spec.ephemeralContainers[")
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

/// The API server's own limit for one request.
const MAX_POD_BYTES: usize = 3 << 20;
/// The API server's `TotalAnnotationSizeLimitB`. Labels get as much, and both go on the sandbox.
const MAX_MAP_BYTES: usize = 256 << 10;
/// The limit for lists whose items are compared with each other, which takes quadratic time.
const MAX_ITEMS: usize = 1024;
const CONTAINERS: &str = "spec.initContainers|containers|ephemeralContainers";

/// Lists every field of the pod that is invalid or that this crate cannot honour. Volume kinds and
/// unsafe sysctls are left to [`PodRuntime::validator`](crate::PodRuntime::validator), which knows
/// the node.
pub fn validate(pod: &ParsedPod) -> Vec<FieldError> {
    let json = serde_json::to_value(&**pod).unwrap_or_default();
    let root = Field { path: String::new(), value: &json };
    if let Some(problem) = too_large(&root) {
        return vec![problem];
    }
    let mut problems = Vec::new();
    let mut apply = |scope: &Field<'_>, rules: &[(&str, Rule)]| {
        for (pattern, rule) in rules {
            for field in scope.select(pattern) {
                let is_unsupported = matches!(rule, Rule::Unsupported);
                let problem = |cause| FieldError { is_unsupported, ..field.problem(cause) };
                problems.extend(rule.check(field.value).map(problem));
            }
        }
    };
    apply(&root, POD);
    for (scope, rules) in [
        ("spec", SECURITY),
        ("spec.volumes", FILES),
        ("spec.volumes.projected.sources", FILES),
        (CONTAINERS, CONTAINER),
        (CONTAINERS, SECURITY),
    ] {
        root.present(scope).for_each(|scope| apply(&scope, rules));
    }
    check_volumes(&root, &mut problems);
    check_containers(pod, &root, &mut problems);
    check_namespaces(&root, &mut problems);
    problems
}

fn check_namespaces(root: &Field<'_>, problems: &mut Vec<FieldError>) {
    let spec = &root.value["spec"];
    for name in root.present("spec.securityContext.sysctls.name") {
        let flag = sysctl::shared_by(&sysctl::dotted(name.text()));
        if let Some(flag) = flag.filter(|flag| spec[*flag] == true) {
            problems.push(name.problem(format!("would change the node, because {flag} is set")));
        }
    }
    if spec["hostUsers"] == false {
        let shared = root.present("spec.hostNetwork|hostPID|hostIPC").filter(|f| f.value == true);
        let devices = root.present(&format!("{CONTAINERS}.volumeDevices"));
        problems
            .extend(shared.chain(devices).map(|f| f.problem("cannot go with `hostUsers: false`")));
    } else {
        let modes = root.present(&format!("{CONTAINERS}.securityContext.procMount"));
        let unmasked = modes.filter(|mode| mode.value == "Unmasked");
        problems.extend(unmasked.map(|mode| mode.problem("needs `hostUsers: false`")));
    }
}

fn too_large(root: &Field<'_>) -> Option<FieldError> {
    let size = |field: &Field<'_>| field.value.to_string().len();
    if root.present("spec").any(|spec| size(&spec) > MAX_POD_BYTES) {
        return Some(FieldError::invalid("spec", "is larger than 3 MiB"));
    }
    let content = |map: &Field<'_>| -> usize {
        let entries = map.value.as_object().into_iter().flatten();
        entries.map(|(key, value)| key.len() + value.as_str().map_or(0, str::len)).sum()
    };
    if let Some(map) =
        root.present("metadata.labels|annotations").find(|map| content(map) > MAX_MAP_BYTES)
    {
        return Some(map.problem("are larger than 256 KiB"));
    }
    let lists = [CONTAINERS, "spec.volumes", "spec.dnsConfig.nameservers|searches|options"];
    let extra = lists.into_iter().find_map(|list| root.present(list).nth(MAX_ITEMS))?;
    Some(extra.problem(format!("is beyond the limit of {MAX_ITEMS}")))
}

fn check_volumes(root: &Field<'_>, problems: &mut Vec<FieldError>) {
    let names = unique_names(root, "spec.volumes.name", problems);
    for volume in root.present("spec.volumes") {
        let keys = volume.value.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let kinds: Vec<_> = keys.filter(|key| *key != "name").collect();
        if kinds.len() > 1 {
            problems.push(volume.problem("must have one source only"));
        }
        if volume.value["emptyDir"]["medium"] != "Memory" {
            let limits = volume.present("emptyDir.sizeLimit");
            problems.extend(limits.map(|f| {
                FieldError::unsupported(f.path, "is supported only with `medium: Memory`")
            }));
        }
    }
    for mount in root.present(&format!("{CONTAINERS}.volumeMounts|volumeDevices.name")) {
        if !names.contains(mount.text()) {
            problems.push(mount.problem(format!("there is no volume named {}", mount.value)));
        }
    }
}

fn check_containers(pod: &ParsedPod, root: &Field<'_>, problems: &mut Vec<FieldError>) {
    unique_names(root, &format!("{CONTAINERS}.name"), problems);
    for (container, field) in pod.containers().iter().zip(root.present(CONTAINERS)) {
        if matches!(container.role, Role::Init | Role::Ephemeral) {
            let misplaced = field.present("startupProbe|livenessProbe|readinessProbe|lifecycle");
            problems.extend(misplaced.map(|f| f.problem("needs a regular container or a sidecar")));
        }
        for resource in ["cpu", "memory"] {
            let limit = container.resources.limits.get(resource);
            if limit > Quantity::ZERO && container.resources.requests.get(resource) > limit {
                let requests = field.present(&format!("resources.requests.{resource}"));
                problems.extend(requests.map(|request| request.problem("is above the limit")));
            }
        }
        for mount in field.present("volumeMounts") {
            let is_recursive =
                matches!(mount.value["recursiveReadOnly"].as_str(), Some("IfPossible" | "Enabled"));
            let is_private =
                matches!(mount.value["mountPropagation"].as_str(), None | Some("" | "None"));
            if is_recursive && !(mount.value["readOnly"] == true && is_private) {
                problems.push(
                    mount.problem("recursiveReadOnly needs readOnly, and no mountPropagation"),
                );
            }
        }
        if field.value["securityContext"]["privileged"] != true {
            let modes = field.present("volumeMounts.mountPropagation");
            let shared = modes.filter(|mode| mode.value == "Bidirectional");
            problems.extend(shared.map(|mode| mode.problem("needs a privileged container")));
        }
    }
}

fn unique_names<'a>(
    root: &Field<'a>,
    at: &str,
    problems: &mut Vec<FieldError>,
) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for name in root.present(at) {
        if !names.insert(name.text()) {
            problems.push(name.problem(format!("{} is used twice", name.value)));
        }
    }
    names
}

#[derive(Clone)]
struct Field<'a> {
    path: String,
    value: &'a Value,
}

impl<'a> Field<'a> {
    /// The fields that match, with `null` for one that is missing from an object that exists.
    fn select(&self, pattern: &str) -> Vec<Self> {
        pattern.split('.').fold(vec![self.clone()], |parents, keys| {
            let objects = parents.iter().filter(|parent| parent.value.is_object());
            objects.flat_map(|parent| keys.split('|').flat_map(|key| parent.child(key))).collect()
        })
    }

    fn present(&self, pattern: &str) -> impl Iterator<Item = Self> + use<'a> {
        self.select(pattern).into_iter().filter(|field| !field.value.is_null())
    }

    fn child(&self, key: &str) -> Vec<Self> {
        let path = if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) };
        match &self.value[key] {
            Value::Array(items) if items.is_empty() => vec![Self { path, value: &Value::Null }],
            Value::Array(items) => {
                let item = |(index, value)| Self { path: format!("{path}[{index}]"), value };
                items.iter().enumerate().map(item).collect()
            }
            value => vec![Self { path, value }],
        }
    }

    fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    fn problem(&self, cause: impl Into<String>) -> FieldError {
        FieldError::invalid(&self.path, cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    fn fields(pod_extra: &str, container_extra: &str) -> Vec<String> {
        let spec =
            format!("{{containers: [{{name: a, image: i, {container_extra}}}], {pod_extra}}}");
        validate(&test_pod(&spec)).into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn accepts_what_the_api_server_adds() {
        let pod = "dnsPolicy: ClusterFirst, securityContext: {}, schedulerName: s, priority: 0";
        assert_eq!(fields(pod, "resources: {}, terminationMessagePolicy: File"), [""; 0]);
    }

    #[test]
    #[rustfmt::skip]
    fn names_the_field_of_the_pod() {
        for (extra, field) in [
            (&*format!("volumes: [{}]", "{name: v},".repeat(1025)), "volumes[1024]"),
            ("volumes: [{name: ../v}]", "volumes[0].name"),
            ("volumes: [{name: v}, {name: v}]", "volumes[1].name"),
            ("volumes: [{name: v, emptyDir: {sizeLimit: 1Gi}}]", "volumes[0].emptyDir.sizeLimit"),
            ("volumes: [{name: v, configMap: {name: c, items: [{key: k, path: a/../../b}]}}]", "volumes[0].configMap.items[0].path"),
            ("volumes: [{name: v, projected: {sources: [{secret: {name: c, items: [{key: k, path: ./..data}]}}]}}]", "volumes[0].projected.sources[0].secret.items[0].path"),
            ("hostUsers: false, hostPID: true", "hostPID"),
            ("restartPolicy: never", "restartPolicy"),
            ("hostAliases: [{ip: 192.0.2.7, hostnames: [\"a\\nb\"]}]", "hostAliases[0].hostnames[0]"),
            ("securityContext: {sysctls: [{name: net/../kernel/panic, value: '1'}]}", "securityContext.sysctls[0].name"),
            ("hostNetwork: true, securityContext: {sysctls: [{name: net/ipv4/tcp_rmem, value: '1'}]}", "securityContext.sysctls[0].name"),
            ("hostIPC: true, securityContext: {sysctls: [{name: kernel.shm_rmid_forced, value: '1'}]}", "securityContext.sysctls[0].name"),
            ("initContainers: [{name: a, image: i}]", "containers[0].name"),
            ("initContainers: [{name: b, image: i, livenessProbe: {grpc: {port: 1}}}]", "initContainers[0].livenessProbe"),
        ] {
            assert_eq!(fields(extra, ""), [format!("spec.{field}")], "{extra}");
        }
    }

    #[test]
    #[rustfmt::skip]
    fn names_the_field_of_the_container() {
        for (extra, field) in [
            ("resources: {limits: {memory: 64MB}}", "resources.limits"),
            ("resources: {limits: {cpu: 1}, requests: {cpu: 2}}", "resources.requests.cpu"),
            ("volumeMounts: [{name: gone, mountPath: /v}]", "volumeMounts[0].name"),
            ("livenessProbe: {periodSeconds: 1}", "livenessProbe"),
            ("readinessProbe: {tcpSocket: {port: 70000}}", "readinessProbe.tcpSocket.port"),
            ("env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.x}}}]", "env[0].valueFrom.fieldRef.fieldPath"),
            ("securityContext: {procMount: Unmasked}", "securityContext.procMount"),
        ] {
            assert_eq!(fields("", extra), [format!("spec.containers[0].{field}")], "{extra}");
        }
    }

    #[test]
    fn a_pod_needs_a_container() {
        let problems = validate(&test_pod("containers: []"));
        assert_eq!(problems[0].to_string(), "spec.containers: is required");
    }
}
