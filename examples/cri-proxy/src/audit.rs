//! One line of JSON for each call.
//!
//! A line holds only the fields of [`Line`]. Commands, environments, annotations, credentials,
//! streaming URLs and error texts can all carry secrets, so none of them is among these.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Instant;

use anyhow::Context as _;
use cri_api::rpc::{Request, Response};
use cri_api::v1::{ImageSpec, PodSandboxConfig};
use cri_api::{Error, Result};
use cri_server_kit::image_ref::ImageRef;
use cri_server_kit::server::{Call, Next};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tower::ServiceExt;

const FORMAT_VERSION: u32 = 1;
/// Each call in progress reserves a slot, so this must be above the server's limit of 4096
/// concurrent calls.
const QUEUE_LEN: usize = 8192;
const MAX_TEXT_LEN: usize = 256;

#[derive(Default, Serialize)]
struct Line {
    v: u32,
    time: String,
    rpc: String,
    code: String,
    micros: u128,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pod: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    handler: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    sandbox: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    container: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    image: String,
}

pub struct AuditFile {
    audit: Audit,
    writer: JoinHandle<()>,
}

impl AuditFile {
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
        let file =
            file.with_context(|| format!("cannot open the audit file {}", path.display()))?;
        let (sender, lines) = mpsc::channel(QUEUE_LEN);
        let writer = tokio::task::spawn_blocking(move || write_lines(file, lines));
        Ok(Self { audit: Audit(sender), writer })
    }

    pub fn audit(&self) -> Audit {
        self.audit.clone()
    }

    /// Waits until every [`Audit`] is dropped and its lines are written.
    pub async fn close(self) {
        drop(self.audit);
        let _ = self.writer.await;
    }
}

/// A full disk does not stop the calls, as the kubelet needs them to free space. The lines go to
/// the log instead.
fn write_lines(mut file: File, mut lines: mpsc::Receiver<Line>) {
    let mut after_failure = false;
    while let Some(line) = lines.blocking_recv() {
        let Ok(json) = serde_json::to_string(&line) else { continue };
        // A failed write may have left half a line.
        let text = format!("{}{json}\n", if after_failure { "\n" } else { "" });
        let written = file.write_all(text.as_bytes());
        after_failure = written.is_err();
        if let Err(error) = written {
            tracing::error!(%error, line = %json, "cannot write to the audit file");
        }
    }
}

#[derive(Clone)]
pub struct Audit(mpsc::Sender<Line>);

impl Audit {
    /// Runs the call and logs it. A slot in the queue is reserved first, so a slow disk delays
    /// calls but loses no line.
    pub async fn record(self, call: Call, inner: Next) -> Result<Response> {
        let slot =
            self.0.reserve_owned().await.map_err(|_| Error::internal("auditing has ended"))?;
        let mut pending =
            Pending { line: describe(&call), slot: Some(slot), start: Instant::now() };
        let outcome = inner.oneshot(call).await;
        let line = &mut pending.line;
        line.code = outcome.as_ref().map_or_else(|e| format!("{:?}", e.kind()), |_| "Ok".into());
        match &outcome {
            Ok(Response::RunPodSandbox(ran)) => line.sandbox = clip(&ran.pod_sandbox_id),
            Ok(Response::CreateContainer(created)) => line.container = clip(&created.container_id),
            _ => {}
        }
        outcome
    }
}

/// Sends its line when dropped, which covers calls that are cancelled.
struct Pending {
    line: Line,
    slot: Option<mpsc::OwnedPermit<Line>>,
    start: Instant,
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.line.micros = self.start.elapsed().as_micros();
        if let Some(slot) = self.slot.take() {
            slot.send(std::mem::take(&mut self.line));
        }
    }
}

fn describe(Call { context, request, .. }: &Call) -> Line {
    let peer = context.peer();
    let mut line = Line {
        v: FORMAT_VERSION,
        time: jiff::Timestamp::now().to_string(),
        rpc: clip(request.name()),
        code: "Cancelled".into(),
        uid: peer.map(|peer| peer.uid),
        gid: peer.map(|peer| peer.gid),
        pid: peer.and_then(|peer| peer.pid),
        sandbox: clip(request.sandbox_id().unwrap_or_default()),
        container: clip(request.container_id().unwrap_or_default()),
        ..Line::default()
    };
    match request {
        Request::RunPodSandbox(run) => {
            (line.pod, line.handler) = (pod(run.config()), clip(&run.runtime_handler));
        }
        Request::CreateContainer(create) => {
            (line.pod, line.image) = (pod(create.sandbox_config()), image(create.config().image()));
        }
        Request::PullImage(pull) => {
            (line.pod, line.image) = (pod(pull.sandbox_config()), image(pull.image()));
        }
        Request::ImageStatus(status) => line.image = image(status.image()),
        Request::RemoveImage(remove) => line.image = image(remove.image()),
        _ => {}
    }
    line
}

fn pod(config: &PodSandboxConfig) -> String {
    let name = config.metadata.as_ref().map(|pod| format!("{}/{}", pod.namespace, pod.name));
    clip(&name.unwrap_or_default())
}

/// The image's name, if it is a valid id or reference. Other text could be a URL with a password in
/// it.
fn image(spec: &ImageSpec) -> String {
    let is_id = spec.image.trim_start_matches("sha256:").bytes().all(|b| b.is_ascii_hexdigit());
    clip(if is_id || spec.image.parse::<ImageRef>().is_ok() { &spec.image } else { "(malformed)" })
}

fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_TEXT_LEN)].to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_keeps_its_line() {
        let [time, rpc, code, pod, handler, sandbox, container, image] =
            ["t", "r", "Ok", "n/p", "h", "s", "c", "i"].map(String::from);
        let (v, micros, uid, gid, pid) = (FORMAT_VERSION, 9, Some(1), Some(2), Some(3));
        let line = Line {
            v,
            time,
            rpc,
            code,
            micros,
            uid,
            gid,
            pid,
            pod,
            handler,
            sandbox,
            container,
            image,
        };
        let frozen = concat!(
            r#"{"v":1,"time":"t","rpc":"r","code":"Ok","micros":9,"uid":1,"gid":2,"pid":3,"#,
            r#""pod":"n/p","handler":"h","sandbox":"s","container":"c","image":"i"}"#
        );
        assert_eq!(serde_json::to_string(&line).unwrap(), frozen);
    }
}
