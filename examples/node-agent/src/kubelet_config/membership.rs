//! The settings of the Node object and of the node's own credentials.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Taint;
use serde::Deserialize;

use super::scalar::{GoDuration, Parsed};

/// The settings that a flag can give without putting the agent in the kubelet's place.
pub(super) const STANDALONE: [&str; 4] =
    ["providerID", "registerNode", "registerWithTaints", "rotateCertificates"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Membership {
    register_node: Option<bool>,
    pub register_with_taints: Vec<Taint>,
    #[serde(rename = "providerID")]
    pub provider_id: String,
    pub rotate_certificates: bool,
    node_status_max_images: Option<i32>,
    node_lease_duration_seconds: u16,
    node_status_update_frequency: Parsed<GoDuration>,
    node_status_report_frequency: Parsed<GoDuration>,
}

impl Membership {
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

    /// A negative number lifts the limit.
    pub fn max_images(&self) -> usize {
        self.node_status_max_images.unwrap_or(50).try_into().unwrap_or(usize::MAX)
    }

    pub fn lease_duration(&self) -> Duration {
        let given = Duration::from_secs(self.node_lease_duration_seconds.into());
        GoDuration(given).or(Duration::from_secs(40))
    }

    /// Between looks at the node's status.
    pub fn update_period(&self) -> Duration {
        self.node_status_update_frequency.0.or(Duration::from_secs(10))
    }

    /// An unchanged status is still reported this often. As with the kubelet, it follows an update
    /// period that is given.
    pub fn report_period(&self) -> Duration {
        let usual = self.node_status_update_frequency.0.or(Duration::from_secs(300));
        self.node_status_report_frequency.0.or(usual)
    }
}
