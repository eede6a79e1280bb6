//! Calling one driver.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status};

use super::api::node_client::NodeClient;
use super::api::{self, Capability, Empty, VolumeCapability};
use crate::grpc;
use crate::kubelet::KUBELET_DIR;

/// For a call that changes something: the kubelet's `csiTimeout`.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(120);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);

/// The key of the pod's service account tokens in a volume's context.
pub(super) const TOKENS: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// A failed call. Its message holds none of the credentials that the call carried.
#[derive(Debug, thiserror::Error)]
#[error("the CSI driver {driver}: {message}")]
pub(super) struct CallError {
    driver: String,
    message: String,
    /// The driver's own answer, if it gave one.
    pub code: Option<Code>,
}

impl CallError {
    /// Whether the driver has stopped working on the call: the kubelet's `isFinalError`.
    pub(super) fn is_final(&self) -> bool {
        use Code::{Aborted, Cancelled, DeadlineExceeded, ResourceExhausted, Unavailable};
        self.code.is_some_and(|code| {
            !matches!(
                code,
                Aborted | Cancelled | DeadlineExceeded | ResourceExhausted | Unavailable
            )
        })
    }
}

type Result<T> = std::result::Result<T, CallError>;

#[derive(Clone)]
pub(super) struct Driver {
    pub name: String,
    channel: Channel,
    /// The state directory, if [`KUBELET_DIR`] is a link to it. Drivers' pods mount only that path,
    /// so every path that is sent to a driver is rewritten to start with it.
    linked_root: Option<PathBuf>,
}

impl Driver {
    pub(super) fn new(name: String, channel: Channel, linked_root: Option<PathBuf>) -> Self {
        Self { name, channel, linked_root }
    }

    pub(super) async fn info(&self) -> Result<api::NodeInfo> {
        let mut client = self.client();
        self.call("NodeGetInfo", QUERY_TIMEOUT, &[], client.node_get_info(Empty {})).await
    }

