//! Scenarios from bug reports against the kubelet's pod workers.

use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_api::{Error, ErrorKind};
use cri_server_kit::fake::Fault;
use tokio::time::sleep;

use crate::rig::{APP, RUN_ONCE, Rig, idle};

fn exit_code(rig: &Rig) -> Option<i32> {
    Some(rig.container("app").state?.terminated?.exit_code)
}

#[tokio::test(start_paused = true)]
async fn a_slow_failed_start_does_not_run_a_run_once_container_twice() {
    let mut rig = Rig::new(RUN_ONCE);
    rig.fake.inject(Fault::delay(Rpc::StartContainer, Duration::from_secs(100)));
    rig.fake
        .inject(Fault::error(Rpc::StartContainer, Error::internal("no such file")).in_backend());
    rig.start().await;
    rig.phase("Failed").await;
    idle().await;
    assert_eq!(rig.created(), ["app#0"]);
}

#[tokio::test(start_paused = true)]
async fn lost_events_and_stale_lists_make_no_duplicate() {
    let mut rig = Rig::new(APP);
    rig.fake.drop_events(4);
    rig.fake.inject(Fault::delay(Rpc::ListContainers, Duration::from_millis(700)).on_reply());
    rig.fake
        .inject(Fault::error(Rpc::CreateContainer, Error::unavailable("lost")).on_reply().times(1));
    rig.start().await;
    rig.running("app", 0).await;
    idle().await;
    assert_eq!(rig.created(), ["app#0"]);
}

#[tokio::test(start_paused = true)]
async fn an_exit_code_outlives_its_container() {
    let two =
        "restartPolicy: Never, containers: [{name: app, image: 'a:1'}, {name: b, image: 'a:1'}]";
    let rig = Rig::started(two).await;
    let app = rig.running("app", 0).await;
    let other = rig.running("b", 0).await;
    rig.fake.exit(&app, 1).await;
    rig.until(async || exit_code(&rig).is_some()).await;
    rig.client.remove_container(&app).await.unwrap();
    idle().await;
    rig.fake.exit(&other, 0).await;
    rig.phase("Failed").await;
    idle().await;
    assert_eq!(
        (rig.status().phase.as_deref().unwrap_or_default(), exit_code(&rig)),
        ("Failed", Some(1))
    );
    assert_eq!(rig.created(), ["app#0", "b#0"]);
}

#[tokio::test(start_paused = true)]
async fn a_failed_inspection_does_not_strand_a_restored_manifest() {
    for error in [Error::not_found("no such container"), Error::new(ErrorKind::Unknown, "hiccup")] {
        let rig = Rig::started(APP).await;
        let first = rig.running("app", 0).await;
        let fault = rig.fake.inject(Fault::error(Rpc::ContainerStatus, error).id(&first).times(1));
        rig.delete();
        fault.until_hit(1).await;
        rig.write(APP);
        rig.until(async || rig.created().len() == 2).await;
        idle().await;
        let left = rig.client.containers().await.unwrap();
        assert!(left.len() == 1 && rig.running("app", 0).await != first, "{left:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn termination_waits_for_no_timer() {
    let rig = Rig::started(RUN_ONCE).await;
    rig.fake.exit(&rig.running("app", 0).await, 0).await;
    let took = rig.until(async || rig.status().phase.as_deref() == Some("Succeeded")).await;
    assert!(took <= Duration::from_millis(100), "{took:?}");
}

#[tokio::test(start_paused = true)]
async fn the_init_order_holds_after_a_reboot() {
    let init = "initContainers: [{name: side, image: 'a:1', restartPolicy: Always}, {name: init, image: 'a:1'}]";
    let mut rig = Rig::started(&format!("{init}, {APP}")).await;
    rig.fake.exit(&rig.running("init", 0).await, 0).await;
    rig.running("app", 0).await;
    rig.kill().await;
    rig.client.stop_sandbox(&rig.client.sandboxes().await.unwrap()[0].id).await.unwrap();
    rig.fake.clear_calls();

    rig.start().await;
    let init = rig.running("init", 1).await;
    idle().await;
    assert_eq!(
        (rig.status().phase.as_deref().unwrap_or_default(), rig.created().len()),
        ("Pending", 2)
    );
    rig.fake.exit(&init, 0).await;
    rig.running("app", 1).await;
    assert_eq!(rig.created(), ["side#1", "init#1", "app#1"]);
}

#[tokio::test(start_paused = true)]
async fn a_sandbox_that_outlives_its_call_is_adopted() {
    let mut rig = Rig::new(APP);
    let late = Error::new(ErrorKind::TimedOut, "deadline exceeded");
    rig.fake.inject(Fault::error(Rpc::RunPodSandbox, late).on_reply().times(1));
    rig.start().await;
    rig.running("app", 0).await;
    assert_eq!(rig.fake.count(Rpc::RunPodSandbox), 1);
}

#[tokio::test(start_paused = true)]
async fn sandboxes_that_die_at_once_are_not_made_in_a_tight_loop() {
    let rig = Rig::started(APP).await;
    for _ in 0..400 {
        for sandbox in rig.client.sandboxes().ready().await.unwrap() {
            rig.fake.kill_sandbox(&sandbox.id).await;
        }
        sleep(Duration::from_millis(50)).await;
    }
    assert_eq!(rig.fake.count(Rpc::RunPodSandbox), 5, "at 0, 1, 3, 7 and 15 s");
}

#[tokio::test(start_paused = true)]
async fn a_run_once_pod_that_a_reboot_took_does_not_run_again() {
    // A power cut can take the status file, and the first release kept no journal.
    for lost in ["root/status", "root/starts"] {
        let mut rig = Rig::started(RUN_ONCE).await;
        rig.running("app", 0).await;
        rig.kill().await;
        std::fs::remove_dir_all(rig.path(lost)).unwrap();
        rig.client.remove_sandbox(&rig.client.sandboxes().await.unwrap()[0].id).await.unwrap();
        rig.start().await;
        rig.phase("Failed").await;
        assert_eq!((rig.created().len(), exit_code(&rig)), (1, Some(137)), "{lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_post_start_hook_is_run_again_only_if_it_was_cut_short() {
    let hook = "lifecycle: {postStart: {exec: {command: [x]}}}";
    let mut rig = Rig::new(&format!("containers: [{{name: app, image: 'app:1', {hook}}}]"));
    let hang = rig.fake.inject(Fault::hang(Rpc::ExecSync).times(1));
    rig.start().await;
    hang.until_hit(1).await;
    for _ in 0..2 {
        rig.kill().await;
        rig.start().await;
        rig.until(async || rig.container("app").ready).await;
        assert_eq!((rig.fake.count(Rpc::ExecSync), rig.created().len()), (2, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_pod_waits_for_its_host_port() {
    let spec =
        "containers: [{name: app, image: 'app:1', ports: [{containerPort: 1, hostPort: 1}]}]";
    let mut rig = Rig::new(spec);
    rig.write_file(
        "a.yaml",
        &format!("{{apiVersion: v1, kind: Pod, metadata: {{name: a}}, spec: {{{spec}}}}}"),
    );
    rig.start().await;
    rig.waiting("app", "NodePorts").await;
    std::fs::remove_file(rig.path("manifests/a.yaml")).unwrap();
    rig.running("app", 0).await;
}
