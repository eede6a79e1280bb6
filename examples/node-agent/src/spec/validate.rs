//! Finds what is wrong with a pod, or beyond this agent, before anything runs.
//!
//! Manifests pass through no API server, so every value that ends up in a path or a file is
//! checked here. The rules walk the pod's JSON form, which gives each problem its field path.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde_json::Value;

use super::{PodExt, Role, quantity};
use crate::config::fields;

/// A field that is invalid or unsupported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// Its path, such as `spec.volumes[0].nfs`.
    pub field: String,
    /// What is wrong with it.
    pub cause: String,
}

impl Problem {
    /// Whether the field belongs to an ephemeral container.
    pub fn is_ephemeral(&self) -> bool {
        self.field.starts_with("spec.ephemeralContainers[")
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

enum Rule {
    Required,
    Unsupported,
    /// Other values are either invalid or unsupported.
    OneOf(&'static [&'static str]),
    /// An object that holds exactly one of these keys.
    Choice(&'static [&'static str]),
    Range(i64, i64),
    Text(fn(&str) -> bool, &'static str),
    Port,
    Resources,
}

use Rule::{Choice, OneOf, Port, Range, Required, Resources, Text, Unsupported};

const LABEL: Rule = Text(is_label, "at most 63 lower-case letters, digits and inner dashes");
const DOMAIN: Rule = Text(is_domain, "at most 253 lower-case letters, digits, dashes and dots");
const RELATIVE: Rule = Text(is_relative, "a relative path without `..`");
const FILE: Rule = Text(is_file, "a relative path that neither holds nor starts with `..`");
const ADDRESS: Rule = Text(|text| text.parse::<IpAddr>().is_ok(), "an IP address");
const WORD: Rule = Text(|text| !text.contains(char::is_whitespace), "free of white space");
const VARIABLE: Rule = Text(|text| !text.contains(['=', '\0']), "free of `=`");
const FIELD: Rule = Text(fields::is_field, "a field that the downward API offers");
const RESOURCE: Rule = Text(fields::is_resource, "the limit or request of cpu or memory");
const QUANTITY: Rule = Text(is_quantity, "a quantity such as 250m or 64Mi");
const RESTART: Rule = OneOf(&["Always", "OnFailure", "Never"]);
const PROFILE: Rule = OneOf(&["RuntimeDefault", "Unconfined", "Localhost"]);
const ID: Rule = Range(0, i32::MAX as i64);
const COUNT: Rule = Range(0, i64::MAX);
const MODE: Rule = Range(0, 0o777);

/// In a pattern, `a|b` stands for either key, and a list stands for each of its items.
#[rustfmt::skip]
const POD: &[(&str, Rule)] = &[
    ("metadata.name|uid", Required),
    ("metadata.name|uid", DOMAIN),
    ("metadata.namespace", LABEL),
    ("spec", Required),
    ("spec.containers", Required),
    ("spec.resourceClaims|resources|hostnameOverride", Unsupported),
    ("spec.os.name", OneOf(&["linux"])),
    ("spec.restartPolicy", RESTART),
    ("spec.activeDeadlineSeconds", Range(1, i64::MAX)),
    ("spec.terminationGracePeriodSeconds", COUNT),
    ("spec.hostname|subdomain", LABEL),
    ("spec.hostAliases.ip", Required),
    ("spec.hostAliases.ip", ADDRESS),
    ("spec.hostAliases.hostnames", DOMAIN),
    ("spec.dnsPolicy", OneOf(&["ClusterFirst", "ClusterFirstWithHostNet", "Default", "None"])),
    ("spec.dnsConfig.nameservers", ADDRESS),
    ("spec.dnsConfig.searches", WORD),
    ("spec.dnsConfig.options.name|value", WORD),
    ("spec.securityContext.fsGroup|supplementalGroups", ID),
    ("spec.securityContext.supplementalGroupsPolicy", OneOf(&["Merge", "Strict"])),
    ("spec.securityContext.sysctls.name", Text(is_safe_sysctl, "one of the safe sysctls")),
    ("spec.volumes.name", Required),
    ("spec.volumes.name", LABEL),
    ("spec.volumes.emptyDir.medium", OneOf(&["Memory"])),
    ("spec.volumes.emptyDir.sizeLimit", QUANTITY),
    ("spec.volumes.hostPath.path", Required),
    ("spec.volumes.hostPath.path", Text(|path| path.starts_with('/'), "an absolute path")),
    ("spec.volumes.hostPath.type", OneOf(&["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"])),
    ("spec.volumes.configMap.name", Required),
    ("spec.volumes.secret.secretName", Required),
    ("spec.volumes.configMap|secret|downwardAPI|projected.defaultMode", MODE),
    ("spec.volumes.projected.sources.clusterTrustBundle|podCertificate", Unsupported),
    ("spec.volumes.projected.sources.serviceAccountToken.path", Required),
    ("spec.volumes.projected.sources.serviceAccountToken.path", FILE),
];

#[rustfmt::skip]
const FILES: &[(&str, Rule)] = &[
    ("configMap|secret|downwardAPI.items.path", Required),
    ("configMap|secret|downwardAPI.items.path", FILE),
    ("configMap|secret|downwardAPI.items.mode", MODE),
    ("downwardAPI.items", Choice(&["fieldRef", "resourceFieldRef"])),
    ("downwardAPI.items.fieldRef.fieldPath", FIELD),
    ("downwardAPI.items.resourceFieldRef.resource", RESOURCE),
];

#[rustfmt::skip]
const SECURITY: &[(&str, Rule)] = &[
    ("securityContext.windowsOptions", Unsupported),
    ("securityContext.runAsUser|runAsGroup", ID),
    ("securityContext.procMount", OneOf(&["Default"])),
    ("securityContext.seccompProfile|appArmorProfile.type", Required),
    ("securityContext.seccompProfile|appArmorProfile.type", PROFILE),
    ("securityContext.seccompProfile.localhostProfile", RELATIVE),
];

#[rustfmt::skip]
const CONTAINER: &[(&str, Rule)] = &[
    ("name|image", Required),
    ("name", LABEL),
    ("imagePullPolicy", OneOf(&["Always", "IfNotPresent", "Never"])),
    ("restartPolicy", RESTART),
    ("restartPolicyRules.action", OneOf(&["Restart"])),
    ("restartPolicyRules.exitCodes.operator", OneOf(&["In", "NotIn"])),
    ("terminationMessagePolicy", OneOf(&["File", "FallbackToLogsOnError"])),
    ("volumeDevices", Unsupported),
    ("resources.claims", Unsupported),
    ("resources.limits|requests", Resources),
    ("resources.limits.ephemeral-storage", Unsupported),
    ("ports.containerPort", Range(1, 65535)),
    ("ports.hostPort", Range(0, 65535)),
    ("ports.hostIP", ADDRESS),
    ("ports.protocol", OneOf(&["TCP", "UDP", "SCTP"])),
    ("env.name", Required),
    ("env.name", VARIABLE),
    ("env.valueFrom.fileKeyRef", Unsupported),
    ("env.valueFrom", Choice(&["fieldRef", "resourceFieldRef", "configMapKeyRef", "secretKeyRef", "fileKeyRef"])),
    ("env.valueFrom.fieldRef.fieldPath", FIELD),
    ("env.valueFrom.resourceFieldRef.resource", RESOURCE),
    ("env.valueFrom.resourceFieldRef.divisor", QUANTITY),
    ("envFrom", Choice(&["configMapRef", "secretRef"])),
    ("envFrom.prefix", VARIABLE),
    ("volumeMounts.name|mountPath", Required),
    ("volumeMounts.subPath|subPathExpr", RELATIVE),
    ("volumeMounts.mountPropagation", OneOf(&["None", "HostToContainer", "Bidirectional"])),
    ("volumeMounts.recursiveReadOnly", OneOf(&["Disabled"])),
    ("startupProbe|livenessProbe|readinessProbe", Choice(&["exec", "httpGet", "tcpSocket", "grpc"])),
    ("startupProbe|livenessProbe|readinessProbe.exec.command", Required),
    ("startupProbe|livenessProbe|readinessProbe.httpGet|tcpSocket|grpc.port", Port),
    ("startupProbe|livenessProbe|readinessProbe.httpGet.scheme", OneOf(&["HTTP", "HTTPS"])),
    ("startupProbe|livenessProbe|readinessProbe.initialDelaySeconds|periodSeconds|timeoutSeconds|successThreshold|failureThreshold", COUNT),
    ("lifecycle.postStart|preStop", Choice(&["exec", "httpGet", "sleep"])),
    ("lifecycle.postStart|preStop.exec.command", Required),
    ("lifecycle.postStart|preStop.httpGet.port", Port),
    ("lifecycle.postStart|preStop.httpGet.scheme", OneOf(&["HTTP", "HTTPS"])),
    ("lifecycle.stopSignal", Text(|name| name.parse::<cri_api::v1::Signal>().is_ok(), "a signal's name")),
];

const VOLUME_KINDS: &[&str] =
    &["emptyDir", "hostPath", "configMap", "secret", "downwardAPI", "projected"];
const CONTAINERS: &str = "spec.initContainers|containers|ephemeralContainers";

/// Lists every field of the pod that is invalid or that the agent cannot honour.
pub fn validate(pod: &Pod) -> Vec<Problem> {
    let json = serde_json::to_value(pod).unwrap_or_default();
    let root = Field { path: String::new(), value: &json };
    let mut problems = Vec::new();
    let mut apply = |scope: &Field<'_>, rules: &[(&str, Rule)]| {
        for (pattern, rule) in rules {
            for field in scope.select(pattern) {
                problems.extend(rule.check(field.value).map(|cause| field.problem(cause)));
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
    for name in root.present("spec.securityContext.sysctls.name") {
        let flag = if name.text().starts_with("net") { "hostNetwork" } else { "hostIPC" };
        if json["spec"][flag] == true {
            problems.push(name.problem(format!("would change the node, because {flag} is set")));
        }
    }
    if pod.spec().host_users == Some(false) {
        let cause = "user namespaces are not supported".into();
        problems.push(Problem { field: "spec.hostUsers".into(), cause });
    }
    problems
}

fn check_volumes(root: &Field<'_>, problems: &mut Vec<Problem>) {
    let names = unique_names(root, "spec.volumes.name", problems);
    for volume in root.present("spec.volumes") {
        let keys = volume.value.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let kinds: Vec<_> = keys.filter(|key| *key != "name").collect();
        if kinds.len() > 1 {
            problems.push(volume.problem("must have one source only"));
        }
        for kind in kinds.into_iter().filter(|kind| !VOLUME_KINDS.contains(kind)) {
            let cause = format!("is not supported; use {}", VOLUME_KINDS.join(", "));
            problems.extend(volume.present(kind).map(|field| field.problem(&cause)));
        }
        if volume.value["emptyDir"]["medium"] != "Memory" {
            let limits = volume.present("emptyDir.sizeLimit");
            problems.extend(limits.map(|f| f.problem("is supported only with `medium: Memory`")));
        }
    }
    for mount in root.present(&format!("{CONTAINERS}.volumeMounts.name")) {
        if !names.contains(mount.text()) {
            problems.push(mount.problem(format!("there is no volume named {}", mount.value)));
        }
    }
}

fn check_containers(pod: &Pod, root: &Field<'_>, problems: &mut Vec<Problem>) {
    unique_names(root, &format!("{CONTAINERS}.name"), problems);
    for (member, field) in pod.members().iter().zip(root.present(CONTAINERS)) {
        if matches!(member.role, Role::Init | Role::Ephemeral) {
            let misplaced = field.present("startupProbe|livenessProbe|readinessProbe|lifecycle");
            problems.extend(misplaced.map(|f| f.problem("needs a regular container or a sidecar")));
        }
        for resource in ["cpu", "memory"] {
            let request = quantity::request(&member.container, resource);
            if quantity::limit(&member.container, resource).is_some_and(|limit| request > limit) {
                let requests = field.present(&format!("resources.requests.{resource}"));
                problems.extend(requests.map(|request| request.problem("is above the limit")));
            }
        }
        if field.value["securityContext"]["privileged"] != true {
            let modes = field.present("volumeMounts.mountPropagation");
            let shared = modes.filter(|mode| mode.value == "Bidirectional");
            problems.extend(shared.map(|mode| mode.problem("needs a privileged container")));
        }
    }
}

fn unique_names<'a>(root: &Field<'a>, at: &str, problems: &mut Vec<Problem>) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for name in root.present(at) {
        if !names.insert(name.text()) {
            problems.push(name.problem(format!("{} is used twice", name.value)));
        }
    }
    names
}

impl Rule {
    fn check(&self, value: &Value) -> Option<String> {
        let absent = value.is_null() || value == "";
        let text = value.as_str().unwrap_or_default();
        let within = |low, high| value.as_i64().is_some_and(|n| (low..=high).contains(&n));
        match *self {
            Required => absent.then(|| "is required".into()),
            _ if absent => None,
            Unsupported => {
                let empty = value.as_object().is_some_and(|object| object.is_empty());
                (!empty).then(|| "is not supported".into())
            }
            OneOf(allowed) => (!allowed.contains(&text))
                .then(|| format!("{value} is not supported; use {}", allowed.join(", "))),
            Choice(keys) => (keys.iter().filter(|key| value.get(key).is_some()).count() != 1)
                .then(|| format!("needs exactly one of {}", keys.join(", "))),
            Range(low, i64::MAX) => {
                (!within(low, i64::MAX)).then(|| format!("must be {low} or more, not {value}"))
            }
            Range(low, high) => {
                (!within(low, high)).then(|| format!("must be from {low} to {high}, not {value}"))
            }
            Text(accepts, what) => (!accepts(text)).then(|| format!("must be {what}, not {value}")),
            Port => (!value.is_string() && !within(1, 65535))
                .then(|| format!("must be a port's name or from 1 to 65535, not {value}")),
            Resources => value.as_object()?.iter().find_map(|(name, amount)| {
                if ["cpu", "memory", "ephemeral-storage"].contains(&name.as_str()) {
                    QUANTITY.check(amount).map(|cause| format!("{name} {cause}"))
                } else {
                    Some(format!("the resource {name:?} is not supported"))
                }
            }),
        }
    }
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

