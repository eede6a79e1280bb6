//! What the pod workers and the managers share.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, bail};
use cri_api::v1::CgroupDriver;
use cri_api::{PodUid, conditions};
use cri_client::Client;
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use pleg::Pleg;
use tokio::sync::Notify;

use crate::console::Console;
use crate::host::{self, Capacity, Host, OWNER_LABEL};
use crate::images::Images;
use crate::record::Record;
use crate::status::files::StatusFiles;
use crate::{Options, lock};

/// The node: its facts, its runtime and its pods.
pub struct Node {
    /// Facts that do not change.
    pub host: Host,
    /// The runtime.
    pub client: Client,
    /// What the runtime is doing.
    pub pleg: Pleg,
    pub(crate) console: Console,
    /// Whether a pod's first failure is its end.
    pub(crate) once: bool,
    pub(crate) show_output: bool,
    pub(crate) images: Images,
    pub(crate) status_files: Arc<StatusFiles>,
    pub(crate) records: Mutex<HashMap<PodUid, Arc<Record>>>,
    /// Why pods cannot have a network of their own yet.
    pub(crate) network_fault: Mutex<Option<String>>,
    /// Set while a manifest is unreadable, since a pod that seems unwanted may be that file's.
    pub(crate) spare_orphans: AtomicBool,
    pub(crate) volumes_stale: Arc<Notify>,
}

impl Node {
    pub(crate) async fn new(
        options: &Options,
        root: &Path,
        client: Client,
        console: Console,
    ) -> Result<Self> {
        let version = client.version().await.context("cannot reach the runtime")?;
        let (ip, logs) = match options.is_embedded() {
            true => (options.node_ip.unwrap_or([127, 0, 0, 1].into()), root.join("logs")),
            false => (options.node_ip.unwrap_or_else(host::default_ip), "/var/log/pods".into()),
        };
        let host = Host {
            name: options.node_name.clone().unwrap_or_else(host::hostname),
            ip,
            owner: host::fingerprint(root.as_os_str().as_encoded_bytes()),
            root: root.into(),
            logs: std::path::absolute(options.pod_logs_dir.as_ref().unwrap_or(&logs))?,
            capacity: Capacity::measure(options.max_pods),
            cluster_dns: options.cluster_dns.clone(),
            runtime: version.runtime_name,
            cgroup_parent: cgroup_parent(&client).await.into(),
        };
        Ok(Self {
            pleg: Pleg::spawn(client.clone()),
            images: Images::open(root).await?,
            status_files: Arc::new(StatusFiles::open(root).await?),
            once: options.once,
            show_output: options.is_foreground(),
            records: Mutex::default(),
            network_fault: Mutex::default(),
            spare_orphans: AtomicBool::new(false),
            volumes_stale: Arc::default(),
            host,
            client,
            console,
        })
    }

    /// Every pod that the node holds, with its latest status, in no order.
    pub fn pods(&self) -> Vec<(Arc<Pod>, PodStatus)> {
        self.records().iter().map(|record| (record.desired().pod, record.status())).collect()
    }

    pub(crate) fn records(&self) -> Vec<Arc<Record>> {
        lock(&self.records).values().cloned().collect()
    }

    /// Whether these labels mark something as this agent's.
    pub(crate) fn owns(&self, labels: &std::collections::BTreeMap<String, String>) -> bool {
        labels.get(OWNER_LABEL) == Some(&self.host.owner)
    }

    /// This agent's pods, as last seen in the runtime.
    pub(crate) fn cached_pods(&self) -> Vec<Arc<pleg::PodStatus>> {
        let mut pods = self.pleg.cache().snapshot();
        pods.retain(|pod| !pod.is_absent() && self.owns(&pod.pod.labels));
        pods
    }

    /// This agent's part of a pod, as it is after everything done so far.
    pub(crate) async fn inspect(&self, uid: &PodUid) -> Result<pleg::PodStatus> {
        let mut pod = Arc::unwrap_or_clone(self.pleg.cache().fresh(uid).await?);
        pod.sandboxes.retain(|sandbox| self.owns(&sandbox.status.labels));
        pod.containers.retain(|container| self.owns(&container.status.labels));
        pod.removed.retain(|container| self.owns(&container.status.labels));
        Ok(pod)
    }

    /// Fails unless the runtime is ready, and notes whether its network is.
    pub(crate) async fn check_runtime(&self) -> Result<()> {
        let status = self.client.status().await?;
        let why = |name| status.condition(name).map(|c| c.message.clone()).unwrap_or_default();
        let fault = (!status.is_network_ready()).then(|| why(conditions::NETWORK_READY));
        *lock(&self.network_fault) = fault;
        if !status.is_runtime_ready() {
            bail!("the runtime is not ready: {}", why(conditions::RUNTIME_READY));
        }
        Ok(())
    }

    pub(crate) fn spares_orphans(&self) -> bool {
        self.spare_orphans.load(Ordering::Relaxed)
    }
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("host", &self.host).finish_non_exhaustive()
    }
}

/// With systemd as the cgroup driver, a runtime needs a slice. Older ones cannot say which driver
/// they use, and a slice's name does no harm to the other.
async fn cgroup_parent(client: &Client) -> &'static str {
    let systemd = match client.cgroup_driver().await {
        Ok(Some(driver)) => driver == CgroupDriver::Systemd,
        _ => Path::new("/run/systemd/system").exists(),
    };
    if systemd { "/node_agent.slice" } else { "" }
}
