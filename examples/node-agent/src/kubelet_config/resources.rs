//! The settings of the resource managers.

use anyhow::Result;
use pod_runtime::Builder;

#[derive(Debug, Default, serde::Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Settings {}

impl Settings {
    pub fn apply(&self, builder: Builder) -> Result<Builder> {
        Ok(builder)
    }
}
