//! Drives [`Cni`] against shell scripts that record how they were called.

use std::fs;
use std::os::unix::fs::symlink;

use cri_api::v1::{PodSandboxMetadata, PortMapping, Protocol};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

struct Node {
    dir: TempDir,
    id: SandboxId,
}

impl Node {
    /// A node with the plugins `first` and `second`, chained.
    fn new(version: &str) -> Self {
        let node = Self { dir: TempDir::new().unwrap(), id: "abc".into() };
        for name in ["first", "second"] {
            symlink(
                concat!(env!("CARGO_MANIFEST_DIR"), "/src/cni/fake-plugin.sh"),
                node.path(name),
            )
            .unwrap();
        }
        let plugins = json!([
            {"type": "first", "own": {"key": 1}, "capabilities": {"portMappings": false}},
            {"type": "second", "capabilities": {"portMappings": true, "bandwidth": true}},
        ]);
        node.write(
            "10-net.conflist",
            &json!({"cniVersion": version, "name": "net", "plugins": plugins}).to_string(),
        );
        node.write("netns", "");
        node
    }

    /// A fresh client, as after a restart.
    fn cni(&self) -> Cni {
        Cni::new(self.path("state")).conf_dir(self.dir.path()).bin_dir(self.dir.path())
    }

    async fn add(&self) -> Result<Vec<IpAddr>> {
        self.cni().add(&self.id, &pod(), &self.path("netns")).await
    }

