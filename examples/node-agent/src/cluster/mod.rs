//! Being a node of a cluster: the API server as a source of pods, and everything reported back.
//!
//! Nothing here is needed to keep pods running. Each part is a manager that retries by itself, so an
//! outage of the API server only delays it.

mod api;
mod cache;
mod checkpoint;
mod credentials;
mod csi_node;
mod events;
mod mirrors;
mod node;
mod node_api;
mod node_facts;
mod node_view;
mod objects;
mod pod_watch;
mod pods;
#[cfg(test)]
mod scripted;
mod services;
mod status;
mod storage;
mod transport;
mod watch;
mod watched;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use cri_api::PodUid;
use futures::stream;
use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use pod_runtime::manager::NodeAffinity;
use pod_runtime::spec::is_domain;
use pod_runtime::{DesiredPod, Host};
use syncloop_core::{Handler, Manager, SyncLoop};
use tokio::sync::watch::Sender;
use tokio::time::Instant;

use self::api::RETRY;
use self::checkpoint::Checkpoint;
use self::credentials::Credentials;
use self::mirrors::Mirrors;
use self::node::Registration;
use self::node_api::{NodeApi, Reports};
pub use self::node_facts::VERSION;
use self::node_view::NodeView;
use self::objects::Lookups;
use self::pod_watch::PodWatch;
use self::pods::Pods;
use crate::kubelet_config::{General, KubeletConfig};
use crate::metrics::Metrics;
use crate::util::unblock;

/// The flags that join the agent to a cluster.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "cluster")]
pub struct Options {
    /// Join the cluster that this kubeconfig names, and run the pods bound to this node
    #[arg(long, value_name = "FILE", conflicts_with = "once")]
    pub kubeconfig: Option<PathBuf>,
    /// While --kubeconfig is missing or has expired, ask for a certificate with this one and write it
    #[arg(long, value_name = "FILE", requires = "kubeconfig")]
    pub bootstrap_kubeconfig: Option<PathBuf>,
    /// Where the node's certificates are kept [default: /var/lib/kubelet/pki in a kubelet's place, else ROOT/pki]
    #[arg(long, value_name = "DIR")]
    pub cert_dir: Option<PathBuf>,
    /// Labels that the Node registers with
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    pub node_labels: Vec<String>,
    /// With `external`, a cloud controller initialises the Node and sets its addresses
    #[arg(long, value_name = "NAME", value_parser = ["", "external"], hide_possible_values = true)]
    pub cloud_provider: Option<String>,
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

    fn is_in_cloud(&self) -> bool {
        self.cloud_provider.as_deref() == Some("external")
    }

    fn cert_dir(&self, host: &Host) -> Result<PathBuf> {
        let base = if host.replaces_kubelet { Path::new("/var/lib/kubelet") } else { &host.root };
        Ok(std::path::absolute(self.cert_dir.clone().unwrap_or(base.join("pki")))?)
    }
}

/// What joins a cluster.
pub(crate) struct Member<'a> {
    pub options: &'a Options,
    pub config: &'a KubeletConfig,
    pub pods: &'a pod_runtime::Pods,
    /// The addresses that a flag gave.
    pub given_ips: &'a [IpAddr],
    pub affinity: NodeAffinity,
    pub node_api: Option<node_api::Settings>,
    pub metrics: Metrics,
}

impl Member<'_> {
    fn initial_node(&self) -> Result<Node> {
        let name = &self.pods.host().name;
        ensure!(
            is_domain(name),
            "{name:?} cannot name a node; give --node-name in lower-case letters, digits, dashes and dots"
        );
        let mut node =
            node_view::initial_node(name, &self.options.node_labels, &self.config.membership)?;
        if self.options.is_in_cloud() {
            node.spec.get_or_insert_default().taints.get_or_insert_default().push(Taint {
                key: "node.cloudprovider.kubernetes.io/uninitialized".into(),
                value: Some("true".into()),
                effect: "NoSchedule".into(),
                time_added: None,
            });
            let ips = Vec::from_iter(self.given_ips.iter().map(ToString::to_string)).join(",");
            let hint =
                (!ips.is_empty()).then(|| ("alpha.kubernetes.io/provided-node-ip".into(), ips));
            node.annotations_mut().extend(hint);
        }
        Ok(node)
    }
}

