//! Where runtimes differ, and the client hides it. The replies are those that the real ones give.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::rpc::{Request, Response, Rpc};
use cri_api::v1::{self, CgroupDriver};
use cri_client::{Error, ErrorKind, Result};
use futures::TryStreamExt;

use crate::support::*;

#[tokio::test]
async fn an_exec_timeout_on_crio_is_timed_out() {
    for (code, expected) in [(-1, Err(ErrorKind::TimedOut)), (1, Ok(1))] {
        let output = v1::ExecSyncResponse::new().with_stderr("command timed out");
        let output = output.with_exit_code(code);
        let cri = Stub::client(move |_| Some(Ok(Response::ExecSync(output.clone()))));
        let result = cri.exec_sync("c", ["sleep", "9"], Some(Duration::from_secs(1))).await;
        assert_eq!(result.map(|output| output.exit_code).map_err(|error| error.kind()), expected);
    }
}

#[tokio::test]
async fn a_pull_that_answers_with_a_digest_gives_the_id() {
    let cri = Stub::client(|request| {
        Some(Ok(match request {
            Request::ImageStatus(status) => {
                assert_eq!(status.image().image, "app@sha256:d1");
                let image = v1::Image::new().with_id("sha256:1d").with_size(1);
                Response::ImageStatus(v1::ImageStatusResponse::new().with_image(image))
            }
            _ => Response::PullImage(v1::PullImageResponse::new().with_image_ref("app@sha256:d1")),
        }))
    });
    assert_eq!(cri.pull("app").await.unwrap().as_str(), "sha256:1d");
}

#[tokio::test]
async fn stopping_or_removing_what_is_gone_succeeds() {
    let cri = Stub::client(|_| Some(Err(Error::not_found("No such container"))));
    cri.stop_container("c", Duration::ZERO).await.unwrap();
    cri.remove_container("c").await.unwrap();
    cri.stop_sandbox("s").await.unwrap();
    cri.remove_sandbox("s").await.unwrap();
    cri.remove_image("i").await.unwrap();
    assert!(cri.start_container("c").await.unwrap_err().is_not_found());
}

/// The cgroup parent that `run` asks for, on a runtime that answers `RuntimeConfig` with `driver`.
async fn parent(driver: Result<Option<CgroupDriver>>, handler: &str, chosen: &str) -> String {
    const CONTAINERD_1: &str = r#"{"containerd": {"defaultRuntimeName": "runc", "runtimes": {
        "runc": {"options": {"SystemdCgroup": true}}, "other": {"options": null}}}}"#;
    let asked = Arc::new(Mutex::new(None));
    let record = asked.clone();
    let cri = Stub::client(move |request| {
        Some(match request {
            Request::RuntimeConfig(_) => driver.clone().map(|driver| {
                let mut config = v1::RuntimeConfigResponse::new();
                config.linux =
                    driver.map(|it| v1::LinuxRuntimeConfiguration::new().with_cgroup_driver(it));
                Response::RuntimeConfig(config)
            }),
            Request::Status(_) => Ok(Response::Status(
                v1::StatusResponse::new().with_info([("config", CONTAINERD_1)]),
            )),
            Request::ImageStatus(_) => Ok(Response::ImageStatus(Default::default())),
            Request::PullImage(_) => {
                Ok(Response::PullImage(v1::PullImageResponse::new().with_image_ref("id")))
            }
            Request::RunPodSandbox(run) => {
                *record.lock().unwrap() = Some(run.config().linux().cgroup_parent.clone());
                Err(Error::internal("far enough"))
            }
            other => panic!("{other:?}"),
        })
    });
    let linux = v1::LinuxPodSandboxConfig::new().with_cgroup_parent(chosen);
    let run = cri.run("app").runtime_handler(handler).sandbox(|pod| pod.with_linux(linux));
    assert_eq!(run.await.unwrap_err().rpc(), Some(Rpc::RunPodSandbox));
    asked.lock().unwrap().take().unwrap()
}

#[tokio::test]
async fn a_run_gets_a_slice_only_with_the_systemd_driver() {
    let systemd = || Ok(Some(CgroupDriver::Systemd));
    assert_eq!(parent(systemd(), "", "").await, "/cri_client.slice");
    assert_eq!(parent(systemd(), "", "/mine.slice").await, "/mine.slice");
    assert_eq!(parent(Ok(Some(CgroupDriver::Cgroupfs)), "", "").await, "");
    assert_eq!(parent(Ok(None), "", "").await, "");
    let old = || Err(Error::unimplemented("unknown method"));
    assert_eq!(parent(old(), "", "").await, "/cri_client.slice");
    assert_eq!(parent(old(), "other", "").await, "");
}

#[tokio::test]
async fn errors_that_cri_dockerd_gives_no_code_get_their_kind() {
    let cases = [
        ("Error response from daemon: No such container: c", ErrorKind::NotFound),
        ("docker does not support reopening container log files", ErrorKind::Unimplemented),
        ("Error response from daemon: something else", ErrorKind::Unknown),
    ];
    for (message, kind) in cases {
        let server = Scripted::answering(vec![Step::Status(2, message)]);
        assert_eq!(server.client().reopen_container_log("c").await.unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn an_event_stream_that_crio_ends_at_once_is_unimplemented() {
    let server = Scripted::answering(vec![OK]);
    let first = async { server.client().events().await?.try_next().await };
    assert!(soon(first).await.unwrap_err().is_unimplemented());
}

#[tokio::test]
async fn a_silent_event_stream_that_ends_later_is_a_gap() {
    let shutdown = Arc::new(tokio::sync::Notify::new());
    let server = Scripted::answering(vec![Step::Until(shutdown.clone()), OK]);
    let mut events = soon(server.client().events()).await.unwrap();
    shutdown.notify_one();
    let event = soon(events.try_next()).await.unwrap();
    assert!(matches!(event, Some(cri_client::events::Event::Gap { .. })), "{event:?}");
}
