//! An agent that starts on the files of a kubelet. The end-to-end tests use a real one, both ways.

use std::fs;

use super::{DRIVER, Machine, claim, seconds};
use crate::volume::csi::api::{PublishRequest, StageRequest};

/// The SHA-256 of "a".
const HASH: &str = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb";

/// Has the volume `a` staged, and published for these pods, as kubelet 1.34 leaves it.
fn left_by_a_kubelet(pods: &[&str]) -> Machine {
    let machine = Machine::new();
    let root = machine.state.path();
    let staged = root.join(format!("plugins/kubernetes.io/csi/{DRIVER}/{HASH}"));
    fs::create_dir_all(staged.join("globalmount")).unwrap();
    let data = format!(r#"{{"driverName":"{DRIVER}","volumeHandle":"a"}}"#);
    fs::write(staged.join("vol_data.json"), data).unwrap();
    let staging_target_path = format!("{}/globalmount", staged.display());
    let stage = StageRequest { staging_target_path, ..Default::default() };
    machine.driver.state().staged.insert("a".into(), stage);
    for pod in pods {
        let published = root.join(format!("pods/{pod}/volumes/kubernetes.io~csi/a"));
        fs::create_dir_all(published.join("mount")).unwrap();
        fs::create_dir_all(root.join(format!("pods/{pod}/containers/c"))).unwrap();
        let data = format!(
            r#"{{"attachmentID":"csi-0","driverName":"{DRIVER}","nodeName":"n","specVolID":"a","volumeHandle":"a","volumeLifecycleMode":"Persistent"}}"#
        );
        fs::write(published.join("vol_data.json"), data + "\n").unwrap();
        let publish = PublishRequest { volume_id: "a".into(), ..Default::default() };
        machine.driver.state().published.insert(format!("{}/mount", published.display()), publish);
    }
    machine
}

#[tokio::test(start_paused = true)]
async fn a_kubelets_volume_stays_for_a_wanted_pod_and_is_undone_after_the_last() {
    let mut machine = left_by_a_kubelet(&["gone", "kept"]);
    machine.want("kept", &claim("a"));
    let agent = machine.start().await;
    machine.check(&agent, 0).await;
    seconds(30).await;
    let published = Vec::from_iter(machine.driver.state().published.keys().cloned());
    assert!(matches!(&published[..], [path] if path.contains("/kept/")), "{published:?}");
    assert!(!machine.calls().contains(&"Unstage a".into()));

    machine.remove(&agent, "kept").await;
    assert_eq!(machine.calls(), ["Unpublish a", "Unstage a"]);
    machine.check(&agent, 0).await;
    machine.assert_clean(&agent);
}

#[tokio::test(start_paused = true)]
async fn a_volume_without_pods_is_unstaged_unless_a_damaged_file_may_hide_one() {
    let machine = left_by_a_kubelet(&[]);
    let agent = machine.start().await;
    seconds(5).await;
    machine.assert_clean(&agent);

    let machine = left_by_a_kubelet(&["hidden"]);
    let file = "pods/hidden/volumes/kubernetes.io~csi/a/vol_data.json";
    fs::write(machine.state.path().join(file), "").unwrap();
    let _agent = machine.start().await;
    seconds(30).await;
    assert_eq!(machine.calls(), [""; 0]);
}
