//! Registers the Node, reports its status, and renews its lease.

use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cri_api::v1::{NetworkConfig, RuntimeConfig, UpdateRuntimeConfigRequest};
use cri_api::{Context, conditions};
use futures::channel::mpsc;
use futures::stream;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use syncloop_core::Manager;
use tokio::time::Instant;

use super::api::call;
use super::config::ClusterConfig;
use super::csi_node::CsiNode;
use super::node_cache::{NodeCache, RECONCILED_LABELS};
use super::node_patch;
use crate::pods::Pods;
use crate::spec::{list, text};
use crate::status::now;
use crate::util::lock;

/// For this long after the agent's start, a gate of the sync loop that has not opened yet does not
/// make the node NotReady.
const START_GRACE: Duration = Duration::from_secs(10);
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct NodeReporter {
    client: Client,
    cache: Arc<NodeCache>,
    config: ClusterConfig,
    /// The node API's port, or zero.
    port: AtomicU16,
    runtime: cri_client::Client,
    pods: Pods,
    started: Instant,
    csi_node: CsiNode,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    uid: Option<String>,
    pod_cidrs: String,
    reported: Option<(Instant, Value)>,
    /// Wakes the lease's task, so that the lease is created as soon as the Node is registered.
    registered: Option<mpsc::Sender<()>>,
}

impl NodeReporter {
    pub fn new(client: Client, pods: Pods, cache: Arc<NodeCache>, config: ClusterConfig) -> Self {
        Self {
            csi_node: CsiNode::new(client.clone()),
            client,
            cache,
            config,
            port: AtomicU16::new(0),
            runtime: pods.client().with_timeout(RUNTIME_TIMEOUT),
            pods,
            started: Instant::now(),
            state: Mutex::default(),
        }
    }

    pub fn set_port(&self, port: u16) {
        self.port.store(port, Ordering::Relaxed);
    }

    pub fn status_manager(self: Arc<Self>) -> Manager {
        let changes = stream::select(self.pods.node_status_changes(), self.cache.changes());
        Manager::periodic(self.config.node_status_update_frequency, move || self.clone().report())
            .wake_on(changes)
    }

    pub fn lease_manager(self: Arc<Self>) -> Manager {
        let (registered, wakes) = mpsc::channel(0);
        lock(&self.state).registered = Some(registered);
        // The kubelet's `nodeLeaseRenewIntervalFraction` is 0.25, and its jitter adds 2% on
        // average.
        let period = self.config.node_lease_duration.mul_f32(0.255);
        Manager::periodic(period, move || self.clone().renew()).wake_on(wakes)
    }

