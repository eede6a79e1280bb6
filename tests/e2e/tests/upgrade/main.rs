//! The released programs run pods and are killed, and today's start on the same directories.

mod agent;
mod shims;

use std::fs;
use std::path::Path;

use cri_api::ContainerId;
use cri_api::log::Record;
use cri_client::Client;
use cri_e2e::{eventually, sh, try_sh};

const BUSYBOX: &str = "busybox:1.36";
/// Containers see this directory under the same path.
const GATES: &str = "/run/gates";
/// Defines `gate NAME` for a container's script: it waits until the test opens that gate.
const GATE: &str = "gate() { until [ -e /run/gates/$1 ]; do sleep 0.1; done; }";

fn open_gate(name: &str) {
    fs::write(format!("{GATES}/{name}"), "").unwrap();
}

/// With no registry, an image that the upgrade lost cannot be pulled again unnoticed.
async fn stop_registry() {
    sh("kill $(cat /run/lab/registry.pid)").await;
    let answers = async || try_sh("curl -s --noproxy '*' 127.0.0.1:5000/v2/").await.success();
    eventually("the registry to end", async || !answers().await).await;
}

async fn until_gone(pid: u32) {
    eventually("the process to end", async || !Path::new(&format!("/proc/{pid}")).exists()).await;
}

/// The text of each whole record.
fn lines(log: &Path) -> Vec<String> {
    let text = fs::read_to_string(log).unwrap_or_default();
    let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let content = |line: &str| Record::parse(line.as_bytes()).unwrap().content.to_vec();
    whole.map(|line| String::from_utf8(content(line)).unwrap()).collect()
}

/// Waits until the log holds the numbers from 1 to `last`, each once.
async fn until_counted(log: &Path, last: u32) {
    eventually("the last line", async || lines(log).contains(&last.to_string())).await;
    assert_eq!(lines(log), (1..=last).map(|number| number.to_string()).collect::<Vec<_>>());
}

/// Runs a script that must succeed in a container, and returns its output.
async fn exec(cri: &Client, container: impl Into<ContainerId>, script: &str) -> String {
    let output = cri.exec_sync(container, ["sh", "-ec", script], None).await.unwrap();
    assert_eq!(output.exit_code, 0, "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// Each image's id, tags and digests.
async fn images(cri: &Client) -> Vec<(String, Vec<String>, Vec<String>)> {
    let mut images = Vec::new();
    for mut image in cri.images().await.unwrap() {
        image.repo_tags.sort();
        image.repo_digests.sort();
        images.push((image.id.to_string(), image.repo_tags, image.repo_digests));
    }
    images.sort();
    images
}
