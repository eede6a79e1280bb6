//! The guest as a node: `oci-shim` and `node-agent`, installed as their manuals say.

use std::fs;
use std::time::Duration;

use cri_api::ContainerId;
use cri_client::{Client, Container};
use cri_e2e::{REGISTRY, SCRATCH, eventually_within, oci_shim_leftovers, program, sh};
use serde_json::{Value, json};

pub const BUSYBOX: &str = "busybox:1.36";
pub const MANIFESTS: &str = "/etc/node-agent/manifests";
/// Under emulation, everything takes some twenty times as long.
pub const PATIENCE: Duration = Duration::from_secs(120);

const SHIM_SETTINGS: &str = "/etc/default/oci-shim";
const UNITS: [(&str, &str); 2] = [
    ("oci-shim", include_str!("../../../../examples/oci-shim/oci-shim.service")),
    ("node-agent", include_str!("../../../../examples/node-agent/node-agent.service")),
];

pub struct Node {
    pub cri: Client,
}

impl Node {
    /// Installs and starts the units, unless an earlier test or boot has.
    pub async fn start() -> Self {
        assert_eq!(std::env::var("IN_LAB").as_deref(), Ok("guest"), "use tests/e2e/run-guest");
        match fs::read_to_string(SHIM_SETTINGS) {
            Ok(settings) if settings == shim_settings("") => {}
            Ok(_) => restart_with("").await,
            Err(_) => install().await,
        }
        let connect = async || Client::connect("/run/oci-shim.sock").await;
        Self { cri: eventually_within(PATIENCE, "oci-shim", connect).await }
    }

    /// Restarts both units, the shim with these flags beside its usual ones. They last until the
    /// next [`start`](Self::start).
    pub async fn restart_with(&self, shim_flags: &str) {
        restart_with(shim_flags).await;
    }

    /// Gives the agent a pod with this spec.
    pub fn add_pod(&self, name: &str, mut spec: Value) {
        spec["terminationGracePeriodSeconds"] = 1.into();
        let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": spec });
        fs::write(format!("{MANIFESTS}/{name}.json"), pod.to_string()).unwrap();
    }

    /// Waits until the status that the agent reports for a pod is `wanted`, and returns it.
    pub async fn pod_status(&self, name: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        eventually_within(PATIENCE, name, async || match read_status(name) {
            Some(status) if wanted(&status) => Ok(status),
            other => Err(other.unwrap_or_default().to_string()),
        })
        .await
    }

    /// Waits until a pod's container `app` runs.
    pub async fn app_of(&self, pod: &str) -> Container {
        eventually_within(PATIENCE, pod, async || {
            let running = self.cri.containers().running().pod_name(pod).await.ok()?;
            running.into_iter().find(|container| container.name == "app")
        })
        .await
    }

    /// Runs a script that must succeed in a container, and returns its output.
    pub async fn exec(&self, id: &ContainerId, script: &str) -> String {
        let output = self.cri.exec_sync(id, ["sh", "-c", script], Some(PATIENCE)).await.unwrap();
        assert_eq!(output.exit_code, 0, "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().into()
    }

    /// Removes every pod, and checks that nothing is left of them.
    pub async fn clear(&self) {
        sh(&format!("rm -f {MANIFESTS}/*")).await;
        for sandbox in self.cri.sandboxes().await.unwrap() {
            if !sandbox.labels.contains_key("node-agent.cri/owner") {
                self.cri.remove_sandbox(&sandbox.id).await.unwrap();
            }
        }
        let no_pods = async || self.cri.sandboxes().await.unwrap().is_empty();
        eventually_within(PATIENCE, "the pods to go", no_pods).await;
        eventually_within(PATIENCE / 4, "nothing to be left", async || {
            let left = oci_shim_leftovers().await;
            if left.is_empty() { Ok(()) } else { Err(left) }
        })
        .await;
    }
}

/// A pod's container named `app` that runs a script.
pub fn app(script: &str) -> Value {
    json!({ "name": "app", "image": BUSYBOX, "command": ["sh", "-c", script] })
}

async fn install() {
    for (name, unit) in UNITS {
        std::os::unix::fs::symlink(program(name), format!("/usr/local/bin/{name}")).unwrap();
        fs::write(format!("/etc/systemd/system/{name}.service"), unit).unwrap();
    }
    // Where `oci_shim_leftovers` looks.
    std::os::unix::fs::symlink("/var/lib/oci-shim", format!("{SCRATCH}/oci-shim")).unwrap();
    fs::write(SHIM_SETTINGS, shim_settings("")).unwrap();
    sh("systemctl enable --now oci-shim node-agent").await;
}

async fn restart_with(shim_flags: &str) {
    fs::write(SHIM_SETTINGS, shim_settings(shim_flags)).unwrap();
    // The agent too, because it asks for the cgroup driver only when it starts.
    sh("systemctl restart oci-shim node-agent").await;
}

fn shim_settings(flags: &str) -> String {
    format!("OCI_SHIM_FLAGS=\"--registry-mirror {REGISTRY} {flags}\"\n")
}

fn read_status(name: &str) -> Option<Value> {
    let files = fs::read_dir("/var/lib/node-agent/status").ok()?.flatten();
    let mut pods =
        files.filter_map(|file| serde_json::from_slice::<Value>(&fs::read(file.path()).ok()?).ok());
    Some(pods.find(|pod| pod["name"] == name)?["status"].take())
}
