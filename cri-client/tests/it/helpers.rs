//! Typed calls and helpers against the kit's fake runtime.

use std::time::Duration;

use cri_api::rpc::{Request, Rpc};
use cri_api::v1::{self, ContainerEventType, ContainerState};
use cri_client::events::Event;
use cri_client::{Builder, Client, Error, ErrorKind, PullPolicy};
use cri_server_kit::fake::{FakeRuntime, Fault};
use futures::TryStreamExt;
use tokio::time::{sleep, timeout};

use crate::logs::show;
use crate::support::soon;

fn in_process() -> (FakeRuntime, Client) {
    let fake = FakeRuntime::new();
    (fake.clone(), Client::from_service(fake))
}

#[tokio::test]
async fn a_container_is_run_watched_and_followed_through_a_restart() {
    let fake = FakeRuntime::new();
    let logs = tempfile::tempdir().unwrap();
    let mut server = fake.serve().await;
    let cri = Client::connect(server.endpoint()).await.unwrap();
    let mut events = cri.events().await.unwrap();
    let run = cri
        .run("app")
        .name("web")
        .namespace("shop")
        .label("tier", "front")
        .log_directory(logs.path());
    let started = run.await.unwrap();
    let id = &started.container_id;

    let listed = cri
        .containers()
        .running()
        .namespace("shop")
        .pod_name("web")
        .label("tier", "front")
        .await
        .unwrap();
    assert_eq!((&listed[0].id, &listed[0].sandbox_id), (id, &started.sandbox_id));
    assert_eq!(listed[0].pod(), Some(cri.container_pod(id.short()).await.unwrap()));
    assert!(cri.container_pod("").await.unwrap_err().is_not_found());
    assert_eq!(cri.containers().exited().await.unwrap(), []);

    let lines = cri.logs(id).follow().await.unwrap();
    fake.write_stdout(id, "before\n").await;
    server.stop().await;
    fake.write_stderr(id, "during\n").await;
    server.start().await;
    while !matches!(soon(events.try_next()).await.unwrap(), Some(Event::Gap { .. })) {}
    fake.write_stdout(id, "after").await;
    fake.exit(id, 3).await;

    let Some(Event::Container(event)) = soon(events.try_next()).await.unwrap() else {
        panic!("no event")
    };
    assert_eq!((event.kind, event.is_sandbox()), (ContainerEventType::Stopped, false));
    assert_eq!(
        (event.status().unwrap().exit_code, event.pod().unwrap().to_string()),
        (3, "shop/web".into())
    );
    let lines: Vec<_> = soon(lines.map_ok(|line| show(&line)).try_collect()).await.unwrap();
    assert_eq!(lines, ["before", "during", "after…"]);
    let status = cri.wait_for_exit(id).await.unwrap();
    assert_eq!((status.state, status.exit_code), (ContainerState::Exited, Some(3)));
    assert!(status.finished_at.is_some());
}

