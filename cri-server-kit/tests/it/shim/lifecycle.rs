//! Failures, cancellations and slow steps.

use std::time::Duration;

use cri_api::v1::*;
use cri_api::{Context, ErrorKind, RuntimeService};
use cri_server_kit::backend::Exit;

use super::world::Trouble;
use super::{Calls, Node, abandon, app, eventually, pod};

#[tokio::test]
async fn a_failed_or_panicking_run_is_undone_and_frees_its_name() {
    let node = Node::new().await;
    for trouble in [Trouble::Fail, Trouble::Panic] {
        node.world.trouble("run_sandbox", trouble);
        assert_eq!(node.shim.run(pod("web")).await.unwrap_err().kind(), ErrorKind::Internal);
        node.assert_nothing_is_left();
    }
    node.shim.run(pod("web")).await.unwrap();
}

#[tokio::test]
async fn a_hung_run_whose_caller_left_is_rolled_back() {
    let node = Node::with_cancel_grace(Duration::from_millis(20)).await;
    node.world.trouble("run_sandbox", Trouble::Hang);
    let held = async {
        node.world.until_held("run_sandbox").await;
        assert_eq!(node.world.resources().len(), 2);
        let refused = node.shim.run(pod("web")).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::FailedPrecondition);
        assert_eq!(node.shim.pods().await, []);
    };
    abandon(node.shim.run(pod("web")), held).await;

    eventually(async || node.files("records").is_empty()).await;
    node.assert_nothing_is_left();
    eventually(async || node.shim.run(pod("web")).await.is_ok()).await;
    assert_eq!(node.shim.pods().await.len(), 1);
}

#[tokio::test]
async fn a_slow_run_whose_caller_left_completes() {
    let node = Node::new().await;
    node.world.trouble("run_sandbox", Trouble::Hang);
    abandon(node.shim.run(pod("web")), node.world.until_held("run_sandbox")).await;
    node.world.release("run_sandbox");
    eventually(async || node.shim.pods().await.len() == 1).await;
    assert_eq!(node.shim.pods().await[0].state, PodSandboxState::Ready);
}

#[tokio::test]
async fn a_failed_rollback_leaves_the_sandbox_listed_until_it_is_removed() {
    let mut node = Node::new().await;
    node.world.trouble("run_sandbox", Trouble::Fail);
    node.world.trouble("stop_sandbox", Trouble::Fail);
    let error = node.shim.run(pod("web")).await.unwrap_err();
    assert!(error.message().contains("run_sandbox broke"), "{error}");

    let listed = node.shim.pods().await;
    assert_eq!(listed[0].state, PodSandboxState::NotReady);
    node.restart().await;
    assert_eq!(node.shim.pods().await, listed);
    assert_eq!(node.shim.run(pod("web")).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);

    assert!(node.world.has("net", &listed[0].id));
    node.shim.stop_pod(&listed[0].id).await.unwrap();
    assert!(!node.world.has("net", &listed[0].id));
    node.shim.remove_pod(&listed[0].id).await.unwrap();
    node.assert_nothing_is_left();
}

#[tokio::test]
async fn a_failed_create_is_undone_or_else_listed_as_unknown() {
    let node = Node::new().await;
    let sandbox = node.shim.run(pod("web")).await.unwrap();
    node.world.trouble("create_container", Trouble::Fail);
    node.shim.create(&sandbox, app("app")).await.unwrap_err();
    assert_eq!((node.world.resources().len(), node.files("containers").len()), (2, 0));

    node.world.trouble("create_container", Trouble::Fail);
    node.world.trouble("remove_container", Trouble::Fail);
    node.shim.create(&sandbox, app("app")).await.unwrap_err();
    assert_eq!(
        node.shim.containers(ContainerFilter::new()).await[0].state,
        ContainerState::Unknown
    );
    node.shim.remove_pod(&sandbox).await.unwrap();
    node.assert_nothing_is_left();
}

