//! Where `Client::run` puts a pod's cgroups.

use cri_api::{Context, v1};
use serde_json::Value;

use crate::client::Client;

/// All pods share one slice, because systemd keeps a slice after its last process has gone. The
/// name has no dash, which systemd reads as a separator between parent and child slices.
const SLICE: &str = "/cri_client.slice";

/// With the systemd driver, containerd fails unless the cgroup parent is a slice. With any other,
/// an empty parent lets the runtime choose.
///
/// A runtime that does not answer counts as not using systemd: the next call shows what is wrong.
pub(super) async fn default_for(client: &Client, handler: &str) -> &'static str {
    let systemd = match client.cgroup_driver().await {
        Ok(driver) => driver == Some(v1::CgroupDriver::Systemd),
        Err(error) if error.is_unimplemented() => {
            containerd_uses_systemd(client, handler).await.unwrap_or(false)
        }
        Err(_) => false,
    };
    if systemd { SLICE } else { "" }
}

/// containerd 1.x lacks `RuntimeConfig`, but its verbose status holds its configuration.
async fn containerd_uses_systemd(client: &Client, handler: &str) -> Option<bool> {
    let request = v1::StatusRequest::new().with_verbose(true);
    let status = client.raw().status(&Context::new(), request).await.ok()?;
    let config: Value = serde_json::from_str(status.info.get("config")?).ok()?;
    let config = &config["containerd"];
    let handler = if handler.is_empty() { config["defaultRuntimeName"].as_str()? } else { handler };
    config["runtimes"][handler]["options"]["SystemdCgroup"].as_bool()
}
