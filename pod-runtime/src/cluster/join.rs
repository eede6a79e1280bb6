//! Wires the parts together, and is the handle through which an agent reaches them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use anyhow::Result;
use futures::stream;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::PodStatus;
use kube::api::PostParams;
use kube::{Api, Client};
use syncloop_core::{Handler, Manager, SyncLoop};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::Instant;

use super::api::{RETRY, call};
use super::checkpoint::Checkpoint;
use super::config::ClusterConfig;
use super::credentials::{self, Credentials};
use super::mirror_pods::{self, MirrorPods};
use super::node::NodeReporter;
use super::node_cache::{NodeCache, initial_node};
use super::objects::ObjectCaches;
use super::pod_status::StatusPublisher;
use super::pod_store::PodStore;
use super::pod_watch::PodWatch;
use super::serving::rotation;
use super::serving::tls::Tls;
use super::{events, watch_cache};
use crate::builder::PodRuntime;
use crate::error::{BoxError, Error};
use crate::host::Host;
use crate::kubelet::KUBELET_DIR;
use crate::pods::Pods;
use crate::sink::StatusSink;
use crate::spec::ParsedPod;
use crate::util::unblock;

/// A node's membership of a cluster. It is cheap to clone, and the node stays in the cluster if it
/// is dropped. The [module's page](super) has an example.
#[derive(Clone)]
pub struct Cluster {
    client: Client,
    store: Arc<PodStore>,
    mirrors: Arc<MirrorPods>,
    reporter: Arc<NodeReporter>,
    tls: Option<Arc<Tls>>,
}

/// A pod of this node that the cluster knows of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ClusterPod {
    /// The pod as its source last gave it.
    pub pod: Arc<ParsedPod>,
    /// Its status on this node, which is `None` until its first sync.
    pub status: Option<Arc<PodStatus>>,
}

/// A connection to the node's HTTPS server, after the handshake.
#[derive(Debug)]
#[non_exhaustive]
pub struct TlsConnection<S> {
    /// The decrypted stream.
    pub stream: S,
    /// The caller's certificate in DER, if it sent one. The client CA has signed it.
    pub client_certificate: Option<Vec<u8>>,
}

impl Cluster {
    /// Adds the API server to the runtime's loop as the source `api`, with the background tasks
    /// that a node needs. It sends no request, so the API server need not be up.
    ///
    /// Add the source of static pods first. Of two pods that arrive together, that of the earlier
    /// source is admitted first.
    ///
    /// # Errors
    ///
    /// The node's name, one of its labels or a setting is not allowed, or a file is unusable.
    pub async fn join(
        runtime: PodRuntime,
        config: ClusterConfig,
    ) -> Result<(PodRuntime, Self), Error> {
        wire(runtime, config).await.map_err(Error::step("join the cluster"))
    }

    /// The sink that shows a [static pod](crate::static_pods) in the cluster, as a mirror pod with
    /// its status and Events. Give it to [`DesiredPod::with_sink`](crate::DesiredPod::with_sink).
    pub fn mirror_pod_sink(&self) -> Arc<dyn StatusSink> {
        self.mirrors.clone()
    }

    /// Sets the `namespace/name` of every static pod that has a manifest, so that other mirror pods
    /// of this node are deleted. Pass `None` while a manifest is unreadable. Then, as before the
    /// first call, those mirror pods stay.
    pub fn set_static_pods(&self, full_names: Option<BTreeSet<String>>) {
        self.mirrors.expect(full_names);
    }

    /// Finds a pod that is bound to this node, or a static pod that has a mirror.
    pub fn find_pod(&self, namespace: &str, name: &str) -> Option<ClusterPod> {
        let found = self.store.find(namespace, name).or_else(|| self.mirrors.find(namespace, name));
        found.map(|tracked| ClusterPod { pod: tracked.desired.pod, status: tracked.status })
    }

    /// Sets the port of the node's HTTPS server in the Node's `daemonEndpoints`, where the API
    /// server looks it up.
    pub fn set_kubelet_port(&self, port: u16) {
        self.reporter.set_port(port);
    }

    /// Makes the server's side of a TLS handshake, with the node's current certificate. The caller
    /// sets the time limit.
    ///
    /// # Errors
    ///
    /// The handshake fails, or [`ClusterConfig::serving`] was not set.
    pub async fn accept_tls(
        &self,
        tcp: TcpStream,
    ) -> io::Result<TlsConnection<impl AsyncRead + AsyncWrite + Send + Unpin + use<>>> {
        let acceptor = self.tls.as_ref().and_then(|tls| tls.acceptor());
        let acceptor = acceptor.ok_or_else(|| io::Error::other("there is no certificate"))?;
        let stream = acceptor.accept(tcp).await?;
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default();
        let client_certificate = chain.first().map(|certificate| certificate.to_vec());
        Ok(TlsConnection { stream, client_certificate })
    }

    /// Asks the API server whose bearer token this is, with a TokenReview. `None` means that the
    /// token is not valid.
    ///
    /// # Errors
    ///
    /// The API server refuses the request, or does not answer within ten seconds.
    #[allow(clippy::useless_conversion, reason = "Kubernetes 1.36 made the token required")]
    pub async fn authenticate(&self, token: &str) -> Result<Option<UserInfo>, BoxError> {
        let spec = TokenReviewSpec { token: token.to_owned().into(), ..Default::default() };
        let review = TokenReview { spec, ..Default::default() };
        let api = Api::all(self.client.clone());
        let params = PostParams::default();
        let status = call("review the caller's token", api.create(&params, &review)).await?.status;
        Ok(status.filter(|it| it.authenticated == Some(true)).and_then(|it| it.user))
    }

