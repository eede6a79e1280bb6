//! The kubelet's flags that stand for a setting of its configuration file, or have no effect here.

use anyhow::{Context, Result, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::{Map, Value, json};

use self::Kind::{List, Number, Pairs, Switch, Taints, Text, Thresholds};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Text,
    Number,
    /// `--flag`, or `--flag=false`.
    Switch,
    /// `a,b`
    List,
    /// `cpu=1,memory=1Gi`
    Pairs,
    /// `memory.available<100Mi`
    Thresholds,
    /// `key=value:Effect`
    Taints,
}

/// A flag's name, the path of its setting, and its syntax. The path is empty for a flag with no
/// effect.
type Flag = (&'static str, &'static str, Kind);

const FLAGS: &[Flag] = &[
    ("address", "address", Text),
    ("anonymous-auth", "authentication.anonymous.enabled", Switch),
    ("authentication-token-webhook", "authentication.webhook.enabled", Switch),
    ("authentication-token-webhook-cache-ttl", "authentication.webhook.cacheTTL", Text),
    ("authorization-mode", "authorization.mode", Text),
    (
        "authorization-webhook-cache-authorized-ttl",
        "authorization.webhook.cacheAuthorizedTTL",
        Text,
    ),
    ("authorization-webhook-cache-unauthorized-ttl", "", Text),
    ("cgroup-driver", "cgroupDriver", Text),
    ("cgroup-root", "cgroupRoot", Text),
    ("cgroups-per-qos", "cgroupsPerQOS", Switch),
    ("client-ca-file", "authentication.x509.clientCAFile", Text),
    ("cluster-domain", "clusterDomain", Text),
    ("container-log-max-files", "containerLogMaxFiles", Number),
    ("containerd", "", Text),
    ("containerd-namespace", "", Text),
    ("contention-profiling", "enableContentionProfiling", Switch),
    ("cpu-cfs-quota", "cpuCFSQuota", Switch),
    ("cpu-cfs-quota-period", "cpuCFSQuotaPeriod", Text),
    ("cpu-manager-policy", "cpuManagerPolicy", Text),
    ("cpu-manager-policy-options", "cpuManagerPolicyOptions", Pairs),
    ("cpu-manager-reconcile-period", "cpuManagerReconcilePeriod", Text),
    ("enable-controller-attach-detach", "enableControllerAttachDetach", Switch),
    ("enable-debugging-handlers", "enableDebuggingHandlers", Switch),
    ("enable-server", "enableServer", Switch),
    ("enforce-node-allocatable", "enforceNodeAllocatable", List),
    ("event-burst", "eventBurst", Number),
    ("event-qps", "eventRecordQPS", Number),
    ("eviction-hard", "evictionHard", Thresholds),
    ("eviction-max-pod-grace-period", "evictionMaxPodGracePeriod", Number),
    ("eviction-minimum-reclaim", "evictionMinimumReclaim", Pairs),
    ("eviction-pressure-transition-period", "evictionPressureTransitionPeriod", Text),
    ("eviction-soft", "evictionSoft", Thresholds),
    ("eviction-soft-grace-period", "evictionSoftGracePeriod", Pairs),
    ("exit-on-lock-contention", "", Switch),
    ("experimental-allocatable-ignore-eviction", "", Switch),
    ("experimental-mounter-path", "", Text),
    ("fail-cgroupv1", "failCgroupV1", Switch),
    ("fail-swap-on", "failSwapOn", Switch),
    ("feature-gates", "featureGates", Pairs),
    ("file-check-frequency", "fileCheckFrequency", Text),
    ("global-housekeeping-interval", "", Text),
    ("hairpin-mode", "hairpinMode", Text),
    ("healthz-bind-address", "healthzBindAddress", Text),
    ("healthz-port", "healthzPort", Number),
    ("housekeeping-interval", "", Text),
    ("http-check-frequency", "httpCheckFrequency", Text),
    ("image-gc-high-threshold", "imageGCHighThresholdPercent", Number),
    ("image-gc-low-threshold", "imageGCLowThresholdPercent", Number),
    ("kernel-memcg-notification", "kernelMemcgNotification", Switch),
    ("kube-api-burst", "kubeAPIBurst", Number),
    ("kube-api-content-type", "contentType", Text),
    ("kube-api-qps", "kubeAPIQPS", Number),
    ("kube-reserved", "kubeReserved", Pairs),
    ("kube-reserved-cgroup", "kubeReservedCgroup", Text),
    ("kubelet-cgroups", "kubeletCgroups", Text),
    ("local-storage-capacity-isolation", "localStorageCapacityIsolation", Switch),
    ("lock-file", "", Text),
    ("log-flush-frequency", "", Text),
    ("logging-format", "", Text),
    ("machine-id-file", "", Text),
    ("make-iptables-util-chains", "makeIPTablesUtilChains", Switch),
    ("manifest-url", "staticPodURL", Text),
    ("max-open-files", "maxOpenFiles", Number),
    ("maximum-dead-containers", "", Text),
    ("maximum-dead-containers-per-container", "", Text),
    ("memory-manager-policy", "memoryManagerPolicy", Text),
    ("minimum-container-ttl-duration", "", Text),
    ("minimum-image-ttl-duration", "imageMinimumGCAge", Text),
    ("node-status-max-images", "nodeStatusMaxImages", Number),
    ("node-status-update-frequency", "nodeStatusUpdateFrequency", Text),
    ("oom-score-adj", "oomScoreAdj", Number),
    ("pod-cidr", "podCIDR", Text),
    ("pod-infra-container-image", "", Text),
    ("pod-manifest-path", "staticPodPath", Text),
    ("pod-max-pids", "podPidsLimit", Number),
    ("pods-per-core", "podsPerCore", Number),
    ("port", "port", Number),
    ("protect-kernel-defaults", "protectKernelDefaults", Switch),
    ("provider-id", "providerID", Text),
    ("qos-reserved", "qosReserved", Pairs),
    ("read-only-port", "readOnlyPort", Number),
    ("register-node", "registerNode", Switch),
    ("register-with-taints", "registerWithTaints", Taints),
    ("registry-burst", "registryBurst", Number),
    ("registry-qps", "registryPullQPS", Number),
    ("reserved-cpus", "reservedSystemCPUs", Text),
    ("reserved-memory", "", Text),
    ("resolv-conf", "resolvConf", Text),
    ("rotate-certificates", "rotateCertificates", Switch),
    ("rotate-server-certificates", "serverTLSBootstrap", Switch),
    ("runtime-cgroups", "", Text),
    ("runtime-request-timeout", "runtimeRequestTimeout", Text),
    ("seccomp-default", "seccompDefault", Switch),
    ("serialize-image-pulls", "serializeImagePulls", Switch),
    ("streaming-connection-idle-timeout", "streamingConnectionIdleTimeout", Text),
    ("sync-frequency", "syncFrequency", Text),
    ("system-cgroups", "systemCgroups", Text),
    ("system-reserved", "systemReserved", Pairs),
    ("system-reserved-cgroup", "systemReservedCgroup", Text),
    ("tls-cert-file", "tlsCertFile", Text),
    ("tls-cipher-suites", "tlsCipherSuites", List),
    ("tls-min-version", "tlsMinVersion", Text),
    ("tls-private-key-file", "tlsPrivateKeyFile", Text),
    ("topology-manager-policy", "topologyManagerPolicy", Text),
    ("topology-manager-policy-options", "topologyManagerPolicyOptions", Pairs),
    ("topology-manager-scope", "topologyManagerScope", Text),
    ("v", "", Text),
    ("vmodule", "", Text),
    ("volume-plugin-dir", "volumePluginDir", Text),
    ("volume-stats-agg-period", "volumeStatsAggPeriod", Text),
];