    async fn renew(self: Arc<Self>) -> Result<()> {
        // The Node's UID is needed for the owner reference, which has the lease deleted with the
        // Node.
        let Some(uid) = lock(&self.state).uid.clone() else { return Ok(()) };
        let name = &self.pods.host().name;
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
        let lease = Patch::Apply(json!({
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": self.config.node_lease_duration.as_secs(),
                "renewTime": MicroTime(Timestamp::now()),
            },
        }));
        let api = Api::<Lease>::namespaced(self.client.clone(), "kube-node-lease");
        let params = PatchParams::apply(&self.config.agent_name).force();
        call("renew the node's lease", api.patch(name, &params, &lease)).await.map(drop)
    }

    async fn report(self: Arc<Self>) -> Result<()> {
        if !self.cache.snapshot().is_known {
            return Ok(());
        }
        let node = self.register().await?;
        let pod_cidrs = self.update_pod_cidrs(&node).await;

        let conditions = node.status.as_ref().map_or(&[][..], |status| list(&status.conditions));
        let stored = conditions.iter().find(|condition| condition.type_ == "Ready");
        let mut ready = ready_condition(&self.config.agent_name, stored, self.problems().await);
        let port = self.port.load(Ordering::Relaxed);
        let mut fields =
            node_patch::status_fields(&self.pods, &self.runtime, port, &self.config).await;
        if self.config.external_cloud_provider
            && node.status.iter().any(|status| !list(&status.addresses).is_empty())
        {
            fields.as_object_mut().map(|fields| fields.remove("addresses"));
        }
        let is_current = |(at, reported): &(Instant, Value)| {
            at.elapsed() < self.config.node_status_report_frequency && *reported == fields
        };
        if stored != Some(&ready) || !lock(&self.state).reported.as_ref().is_some_and(is_current) {
            ready.last_heartbeat_time = Some(now());
            let mut status = fields.clone();
            if let Some(conditions) = status["conditions"].as_array_mut() {
                conditions.push(json!(ready));
            }
            let params = PatchParams::default();
            let patch = Patch::Strategic(json!({"status": status}));
            let request = self.cache.api.patch_status(&self.pods.host().name, &params, &patch);
            self.cache.update(call("update the node's status", request).await?);
            lock(&self.state).reported = Some((Instant::now(), fields));
        }
        let csi_node = self.csi_node.publish(&node, &self.pods.node_status()).await;
        // An error makes the manager retry after its backoff, which is shorter than its period.
        ensure!(ready.status == "True", "the node is not ready: {}", text(&ready.message));
        pod_cidrs.and(csi_node)
    }

    /// Returns the Node, and creates it if it is missing: the kubelet's `registerWithAPIServer`.
    async fn register(&self) -> Result<Arc<Node>> {
        let NodeCache { api, initial, .. } = &*self.cache;
        let name = &self.pods.host().name;
        match self.cache.snapshot().node {
            Some(node) if node.metadata.uid == lock(&self.state).uid => return Ok(node),
            Some(node) => {
                let mut labels = initial.labels().clone();
                labels.retain(|key, value| {
                    RECONCILED_LABELS.contains(&&**key) && node.labels().get(key) != Some(value)
                });
                if !labels.is_empty() {
                    let params = PatchParams::default();
                    let patch = Patch::Merge(json!({"metadata": {"labels": labels}}));
                    self.cache
                        .update(call("label the node", api.patch(name, &params, &patch)).await?);
                }
            }
            None => {
                ensure!(
                    self.config.register_node,
                    "there is no Node {name}, and registerNode is false"
                );
                let params = PostParams::default();
                self.cache.update(call("register the node", api.create(&params, initial)).await?);
            }
        }
        let node = self.cache.snapshot().node.context("the Node has been deleted")?;
        tracing::info!(node = name, "registered with the API server");
        let mut state = lock(&self.state);
        state.uid.clone_from(&node.metadata.uid);
        state.reported = None;
        state.registered.as_mut().map(|registered| registered.try_send(()));
        Ok(node)
    }

    /// Sends the Node's pod CIDRs to the runtime, as the kubelet's `updatePodCIDR` does. Some
    /// runtimes make their network configuration from them.
    async fn update_pod_cidrs(&self, node: &Node) -> Result<()> {
        let cidrs =
            node.spec.as_ref().map(|spec| list(&spec.pod_cidrs).join(",")).unwrap_or_default();
        if cidrs.is_empty() || cidrs == lock(&self.state).pod_cidrs {
            return Ok(());
        }
        let config =
            RuntimeConfig::new().with_network_config(NetworkConfig::new().with_pod_cidr(&cidrs));
        let request = UpdateRuntimeConfigRequest::new().with_runtime_config(config);
        let cx = Context::new().with_timeout(RUNTIME_TIMEOUT);
        match self.runtime.raw().update_runtime_config(&cx, request).await {
            Err(error) if !error.is_unimplemented() => return Err(error.into()),
            _ => lock(&self.state).pod_cidrs = cidrs,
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
        let is_overdue = self.started.elapsed() > START_GRACE;
        let gates = self.pods.workers().health().into_iter();
        let closed = gates
            .filter(|it| it.is_gating() && !it.is_healthy() && (is_overdue || it.failures() > 0));
        let reported = self.pods.node_status().conditions.into_iter();
        let reported = reported.filter(|it| it.type_ == "Ready").filter_map(|it| it.message);
        unmet.chain(closed.map(|gate| gate.to_string())).chain(reported).collect()
    }
}

/// The Ready condition. It equals `stored` if nothing has changed, so that no update is sent.
fn ready_condition(
    agent: &str,
    stored: Option<&NodeCondition>,
    problems: Vec<String>,
) -> NodeCondition {
    let (status, reason, message) = match problems.is_empty() {
        true => ("True", "KubeletReady", format!("{agent} is ready")),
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
            ..ready_condition("a", None, down())
        };
        assert_eq!(ready_condition("a", Some(&stored), down()), stored);
        assert_eq!(
            ready_condition("a", Some(&stored), vec!["other".into()]).last_transition_time,
            long_ago
        );
        let ready = ready_condition("a", Some(&stored), Vec::new());
        assert!(ready.status == "True" && ready.last_transition_time > long_ago);
    }
}
