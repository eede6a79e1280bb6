//! The rule for each field of a pod, by its path in the pod's JSON form.

use std::net::IpAddr;

use serde_json::Value;

use super::names::{
    is_dns_label, is_dns_subdomain, is_field, is_file, is_quantity, is_relative, is_resource,
};
use super::resources::MAX_RESOURCES;
use super::sysctl;

pub(super) enum Rule {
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

const LABEL: Rule = Text(is_dns_label, "at most 63 lower-case letters, digits and inner dashes");
const DOMAIN: Rule =
    Text(is_dns_subdomain, "at most 253 lower-case letters, digits, dashes and dots");
const RELATIVE: Rule = Text(is_relative, "a relative path without `..`");
const FILE: Rule = Text(is_file, "a relative path that neither holds nor starts with `..`");
const ADDRESS: Rule = Text(|text| text.parse::<IpAddr>().is_ok(), "an IP address");
const WORD: Rule = Text(|text| !text.contains(char::is_whitespace), "free of white space");
const VARIABLE: Rule = Text(|text| !text.contains(['=', '\0']), "free of `=`");
const FIELD: Rule = Text(is_field, "a field that the downward API offers");
const RESOURCE: Rule =
    Text(is_resource, "the limit or request of cpu, memory, ephemeral-storage or huge pages");
const QUANTITY: Rule = Text(is_quantity, "a quantity such as 250m or 64Mi");
const RESTART: Rule = OneOf(&["Always", "OnFailure", "Never"]);
const PULL: Rule = OneOf(&["Always", "IfNotPresent", "Never"]);
const PROFILE: Rule = OneOf(&["RuntimeDefault", "Unconfined", "Localhost"]);
const ID: Rule = Range(0, i32::MAX as i64);
const COUNT: Rule = Range(0, i64::MAX);
const MODE: Rule = Range(0, 0o777);

/// In a pattern, `a|b` stands for either key, and a list stands for each of its items.
#[rustfmt::skip]
pub(super) const POD: &[(&str, Rule)] = &[
    ("metadata.name|uid", Required),
    ("metadata.name|uid", DOMAIN),
    ("metadata.namespace", LABEL),
    ("spec", Required),
    ("spec.containers", Required),
    ("spec.resourceClaims|resources|hostnameOverride", Unsupported),
    ("spec.overhead", Resources),
    ("spec.resources.limits|requests", Resources),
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
    ("spec.securityContext.sysctls.name", Text(sysctl::is_name, "a sysctl's name")),
    ("spec.volumes.name", Required),
    ("spec.volumes.name", LABEL),
    ("spec.volumes.emptyDir.medium", OneOf(&["Memory"])),
    ("spec.volumes.emptyDir.sizeLimit", QUANTITY),
    ("spec.volumes.hostPath.path", Required),
    ("spec.volumes.hostPath.path", Text(|path| path.starts_with('/'), "an absolute path")),
    ("spec.volumes.hostPath.type", OneOf(&["DirectoryOrCreate", "Directory", "FileOrCreate", "File", "Socket", "CharDevice", "BlockDevice"])),
    ("spec.volumes.image.reference", Required),
    ("spec.volumes.image.pullPolicy", PULL),
    ("spec.volumes.configMap.name", Required),
    ("spec.volumes.secret.secretName", Required),
    ("spec.volumes.configMap|secret|downwardAPI|projected.defaultMode", MODE),
    ("spec.volumes.projected.sources.clusterTrustBundle|podCertificate", Unsupported),
    ("spec.volumes.projected.sources.serviceAccountToken.path", Required),
    ("spec.volumes.projected.sources.serviceAccountToken.path", FILE),
];

#[rustfmt::skip]
pub(super) const FILES: &[(&str, Rule)] = &[
    ("configMap|secret|downwardAPI.items.path", Required),
    ("configMap|secret|downwardAPI.items.path", FILE),
    ("configMap|secret|downwardAPI.items.mode", MODE),
    ("downwardAPI.items", Choice(&["fieldRef", "resourceFieldRef"])),
    ("downwardAPI.items.fieldRef.fieldPath", FIELD),
    ("downwardAPI.items.resourceFieldRef.resource", RESOURCE),
];

#[rustfmt::skip]
pub(super) const SECURITY: &[(&str, Rule)] = &[
    ("securityContext.runAsUser|runAsGroup", ID),
    ("securityContext.procMount", OneOf(&["Default", "Unmasked"])),
    ("securityContext.seccompProfile|appArmorProfile.type", Required),
    ("securityContext.seccompProfile|appArmorProfile.type", PROFILE),
    ("securityContext.seccompProfile.localhostProfile", RELATIVE),
];

#[rustfmt::skip]
pub(super) const CONTAINER: &[(&str, Rule)] = &[
    ("name|image", Required),
    ("name", LABEL),
    ("imagePullPolicy", PULL),
    ("restartPolicy", RESTART),
    ("restartPolicyRules.action", OneOf(&["Restart"])),
    ("restartPolicyRules.exitCodes.operator", OneOf(&["In", "NotIn"])),
    ("terminationMessagePolicy", OneOf(&["File", "FallbackToLogsOnError"])),
    ("volumeDevices.name|devicePath", Required),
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
    ("volumeMounts.recursiveReadOnly", OneOf(&["Disabled", "IfPossible", "Enabled"])),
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

impl Rule {
    pub(super) fn check(&self, value: &Value) -> Option<String> {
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
            Resources if value.as_object()?.len() > MAX_RESOURCES => {
                Some(format!("may name at most {MAX_RESOURCES} resources"))
            }
            Resources => value.as_object()?.iter().find_map(|(name, amount)| {
                QUANTITY.check(amount).map(|cause| format!("{name} {cause}"))
            }),
        }
    }
}