/// Adds the API server to a pod loop as the source `api`, with the managers that a node needs.
/// Without a kubeconfig it adds nothing.
///
/// # Errors
///
/// A file or the node's name is unusable, or the port is taken. The API server need not be up.
pub(crate) async fn join<H>(
    mut pod_loop: SyncLoop<H>,
    member: Member<'_>,
) -> Result<(SyncLoop<H>, Option<Arc<Mirrors>>)>
where
    H: Handler<Key = PodUid, Spec = DesiredPod>,
{
    let Some(kubeconfig) = &member.options.kubeconfig else { return Ok((pod_loop, None)) };
    let initial = member.initial_node()?;
    let Member { options, config, pods: running, affinity, node_api, metrics, .. } = member;
    let host = running.host();
    let credentials = Credentials::open(credentials::Settings {
        node: host.name.clone(),
        kubeconfig: kubeconfig.clone(),
        bootstrap_kubeconfig: options.bootstrap_kubeconfig.clone(),
        cert_dir: options.cert_dir(host)?,
        rotates: config.membership.rotate_certificates,
    })
    .await?;
    let client = credentials.client();
    let view = Arc::new(NodeView::new(client.clone(), initial, affinity));
    let disk = host.root.join("cluster");
    let memory = Path::new("/run/node-agent").join(&host.owner);
    let checkpoint = Arc::new(unblock(move || Checkpoint::open(disk, memory)).await?);

    let in_touch = Sender::new(false);
    let events = outbox("events", &in_touch).max_syncs(2);
    let (recorder, event_manager) = events::recorder(events, client.clone(), &host.name);
    let (mirrors, mirror_manager) = mirrors::start(
        outbox("mirror-pods", &in_touch),
        client.clone(),
        view.clone(),
        recorder.clone(),
    );
    let mut statuses = outbox("pod-status", &in_touch).max_syncs(4);
    let lookups = Lookups::new(client.clone(), checkpoint.clone(), on_change(running.clone()));
    let pods = Arc::new(Pods::new(
        pod_loop.feed("api"),
        statuses.feed("pods"),
        statuses.handle(),
        in_touch,
        recorder,
        lookups.into(),
    ));
    let publisher = status::Publisher::new(client.clone(), pods.clone(), pod_loop.handle());

    let mut port = None;
    if let Some(settings) = node_api {
        let reports = Reports::new(running.clone(), metrics, config.in_effect());
        let api =
            NodeApi::new(client.clone(), running, pods.clone(), mirrors.clone(), reports, settings);
        let (bound, managers) = api.listen(host, options.cert_dir(host)?, &client, &view).await?;
        port = Some(bound);
        for (name, manager) in managers {
            pod_loop = pod_loop.manager(name, manager);
        }
    }

    let settings = config.membership.clone();
    let node = Arc::new(Registration::new(
        client.clone(),
        running.clone(),
        view.clone(),
        settings,
        port,
        options.is_in_cloud(),
    ));
    let pod_watch = PodWatch {
        client,
        running: running.clone(),
        pods,
        mirrors: mirrors.clone(),
        node: view.clone(),
        checkpoint: checkpoint.clone(),
        started: Instant::now(),
    };
    let pod_loop = pod_loop
        .manager("kubeconfig", credentials.clone().reload_manager())
        .manager("client-certificate", credentials.certificate_manager())
        .manager("checkpoint", checkpoint.manager())
        .manager("events", event_manager)
        .manager("pod-status", Manager::sub_loop(statuses, publisher))
        .manager("mirror-pods", mirror_manager)
        .manager("node-watch", view.manager().backoff(RETRY))
        .manager("node-status", node.clone().status_manager().backoff(RETRY))
        .manager("node-lease", node.lease_manager().backoff(RETRY))
        .manager("pod-watch", pod_watch.manager().backoff(RETRY));
    Ok((pod_loop, Some(mirrors)))
}

/// A changed object goes into a pod's volumes, and may be what its containers wait for.
fn on_change(pods: pod_runtime::Pods) -> watched::OnChange {
    Arc::new(move |uid| {
        pods.refresh_volumes_of(uid);
        pods.workers().trigger(uid);
    })
}

/// A loop of things to send. It is held while the pod watch is down, so that an outage costs one
/// retry at a time and not one for each pod and Event.
fn outbox<H: Handler>(name: &str, in_touch: &Sender<bool>) -> SyncLoop<H> {
    let changes = stream::unfold(in_touch.subscribe(), async |mut in_touch| {
        in_touch.changed().await.ok()?;
        let is_in_touch = *in_touch.borrow_and_update();
        Some((is_in_touch, in_touch))
    });
    let outbox = SyncLoop::new().name(name).gate("api", changes).backoff(RETRY);
    outbox.resync_every(Duration::MAX).housekeep_every(Duration::MAX)
}