/// Those of [`FLAGS`] that were given, each with all its values.
#[derive(Clone, Debug, Default)]
pub(crate) struct Flags(Vec<(&'static Flag, Vec<String>)>);

impl Flags {
    /// The paths of the settings that are given.
    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|((_, key, _), _)| *key).filter(|key| !key.is_empty())
    }

    /// The flags that stand for no setting.
    pub(super) fn unhonoured(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter(|((_, key, _), _)| key.is_empty()).map(|(it, _)| format!("--{}", it.0))
    }

    /// A flag replaces its setting as a whole.
    pub(super) fn apply(&self, settings: &mut Value) -> Result<()> {
        for ((flag, key, kind), values) in self.0.iter().filter(|(it, _)| !it.1.is_empty()) {
            let place = key.split('.').fold(&mut *settings, |parent, key| {
                if !parent.is_object() {
                    *parent = json!({});
                }
                &mut parent[key]
            });
            *place = parse(*kind, values).with_context(|| format!("--{flag}"))?;
        }
        Ok(())
    }
}

/// The last of several values counts, except in lists and maps.
fn parse(kind: Kind, values: &[String]) -> Result<Value> {
    let last = values.last().map_or("", String::as_str);
    let items =
        values.iter().flat_map(|it| it.split(',')).map(str::trim).filter(|it| !it.is_empty());
    Ok(match kind {
        Text => last.into(),
        Number => last.parse::<i64>().with_context(|| format!("{last:?} is no number"))?.into(),
        Switch => match last {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => true.into(),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => false.into(),
            _ => bail!("{last:?} is neither true nor false"),
        },
        List => items.collect(),
        Pairs | Thresholds => {
            let sign = if kind == Pairs { '=' } else { '<' };
            let pairs = items.map(|item| {
                let (key, value) =
                    item.split_once(sign).with_context(|| format!("{item:?} has no {sign}"))?;
                Ok((key.trim().to_owned(), value.trim().into()))
            });
            pairs.collect::<Result<Map<_, _>>>()?.into()
        }
        Taints => {
            let taints = items.map(|item| {
                let (pair, effect) =
                    item.split_once(':').with_context(|| format!("{item:?} has no effect"))?;
                let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
                Ok(json!({"key": key, "value": value, "effect": effect}))
            });
            taints.collect::<Result<_>>()?
        }
    })
}

impl clap::Args for Flags {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|&(name, _, kind)| {
            let arg = Arg::new(name).long(name).action(ArgAction::Append).hide(true);
            match kind {
                Switch => arg.num_args(0..=1).require_equals(true).default_missing_value("true"),
                _ => arg.allow_negative_numbers(true).short((name == "v").then_some('v')),
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let present = FLAGS.iter().filter_map(|flag| {
            Some((flag, matches.get_many::<String>(flag.0)?.cloned().collect()))
        });
        Ok(Self(present.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}