    async fn del(&self) -> Result<()> {
        self.cni().del(&self.id).await
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    fn input(&self, call: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{call}.in"))).unwrap()
    }

    fn calls(&self) -> String {
        self.read("calls").lines().collect::<Vec<_>>().join(" ")
    }
}

fn pod() -> PodSandboxConfig {
    let published = PortMapping::new()
        .with_host_port(8053)
        .with_container_port(53)
        .with_protocol(Protocol::Udp);
    PodSandboxConfig::new()
        .with_metadata(
            PodSandboxMetadata::new().with_name("web").with_namespace("prod").with_uid("u1"),
        )
        .with_port_mappings([published, PortMapping::new().with_container_port(80)])
        .with_annotations([("kubernetes.io/egress-bandwidth", "1M")])
}

#[tokio::test]
async fn plugins_are_chained_and_undone_in_reverse() {
    let node = Node::new("1.0.0");
    assert_eq!(node.add().await.unwrap(), [IpAddr::from([10, 0, 0, 7])]);
    assert_eq!(node.add().await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    let first = node.input("first.ADD");
    assert_eq!(
        (&first["name"], &first["cniVersion"], &first["own"]),
        (&json!("net"), &json!("1.0.0"), &json!({"key": 1}))
    );
    assert!(first.get("runtimeConfig").is_none() && first.get("prevResult").is_none());
    let second = node.input("second.ADD");
    assert_eq!(second["prevResult"]["by"], "first");
    let expected = json!({
        "portMappings": [{"hostPort": 8053, "containerPort": 53, "protocol": "udp", "hostIP": ""}],
        "bandwidth": {"egressRate": 1_000_000, "egressBurst": u32::MAX},
    });
    assert_eq!(second["runtimeConfig"], expected);
    let args = "IgnoreUnknown=1;K8S_POD_NAMESPACE=prod;K8S_POD_NAME=web;K8S_POD_INFRA_CONTAINER_ID=abc;K8S_POD_UID=u1";
    assert_eq!(
        node.read("first.ADD.env"),
        format!("abc|{}|eth0|{args}\n", node.path("netns").display())
    );

    // DEL follows the record, whatever has become of the configuration.
    node.remove("10-net.conflist");
    node.del().await.unwrap();
    node.del().await.unwrap();
    assert_eq!(node.calls(), "first.ADD second.ADD second.DEL first.DEL");
    assert_eq!(node.read("first.DEL.env"), node.read("first.ADD.env"));
    assert_eq!(node.input("first.DEL")["prevResult"]["by"], "second");
    assert_eq!(node.input("second.DEL")["runtimeConfig"], expected);
    assert_eq!(fs::read_dir(node.path("state")).unwrap().count(), 0);
}

#[tokio::test]
async fn del_waits_for_a_cancelled_add() {
    let node = Node::new("1.0.0");
    node.write("first.ADD.hold", "");
    let (cni, pod, netns) = (node.cni(), pod(), node.path("netns"));
    let started = async {
        while node.calls().is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        added = cni.add(&node.id, &pod, &netns) => panic!("ADD was not held: {added:?}"),
        () = started => {}
    }
    let (deleted, ()) = tokio::join!(cni.del(&node.id), async { node.remove("first.ADD.hold") });
    deleted.unwrap();
    assert_eq!(node.calls(), "first.ADD second.ADD second.DEL first.DEL");
}

#[tokio::test]
async fn a_failed_rollback_is_remembered_until_it_succeeds() {
    let node = Node::new("1.0.0");
    node.write("second.ADD.fail", r#"{"code": 11, "msg": "busy", "details": "lock held"}"#);
    node.write("first.DEL.fail", "not JSON");
    let error = node.add().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert_eq!(error.message(), r#"CNI plugin "second" failed ADD: busy: lock held"#);
    for _ in 0..=MAX_DEL_ATTEMPTS {
        assert!(node.del().await.unwrap_err().message().contains("not JSON"));
    }
    node.remove("first.DEL.fail");
    node.remove("calls");
    node.del().await.unwrap();
    assert_eq!(node.calls(), "second.DEL first.DEL");
}

#[tokio::test]
async fn a_plugin_that_rejects_its_config_does_not_hold_the_sandbox_for_ever() {
    let node = Node::new("1.0.0");
    node.write("second.ADD.fail", r#"{"code": 7, "msg": "bad config"}"#);
    node.write("second.DEL.fail", r#"{"code": 7, "msg": "bad config"}"#);
    node.add().await.unwrap_err();
    node.del().await.unwrap_err();
    assert!(node.calls().ends_with("first.DEL"), "the address is released at the first try");
    node.del().await.unwrap_err();
    node.del().await.unwrap();
}

#[tokio::test]
async fn an_uninstalled_plugin_does_not_hold_the_sandbox() {
    for (deleted, taken_out, failures) in [(true, true, 0), (true, false, 2), (false, true, 2)] {
        let node = Node::new("1.0.0");
        node.add().await.unwrap();
        node.write("second.DEL.fail", "its daemon is gone");
        if deleted {
            node.remove("second");
        }
        if taken_out {
            node.write("10-net.conflist", r#"{"name": "net", "plugins": [{"type": "first"}]}"#);
        }
        for _ in 0..failures {
            node.del().await.unwrap_err();
        }
        node.del().await.unwrap();
        assert!(node.calls().ends_with("first.DEL"));
    }
}

#[tokio::test]
async fn del_copes_with_what_is_gone() {
    let node = Node::new("0.3.1");
    node.add().await.unwrap();
    node.write("other", "");
    fs::rename(node.path("other"), node.path("netns")).unwrap();
    node.write("second.DEL.fail", r#"{"code": 3, "msg": "unknown container"}"#);
    node.del().await.unwrap();
    assert!(
        node.read("first.DEL.env").starts_with("abc||eth0|"),
        "another namespace must not be touched"
    );
    assert!(node.input("first.DEL").get("prevResult").is_none(), "0.3.1 has no result in DEL");

    node.add().await.unwrap();
    node.write("state/abc.json", "");
    node.del().await.unwrap();
    assert_eq!(node.read("first.DEL.env"), "abc||eth0|\n");
}

#[tokio::test]
async fn a_hung_plugin_is_killed() {
    let node = Node::new("1.0.0");
    node.write("first.ADD.hold", "");
    let cni = node.cni().timeout(Duration::from_millis(50));
    assert_eq!(
        cni.add(&node.id, &pod(), &node.path("netns")).await.unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    node.del().await.unwrap();
    assert!(node.calls().ends_with("first.DEL"));
}

#[tokio::test]
async fn status_follows_the_configuration() {
    let node = Node::new("1.1.0");
    let cni = node.cni();
    let why = async || cni.status().await.unwrap_err().message().to_owned();
    cni.status().await.unwrap();
    node.write("second.STATUS.fail", r#"{"code": 50, "msg": "no addresses left"}"#);
    assert!(why().await.contains("no addresses left"));
    node.write("05-early.conf", r#"{"name": "n", "type": "absent"}"#);
    assert!(why().await.contains(r#""absent" is not installed"#));
    node.write("05-early.conf", "{");
    assert!(why().await.contains("05-early.conf"));
    node.remove("05-early.conf");
    node.remove("10-net.conflist");
    assert!(why().await.contains("no CNI config"));
    node.write("20-late.json", r#"{"cniVersion": "1.0.0", "name": "n", "type": "second"}"#);
    cni.status().await.unwrap();
}

#[tokio::test]
async fn bad_input_reaches_no_plugin() {
    let node = Node::new("1.0.0");
    for (id, pod) in [
        ("../abc", pod()),
        ("abc", pod().with_metadata(PodSandboxMetadata::new().with_name("web;IP=10.0.0.1"))),
        (
            "abc",
            pod().with_port_mappings([PortMapping::new()
                .with_host_port(70_000)
                .with_container_port(80)]),
        ),
        ("abc", pod().with_annotations([("kubernetes.io/ingress-bandwidth", "fast")])),
    ] {
        let error = node.cni().add(&id.into(), &pod, &node.path("netns")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
    }
    assert_eq!(node.calls(), "");
}

#[tokio::test]
async fn a_record_of_version_one_is_undone_and_a_newer_one_is_left_alone() {
    let node = Node::new("1.0.0");
    fs::create_dir(node.path("state")).unwrap();
    node.write("state/abc.json", r#"{"format":2}"#);
    assert!(node.del().await.unwrap_err().message().contains("version 2"));
    assert_eq!([node.read("state/abc.json"), node.calls()], [r#"{"format":2}"#, ""]);

    node.write("state/abc.json", include_str!("attachment-1.json"));
    node.del().await.unwrap();
    assert_eq!(node.calls(), "second.DEL first.DEL");
    let (first, second) = (node.input("first.DEL"), node.input("second.DEL"));
    assert_eq!((&first["name"], &first["own"]["key"]), (&json!("old"), &json!(1)));
    assert_eq!(first["prevResult"]["ips"][0]["address"], "10.0.0.9/24");
    assert_eq!(second["runtimeConfig"]["portMappings"][0]["hostPort"], 8053);
    assert_eq!(node.read("first.DEL.env"), "abc||eth0|IgnoreUnknown=1;K8S_POD_NAME=web\n");
}

#[tokio::test]
async fn leases_that_a_power_cut_emptied_are_freed() {
    let node = Node::new("1.0.0");
    let plugins = json!([{"type": "first", "ipam": {"dataDir": node.path("leases")}}]);
    let network = json!({"cniVersion": "1.0.0", "name": "net", "plugins": plugins});
    node.write("10-net.conflist", &network.to_string());
    fs::create_dir_all(node.path("leases/net")).unwrap();
    let files =
        [("lock", ""), ("10.0.0.2", ""), ("fd00::2", "\0\0"), ("10.0.0.3", "other\r\neth0")];
    for (name, text) in files {
        node.write(&format!("leases/net/{name}"), text);
    }
    node.add().await.unwrap();
    node.write("state/abc.json", "");
    node.del().await.unwrap();
    let kept = files.map(|(name, _)| node.path(&format!("leases/net/{name}")).exists());
    assert_eq!(kept, [true, false, false, true]);
}

#[tokio::test]
async fn the_result_can_be_read_for_as_long_as_the_sandbox_is_attached() {
    let node = Node::new("1.0.0");
    node.add().await.unwrap();
    let result = node.cni().result(&node.id).await.unwrap();
    assert_eq!(result.ips[0].address, ([10, 0, 0, 7].into(), 24));
    node.del().await.unwrap();
    assert!(node.cni().result(&node.id).await.unwrap_err().is_not_found());
}