#[tokio::test]
async fn a_failed_start_leaves_the_container_exited_and_no_process() {
    let node = Node::new().await;
    let sandbox = node.shim.run(pod("web")).await.unwrap();
    let id = node.shim.create(&sandbox, app("app")).await.unwrap();
    node.world.trouble("start_container", Trouble::Fail);
    node.shim.start(&id).await.unwrap_err();

    let status = node.shim.inspect(&id).await.unwrap();
    assert_eq!(node.shim.ending(&id).await, (128, "StartError".into()));
    assert!(status.message.contains("start_container broke"));
    assert!(status.started_at == 0 && status.finished_at > 0);
    assert!(!node.world.has("process", &id));
    assert_eq!(node.shim.start(&id).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
}

#[tokio::test]
async fn a_repeated_stop_finishes_what_the_first_left_undone() {
    let node = Node::new().await;
    let (sandbox, container) = node.running("web").await;
    node.world.trouble("stop_sandbox", Trouble::Fail);
    node.shim.stop_pod(&sandbox).await.unwrap_err();
    assert_eq!(node.shim.ending(&container).await, (137, "Error".into()));
    assert_eq!(node.shim.pod_status(&sandbox).await.unwrap().state, PodSandboxState::NotReady);

    node.shim.stop_pod(&sandbox).await.unwrap();
    node.shim.stop_pod(&sandbox).await.unwrap();
    assert_eq!(node.world.state().hooks.iter().filter(|it| **it == "stop_sandbox").count(), 2);
    assert_eq!(node.shim.pod_status(&sandbox).await.unwrap().network().ip, "");
    let refused = node.shim.create(&sandbox, app("late")).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::FailedPrecondition);
}

#[tokio::test]
async fn a_hung_change_holds_up_no_read_no_sibling_and_no_other_pod() {
    let node = Node::new().await;
    let (sandbox, container) = node.running("web").await;
    node.world.trouble("update_container", Trouble::Hang);
    let meanwhile = async {
        node.world.until_held("update_container").await;
        assert_eq!(node.shim.state(&container).await, ContainerState::Running);
        assert_eq!(node.shim.containers(ContainerFilter::new()).await.len(), 1);
        node.shim.reopen(&container).await.unwrap();
        node.shim.create(&sandbox, app("sibling")).await.unwrap();
        let (other, _) = node.running("other").await;
        node.shim.remove_pod(&other).await.unwrap();
    };
    abandon(node.shim.limit_memory(&container, 1), meanwhile).await;
}

#[tokio::test]
async fn a_sandbox_that_dies_turns_not_ready() {
    let node = Node::new().await;
    let (sandbox, _) = node.running("web").await;
    node.world.kill_sandbox(&sandbox);
    eventually(async || node.shim.pods().await[0].state == PodSandboxState::NotReady).await;
    node.shim.remove_all().await.unwrap();
    node.assert_nothing_is_left();
}

#[tokio::test]
async fn only_a_kill_with_the_oom_flag_is_an_oom_kill() {
    let node = Node::new().await;
    let cases = [(9, true, 137, "OOMKilled"), (9, false, 137, "Error"), (15, true, 143, "Error")];
    for (signal, oom, code, reason) in cases {
        let (_, id) = node.running(&format!("pod-{signal}-{oom}")).await;
        node.world.end(&id, Exit::signal(signal).with_oom_killed(oom));
        eventually(async || node.shim.state(&id).await == ContainerState::Exited).await;
        assert_eq!(node.shim.ending(&id).await, (code, reason.into()));
    }
}

#[tokio::test]
async fn a_daemon_that_is_down_fails_a_stop_and_loses_no_exit() {
    let node = Node::new().await;
    let (_, id) = node.running("web").await;
    node.world.state().down = true;
    assert_eq!(node.shim.stop(&id, 30).await.unwrap_err().kind(), ErrorKind::Unavailable);
    node.world.end(&id, Exit::code(5));
    tokio::task::yield_now().await;
    assert_eq!(node.shim.state(&id).await, ContainerState::Running);
    node.world.state().down = false;
    eventually(async || node.shim.state(&id).await == ContainerState::Exited).await;
    assert_eq!(node.shim.ending(&id).await.0, 5);
}