#[tokio::test]
async fn pulls_obey_their_policy_and_carry_the_credentials() {
    let (fake, cri) = in_process();
    assert!(cri.pull("app").policy(PullPolicy::Never).await.unwrap_err().is_not_found());
    assert_eq!(fake.count(Rpc::PullImage), 0);
    let auth = v1::AuthConfig::new().with_username("me").with_password("secret");
    let id = cri.pull("app").policy(PullPolicy::IfNotPresent).auth(auth.clone()).await.unwrap();
    assert!(
        matches!(fake.calls().pop(), Some(Request::PullImage(pull)) if pull.auth == Some(auth))
    );
    for (policy, pulls) in
        [(PullPolicy::Never, 1), (PullPolicy::IfNotPresent, 1), (PullPolicy::Always, 2)]
    {
        assert_eq!(cri.pull("app").policy(policy).await.unwrap(), id);
        assert_eq!(fake.count(Rpc::PullImage), pulls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_fails_or_is_dropped_leaves_no_sandbox() {
    for rpc in [Rpc::RunPodSandbox, Rpc::CreateContainer, Rpc::StartContainer] {
        let (fake, cri) = in_process();
        let logs = tempfile::tempdir().unwrap();
        fake.inject(Fault::error(rpc, Error::internal("no")).times(1));
        assert_eq!(cri.run("app").log_directory(logs.path()).await.unwrap_err().rpc(), Some(rpc));
        assert_eq!(cri.sandboxes().await.unwrap(), []);

        fake.clear_calls();
        fake.inject(Fault::delay(rpc, Duration::from_secs(10)));
        timeout(Duration::from_secs(5), cri.run("app").log_directory(logs.path()))
            .await
            .unwrap_err();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(
            (fake.count(Rpc::RemovePodSandbox), cri.sandboxes().await.unwrap()),
            (1, vec![]),
            "{rpc}"
        );
    }
}

#[tokio::test]
async fn a_run_takes_a_uid_and_can_keep_no_log() {
    let (fake, cri) = in_process();
    let started = cri.run("app").name("web").uid("7").discard_output().await.unwrap();
    let pod = cri.container_pod(&started.container_id).await.unwrap();
    assert_eq!((pod.name.as_str(), pod.uid.as_str()), ("web", "7"));
    let create = fake.calls().into_iter().find_map(|call| match call {
        Request::CreateContainer(create) => Some(create),
        _ => None,
    });
    let create = create.unwrap();
    assert_eq!((&*create.sandbox_config().log_directory, &*create.config().log_path), ("", ""));
}

#[tokio::test]
async fn a_name_cannot_steer_the_log_out_of_its_directory() {
    let (fake, cri) = in_process();
    let logs = tempfile::tempdir().unwrap();
    let error =
        cri.run("app").name("../up").log_directory(logs.path().join("in")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert_eq!(fake.calls(), []);
}

#[tokio::test(start_paused = true)]
async fn waiting_outlasts_an_outage_but_not_a_removal() {
    let (fake, cri) = in_process();
    let id = fake.add_container(&fake.add_pod("web").await, "app").await;
    let outage = fake.inject(Fault::error(Rpc::ContainerStatus, Error::unavailable("down")));
    let (status, ()) = tokio::join!(cri.wait_for_exit(&id), async {
        sleep(Duration::from_secs(600)).await;
        fake.exit(&id, 7).await;
        outage.clear();
    });
    assert_eq!(status.unwrap().exit_code, Some(7));
    assert!((600..620).contains(&fake.count(Rpc::ContainerStatus)));
    cri.remove_container(&id).await.unwrap();
    assert!(cri.wait_for_exit(&id).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn a_process_is_traced_by_its_cgroup_or_else_its_ancestors() {
    let fake = FakeRuntime::new();
    let root = tempfile::tempdir().unwrap();
    let cri = Builder::from_service(fake.clone()).host_root(root.path()).connect_lazy().unwrap();
    let pod = fake.add_pod("web").await;
    let app = fake.add_container(&pod, "app").await;
    let sidecar = fake.add_container(&pod, "sidecar").await;
    let process = |pid: u32, parent: u32, cgroup: &str| {
        let directory = root.path().join(format!("proc/{pid}"));
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join("stat"), format!("{pid} (a) S 1 (b) S {parent} 0 0"))
            .unwrap();
        std::fs::write(directory.join("cgroup"), format!("0::{cgroup}\n")).unwrap();
    };
    let owner = async |pid| cri.container_of_pid(pid).await.unwrap().map(|container| container.id);

    // The container may name a cgroup below its own after another container.
    process(2, 1, &format!("/kubepods.slice/cri-containerd-{app}.scope/{sidecar}"));
    assert_eq!(owner(2).await, Some(app.clone()));
    assert_eq!(fake.count(Rpc::ContainerStatus), 0);
    process(3, cri.container_pid(&sidecar).await.unwrap(), "/");
    process(4, 3, "/");
    assert_eq!(owner(4).await, Some(sidecar));
    process(5, 5, &format!("/kubepods/{pod}"));
    assert_eq!(owner(5).await, None);
    assert!(cri.container_of_pid(6).await.unwrap_err().is_not_found());

    fake.exit(&app, 0).await;
    assert_eq!(cri.container_pid(&app).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
}

#[test]
fn futures_and_streams_can_move_between_threads() {
    fn send(_: impl Send) {}
    fn shared<T: Send + Sync + 'static>() {}
    shared::<Client>();
    shared::<Builder>();
    shared::<cri_client::logs::LogStream>();
    let (_, cri) = in_process();
    send(Client::connect("/absent"));
    send(cri_client::Discovery::empty().find());
    send(cri.events());
    send(cri.remove_image("i"));
    send(cri.container_of_pid(1));
    send(cri.wait_for_exit("c"));
    send(cri.exec_sync("c", ["true"], None));
}
