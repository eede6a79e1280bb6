//! What the runtime says about itself.

use cri_api::v1::{
    LinuxRuntimeConfiguration, RuntimeCondition, RuntimeConfigResponse, RuntimeHandler,
    RuntimeStatus, StatusResponse, VersionResponse,
};
use cri_api::{Result, conditions};
use serde_json::json;

use super::core::Core;
use super::views;
use crate::util::lock;

/// The kubelet's `kubeRuntimeAPIVersion`. It refuses to start on any other value.
const KUBELET_API_VERSION: &str = "0.1.0";
const RECORDS_INTACT: &str = "RecordsIntact";

impl Core {
    pub(super) fn version(&self) -> VersionResponse {
        VersionResponse::new()
            .with_version(KUBELET_API_VERSION)
            .with_runtime_name(self.info.name.as_str())
            .with_runtime_version(self.info.version.as_str())
            .with_runtime_api_version("v1")
    }

    pub(super) async fn status(&self, verbose: bool) -> StatusResponse {
        let mut reported = self.backend.conditions().await;
        for required in [conditions::NETWORK_READY, conditions::RUNTIME_READY] {
            if !reported.iter().any(|condition| condition.r#type == required) {
                reported.insert(0, RuntimeCondition::new().with_type(required).with_status(true));
            }
        }
        let damage = lock(&self.damage).join("; ");
        if !damage.is_empty() {
            let condition = RuntimeCondition::new().with_type(RECORDS_INTACT);
            reported.push(condition.with_reason("DamagedRecords").with_message(damage));
        }

        let mut handlers = self.info.handlers.clone();
        if !handlers.iter().any(|handler| handler.name.is_empty()) {
            handlers.insert(0, RuntimeHandler::new());
        }
        StatusResponse::new()
            .with_status(RuntimeStatus::new().with_conditions(reported))
            .with_runtime_handlers(handlers)
            .with_features(self.info.features.clone())
            .with_info(views::info(verbose, || {
                json!({ "pid": std::process::id(), "root": self.store.root().to_string_lossy() })
            }))
    }

    pub(super) async fn runtime_config(&self) -> Result<RuntimeConfigResponse> {
        let mut response = RuntimeConfigResponse::new();
        // `linux` stays absent unless the backend chooses a driver. An empty message would mean
        // systemd, which is the enum's zero.
        let driver = self.backend.cgroup_driver().await?;
        response.linux = driver.map(|it| LinuxRuntimeConfiguration::new().with_cgroup_driver(it));
        Ok(response)
    }

    pub(super) async fn set_pod_cidrs(&self, list: &str) -> Result<()> {
        let cidrs = list.split(',').map(str::trim).filter(|cidr| !cidr.is_empty());
        let cidrs: Vec<String> = cidrs.map(str::to_owned).collect();
        if cidrs.is_empty() { Ok(()) } else { self.backend.set_pod_cidrs(&cidrs).await }
    }
}
