//! The Node object and its lease.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, ensure};
use cri_api::v1::{NetworkConfig, RuntimeConfig, UpdateRuntimeConfigRequest};
use cri_api::{Context, conditions};
use futures::channel::mpsc;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client};
use pod_runtime::spec::Resources;
use pod_runtime::spec::{list, text};
use pod_runtime::{Host, Pods};
use serde_json::{Value, json};
use syncloop_core::Manager;
use tokio::time::Instant;

use super::api::{COMPONENT, call, now};
use crate::util::lock;

/// Between renewals of the lease, and between looks at the node's status.
const PERIOD: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u32 = 40;
/// An unchanged status is still reported this often.
const HEARTBEAT: Duration = Duration::from_secs(300);
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IMAGES: usize = 50;
/// Tools read the field as a Kubernetes version, so it names the release whose API the agent speaks.
const VERSION: &str = concat!("v1.34.0+node-agent.", env!("CARGO_PKG_VERSION"));

pub(super) struct Registration {
    client: Client,
    host: Host,
    port: Option<u16>,
    runtime: cri_client::Client,
    pods: Pods,
    started: Instant,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    uid: Option<String>,
    pod_cidrs: String,
    reported: Option<(Instant, Value)>,
    /// Has the lease renewed at once when the node is first seen.
    registered: Option<mpsc::Sender<()>>,
}

impl Registration {
    pub fn new(client: Client, pods: Pods, port: Option<u16>) -> Self {
        Self {
            client,
            host: pods.host().clone(),
            port,
            runtime: pods.client().with_timeout(RUNTIME_TIMEOUT),
            pods,
            started: Instant::now(),
            known: Mutex::default(),
        }
    }

    pub fn status_manager(self: Arc<Self>) -> Manager {
        let changes = self.pods.node_status_changes();
        Manager::periodic(PERIOD, move || self.clone().report()).wake_on(changes)
    }

    pub fn lease_manager(self: Arc<Self>) -> Manager {
        let (registered, wakes) = mpsc::channel(0);
        lock(&self.known).registered = Some(registered);
        Manager::periodic(PERIOD, move || self.clone().renew()).wake_on(wakes)
    }

