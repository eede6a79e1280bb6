//! The CSI hostpath driver with its registrar, and claims that need no controller.

use std::path::Path;

use serde_json::{Value, json};

use crate::{apply, eventually, have, kubectl, sh};

const ENDPOINT: &str = "/var/lib/kubelet/plugins/hostpath/csi.sock";

/// As much of the controller's service as making a volume takes.
const CONTROLLER_PROTO: &str = r#"syntax = "proto3"; package csi.v1;
service Controller { rpc CreateVolume(Request) returns (Reply); }
message Request { string name = 1; Size size = 2; Use use = 3; }
message Size { int64 bytes = 1; }
message Empty {}
message Use { message Mode { int32 mode = 1; } Empty block = 1; Empty mount = 2; Mode access = 3; }
message Reply { message Volume { string id = 2; } Volume volume = 1; }"#;

/// `hostpathplugin`, registered in `/var/lib/kubelet` with the node id `lab-id`.
#[derive(Debug)]
pub struct HostPathDriver {
    pid: String,
}

impl HostPathDriver {
    /// Its name in a CSIDriver or a volume.
    pub const NAME: &str = "hostpath.csi.k8s.io";
    /// Holds its volumes, each under its id.
    pub const DATA: &str = "/var/lib/lab/csi";

    /// Whether both programs are on PATH. If not, the test is reported as skipped.
    pub fn is_installed() -> bool {
        have("hostpathplugin") && have("csi-node-driver-registrar")
    }

    /// Starts the driver and its registrar.
    pub async fn start() -> Self {
        let driver = Self::start_alone().await;
        sh(&format!(
            "csi-node-driver-registrar --csi-address {ENDPOINT} --kubelet-registration-path {ENDPOINT} \
              --timeout 30s --plugin-registration-path /var/lib/kubelet/plugins_registry \
              >>/run/lab/registrar.log 2>&1 </dev/null &"
        ))
        .await;
        driver
    }

    /// Starts the driver again after a kill, for the registrar that is still running.
    pub async fn start_alone() -> Self {
        let pid = sh(&format!(
            "mkdir -p /var/lib/kubelet/plugins/hostpath /var/lib/kubelet/plugins_registry
            rm -f {ENDPOINT}
            hostpathplugin --endpoint unix://{ENDPOINT} --nodeid lab-id --statedir {} \
              >>/run/lab/driver.log 2>&1 </dev/null &
            echo $!",
            Self::DATA
        ))
        .await;
        eventually("the driver's socket", async || Path::new(ENDPOINT).exists()).await;
        Self { pid }
    }

    /// Sends it a signal, such as `STOP`.
    pub async fn signal(&self, name: &str) {
        sh(&format!("kill -{name} {}", self.pid)).await;
    }

    /// Makes a volume of 1 MiB for the access type `mount` or `block`, and gives its id.
    pub async fn create_volume(&self, name: &str, access_type: &str) -> String {
        std::fs::write("/run/lab/csi.proto", CONTROLLER_PROTO).unwrap();
        let used = json!({access_type: {}, "access": {"mode": 1}});
        let request = json!({"name": name, "size": {"bytes": 1 << 20}, "use": used});
        sh(&format!(
            "grpcurl -plaintext -import-path /run/lab -proto csi.proto -d '{request}' \
              unix://{ENDPOINT} csi.v1.Controller/CreateVolume | jq -er .volume.id"
        ))
        .await
    }

    /// By its own record: how many volumes it has, and at how many paths they are staged and published.
    pub fn record(&self) -> Option<[usize; 3]> {
        let state = std::fs::read(format!("{}/state.json", Self::DATA)).ok()?;
        let state: Value = serde_json::from_slice(&state).ok()?;
        let volumes = state["Volumes"].as_array()?;
        let paths =
            |key: &str| volumes.iter().filter_map(|it| it[key].as_array()).flatten().count();
        Some([volumes.len(), paths("Staged"), paths("Published")])
    }
}

/// Makes a volume with these fields in its spec, and a claim of the same name, bound as the
/// controller would bind them.
pub async fn bind_claim(name: &str, mut spec: Value) {
    let size = json!({"storage": "1Mi"});
    let modes = json!(["ReadWriteOnce"]);
    let object = |kind: &str, spec: Value| {
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
            .to_string()
    };
    let claim = json!({
        "accessModes": modes,
        "storageClassName": "",
        "volumeName": name,
        "volumeMode": spec["volumeMode"],
        "resources": {"requests": size},
    });
    apply(&object("PersistentVolumeClaim", claim)).await;
    let uid = kubectl(&["get", "pvc", name, "-o", "jsonpath={.metadata.uid}"]).await;
    spec["claimRef"] = json!({"namespace": "default", "name": name, "uid": uid});
    spec["accessModes"] = modes;
    spec["capacity"] = size.clone();
    apply(&object("PersistentVolume", spec)).await;
    let status = json!({"status": {"phase": "Bound", "capacity": size}}).to_string();
    kubectl(&["patch", "pvc", name, "--subresource", "status", "-p", &status]).await;
}
