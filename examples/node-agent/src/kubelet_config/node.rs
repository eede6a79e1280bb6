//! The settings of the Node object and of the node's own credentials.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Taint;
use pod_runtime::cluster::ClusterConfig;
use serde::Deserialize;

use super::scalar::{GoDuration, Parsed};

/// Most of the kubelet's flags make the agent use the kubelet's directories and defaults. The flags
/// for these settings do not.
pub(super) const STANDALONE: [&str; 4] =
    ["providerID", "registerNode", "registerWithTaints", "rotateCertificates"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct NodeSettings {
    register_node: Option<bool>,
    register_with_taints: Vec<Taint>,
    #[serde(rename = "providerID")]
    provider_id: String,
    pub rotate_certificates: bool,
    node_status_max_images: Option<i32>,
    node_lease_duration_seconds: u16,
    node_status_update_frequency: Parsed<GoDuration>,
    node_status_report_frequency: Parsed<GoDuration>,
}

impl NodeSettings {
    pub(super) fn validate(&self) -> Result<()> {
        for Taint { key, effect, .. } in &self.register_with_taints {
            let is_known = matches!(&**effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute");
            ensure!(!key.is_empty(), "registerWithTaints: a taint has no key");
            ensure!(is_known, "registerWithTaints: {effect:?} is not an effect");
        }
        Ok(())
    }

    pub fn registers(&self) -> bool {
        self.register_node.unwrap_or(true)
    }

    /// Overrides the defaults in `config` with the settings that are given.
    pub fn apply(&self, config: &mut ClusterConfig) {
        config.register_node = self.registers();
        config.register_with_taints.clone_from(&self.register_with_taints);
        config.provider_id.clone_from(&self.provider_id);
        config.rotate_certificates = self.rotate_certificates;
        if let Some(count) = self.node_status_max_images {
            // A negative number lifts the limit.
            config.node_status_max_images = count.try_into().unwrap_or(usize::MAX);
        }
        let lease = GoDuration(Duration::from_secs(self.node_lease_duration_seconds.into()));
        config.node_lease_duration = lease.or(config.node_lease_duration);
        let Parsed(update) = self.node_status_update_frequency;
        let Parsed(report) = self.node_status_report_frequency;
        config.node_status_update_frequency = update.or(config.node_status_update_frequency);
        // As in the kubelet's `SetDefaults_KubeletConfiguration`, an update frequency that is given
        // is the default of the report frequency.
        config.node_status_report_frequency =
            report.or(update.or(config.node_status_report_frequency));
    }
}