    fn problem(&self, cause: impl Into<String>) -> Problem {
        Problem { field: self.path.clone(), cause: cause.into() }
    }
}

fn is_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !text.is_empty() && text.chars().all(allowed) && text.trim_matches('-') == text
}

fn is_label(text: &str) -> bool {
    text.len() <= 63 && is_name(text)
}

pub(crate) fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_name)
}

fn is_quantity(text: &str) -> bool {
    quantity::units(&Quantity(text.into())).is_some()
}

/// Whether a path stays inside the folder that it is joined to.
pub(crate) fn is_relative(path: &str) -> bool {
    !path.starts_with('/') && !path.split('/').any(|part| part == "..")
}

/// Names that start with `..` are kept for a volume's own bookkeeping.
pub(crate) fn is_file(path: &str) -> bool {
    let first = path.split('/').find(|part| !matches!(*part, "" | "."));
    is_relative(path) && first.is_some_and(|part| !part.starts_with(".."))
}

/// The sysctls that are namespaced and cannot starve other pods.
fn is_safe_sysctl(name: &str) -> bool {
    const NETWORK: [&str; 11] = [
        "ip_local_port_range",
        "ip_local_reserved_ports",
        "ip_unprivileged_port_start",
        "ping_group_range",
        "tcp_fin_timeout",
        "tcp_keepalive_intvl",
        "tcp_keepalive_probes",
        "tcp_keepalive_time",
        "tcp_rmem",
        "tcp_syncookies",
        "tcp_wmem",
    ];
    let name = name.replace('/', ".");
    name == "kernel.shm_rmid_forced"
        || name.strip_prefix("net.ipv4.").is_some_and(|rest| NETWORK.contains(&rest))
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
            ("volumes: [{name: v, nfs: {server: s, path: /}}]", "volumes[0].nfs"),
            ("volumes: [{name: ../v}]", "volumes[0].name"),
            ("volumes: [{name: v}, {name: v}]", "volumes[1].name"),
            ("volumes: [{name: v, emptyDir: {sizeLimit: 1Gi}}]", "volumes[0].emptyDir.sizeLimit"),
            ("volumes: [{name: v, configMap: {name: c, items: [{key: k, path: a/../../b}]}}]", "volumes[0].configMap.items[0].path"),
            ("volumes: [{name: v, projected: {sources: [{secret: {name: c, items: [{key: k, path: ./..data}]}}]}}]", "volumes[0].projected.sources[0].secret.items[0].path"),
            ("hostUsers: false", "hostUsers"),
            ("restartPolicy: never", "restartPolicy"),
            ("hostAliases: [{ip: 192.0.2.7, hostnames: [\"a\\nb\"]}]", "hostAliases[0].hostnames[0]"),
            ("securityContext: {sysctls: [{name: kernel.panic, value: '1'}]}", "securityContext.sysctls[0].name"),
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
            ("resources: {limits: {example.com/gpu: 1}}", "resources.limits"),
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
