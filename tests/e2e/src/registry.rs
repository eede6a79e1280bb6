//! Putting images into the lab's registry.

use std::io::Write;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{REGISTRY, run};

const OCI: &str = "application/vnd.oci.image";

/// Whether the registry, whose storage outlives each lab, has `repository:tag`.
pub async fn has_image(repository: &str, tag: &str) -> bool {
    let accept = format!("Accept: {OCI}.manifest.v1+json");
    let url = format!("{REGISTRY}/v2/{repository}/manifests/{tag}");
    run("curl", &["-sfI", "-H", &accept, &url], b"").await.success()
}

/// Pushes an image of these tar archives, bottom first, each compressed with gzip.
pub async fn push_image(repository: &str, tag: &str, layers: impl IntoIterator<Item = Vec<u8>>) {
    let mut diff_ids = Vec::new();
    let mut blobs = Vec::new();
    for layer in layers {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2));
        gzip.write_all(&layer).unwrap();
        diff_ids.push(digest(&layer));
        blobs.push(push_blob(repository, "layer.v1.tar+gzip", &gzip.finish().unwrap()).await);
    }
    let architecture = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
    let rootfs = json!({"type": "layers", "diff_ids": diff_ids});
    let config =
        json!({"architecture": architecture, "os": "linux", "config": {}, "rootfs": rootfs});
    let config = push_blob(repository, "config.v1+json", config.to_string().as_bytes()).await;
    let kind = format!("{OCI}.manifest.v1+json");
    let manifest =
        json!({"schemaVersion": 2, "mediaType": kind, "config": config, "layers": blobs});
    let url = format!("{REGISTRY}/v2/{repository}/manifests/{tag}");
    send("PUT", &url, &kind, manifest.to_string().as_bytes()).await;
}

/// The OCI digest of `content`.
pub fn digest(content: &[u8]) -> String {
    let hex: String = Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}")
}

async fn push_blob(repository: &str, kind: &str, content: &[u8]) -> Value {
    const BYTES: &str = "application/octet-stream";
    let digest = digest(content);
    let upload =
        send("POST", &format!("{REGISTRY}/v2/{repository}/blobs/uploads/"), BYTES, b"").await;
    send("PUT", &format!("{upload}&digest={digest}"), BYTES, content).await;
    json!({"mediaType": format!("{OCI}.{kind}"), "digest": digest, "size": content.len()})
}

/// Returns the answer's `Location`.
async fn send(method: &str, url: &str, kind: &str, body: &[u8]) -> String {
    let kind = format!("Content-Type: {kind}");
    let args =
        ["-sSf", "-X", method, "-H", &kind, "--data-binary", "@-", "-w", "%header{location}", url];
    let outcome = run("curl", &args, body).await;
    assert!(outcome.success(), "{method} {url}: {}", outcome.stderr);
    outcome.stdout
}
