use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use cri_api::Error;
use cri_api::rpc::{Request, Rpc};
use cri_server_kit::fake::{ExecOutput, Fault};
use serde_json::json;
use syncloop_core::Update;
use tokio::time::{Instant, sleep};

use crate::rig::{APP, RUN_ONCE, Rig, idle};

fn app_with(fields: &str) -> String {
    format!("containers: [{{name: app, image: 'app:1', {fields}}}]")
}

fn config_map(name: &str, value: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{k: {value}}}}}")
}

/// Makes every command exit with the code in the returned cell.
fn exec_code(rig: &Rig) -> Arc<AtomicI32> {
    let code = Arc::new(AtomicI32::new(0));
    let shared = code.clone();
    rig.fake.on_exec(move |_, _| ExecOutput::code(shared.load(Ordering::Relaxed)));
    code
}

#[tokio::test(start_paused = true)]
async fn a_crash_loop_backs_off_and_its_dead_containers_are_collected() {
    let rig = Rig::started(APP).await;
    let mut delays = Vec::new();
    for attempt in 0..4 {
        rig.fake.exit(&rig.running("app", attempt).await, 1).await;
        let exited = Instant::now();
        if attempt > 0 {
            rig.waiting("app", "CrashLoopBackOff").await;
        }
        rig.running("app", attempt + 1).await;
        delays.push(exited.elapsed().as_secs_f32().round() as u32);
    }
    // The age of an exit starts from the wall clock, which a busy machine can move on a little.
    assert!(delays.iter().zip([0, 10, 20, 40]).all(|(a, b)| a.abs_diff(b) <= 2), "{delays:?}");
    idle().await;
    let kept = rig.client.containers().await.unwrap();
    assert_eq!(kept.iter().map(|container| container.attempt).min(), Some(3));
    let logs = fs::read_dir(rig.path("logs")).unwrap().next().unwrap().unwrap().path();
    assert_eq!(fs::read_dir(logs.join("app")).unwrap().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_new_agent_adopts_pods_with_their_probe_results() {
    let probes = "startupProbe: {exec: {command: [x]}, failureThreshold: 1},
                  readinessProbe: {exec: {command: [x]}, failureThreshold: 99}";
    let mut rig = Rig::started(&app_with(probes)).await;
    rig.until(async || rig.container("app").ready).await;
    let before = rig.status();
    rig.kill().await;
    exec_code(&rig).store(1, Ordering::Relaxed);
    rig.start().await;
    idle().await;
    assert_eq!((rig.status(), rig.created()), (before, vec!["app#0".into()]));
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_stays_finished_even_if_the_runtime_forgets_it() {
    let mut rig = Rig::started(RUN_ONCE).await;
    rig.fake.exit(&rig.running("app", 0).await, 0).await;
    rig.phase("Succeeded").await;
    rig.kill().await;
    rig.client.remove_sandbox(&rig.client.sandboxes().await.unwrap()[0].id).await.unwrap();
    rig.start().await;
    idle().await;
    assert_eq!(
        (rig.status().phase.as_deref().unwrap_or_default(), rig.created().len()),
        ("Succeeded", 1)
    );
    rig.delete();
    rig.emptied().await;
}

#[tokio::test(start_paused = true)]
async fn only_its_own_orphans_are_removed_and_only_when_it_can_be_sure() {
    let mut rig = Rig::started(&app_with("lifecycle: {preStop: {exec: {command: [bye]}}}")).await;
    let foreign = rig.fake.add_container(&rig.fake.add_pod("web").await, "app").await;
    rig.running("app", 0).await;
    rig.kill().await;
    rig.write_file("web.yaml", "half: [written");
    rig.start().await;
    idle().await;
    assert_eq!(rig.client.containers().running().await.unwrap().len(), 2);

    rig.delete();
    idle().await;
    let left = rig.client.containers().await.unwrap();
    assert_eq!(Vec::from_iter(left.iter().map(|container| &container.id)), [&foreign]);
    assert_eq!(rig.fake.count(Rpc::ExecSync), 1, "an orphan gets its preStop hook");
}

#[tokio::test(start_paused = true)]
async fn an_edited_pod_starts_after_the_old_one_has_stopped() {
    for while_down in [false, true] {
        let mut rig = Rig::started(APP).await;
        rig.fake.ignore_signals(&rig.running("app", 0).await);
        if while_down {
            rig.kill().await;
        }
        rig.write("containers: [{name: next, image: 'app:2'}]");
        if while_down {
            rig.start().await;
        }
        let running = async || rig.client.containers().running().await.unwrap();
        let took = rig.until(async || running().await.iter().any(|c| c.name == "next")).await;
        assert!(took >= Duration::from_secs(29) && running().await.len() == 1, "{took:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn deletion_interrupts_a_pull_a_sandbox_and_a_hook() {
    for rpc in [Rpc::PullImage, Rpc::RunPodSandbox, Rpc::ExecSync] {
        let mut rig = Rig::new(&app_with("lifecycle: {postStart: {exec: {command: [x]}}}"));
        let hang = rig.fake.inject(Fault::hang(rpc));
        rig.start().await;
        hang.until_hit(1).await;
        rig.delete();
        // At worst, the directory's next poll notices.
        assert!(rig.emptied().await < Duration::from_secs(12), "{rpc}");
    }
}

#[tokio::test(start_paused = true)]
async fn sidecars_stop_last_in_reverse_order_within_one_grace_period() {
    let sidecar = |name| format!("{{name: {name}, image: 'app:1', restartPolicy: Always}}");
    let app = app_with("lifecycle: {preStop: {sleep: {seconds: 12}}}");
    let spec = format!("{app}, initContainers: [{}, {}]", sidecar("a"), sidecar("b"));
    let rig = Rig::started(&spec).await;
    let ids = [rig.running("app", 0).await, rig.running("b", 0).await, rig.running("a", 0).await];
    rig.delete();
    rig.emptied().await;
    let stops = rig.fake.calls().into_iter().filter_map(|call| match call {
        Request::StopContainer(stop) => Some((stop.container_id, stop.timeout)),
        _ => None,
    });
    assert_eq!(Vec::from_iter(stops), ids.map(|id| (id, 18)));
}

#[tokio::test(start_paused = true)]
async fn probes_set_readiness_and_restart_a_dead_container() {
    let probes = "readinessProbe: {exec: {command: [x]}, periodSeconds: 1, failureThreshold: 1},
                  livenessProbe: {exec: {command: [x]}, periodSeconds: 5}";
    let rig = Rig::started(&format!("restartPolicy: OnFailure, {}", app_with(probes))).await;
    let code = exec_code(&rig);
    rig.until(async || rig.container("app").ready).await;

    let outage = rig.fake.inject(Fault::error(Rpc::ExecSync, Error::unavailable("restarting")));
    idle().await;
    assert!(
        rig.container("app").ready && rig.created().len() == 1,
        "the runtime's fault is not the pod's"
    );
    outage.clear();

    code.store(1, Ordering::Relaxed);
    assert!(rig.until(async || !rig.container("app").ready).await < Duration::from_secs(2));
    let took = rig.until(async || rig.created().len() == 2).await;
    assert!((9..=15).contains(&took.as_secs()), "three failures, 5 s apart: {took:?}");
}

#[tokio::test(start_paused = true)]
async fn a_failed_pull_backs_off_and_then_uses_its_secret() {
    let mut rig = Rig::new(&format!("imagePullSecrets: [{{name: key}}], {APP}"));
    let secret = r#"{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData:
        {.dockerconfigjson: '{"auths": {"docker.io": {"username": "me", "password": "pw"}}}'}}"#;
    rig.write_file("key.yaml", secret);
    let broken = rig.fake.inject(Fault::error(Rpc::PullImage, Error::not_found("no such tag")));
    rig.start().await;
    let minute = sleep(Duration::from_secs(60));
    rig.waiting("app", "ErrImagePull").await;
    rig.waiting("app", "ImagePullBackOff").await;
    minute.await;
    assert_eq!(broken.hits(), 3, "at 0, 10 and 30 s");
    broken.clear();
    rig.running("app", 0).await;
    let signed_in =
        |call: &Request| matches!(call, Request::PullImage(r) if r.auth().username == "me");
    assert!(rig.fake.calls().iter().any(signed_in));
}

#[tokio::test(start_paused = true)]
async fn a_config_map_volume_waits_for_its_object_and_follows_it() {
    let app = app_with("volumeMounts: [{name: v, mountPath: /v}]");
    let rig = Rig::started(&format!("volumes: [{{name: v, configMap: {{name: c}}}}], {app}")).await;
    idle().await;
    assert_eq!(rig.fake.count(Rpc::RunPodSandbox), 0);
    rig.write_file("map.yaml", &config_map("c", "one"));
    let status = rig.client.container_status(rig.running("app", 0).await).await.unwrap();
    let read = || fs::read_to_string(format!("{}/k", status.mounts[0].host_path)).unwrap();
    assert_eq!((read().as_str(), status.mounts[0].readonly), ("one", true));
    rig.write_file("map.yaml", &config_map("c", "two"));
    rig.until(async || read() == "two").await;
    assert_eq!(rig.created().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_active_deadline_ends_even_a_hung_start() {
    let mut rig = Rig::new(&format!("activeDeadlineSeconds: 7, {APP}"));
    rig.fake.inject(Fault::hang(Rpc::PullImage));
    rig.start().await;
    let took = rig.until(async || rig.status().reason.as_deref() == Some("DeadlineExceeded")).await;
    assert_eq!((took.as_secs(), rig.status().phase.as_deref().unwrap_or_default()), (7, "Failed"));
}

#[tokio::test(start_paused = true)]
async fn a_large_log_is_rotated() {
    let rig = Rig::started(APP).await;
    let id = rig.running("app", 0).await;
    let log = rig.client.container_status(&id).await.unwrap().log_path.unwrap();
    rig.fake.write_stdout(&id, "old\n".repeat(100)).await;
    idle().await;
    rig.fake.write_stdout(&id, "new\n").await;
    assert_eq!(fs::read_to_string(&log).unwrap().lines().count(), 1);
    assert_eq!(fs::read_dir(log.parent().unwrap()).unwrap().count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_shorter_grace_period_cuts_a_stop_short() {
    let rig = Rig::started(&format!("terminationGracePeriodSeconds: 600, {APP}")).await;
    rig.fake.ignore_signals(&rig.running("app", 0).await);
    rig.delete();
    rig.until(async || rig.fake.count(Rpc::StopContainer) == 1).await;
    let pods = rig.handle.as_ref().unwrap();
    let reason = syncloop_core::Reason::new("Hurry", "");
    drop(pods.evict(pods.workers()[0].key(), reason, Some(Duration::from_secs(5))));
    assert_eq!(rig.emptied().await.as_secs(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_config_map_does_not_freeze_the_other_volumes() {
    let app = app_with("volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}]");
    let volumes = "volumes: [{name: a, configMap: {name: a}}, {name: b, configMap: {name: b}}]";
    let mut rig = Rig::new(&format!("{volumes}, {app}"));
    rig.write_file(
        "maps.yaml",
        &format!("[{}, {}]", config_map("a", "one"), config_map("b", "one")),
    );
    rig.start().await;
    let status = rig.client.container_status(rig.running("app", 0).await).await.unwrap();
    let read =
        |at: usize| fs::read_to_string(format!("{}/k", status.mounts[at].host_path)).unwrap();
    rig.write_file("maps.yaml", &config_map("b", "two"));
    rig.until(async || read(1) == "two").await;
    assert_eq!(read(0), "one");
}

#[tokio::test(start_paused = true)]
async fn an_ephemeral_container_gets_a_volume_that_nothing_mounted_before() {
    let mut rig = Rig::started(&format!("volumes: [{{name: spare, emptyDir: {{}}}}], {APP}")).await;
    rig.running("app", 0).await;
    let desired = rig.handle.as_ref().unwrap().workers()[0].spec().unwrap().clone();
    rig.kill().await;
    rig.delete();
    // A manifest's edit would be a new pod, so the change comes from a source of the test's own.
    let mut feed = None;
    rig.start_with(|agent| feed = Some(agent.runtime.sync_loop.feed("test"))).await.unwrap();
    let feed = feed.unwrap();
    feed.send(Update::set([(desired.uid(), desired.clone())]));
    idle().await;
    rig.fake.exit(&rig.running("app", 0).await, 1).await;
    rig.running("app", 1).await;

    let mounts = json!([{"name": "spare", "mountPath": "/spare"}]);
    let added = json!([{"name": "debug", "image": "app:1", "volumeMounts": mounts}]);
    let mut pod = Arc::unwrap_or_clone(desired.pod.pod().clone());
    let spec = pod.spec.as_mut().unwrap();
    spec.ephemeral_containers = serde_json::from_value(added).unwrap();
    feed.send(Update::put(desired.uid(), desired.with_pod(pod)));
    let status = rig.client.container_status(rig.running("debug", 0).await).await.unwrap();
    assert_eq!(fs::metadata(&status.mounts[0].host_path).unwrap().mode() & 0o777, 0o777);
}

#[tokio::test(start_paused = true)]
async fn a_termination_message_survives_an_interrupted_sync() {
    // Finding the log takes a status call, and one of these moments falls within it.
    for moment in [500, 1500, 2500, 3500].map(Duration::from_millis) {
        let app = app_with("terminationMessagePolicy: FallbackToLogsOnError");
        let rig = Rig::started(&format!("restartPolicy: Never, {app}")).await;
        let id = rig.running("app", 0).await;
        rig.fake.write_stdout(&id, "last words\n").await;
        idle().await;
        rig.fake.inject(Fault::delay(Rpc::ContainerStatus, Duration::from_secs(1)));
        rig.fake.exit(&id, 1).await;
        sleep(moment).await;
        let pods = rig.handle.as_ref().unwrap();
        drop(pods.evict(pods.workers()[0].key(), syncloop_core::Reason::new("Hurry", ""), None));
        rig.phase("Failed").await;
        let end = rig.container("app").state.unwrap().terminated.unwrap();
        assert_eq!(end.message.as_deref().unwrap_or_default(), "last words\n", "{moment:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_of_a_port_that_has_no_such_name_kills_nothing() {
    let rig = Rig::started(&app_with("livenessProbe: {tcpSocket: {port: misspelt}}")).await;
    idle().await;
    assert_eq!(rig.created(), ["app#0"]);
}
