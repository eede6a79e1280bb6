//! Being a node of a cluster: the API server as a source of pods, and everything reported back.
//!
//! Nothing here is needed to keep pods running. Each part is a manager that retries by itself, so an
//! outage of the API server only delays it.

mod api;
mod cache;
mod events;
mod node;
mod node_api;
mod objects;
mod pod_watch;
mod pods;
mod services;
mod status;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use cri_api::PodUid;
use futures::stream;
use pod_runtime::DesiredPod;
use pod_runtime::spec::is_domain;
use syncloop_core::{Backoff, Handler, Manager, SyncLoop};
use tokio::sync::watch;

use self::node::Registration;
use self::node_api::NodeApi;
use self::objects::Lookups;
use self::pods::Pods;
use crate::kubelet_config::General;
use crate::metrics::Metrics;

/// Short, so that the node catches up soon after an outage.
const RETRY: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(7));

/// The flags that join the agent to a cluster.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "cluster")]
pub struct Options {
    /// Join the cluster that this kubeconfig names, and run the pods bound to this node
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    pub kubeconfig: Option<PathBuf>,
    /// Serve `kubectl logs`, `exec`, `attach` and `port-forward` to callers that this CA has signed
    #[arg(long, value_name = "FILE", requires = "kubeconfig")]
    pub client_ca: Option<PathBuf>,
    /// The port for those calls, on the node's address; 0 picks a free one [default: 10250]
    #[arg(long, value_name = "PORT", requires = "client_ca")]
    pub node_port: Option<u16>,
}

impl Options {
    /// How to serve the node API, if at all. The flags override the file.
    pub fn node_api(&self, file: Option<&General>) -> Option<node_api::Settings> {
        self.kubeconfig.as_ref()?;
        let mut settings = match file {
            Some(file) if file.enable_server => node_api::Settings::from(file),
            _ => self.client_ca.as_ref().map(|_| node_api::Settings::default())?,
        };
        settings.client_ca = self.client_ca.clone().or(settings.client_ca);
        settings.port = self.node_port.unwrap_or(settings.port);
        Some(settings)
    }
}

/// Adds the API server to a pod loop as the source `api`, with the managers that a node needs.
/// Without a kubeconfig it adds nothing.
///
/// # Errors
///
/// A file or the node's name is unusable, or the port is taken. The API server need not be up.
pub async fn join<H>(
    mut pod_loop: SyncLoop<H>,
    options: &Options,
    running: &pod_runtime::Pods,
    node_api: Option<node_api::Settings>,
    metrics: Metrics,
) -> Result<SyncLoop<H>>
where
    H: Handler<Key = PodUid, Spec = DesiredPod>,
{
    let Some(kubeconfig) = &options.kubeconfig else { return Ok(pod_loop) };
    let host = running.host();
    let name = &host.name;
    ensure!(
        is_domain(name),
        "{name:?} cannot name a node; give --node-name in lower-case letters, digits, dashes and dots"
    );
    let client = api::connect(kubeconfig).await?;
    let workers = pod_loop.handle();

    let in_touch = watch::Sender::new(false);
    let events = outbox("events", &in_touch).max_syncs(2);
    let (recorder, event_manager) = events::recorder(events, client.clone(), &host.name);
    let mut statuses = outbox("pod-status", &in_touch).max_syncs(4);
    let pods = Arc::new(Pods::new(
        pod_loop.feed("api"),
        statuses.feed("pods"),
        statuses.handle(),
        in_touch,
        recorder,
    ));
    let lookups = Arc::new(Lookups::new(client.clone()));
    let publisher = status::Publisher::new(client.clone(), pods.clone(), workers.clone());

    let mut port = None;
    if let Some(settings) = node_api {
        let api = NodeApi::new(client.clone(), running, pods.clone(), metrics, settings);
        let (bound, manager) = api.listen(host).await?;
        port = Some(bound);
        pod_loop = pod_loop.manager("node-api", manager);
    }

    let node = Arc::new(Registration::new(client.clone(), running.clone(), port));
    Ok(pod_loop
        .manager("events", event_manager)
        .manager("pod-status", Manager::sub_loop(statuses, publisher))
        .manager("node-status", node.clone().status_manager().backoff(RETRY))
        .manager("node-lease", node.lease_manager().backoff(RETRY))
        .manager("pod-watch", pod_watch::manager(pods, client, &host.name, lookups).backoff(RETRY)))
}

/// A loop of things to send. It is held while the pod watch is down, so that an outage costs one
/// retry at a time and not one for each pod and Event.
fn outbox<H: Handler>(name: &str, in_touch: &watch::Sender<bool>) -> SyncLoop<H> {
    let changes = stream::unfold(in_touch.subscribe(), async |mut in_touch| {
        in_touch.changed().await.ok()?;
        let is_in_touch = *in_touch.borrow_and_update();
        Some((is_in_touch, in_touch))
    });
    let outbox = SyncLoop::new().name(name).gate("api", changes).backoff(RETRY);
    outbox.resync_every(Duration::MAX).housekeep_every(Duration::MAX)
}
