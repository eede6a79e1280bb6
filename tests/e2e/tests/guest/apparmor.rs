//! The default AppArmor profile, and one of the node's own.

use cri_e2e::run;
use serde_json::{Value, json};

use crate::node::{Node, app};

const LOCAL: &str = "profile no-tmp flags=(attach_disconnected) { file, signal, deny /tmp/** w, }";
/// Ends with the profile, and what it allowed.
const REPORT: &str = "exec >/dev/termination-log; cat /proc/self/attr/current
    touch /tmp/file && echo writes; mount -t tmpfs tmpfs /home && echo mounts; true";

#[tokio::test]
#[ignore = "needs the guest"]
async fn profiles_are_enforced() {
    let node = Node::start().await;
    let loaded = run("apparmor_parser", &["--replace"], LOCAL.as_bytes()).await;
    assert!(loaded.success(), "{loaded:?}");
    let local = |name| json!({ "type": "Localhost", "localhostProfile": name });
    let cases = [
        ("default", Value::Null, "oci-shim-default (enforce)\nwrites\n"),
        ("local", local("no-tmp"), "no-tmp (enforce)\n"),
        ("unconfined", json!({ "type": "Unconfined" }), "unconfined\nwrites\nmounts\n"),
    ];
    let confined = |name: &str, profile: &Value| {
        let mut container = app(REPORT);
        container["name"] = name.into();
        container["securityContext"] =
            json!({ "appArmorProfile": profile, "capabilities": { "add": ["SYS_ADMIN"] } });
        container
    };
    let pod = |containers| json!({ "hostNetwork": true, "restartPolicy": "Never", "containers": containers });
    node.add_pod("profiles", pod(Vec::from_iter(cases.iter().map(|it| confined(it.0, &it.1)))));
    node.add_pod("absent", pod(vec![confined("app", &local("absent"))]));

    let status = node.pod_status("profiles", |status| status["phase"] == "Succeeded").await;
    for (name, _, expected) in cases {
        let mut containers = status["containerStatuses"].as_array().unwrap().iter();
        let end = &containers.find(|it| it["name"] == name).unwrap()["state"]["terminated"];
        // Debian gives runc a profile that has a name and no rules, and containers inherit it.
        let report = end["message"].as_str().unwrap().replace("runc (unconfined)", "unconfined");
        assert_eq!(report, expected, "{name}");
    }
    // A profile that is not loaded must not mean no profile.
    let refused = |status: &Value| status.to_string().to_lowercase().contains("apparmor");
    assert_ne!(node.pod_status("absent", refused).await["phase"], "Succeeded");
    node.clear().await;
}