    /// Asks the API server whether a user may do something, with a SubjectAccessReview.
    ///
    /// # Errors
    ///
    /// As for [`authenticate`](Self::authenticate).
    pub async fn authorize(&self, spec: SubjectAccessReviewSpec) -> Result<bool, BoxError> {
        let review = SubjectAccessReview { spec, ..Default::default() };
        let api = Api::all(self.client.clone());
        let params = PostParams::default();
        let status = call("authorize the caller", api.create(&params, &review)).await?.status;
        Ok(status.is_some_and(|status| status.allowed))
    }
}

async fn wire(mut runtime: PodRuntime, config: ClusterConfig) -> Result<(PodRuntime, Cluster)> {
    config.validate()?;
    let pods = runtime.pods().clone();
    let host = pods.host();
    let initial = initial_node(&host.name, &config)?;
    let cert_dir = cert_dir(&config, host)?;
    let credentials = Credentials::open(credentials::Settings {
        node: host.name.clone(),
        kubeconfig: config.kubeconfig.clone(),
        bootstrap_kubeconfig: config.bootstrap_kubeconfig.clone(),
        cert_dir: cert_dir.clone(),
        rotates: config.rotate_certificates,
        user_agent: format!("{}/{}", config.agent_name, config.agent_version),
    })
    .await?;
    let client = credentials.client();
    let node = Arc::new(NodeCache::new(client.clone(), initial, config.node_affinity.clone()));
    let disk = host.root.join("cluster");
    let memory = Path::new("/run").join(&config.agent_name).join(&host.owner);
    let checkpoint = Arc::new(unblock(move || Checkpoint::open(disk, memory)).await?);

    let connected = watch::Sender::new(false);
    let event_loop = write_loop("events", &connected).max_syncs(2);
    let (recorder, event_manager) =
        events::recorder(event_loop, client.clone(), &host.name, &config.agent_name);
    let mirror_loop = write_loop("mirror-pods", &connected);
    let (mirrors, mirror_manager) =
        mirror_pods::start(mirror_loop, client.clone(), node.clone(), recorder.clone());
    let mut status_loop = write_loop("pod-status", &connected).max_syncs(4);
    let caches = ObjectCaches::new(client.clone(), checkpoint.clone(), on_change(pods.clone()));
    let store = Arc::new(PodStore::new(
        runtime.sync_loop.feed("api"),
        status_loop.feed("pods"),
        status_loop.handle(),
        connected,
        recorder,
        caches.into(),
    ));
    let publisher = StatusPublisher::new(client.clone(), store.clone(), pods.workers().clone());

    let mut sync_loop = runtime.sync_loop;
    let mut tls = None;
    if let Some(serving) = config.serving.clone() {
        let bootstraps = serving.server_tls_bootstrap;
        let host = host.clone();
        let opened = Arc::new(unblock(move || Tls::open(serving, host, cert_dir)).await?);
        sync_loop = sync_loop.manager("node-api-files", opened.clone().reload_manager());
        if bootstraps {
            let rotation = rotation::manager(opened.clone(), client.clone(), node.clone());
            sync_loop = sync_loop.manager("serving-certificate", rotation);
        }
        tls = Some(opened);
    }
    let reporter = Arc::new(NodeReporter::new(client.clone(), pods.clone(), node.clone(), config));
    let pod_watch = PodWatch {
        client: client.clone(),
        pods,
        store: store.clone(),
        mirrors: mirrors.clone(),
        node: node.clone(),
        checkpoint: checkpoint.clone(),
        started: Instant::now(),
    };
    runtime.sync_loop = sync_loop
        .manager("kubeconfig", credentials.clone().reload_manager())
        .manager("client-certificate", credentials.certificate_manager())
        .manager("checkpoint", checkpoint.manager())
        .manager("events", event_manager)
        .manager("pod-status", Manager::sub_loop(status_loop, publisher))
        .manager("mirror-pods", mirror_manager)
        .manager("node-watch", node.manager().backoff(RETRY))
        .manager("node-status", reporter.clone().status_manager().backoff(RETRY))
        .manager("node-lease", reporter.clone().lease_manager().backoff(RETRY))
        .manager("pod-watch", pod_watch.manager().backoff(RETRY));
    Ok((runtime, Cluster { client, store, mirrors, reporter, tls }))
}

fn cert_dir(config: &ClusterConfig, host: &Host) -> io::Result<PathBuf> {
    let base = if host.replaces_kubelet { Path::new(KUBELET_DIR) } else { &host.root };
    std::path::absolute(config.cert_dir.clone().unwrap_or(base.join("pki")))
}

/// When a ConfigMap or Secret changes, a pod that uses it has its volumes refreshed. It is also
/// synced, because a container may be waiting for the object.
fn on_change(pods: Pods) -> watch_cache::OnChange {
    Arc::new(move |uid| {
        pods.refresh_volumes_of(uid);
        pods.workers().trigger(uid);
    })
}

/// A loop that writes to the API server. It is paused while the pod watch is down, so that during
/// an outage only the watch retries, and not every pod and Event as well.
fn write_loop<H: Handler>(name: &str, connected: &watch::Sender<bool>) -> SyncLoop<H> {
    let changes = stream::unfold(connected.subscribe(), async |mut connected| {
        connected.changed().await.ok()?;
        let is_connected = *connected.borrow_and_update();
        Some((is_connected, connected))
    });
    let writes = SyncLoop::new().name(name).gate("api", changes).backoff(RETRY);
    writes.resync_every(Duration::MAX).housekeep_every(Duration::MAX)
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}
