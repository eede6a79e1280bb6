//! Where Docker keeps layers, and how much its images take there.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use bollard::models::SystemInfo;
use cri_api::v1::{FilesystemIdentifier, FilesystemUsage};
use cri_api::{Error, Result};
use examples_common::lock;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::engine::Engine;

/// Docker's `driver-type` when containerd stores its images, as it does by default from Docker 29.
const SNAPSHOTTER: &str = "io.containerd.snapshotter.v1";
/// containerd's database, relative to its root. containerd keeps it open, so `/proc/PID/fd` reveals
/// where that root is.
const CONTAINERD_DATABASE: &str = "io.containerd.metadata.v1.bolt/meta.db";
/// The answer lists each image in a few hundred bytes.
const MAX_ANSWER: u64 = 64 << 20;

pub struct Storage {
    engine: Arc<Engine>,
    last_usage: Mutex<Option<FilesystemUsage>>,
}

/// Docker's `GET /system/df`, which has the first field before API 1.52 and the second from then.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct DiskUsage {
    layers_size: u64,
    image_usage: ImageUsage,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ImageUsage {
    total_size: u64,
}

impl Storage {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, last_usage: Mutex::default() }
    }

    /// While Docker is down this gives the last value, because clients take an error here for a
    /// failed connection and would never learn the reason from `Status`.
    pub async fn image_usage(&self) -> Option<FilesystemUsage> {
        match self.measure().await {
            Ok(usage) => *lock(&self.last_usage) = Some(usage),
            Err(error) => tracing::debug!(%error, "cannot measure the images"),
        }
        lock(&self.last_usage).clone()
    }

    /// The usage of `bytes` on the file system that holds images and writable layers.
    pub async fn usage_of(&self, bytes: u64) -> Result<FilesystemUsage> {
        let session = self.engine.session().await?;
        let dir = session.layer_dir.get_or_init(|| layer_dir(&session.info)).await;
        Ok(FilesystemUsage::new()
            .with_timestamp(cri_api::time::now_nanos())
            .with_fs_id(FilesystemIdentifier::new().with_mountpoint(dir.to_string_lossy()))
            .with_used_bytes(bytes))
    }

    /// Adding up the images' sizes would count a shared layer once for each. bollard knows only
    /// the newer form of this answer, so the call is made by hand.
    async fn measure(&self) -> Result<FilesystemUsage> {
        let version = self.engine.api().await?.client_version();
        let mut stream = UnixStream::connect(self.engine.socket.path()).await?;
        // HTTP/1.0 gets a body with no chunks, which ends with the connection.
        let request = format!("GET /v{version}/system/df?type=image HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        let mut answer = String::new();
        stream.take(MAX_ANSWER).read_to_string(&mut answer).await?;
        self.usage_of(image_bytes(&answer)?).await
    }
}

fn image_bytes(answer: &str) -> Result<u64> {
    let body = answer.split_once("\r\n\r\n").filter(|(head, _)| head.starts_with("HTTP/1.0 200"));
    let usage = body.and_then(|(_, body)| cri_json::from_slice::<DiskUsage>(body.as_bytes()).ok());
    let usage = usage.ok_or_else(|| Error::internal("Docker gave no disk usage"))?;
    Ok(usage.layers_size.max(usage.image_usage.total_size))
}

/// With containerd's store, the layers are under containerd's root. Docker does not tell where that
/// is, and it may be on another disk than Docker's own.
async fn layer_dir(docker: &SystemInfo) -> PathBuf {
    let docker_root = PathBuf::from(docker.docker_root_dir.as_deref().unwrap_or_default());
    if !docker.driver_status.iter().flatten().any(|row| *row == ["driver-type", SNAPSHOTTER]) {
        return docker_root;
    }
    let snapshotter = format!("{SNAPSHOTTER}.{}", docker.driver.as_deref().unwrap_or_default());
    // Docker names containerd's socket from API 1.46. Before, these are the two usual places.
    let usual = [docker_root.join("containerd/daemon"), "/var/lib/containerd".into()];
    for root in containerd_root(docker).await.into_iter().chain(usual) {
        if tokio::fs::try_exists(root.join(&snapshotter)).await.unwrap_or(false) {
            return root.join(snapshotter);
        }
    }
    docker_root
}

async fn containerd_root(docker: &SystemInfo) -> Option<PathBuf> {
    let socket = docker.containerd.as_ref()?.address.as_ref()?;
    let pid = UnixStream::connect(socket).await.ok()?.peer_cred().ok()?.pid()?;
    let mut open_files = tokio::fs::read_dir(format!("/proc/{pid}/fd")).await.ok()?;
    while let Ok(Some(fd)) = open_files.next_entry().await {
        let file = tokio::fs::read_link(fd.path()).await.unwrap_or_default();
        if file.ends_with(CONTAINERD_DATABASE) {
            return file.ancestors().nth(2).map(Path::to_owned);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use bollard::models::ContainerdInfo;

    use super::*;

    #[test]
    fn both_forms_of_dockers_answer_are_read() {
        let bytes = |status, body| image_bytes(&format!("HTTP/1.0 {status}\r\nA: b\r\n\r\n{body}"));
        assert_eq!(bytes(200, r#"{"LayersSize":7,"Images":null}"#).unwrap(), 7);
        assert_eq!(bytes(200, r#"{"ImageUsage":{"TotalSize":8}}"#).unwrap(), 8);
        assert!(bytes(500, r#"{"message":"busy"}"#).is_err());
    }

    #[tokio::test]
    async fn containerds_store_is_found_wherever_it_is() {
        let root = tempfile::tempdir().unwrap();
        let mut docker =
            SystemInfo { docker_root_dir: Some("/docker".into()), ..Default::default() };
        assert_eq!(layer_dir(&docker).await, Path::new("/docker"));

        // This process stands in for containerd.
        let layers = root.path().join("io.containerd.snapshotter.v1.overlayfs");
        let database = root.path().join(CONTAINERD_DATABASE);
        let socket = root.path().join("containerd.sock");
        std::fs::create_dir(&layers).unwrap();
        std::fs::create_dir(database.parent().unwrap()).unwrap();
        let _database = std::fs::File::create(database).unwrap();
        let _listener = tokio::net::UnixListener::bind(&socket).unwrap();
        docker.driver = Some("overlayfs".into());
        docker.driver_status = Some(vec![vec!["driver-type".into(), SNAPSHOTTER.into()]]);
        let address = socket.to_str().map(String::from);
        docker.containerd = Some(ContainerdInfo { address, ..Default::default() });
        assert_eq!(layer_dir(&docker).await, layers.canonicalize().unwrap());
    }
}
