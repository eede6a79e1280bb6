//! Records as released versions wrote them. The files in `samples/` never change.

use std::fs;
use std::time::{Duration, SystemTime};

use cri_api::v1::{ContainerFilter, ContainerState, PodSandboxState, Signal};

use super::{Calls, Node};

#[tokio::test]
async fn version_one_opens() {
    let mut node = Node::new().await;
    let (pod, exited, running) = ("a".repeat(64), "b".repeat(64), "c".repeat(64));
    for (name, sample) in [
        (format!("{pod}.sandbox"), "sandbox"),
        (format!("{exited}.{pod}.container"), "exited"),
        (format!("{running}.{pod}.container"), "running"),
    ] {
        let sample =
            format!("{}/tests/it/shim/samples/{sample}-1.record", env!("CARGO_MANIFEST_DIR"));
        fs::copy(sample, node.shim.root().join("records").join(name)).unwrap();
    }
    node.world.make("net", &pod);
    node.world.make("process", &running);
    node.restart().await;
    assert_eq!((node.shim.damaged_records(), &node.world.state().violations), (vec![], &vec![]));
    assert_eq!(node.shim.containers(ContainerFilter::new()).await.len(), 2);

    let status = node.shim.pod_status(&pod).await.unwrap();
    assert_eq!((status.state, &*status.metadata().name), (PodSandboxState::Ready, "web"));
    assert_eq!((&*status.network().ip, &*status.runtime_handler), ("10.0.0.2", "vm"));
    assert!(status.created_at > 0);

    let status = node.shim.inspect(&exited).await.unwrap();
    assert_eq!((status.exit_code, &*status.reason, &*status.message), (137, "OOMKilled", "why"));
    assert!(0 < status.created_at && 0 < status.started_at && 0 < status.finished_at);
    assert_eq!((status.user().linux().uid, status.user().linux().gid), (7, 8));
    assert_eq!(status.resources().linux().memory_limit_in_bytes, 64);
    assert_eq!((&*status.image().image, &*status.image_id), ("app", "sha256:app"));

    assert_eq!(node.shim.state(&running).await, ContainerState::Running);
    let container = node.world.state().containers[&running].clone();
    assert_eq!(container.command(), ["entry", "cmd"]);
    assert_eq!(
        (container.working_dir(), container.stop_signal()),
        (Some("/image"), Signal::Sigquit)
    );
    assert!(container.env().contains(&("A".into(), b"image".into())));
    assert_eq!(container.saved::<u8>().unwrap(), Some(42));
    let logged = SystemTime::UNIX_EPOCH + Duration::new(1_700_000_000, 5);
    assert_eq!(container.last_logged().await, Some(logged));
}
