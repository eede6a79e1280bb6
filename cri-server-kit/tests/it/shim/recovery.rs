//! Restarts, damaged records and a full disk.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, SystemTime};

use cri_api::v1::*;
use cri_api::{Context, ErrorKind, RuntimeService, time};
use cri_server_kit::Shim;
use cri_server_kit::backend::Exit;

use super::world::Trouble;
use super::{Calls, Node, abandon, app, eventually, pod};

#[tokio::test]
async fn a_restart_changes_no_status_and_running_containers_can_be_stopped() {
    let mut node = Node::new().await;
    let ((sandbox, running), (stopped, exited)) =
        (node.running("a").await, node.running("b").await);
    let created = node.shim.create(&sandbox, app("new").with_labels([("k", "v")])).await.unwrap();
    node.shim.limit_memory(&running, 64).await.unwrap();
    node.shim.stop_pod(&stopped).await.unwrap();
    let snapshot = async |node: &Node| {
        let shim = &node.shim;
        let pods = [shim.pod_status(&sandbox).await, shim.pod_status(&stopped).await];
        let apps = [
            shim.inspect(&running).await,
            shim.inspect(&exited).await,
            shim.inspect(&created).await,
        ];
        (pods.map(Result::unwrap), apps.map(Result::unwrap))
    };
    let before = snapshot(&node).await;
    node.restart().await;
    assert_eq!(snapshot(&node).await, before);
    assert_eq!(fs::metadata(node.record(&running)).unwrap().permissions().mode() & 0o777, 0o600);

    assert_eq!(node.shim.run(pod("b")).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    node.shim.start(&created).await.unwrap();
    node.shim.stop(&running, 0).await.unwrap();
    assert!(!node.world.has("process", &running));
    node.shim.remove_all().await.unwrap();
    node.assert_nothing_is_left();
}

#[tokio::test]
async fn what_ended_while_the_shim_was_away_keeps_its_code_and_time() {
    let mut node = Node::new().await;
    let (sandbox, id) = node.running("web").await;
    node.shim.close().await;
    let ended = SystemTime::now() + Duration::from_secs(5);
    node.world.end(&id, Exit::code(42).with_finished_at(ended));
    node.world.kill_sandbox(&sandbox);
    node.restart().await;
    let status = node.shim.inspect(&id).await.unwrap();
    assert_eq!((status.exit_code, status.finished_at), (42, time::to_nanos(ended)));
    assert_eq!(node.shim.pods().await[0].state, PodSandboxState::NotReady);
}

#[tokio::test]
async fn what_was_half_made_is_rolled_back_and_a_half_started_container_is_adopted() {
    let mut node = Node::new().await;
    node.world.trouble("run_sandbox", Trouble::Hang);
    abandon(node.shim.run(pod("web")), node.world.until_held("run_sandbox")).await;
    node.restart().await;
    node.assert_nothing_is_left();

    let sandbox = node.shim.run(pod("web")).await.unwrap();
    node.world.trouble("create_container", Trouble::Hang);
    abandon(node.shim.create(&sandbox, app("app")), node.world.until_held("create_container"))
        .await;
    node.restart().await;
    assert_eq!((node.world.resources().len(), node.files("containers").len()), (2, 0));

    let id = node.shim.create(&sandbox, app("app")).await.unwrap();
    node.world.trouble("start_container", Trouble::Hang);
    abandon(node.shim.start(&id), node.world.until_held("start_container")).await;
    node.restart().await;
    assert_eq!(node.shim.state(&id).await, ContainerState::Running);
}

#[tokio::test]
async fn adoption_waits_for_a_daemon_that_is_down() {
    let mut node = Node::new().await;
    let (_, id) = node.running("web").await;
    node.world.state().down = true;
    node.restart().await;
    assert_eq!(node.shim.state(&id).await, ContainerState::Running);
    assert_eq!(node.shim.stop(&id, 0).await.unwrap_err().kind(), ErrorKind::Unavailable);

    node.world.end(&id, Exit::code(3));
    node.world.state().down = false;
    eventually(async || node.shim.state(&id).await == ContainerState::Exited).await;
    assert_eq!(node.shim.ending(&id).await.0, 3);
}

#[tokio::test(start_paused = true)]
async fn a_hung_adoption_does_not_keep_the_shim_from_opening() {
    let mut node = Node::new().await;
    let (_, id) = node.running("web").await;
    node.world.trouble("adopt_container", Trouble::Hang);
    node.restart().await;
    assert_eq!(node.shim.state(&id).await, ContainerState::Running);
    node.running("other").await;
}

#[tokio::test]
async fn a_container_that_cannot_be_adopted_is_unknown_until_it_is_stopped() {
    let mut node = Node::new().await;
    let (_, id) = node.running("web").await;
    node.world.trouble("adopt_container", Trouble::Fail);
    node.restart().await;
    assert_eq!(node.shim.state(&id).await, ContainerState::Unknown);
    node.shim.stop(&id, 30).await.unwrap();
    assert_eq!(node.shim.ending(&id).await, (255, "Unknown".into()));
    assert!(!node.world.has("process", &id));
}

#[tokio::test]
async fn damaged_records_are_reported_and_what_they_stood_for_can_be_removed() {
    let mut node = Node::new().await;
    let (_, healthy) = node.running("healthy").await;
    let (garbled, _) = node.running("garbled").await;
    let (missing, _) = node.running("missing").await;
    let (_, emptied) = node.running("emptied").await;
    node.shim.close().await;
    fs::write(node.record(&garbled), "not a record").unwrap();
    fs::remove_file(node.record(&missing)).unwrap();
    fs::write(node.record(&emptied), "").unwrap();
    node.restart().await;

    assert_eq!(node.shim.damaged_records().len(), 3);
    let status = node.shim.status(&Context::new(), StatusRequest::new()).await.unwrap();
    let condition = status.status().conditions.last().unwrap();
    assert!(!condition.status && condition.message.contains(&garbled), "{condition:?}");
    assert_eq!(node.shim.state(&healthy).await, ContainerState::Running);
    assert_eq!(node.shim.state(&emptied).await, ContainerState::Unknown);
    assert_eq!(node.shim.pod_status(&garbled).await.unwrap().state, PodSandboxState::NotReady);

    node.restart().await;
    assert_eq!((node.shim.damaged_records().len(), node.shim.pods().await.len()), (0, 4));
    node.shim.remove_all().await.unwrap();
    assert_eq!(node.world.resources(), Vec::<String>::new());
    let kept: BTreeSet<_> = node.files("records").iter().map(|it| fs::read(it).unwrap()).collect();
    assert_eq!(kept, [b"not a record".to_vec(), Vec::new()].into());
}

#[tokio::test]
async fn a_record_from_a_newer_shim_is_reported_and_left_as_it_is() {
    let mut node = Node::new().await;
    let (sandbox, id) = node.running("web").await;
    let mut record = fs::read(node.record(&sandbox)).unwrap();
    record[6] = 2;
    fs::write(node.record(&sandbox), &record).unwrap();
    node.restart().await;
    assert!(node.shim.damaged_records()[0].contains("unknown version 2"));
    assert_eq!(node.shim.pods().await, []);
    assert_eq!(fs::read(node.record(&sandbox)).unwrap(), record);
    assert!(node.world.has("process", &id) && node.record(&id).exists());
}

#[tokio::test]
async fn a_write_that_was_cut_short_is_no_damage_and_is_written_over() {
    let mut node = Node::new().await;
    let (_, id) = node.running("web").await;
    node.shim.close().await;
    let record = fs::read(node.record(&id)).unwrap();
    fs::write(node.record(&id), &record[..record.len() - 3]).unwrap();
    fs::write(node.shim.root().join(format!("records/{}.sandbox", "0".repeat(64))), "CRI").unwrap();
    node.restart().await;
    assert_eq!(node.shim.state(&id).await, ContainerState::Running);
    assert_eq!((node.shim.damaged_records().len(), node.files("records").len()), (0, 2));

    node.shim.stop(&id, 0).await.unwrap();
    node.restart().await;
    assert_eq!((node.shim.damaged_records().len(), node.shim.ending(&id).await.0), (0, 137));
}

#[tokio::test]
async fn a_record_that_is_saved_often_stays_small() {
    let mut node = Node::new().await;
    let (_, id) = node.running("web").await;
    let container = node.world.state().containers[&id].clone();
    for round in 0..100 {
        container.save(&(round, "x".repeat(2000))).await.unwrap();
    }
    assert!(fs::metadata(node.record(&id)).unwrap().len() < 80_000);
    node.restart().await;
    let container = node.world.state().containers[&id].clone();
    assert_eq!(container.saved::<(u32, String)>().unwrap().unwrap().0, 99);
    assert_eq!(container.saved::<bool>().unwrap_err().kind(), ErrorKind::DataLoss);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_full_disk_refuses_an_update_but_not_a_stop_or_a_removal() {
    let node = Node::new().await;
    let (sandbox, id) = node.running("web").await;
    for record in node.files("records") {
        fs::remove_file(&record).unwrap();
        std::os::unix::fs::symlink("/dev/full", &record).unwrap();
    }
    let refused = node.shim.limit_memory(&id, 64).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::ResourceExhausted, "{refused}");
    assert_eq!(node.shim.inspect(&id).await.unwrap().resources, None);
    node.shim.stop_pod(&sandbox).await.unwrap();
    assert_eq!(node.shim.ending(&id).await.0, 137);
    node.shim.remove_pod(&sandbox).await.unwrap();
    node.assert_nothing_is_left();
}

#[tokio::test]
async fn a_root_directory_serves_one_shim_at_a_time() {
    let Node { shim, world, dir: _dir, .. } = Node::new().await;
    let root = shim.root().to_owned();
    let refused = Shim::open(world.clone(), &root).await.unwrap_err();
    assert!(refused.message().contains("another shim is using it"), "{refused}");
    drop(shim);
    let second = Shim::builder(world, &root).sync_records(false).open().await.unwrap();
    second.run(pod("web")).await.unwrap();
    second.close().await;
    assert_eq!(second.run(pod("late")).await.unwrap_err().kind(), ErrorKind::Unavailable);
}

#[tokio::test(start_paused = true)]
async fn a_short_cancel_grace_does_not_cost_a_slow_adoption_its_pod() {
    for hook in ["adopt_sandbox", "adopt_container"] {
        let mut node = Node::with_cancel_grace(Duration::from_secs(1)).await;
        let (_, id) = node.running("web").await;
        node.world.trouble(hook, Trouble::Hang);
        node.restart().await;
        node.world.release(hook);
        eventually(async || node.shim.reopen(&id).await.is_ok()).await;
        assert_eq!(node.shim.pods().await[0].state, PodSandboxState::Ready);
    }
}

/// Root may empty any directory, so only other users can see this fail.
#[tokio::test]
async fn read_only_directories_do_not_block_a_removal() {
    let node = Node::new().await;
    let (sandbox, id) = node.running("web").await;
    let cache = node.world.state().containers[&id].dir().join("cache");
    fs::create_dir_all(cache.join("hidden/inner")).unwrap();
    for (dir, mode) in [(cache.join("hidden"), 0o000), (cache, 0o555)] {
        fs::set_permissions(dir, fs::Permissions::from_mode(mode)).unwrap();
    }
    node.shim.remove_pod(&sandbox).await.unwrap();
    node.assert_nothing_is_left();
}
