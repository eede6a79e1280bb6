//! Asks the runtime whether it is ready.

use anyhow::{Result, ensure};
use cri_api::conditions;
use cri_client::Client;
use tokio::sync::watch;

/// Fails unless the runtime is ready, and notes why its network is not.
pub(crate) async fn check(
    client: &Client,
    network_fault: &watch::Sender<Option<String>>,
) -> Result<()> {
    let status = client.status().await?;
    let why = |name| status.condition(name).map(|it| it.message.clone()).unwrap_or_default();
    network_fault
        .send_replace((!status.is_network_ready()).then(|| why(conditions::NETWORK_READY)));
    ensure!(
        status.is_runtime_ready(),
        "the runtime is not ready: {}",
        why(conditions::RUNTIME_READY)
    );
    Ok(())
}