#[tokio::test(start_paused = true)]
async fn a_stop_signal_that_hangs_or_cannot_be_sent_still_ends_in_a_kill_on_time() {
    let node = Node::new().await;
    for (name, trouble) in [("hung", Trouble::Hang), ("refused", Trouble::Refuse)] {
        let (_, id) = node.running(name).await;
        node.world.trouble("signal", trouble);
        let began = tokio::time::Instant::now();
        let stop = tokio::time::timeout(Duration::from_secs(600), node.shim.stop(&id, 30));
        stop.await.unwrap().unwrap();
        assert_eq!((began.elapsed().as_secs(), node.shim.ending(&id).await.0), (30, 137));
    }
}

#[tokio::test]
async fn closing_kills_commands_but_not_containers() {
    let node = Node::new().await;
    node.world.state().has_exec = true;
    let (_, id) = node.running("web").await;
    let close = async {
        eventually(async || node.world.has("process", "command")).await;
        node.shim.close().await;
    };
    let (command, ()) = tokio::join!(node.shim.command(&id, 0), close);
    assert_eq!(command.unwrap_err().kind(), ErrorKind::Unavailable);
    assert!(!node.world.has("process", "command") && node.world.has("process", &id));
}

#[test]
fn a_command_does_not_show_its_arguments() {
    let shown = format!("{:?}", cri_server_kit::backend::ExecSpec::new(["mysql", "-psecret"]));
    assert!(shown.contains("mysql") && !shown.contains("secret"), "{shown}");
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_is_killed_whole_only_if_a_container_holds_up_its_stop() {
    for (trouble, wait, kills) in
        [(None, 0, 0), (Some(Trouble::Fail), 0, 1), (Some(Trouble::Hang), 10, 1)]
    {
        let node = Node::new().await;
        node.world.state().kills_sandboxes = true;
        let (sandbox, container) = node.running("web").await;
        trouble.into_iter().for_each(|trouble| node.world.trouble("signal", trouble));
        let began = tokio::time::Instant::now();
        node.shim.stop_pod(&sandbox).await.unwrap();
        assert_eq!(began.elapsed().as_secs(), wait);
        assert_eq!(node.shim.ending(&container).await.0, 137);
        assert_eq!(
            node.world.state().hooks.iter().filter(|it| **it == "kill_sandbox").count(),
            kills
        );
        node.shim.remove_pod(&sandbox).await.unwrap();
        node.assert_nothing_is_left();
    }
}

#[tokio::test(start_paused = true)]
async fn a_hung_start_cannot_block_the_removal_of_its_sandbox() {
    let node = Node::new().await;
    node.world.state().kills_sandboxes = true;
    let sandbox = node.shim.run(pod("web")).await.unwrap();
    let container = node.shim.create(&sandbox, app("app")).await.unwrap();
    node.world.trouble("start_container", Trouble::Hang);
    let remove = async {
        node.world.until_held("start_container").await;
        node.shim.remove_pod(&sandbox).await
    };
    tokio::join!(node.shim.start(&container), remove).1.unwrap();
    node.assert_nothing_is_left();
}

#[tokio::test]
async fn a_backend_sees_the_resources_of_the_last_update_that_succeeded() {
    let memory = |bytes| LinuxContainerResources::new().with_memory_limit_in_bytes(bytes);
    let mut node = Node::new().await;
    let linux = LinuxPodSandboxConfig::new().with_resources(memory(100)).with_overhead(memory(7));
    let sandbox = node.shim.run(pod("web").with_linux(linux)).await.unwrap();
    let container = node.shim.create(&sandbox, app("app")).await.unwrap();
    let seen = |node: &Node| {
        let sandbox = node.world.state().containers[&container].sandbox().clone();
        [sandbox.resources(), sandbox.overhead()]
    };
    let resize = UpdatePodSandboxResourcesRequest::new().with_pod_sandbox_id(&sandbox);
    let resize = resize.with_resources(memory(200));

    node.world.trouble("update_sandbox", Trouble::Fail);
    node.shim.update_pod_sandbox_resources(&Context::new(), resize.clone()).await.unwrap_err();
    assert_eq!(seen(&node), [memory(100), memory(7)]);
    node.shim.update_pod_sandbox_resources(&Context::new(), resize).await.unwrap();
    assert_eq!(seen(&node), [memory(200), memory(7)]);
    node.restart().await;
    assert_eq!(seen(&node), [memory(200), memory(7)]);
}
