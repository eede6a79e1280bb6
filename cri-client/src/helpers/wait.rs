use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_api::v1::{self, ContainerState};
use cri_api::{ContainerId, ErrorKind, Result};
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::client::Client;
use crate::types::ContainerStatus;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// # Waiting
impl Client {
    /// Waits until a container has exited, through any restarts of the runtime, and returns its last status.
    ///
    /// It polls, after pauses that grow from 10 ms to 1 s. It takes nothing from the event stream,
    /// because some runtimes hand each event to one subscriber only. Cancel safe.
    ///
    /// [`with_timeout`](Self::with_timeout) bounds each poll and not the wait, which has no limit.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let succeeded = cri.wait_for_exit("4f2a").await?.exit_code == Some(0);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `NotFound` if the container is removed before its exit is seen.
    pub async fn wait_for_exit(&self, id: impl Into<ContainerId>) -> Result<ContainerStatus> {
        let id = id.into();
        let status =
            self.poll_status(&id, &Notify::new(), |state| state == ContainerState::Exited).await?;
        self.check(Rpc::ContainerStatus, || status.try_into())
    }

    /// Polls until `done` accepts the state. Notify `hint` when the state is likely to change soon:
    /// that resets the interval to its minimum.
    pub(crate) async fn poll_status(
        &self,
        id: &ContainerId,
        hint: &Notify,
        done: fn(ContainerState) -> bool,
    ) -> Result<v1::ContainerStatus> {
        let mut interval = MIN_POLL_INTERVAL;
        loop {
            match self.unchecked_status(id).await {
                Ok(status) if done(status.state) => return Ok(status),
                Err(error)
                    if !matches!(
                        error.kind(),
                        ErrorKind::Unavailable
                            | ErrorKind::TimedOut
                            | ErrorKind::Cancelled
                            | ErrorKind::ResourceExhausted
                    ) =>
                {
                    return Err(error);
                }
                _ => {}
            }
            sleep(MIN_POLL_INTERVAL).await;
            tokio::select! {
                () = sleep(interval - MIN_POLL_INTERVAL) => interval = (interval * 2).min(MAX_POLL_INTERVAL),
                () = hint.notified() => interval = MIN_POLL_INTERVAL,
            }
        }
    }
}