    /// Asked each time, because a driver can be upgraded behind a registration that stays.
    pub(super) async fn capabilities(&self) -> Result<Vec<Capability>> {
        let mut client = self.client();
        let reply = client.node_get_capabilities(Empty {});
        let reply = self.call("NodeGetCapabilities", QUERY_TIMEOUT, &[], reply).await?;
        Ok(reply.capabilities.iter().filter_map(|it| Some(it.rpc.as_ref()?.r#type())).collect())
    }

    pub(super) async fn stage(&self, mut request: api::StageRequest) -> Result<()> {
        request.staging_target_path = self.path(&request.staging_target_path);
        let hidden = credentials(&request.secrets, &request.volume_capability);
        let mut client = self.client();
        let reply = client.node_stage_volume(with_deadline(request));
        self.call("NodeStageVolume", CHANGE_TIMEOUT, &hidden, reply).await.map(drop)
    }

    pub(super) async fn publish(&self, mut request: api::PublishRequest) -> Result<()> {
        request.staging_target_path = self.path(&request.staging_target_path);
        request.target_path = self.path(&request.target_path);
        let mut hidden = credentials(&request.secrets, &request.volume_capability);
        hidden.extend(request.volume_context.get(TOKENS).into_iter().flat_map(|json| tokens(json)));
        let mut client = self.client();
        let reply = client.node_publish_volume(with_deadline(request));
        self.call("NodePublishVolume", CHANGE_TIMEOUT, &hidden, reply).await.map(drop)
    }

    pub(super) async fn expand(&self, mut request: api::ExpandRequest) -> Result<()> {
        request.staging_target_path = self.path(&request.staging_target_path);
        request.volume_path = self.path(&request.volume_path);
        let hidden = credentials(&request.secrets, &request.volume_capability);
        let mut client = self.client();
        let reply = client.node_expand_volume(with_deadline(request));
        self.call("NodeExpandVolume", CHANGE_TIMEOUT, &hidden, reply).await.map(drop)
    }

    pub(super) async fn unpublish(&self, handle: &str, path: &Path) -> Result<()> {
        let request =
            api::UnpublishRequest { volume_id: handle.into(), target_path: self.path(path) };
        let mut client = self.client();
        let reply = client.node_unpublish_volume(with_deadline(request));
        self.call("NodeUnpublishVolume", CHANGE_TIMEOUT, &[], reply).await.map(drop)
    }

    pub(super) async fn unstage(&self, handle: &str, path: &Path) -> Result<()> {
        let request =
            api::UnstageRequest { volume_id: handle.into(), staging_target_path: self.path(path) };
        let mut client = self.client();
        let reply = client.node_unstage_volume(with_deadline(request));
        self.call("NodeUnstageVolume", CHANGE_TIMEOUT, &[], reply).await.map(drop)
    }

    pub(super) async fn stats(&self, mut request: api::StatsRequest) -> Result<api::StatsResponse> {
        request.staging_target_path = self.path(&request.staging_target_path);
        request.volume_path = self.path(&request.volume_path);
        let mut client = self.client();
        let reply = client.node_get_volume_stats(request);
        self.call("NodeGetVolumeStats", QUERY_TIMEOUT, &[], reply).await
    }

    /// A path as the driver sees it.
    fn path(&self, path: impl AsRef<Path>) -> String {
        let path = path.as_ref();
        match self.linked_root.as_ref().and_then(|root| path.strip_prefix(root).ok()) {
            Some(rest) => text(&Path::new(KUBELET_DIR).join(rest)),
            None => text(path),
        }
    }

    fn client(&self) -> NodeClient<Channel> {
        NodeClient::new(self.channel.clone())
    }

    async fn call<T>(
        &self,
        rpc: &str,
        timeout: Duration,
        hidden: &[String],
        reply: impl Future<Output = tonic::Result<Response<T>>>,
    ) -> Result<T> {
        let (message, code) = match tokio::time::timeout(timeout, reply).await {
            Ok(Ok(reply)) => return Ok(reply.into_inner()),
            Ok(Err(status)) => {
                let cleaned = Status::new(status.code(), hide(status.message(), hidden));
                // A status with a source was made on this side, from a broken connection.
                let code = status.source().is_none().then_some(status.code());
                (grpc::failure(rpc, &cleaned).to_string(), code)
            }
            Err(_) => (format!("{rpc} got no answer in {timeout:?}"), None),
        };
        Err(CallError { driver: self.name.clone(), message, code })
    }
}

pub(super) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Sets the gRPC deadline, so that the driver can give up when the agent has.
fn with_deadline<T>(message: T) -> Request<T> {
    let mut request = Request::new(message);
    request.set_timeout(CHANGE_TIMEOUT);
    request
}

/// The Secret's values, and those of mount options such as `password=`.
fn credentials(secrets: &BTreeMap<String, String>, used: &Option<VolumeCapability>) -> Vec<String> {
    let flags = used.iter().flat_map(|it| &it.mount).flat_map(|mount| &mount.mount_flags);
    let options = flags.flat_map(|flag| flag.split(',')).filter_map(|it| it.split_once('='));
    let is_secret =
        |name: &str| ["pass", "secret", "key", "token"].iter().any(|it| name.contains(it));
    let passwords = options.filter(|(name, _)| is_secret(name)).map(|(_, value)| value);
    secrets.values().map(|value| value.trim()).chain(passwords).map(String::from).collect()
}

fn tokens(json: &str) -> Vec<String> {
    let issued: BTreeMap<String, serde_json::Value> =
        serde_json::from_str(json).unwrap_or_default();
    issued.values().filter_map(|it| Some(it["token"].as_str()?.to_owned())).collect()
}

/// Replaces each of the `hidden` values by `***`. Drivers often quote the command that failed, and
/// the message goes into an Event and the log.
fn hide(message: &str, hidden: &[String]) -> String {
    let mut is_hidden = vec![false; message.len()];
    // A value of several lines may be quoted with its line ends escaped.
    for line in hidden.iter().flat_map(|value| value.lines()).filter(|line| !line.is_empty()) {
        for (start, found) in message.match_indices(line) {
            is_hidden[start..start + found.len()].fill(true);
        }
    }
    let mut cleaned = String::new();
    for (index, character) in message.char_indices() {
        if !is_hidden[index] {
            cleaned.push(character);
        } else if index == 0 || !is_hidden[index - 1] {
            cleaned.push_str("***");
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_linked_root_goes_by_the_kubelets_name() {
        let channel = grpc::connect(Path::new("never-dialled"));
        let driver = Driver::new("d".into(), channel, Some("/data/node".into()));
        let paths = ["/data/node/pods/a", "/data/nodes/a", ""].map(|path| driver.path(path));
        assert_eq!(paths, ["/var/lib/kubelet/pods/a", "/data/nodes/a", ""]);
    }

    #[test]
    fn credentials_are_hidden_even_where_one_holds_another() {
        let hidden = ["ab", "abcé", "", "one\ntwo"].map(String::from);
        assert_eq!(hide(r"-o p=abcé,u=ab 'one\ntwo'", &hidden), r"-o p=***,u=*** '***\n***'");
    }
}
