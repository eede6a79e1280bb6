use cri_api::rpc::Rpc;
use cri_api::{Context, Result, v1};

use crate::client::Client;
use crate::types::{RuntimeStatus, missing};

/// The kubelet's `kubeRuntimeAPIVersion`, which has never changed.
const KUBELET_API_VERSION: &str = "0.1.0";

/// # The runtime as a whole
impl Client {
    /// The runtime's name and versions, none of them empty.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let version = cri.version().await?;
    /// println!("{} {}", version.runtime_name, version.runtime_version);
    /// # Ok(()) }
    /// ```
    pub async fn version(&self) -> Result<v1::VersionResponse> {
        let request = v1::VersionRequest::new().with_version(KUBELET_API_VERSION);
        let reply = self.raw().version(&Context::new(), request).await?;
        let fields = [
            ("version", &reply.version),
            ("runtime_name", &reply.runtime_name),
            ("runtime_version", &reply.runtime_version),
            ("runtime_api_version", &reply.runtime_api_version),
        ];
        match fields.iter().find(|(_, value)| value.is_empty()) {
            Some((field, _)) => Err(self.annotate(Rpc::Version, missing(field))),
            None => Ok(reply),
        }
    }

    /// The runtime's health, handlers and features.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let status = cri.status().await?;
    /// let can_run_pods = status.is_runtime_ready() && status.is_network_ready();
    /// # Ok(()) }
    /// ```
    pub async fn status(&self) -> Result<RuntimeStatus> {
        let reply = self.raw().status(&Context::new(), v1::StatusRequest::new()).await?;
        self.check(Rpc::Status, || reply.try_into())
    }

    /// The cgroup driver that the runtime uses, if it names one (`RuntimeConfig`).
    pub async fn cgroup_driver(&self) -> Result<Option<v1::CgroupDriver>> {
        let reply =
            self.raw().runtime_config(&Context::new(), v1::RuntimeConfigRequest::new()).await?;
        Ok(reply.linux.map(|linux| linux.cgroup_driver))
    }

    /// Tells the runtime the node's pod address range; two are separated by a comma (`UpdateRuntimeConfig`).
    pub async fn set_pod_cidr(&self, cidr: impl Into<String>) -> Result<()> {
        let config = v1::RuntimeConfig::new()
            .with_network_config(v1::NetworkConfig::new().with_pod_cidr(cidr));
        let request = v1::UpdateRuntimeConfigRequest::new().with_runtime_config(config);
        self.raw().update_runtime_config(&Context::new(), request).await.map(drop)
    }

    /// The names and label keys of the metrics in [`sandbox_metrics`](Self::sandbox_metrics).
    pub async fn metric_descriptors(&self) -> Result<Vec<v1::MetricDescriptor>> {
        let request = v1::ListMetricDescriptorsRequest::new();
        Ok(self.raw().list_metric_descriptors(&Context::new(), request).await?.descriptors)
    }

    /// The metrics of every sandbox and its containers.
    pub async fn sandbox_metrics(&self) -> Result<Vec<v1::PodSandboxMetrics>> {
        let request = v1::ListPodSandboxMetricsRequest::new();
        Ok(self.raw().list_pod_sandbox_metrics(&Context::new(), request).await?.pod_metrics)
    }
}