    async fn renew(self: Arc<Self>) -> Result<()> {
        // The lease must name its node, so that it goes when the node does.
        let Some(uid) = lock(&self.known).uid.clone() else { return Ok(()) };
        let name = &self.host.name;
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": LEASE_SECONDS,
                "renewTime": MicroTime(Timestamp::now()),
            },
        }));
        let api = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let params = PatchParams::apply(COMPONENT).force();
        call("renew the node's lease", api.patch(name, &params, &lease)).await.map(drop)
    }

    async fn report(self: Arc<Self>) -> Result<()> {
        let api = Api::<Node>::all(self.client.clone());
        let node = self.register(&api).await?;
        let pod_cidrs = self.pass_on_pod_cidrs(&node).await;

        let conditions = node.status.as_ref().map_or(&[][..], |status| list(&status.conditions));
        let stored = conditions.iter().find(|condition| condition.type_ == "Ready");
        let mut ready = ready_condition(stored, self.problems().await);
        let facts = self.facts().await;
        let is_current =
            |(at, reported): &(Instant, Value)| at.elapsed() < HEARTBEAT && *reported == facts;
        if stored != Some(&ready) || !lock(&self.known).reported.as_ref().is_some_and(is_current) {
            ready.last_heartbeat_time = Some(now());
            let mut status = facts.clone();
            if let Some(conditions) = status["conditions"].as_array_mut() {
                conditions.push(json!(ready));
            }
            let (params, patch) =
                (PatchParams::default(), Patch::Strategic(json!({"status": status})));
            call("update the node's status", api.patch_status(&self.host.name, &params, &patch))
                .await?;
            lock(&self.known).reported = Some((Instant::now(), facts));
        }
        // Failing brings the next look sooner.
        ensure!(ready.status == "True", "the node is not ready: {}", text(&ready.message));
        pod_cidrs
    }

    /// Gets the node, and creates it if it is not there or has been deleted.
    async fn register(&self, api: &Api<Node>) -> Result<Node> {
        let name = &self.host.name;
        let labels = json!({
            "kubernetes.io/hostname": name[..name.floor_char_boundary(63)].trim_end_matches(['.', '-']),
            "kubernetes.io/os": operating_system(),
            "kubernetes.io/arch": architecture(),
        });
        let wanted = json!({"metadata": {"name": name, "labels": labels}});
        let node = match call("get the node", api.get_opt(name)).await? {
            Some(node) if node.metadata.uid == lock(&self.known).uid => return Ok(node),
            Some(_) => {
                let (params, patch) = (PatchParams::default(), Patch::Merge(wanted));
                call("label the node", api.patch(name, &params, &patch)).await?
            }
            None => {
                let node = serde_json::from_str(&wanted.to_string())?;
                call("register the node", api.create(&PostParams::default(), &node)).await?
            }
        };
        tracing::info!(node = name, "registered with the API server");
        let mut known = lock(&self.known);
        (known.uid, known.reported) = (node.metadata.uid.clone(), None);
        known.registered.as_mut().map(|registered| registered.try_send(()));
        Ok(node)
    }

    /// Some runtimes make their network configuration from the ranges that the cluster gives the node.
    async fn pass_on_pod_cidrs(&self, node: &Node) -> Result<()> {
        let cidrs =
            node.spec.as_ref().map(|spec| list(&spec.pod_cidrs).join(",")).unwrap_or_default();
        if cidrs.is_empty() || cidrs == lock(&self.known).pod_cidrs {
            return Ok(());
        }
        let config =
            RuntimeConfig::new().with_network_config(NetworkConfig::new().with_pod_cidr(&cidrs));
        let request = UpdateRuntimeConfigRequest::new().with_runtime_config(config);
        let cx = Context::new().with_timeout(RUNTIME_TIMEOUT);
        match self.runtime.raw().update_runtime_config(&cx, request).await {
            Err(error) if !error.is_unimplemented() => return Err(error.into()),
            _ => lock(&self.known).pod_cidrs = cidrs,
        }
        Ok(())
    }

    /// What keeps the node from being ready.
    async fn problems(&self) -> Vec<String> {
        let status = match self.runtime.status().await {
            Ok(status) => status,
            Err(error) => return vec![format!("the container runtime is down: {error}")],
        };
        let unmet =
            [conditions::RUNTIME_READY, conditions::NETWORK_READY].into_iter().filter_map(|name| {
                match status.condition(name) {
                    Some(condition) if condition.status => None,
                    Some(condition) => Some(format!("{name} is false: {}", condition.message)),
                    None => Some(format!("the container runtime does not report {name}")),
                }
            });
        // Gates begin closed, and a restart of the agent must not mark the node as not ready.
        let is_overdue = self.started.elapsed() > PERIOD;
        let gates = self.pods.workers().health().into_iter();
        let closed = gates
            .filter(|it| it.is_gating() && !it.is_healthy() && (is_overdue || it.failures() > 0));
        let reported = self.pods.node_status().conditions.into_iter();
        let reported = reported.filter(|it| it.type_ == "Ready").filter_map(|it| it.message);
        unmet.chain(closed.map(|gate| gate.to_string())).chain(reported).collect()
    }

    /// The status without its Ready condition, as a strategic merge patch.
    async fn facts(&self) -> Value {
        let internal = |ip| json!({"type": "InternalIP", "address": ip});
        let mut addresses = Vec::from_iter(self.host.ips().into_iter().map(internal));
        addresses.push(json!({"type": "Hostname", "address": self.host.name}));
        addresses.push(json!({"$patch": "replace"}));
        let mut status = self.pods.node_status();
        status.conditions.retain(|condition| condition.type_ != "Ready");
        let listed = |resources: &Resources| {
            Value::from_iter(resources.iter().map(|(name, amount)| (name, amount.to_string())))
        };
        let mut facts = json!({
            "capacity": listed(&status.capacity),
            "allocatable": listed(&status.allocatable()),
            "conditions": status.conditions,
            "volumesInUse": status.volumes_in_use,
            "addresses": addresses,
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self.port.unwrap_or(0)}},
            "nodeInfo": {
                "kubeletVersion": VERSION,
                "operatingSystem": operating_system(),
                "architecture": architecture(),
                "kernelVersion": rustix::system::uname().release().to_string_lossy(),
                "osImage": os_image(&read("/etc/os-release").await),
                "machineID": read("/etc/machine-id").await,
                "bootID": read("/proc/sys/kernel/random/boot_id").await,
            },
        });
        // While the runtime is down, what was reported of it stays.
        if let Ok(version) = self.runtime.version().await {
            facts["nodeInfo"]["containerRuntimeVersion"] =
                format!("{}://{}", version.runtime_name, version.runtime_version).into();
        }
        if let Ok(mut images) = self.runtime.images().await {
            images.sort_by_key(|image| (Reverse(image.size), image.id.clone()));
            let describe = |image: cri_client::Image| {
                let mut names = [image.repo_digests, image.repo_tags].concat();
                names.sort();
                json!({"names": names, "sizeBytes": image.size})
            };
            facts["images"] = images.into_iter().take(MAX_IMAGES).map(describe).collect();
        }
        facts
    }
}

/// Equal to `stored` if that still says the truth.
fn ready_condition(stored: Option<&NodeCondition>, problems: Vec<String>) -> NodeCondition {
    let (status, reason, message) = match problems.is_empty() {
        true => ("True", "KubeletReady", "node-agent is ready".to_owned()),
        false => ("False", "KubeletNotReady", problems.join("; ")),
    };
    let unchanged = stored.filter(|stored| stored.status == status);
    NodeCondition {
        type_: "Ready".into(),
        status: status.into(),
        reason: Some(reason.into()),
        message: Some(message),
        last_heartbeat_time: stored.and_then(|stored| stored.last_heartbeat_time.clone()),
        last_transition_time: unchanged
            .and_then(|it| it.last_transition_time.clone())
            .or(Some(now())),
    }
}

async fn read(path: &str) -> String {
    tokio::fs::read_to_string(path).await.unwrap_or_default().trim().to_owned()
}

fn os_image(os_release: &str) -> &str {
    let name = os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.unwrap_or_default().trim_matches('"')
}

/// Kubernetes uses Go's names for this and the architecture.
fn operating_system() -> &'static str {
    if cfg!(target_os = "macos") { "darwin" } else { std::env::consts::OS }
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "loongarch64" => "loong64",
        "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn the_transition_time_moves_only_with_the_status() {
        let long_ago = Some(Time(Timestamp::UNIX_EPOCH));
        let down = || vec!["down".to_owned()];
        let stored = NodeCondition {
            last_transition_time: long_ago.clone(),
            ..ready_condition(None, down())
        };
        assert_eq!(ready_condition(Some(&stored), down()), stored);
        assert_eq!(
            ready_condition(Some(&stored), vec!["other".into()]).last_transition_time,
            long_ago
        );
        let ready = ready_condition(Some(&stored), Vec::new());
        assert!(ready.status == "True" && ready.last_transition_time > long_ago);
    }
}
