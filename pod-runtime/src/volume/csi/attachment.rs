//! Waiting until the cluster's controller has attached a volume to this node.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail};
use syncloop_core::Backoff;
use tokio::time::{Instant, sleep};

use super::ledger::{sha256, unique_name};
use crate::context::PodContext;
use crate::spec::{list, text};

/// After this long the pod gets an Event, and tries again.
const ATTACH_WAIT: Duration = Duration::from_secs(30);
const POLL: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(1));

/// The kubelet's `getAttachmentName`.
pub(super) fn name(driver: &str, handle: &str, node: &str) -> String {
    format!("csi-{}", sha256(&format!("{handle}{driver}{node}")))
}

/// Waits until the volume is attached, and returns the `publish_context` from the driver's
/// controller.
///
/// The controller does not detach a volume that is in the Node's `volumesInUse`. So that is awaited
/// first, and an attachment that is seen afterwards will stay.
pub(super) async fn wait(
    context: PodContext<'_>,
    driver: &str,
    handle: &str,
) -> Result<BTreeMap<String, String>> {
    let node = &context.host.name;
    let in_use = unique_name(driver, handle);
    let mut polls = Polls { deadline: Instant::now() + ATTACH_WAIT, count: 0 };
    loop {
        let found = context.objects.node(node).await.map_err(Error::from_boxed)?;
        let status = found.context("it must be attached, and this node is not registered")?.status;
        if status.is_some_and(|status| list(&status.volumes_in_use).contains(&in_use)) {
            break;
        }
        polls.wait("the node's status does not list it in volumesInUse yet").await?;
    }
    let name = name(driver, handle, node);
    loop {
        let found = context.objects.volume_attachment(&name).await.map_err(Error::from_boxed)?;
        let found = found.filter(|it| it.metadata.deletion_timestamp.is_none());
        let status = found.and_then(|it| it.status).unwrap_or_default();
        if status.attached {
            return Ok(status.attachment_metadata.unwrap_or_default());
        }
        if let Some(error) = status.attach_error {
            bail!("the CSI driver {driver} cannot attach it: {:?}", text(&error.message));
        }
        polls.wait(&format!("the CSI driver {driver} has not attached it yet ({name})")).await?;
    }
}

struct Polls {
    deadline: Instant,
    count: u32,
}

impl Polls {
    async fn wait(&mut self, why: &str) -> Result<()> {
        if Instant::now() >= self.deadline {
            bail!("{why}");
        }
        self.count += 1;
        sleep(POLL.delay(self.count)).await;
        Ok(())
    }
}
