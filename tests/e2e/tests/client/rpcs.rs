//! Calls every RPC, and compares the outcomes with `docs/tools/compatibility.md`.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_api::v1::{self, ContainerEventType, ContainerState, PodSandboxState};
use cri_api::{Context, ErrorKind, ResponseStream, Result};
use cri_client::Client;
use cri_client::events::Event;
use cri_e2e::{Daemon, SCRATCH, eventually};
use futures::TryStreamExt;

use crate::IMAGE;

const TABLE: &str = include_str!("../../../../docs/tools/compatibility.md");
/// What containerd and CRI-O say to a checkpoint on a node without CRIU.
const WITHOUT_CRIU: [&str; 2] = ["criu", "checkpoint/restore support not available"];

#[derive(Default)]
struct Outcomes(BTreeMap<&'static str, &'static str>);

impl Outcomes {
    /// For an RPC that a release may lack. Any other failure fails the test.
    fn optional<T>(&mut self, rpc: Rpc, result: Result<T>) -> Option<T> {
        if let Err(error) = &result {
            assert!(error.is_unimplemented() && error.rpc() == Some(rpc), "{error:?}");
        }
        self.0.insert(rpc.name(), if result.is_ok() { "yes" } else { "no" });
        result.ok()
    }

    fn required<T>(&mut self, rpc: Rpc, result: Result<T>) -> T {
        self.optional(rpc, result).unwrap_or_else(|| panic!("{rpc} is unimplemented"))
    }

    async fn streamed<T: Debug>(&mut self, rpc: Rpc, opened: Result<ResponseStream<T>>) {
        let batches = async { opened?.try_collect::<Vec<_>>().await }.await;
        assert!(self.optional(rpc, batches).is_none_or(|batches| !batches.is_empty()));
    }
}

fn documented(column: &str) -> BTreeMap<&'static str, &'static str> {
    let cells = |line: &'static str| {
        line.split('|').map(|cell| cell.trim().trim_matches('`')).collect::<Vec<_>>()
    };
    let mut rows = TABLE
        .lines()
        .skip_while(|line| !line.starts_with("| RPC |"))
        .take_while(|line| line.starts_with('|'));
    let index = cells(rows.next().unwrap()).iter().position(|&name| name == column).unwrap();
    rows.skip(1).map(cells).map(|cells| (cells[1], cells[index])).collect()
}

/// Returns the RPCs that the runtime offers.
pub async fn match_the_table(runtime: &Daemon, column: &str) -> Vec<Rpc> {
    // Each call must go out as the RPC that it is recorded under.
    let cri = Client::builder(runtime.socket()).streamed_lists(false).connect().await.unwrap();
    let (mut seen, cx) = (Outcomes::default(), Context::new());

    seen.required(Rpc::Version, cri.version().await);
    let status = seen.required(Rpc::Status, cri.status().await);
    assert!(status.is_runtime_ready() && status.is_network_ready(), "{status:?}");
    if let Some(driver) = seen.optional(Rpc::RuntimeConfig, cri.cgroup_driver().await) {
        assert_eq!(driver, Some(v1::CgroupDriver::Cgroupfs));
    }
    seen.required(Rpc::UpdateRuntimeConfig, cri.set_pod_cidr("10.88.0.0/16").await);
    let events = seen.optional(Rpc::GetContainerEvents, cri.events().await);

    assert_eq!(cri.image_status(IMAGE).await.unwrap(), None);
    let image = seen.required(Rpc::PullImage, cri.pull(IMAGE).await);
    assert_eq!(seen.required(Rpc::ImageStatus, cri.image_status(IMAGE).await).unwrap().id, image);
    assert!(
        seen.required(Rpc::ListImages, cri.images().await).iter().any(|listed| listed.id == image)
    );
    assert!(
        !seen.required(Rpc::ImageFsInfo, cri.image_fs_info().await).image_filesystems.is_empty()
    );

    let pod = v1::PodSandboxConfig::new()
        .with_metadata(
            v1::PodSandboxMetadata::new().with_name("every").with_namespace("rpc").with_uid("uid"),
        )
        .with_labels([("app", "rpcs")])
        .with_log_directory(format!("{SCRATCH}/rpcs"))
        .with_linux(v1::LinuxPodSandboxConfig::new().with_cgroup_parent("/kubepods/rpcs"));
    std::fs::create_dir(&pod.log_directory).unwrap();
    let sandbox = seen.required(Rpc::RunPodSandbox, cri.run_sandbox(pod.clone(), "").await);
    let status = seen.required(Rpc::PodSandboxStatus, cri.sandbox_status(&sandbox).await);
    assert_eq!(
        (status.state, status.pod.to_string(), status.ips.len()),
        (PodSandboxState::Ready, "rpc/every".into(), 1)
    );
    assert_eq!(
        seen.required(Rpc::ListPodSandbox, cri.sandboxes().ready().label("app", "rpcs").await)[0]
            .id,
        sandbox
    );
    assert_eq!(cri.sandboxes().label("app", "other").await.unwrap(), []);

    let config = v1::ContainerConfig::new()
        .with_metadata(v1::ContainerMetadata::new().with_name("app"))
        .with_image(IMAGE)
        .with_command(["sh", "-c", "trap '' TERM; exec sleep 1000"])
        .with_log_path("0.log");
    let id = seen.required(Rpc::CreateContainer, cri.create_container(&sandbox, config, pod).await);
    seen.required(Rpc::StartContainer, cri.start_container(&id).await);
    let status = seen.required(Rpc::ContainerStatus, cri.container_status(id.short()).await);
    assert_eq!((&status.id, status.state, status.exit_code), (&id, ContainerState::Running, None));
    assert_eq!(
        seen.required(Rpc::ListContainers, cri.containers().running().sandbox(&sandbox).await)[0]
            .id,
        id
    );
    assert!(cri.container_status("absent").await.unwrap_err().is_not_found());

    let limits = || v1::LinuxContainerResources::new().with_memory_limit_in_bytes(64 << 20);
    seen.required(
        Rpc::UpdateContainerResources,
        cri.update_container_resources(&id, limits()).await,
    );
    match cri.container_status(&id).await.unwrap().resources {
        Some(resources) => assert_eq!(resources.linux().memory_limit_in_bytes, 64 << 20),
        None => assert_eq!(runtime.name(), "cri-dockerd"),
    }
    seen.optional(
        Rpc::UpdatePodSandboxResources,
        cri.update_sandbox_resources(&sandbox, limits(), None).await,
    );
    seen.optional(Rpc::ReopenContainerLog, cri.reopen_container_log(&id).await);

    let script = ["sh", "-c", "echo out; echo err >&2; exit 3"];
    let output = seen.required(Rpc::ExecSync, cri.exec_sync(&id, script, None).await);
    assert_eq!(
        (&output.stdout[..], &output.stderr[..], output.exit_code),
        (&b"out\n"[..], &b"err\n"[..], 3)
    );
    let slow = cri.exec_sync(&id, ["sleep", "100"], Some(Duration::from_millis(1))).await;
    assert_eq!(slow.unwrap_err().kind(), ErrorKind::TimedOut);
    let exec = v1::ExecRequest::new().with_container_id(&id).with_cmd(["true"]).with_stdout(true);
    assert!(seen.required(Rpc::Exec, cri.exec_url(exec).await).contains("/exec/"));
    let attach = v1::AttachRequest::new().with_container_id(&id).with_stdout(true);
    assert!(seen.required(Rpc::Attach, cri.attach_url(attach).await).contains("/attach/"));
    let forward = v1::PortForwardRequest::new().with_pod_sandbox_id(&sandbox);
    assert!(
        seen.required(Rpc::PortForward, cri.port_forward_url(forward).await)
            .contains("/portforward/")
    );

    let stats = seen.required(Rpc::ContainerStats, cri.container_stats(&id).await);
    assert!(stats.memory().working_set_bytes().value > 0, "{stats:?}");
    let stats =
        seen.required(Rpc::ListContainerStats, cri.list_container_stats().sandbox(&sandbox).await);
    assert_eq!(stats[0].attributes().id, id.as_str());
    let stats = seen.optional(Rpc::PodSandboxStats, cri.sandbox_stats(&sandbox).await);
    assert!(stats.is_none_or(|stats| stats.attributes().id == sandbox.as_str()));
    let stats =
        seen.optional(Rpc::ListPodSandboxStats, cri.list_sandbox_stats().id(&sandbox).await);
    assert!(stats.is_none_or(|stats| stats.len() == 1));
    assert!(
        seen.optional(Rpc::ListMetricDescriptors, cri.metric_descriptors().await)
            .is_none_or(|all| !all.is_empty())
    );
    assert!(
        seen.optional(Rpc::ListPodSandboxMetrics, cri.sandbox_metrics().await)
            .is_none_or(|all| all.len() == 1)
    );

    let raw = cri.raw();
    seen.streamed(Rpc::StreamPodSandboxes, raw.stream_pod_sandboxes(&cx, Default::default()).await)
        .await;
    seen.streamed(Rpc::StreamContainers, raw.stream_containers(&cx, Default::default()).await)
        .await;
    seen.streamed(
        Rpc::StreamContainerStats,
        raw.stream_container_stats(&cx, Default::default()).await,
    )
    .await;
    seen.streamed(
        Rpc::StreamPodSandboxStats,
        raw.stream_pod_sandbox_stats(&cx, Default::default()).await,
    )
    .await;
    seen.streamed(
        Rpc::StreamPodSandboxMetrics,
        raw.stream_pod_sandbox_metrics(&cx, Default::default()).await,
    )
    .await;
    seen.streamed(Rpc::StreamImages, raw.stream_images(&cx, Default::default()).await).await;

    match cri.checkpoint_container(&id, format!("{SCRATCH}/checkpoint.tar"), None).await {
        Err(error) if WITHOUT_CRIU.iter().any(|it| error.message().to_lowercase().contains(it)) => {
            seen.0.insert(Rpc::CheckpointContainer.name(), "needs CRIU");
        }
        result => drop(seen.optional(Rpc::CheckpointContainer, result)),
    }

    seen.optional(Rpc::CheckpointPod, cri.checkpoint_sandbox(Default::default()).await);
    seen.optional(Rpc::RestorePod, cri.restore_sandbox(Default::default()).await);

    seen.required(Rpc::StopContainer, cri.stop_container(&id, Duration::ZERO).await);
    assert_eq!(cri.container_status(&id).await.unwrap().exit_code, Some(137));
    if let Some(mut events) = events {
        let mut kinds = Vec::new();
        while kinds.len() < 3 {
            let event =
                tokio::time::timeout(Duration::from_secs(60), events.try_next()).await.unwrap();
            let Some(Event::Container(event)) = event.unwrap() else { panic!("the stream broke") };
            if event.id == id {
                assert_eq!(
                    (event.sandbox_id(), event.pod().unwrap().name),
                    (Some(sandbox.clone()), "every".into())
                );
                kinds.push(event.kind);
            }
        }
        assert_eq!(
            kinds,
            [ContainerEventType::Created, ContainerEventType::Started, ContainerEventType::Stopped]
        );
    }
    seen.required(Rpc::RemoveContainer, cri.remove_container(&id).await);
    assert_eq!(cri.containers().await.unwrap(), []);
    cri.stop_container(&id, Duration::ZERO).await.unwrap();
    cri.remove_container(&id).await.unwrap();
    seen.required(Rpc::StopPodSandbox, cri.stop_sandbox(&sandbox).await);
    assert_eq!(cri.sandbox_status(&sandbox).await.unwrap().state, PodSandboxState::NotReady);
    seen.required(Rpc::RemovePodSandbox, cri.remove_sandbox(&sandbox).await);
    assert_eq!(cri.sandboxes().await.unwrap(), []);
    assert!(cri.sandbox_status(&sandbox).await.unwrap_err().is_not_found());
    cri.stop_sandbox(&sandbox).await.unwrap();
    cri.remove_sandbox(&sandbox).await.unwrap();
    seen.required(Rpc::RemoveImage, cri.remove_image(IMAGE).await);
    eventually("the image to go", async || cri.image_status(IMAGE).await.unwrap().is_none()).await;

    let table = documented(column);
    assert_eq!((seen.0.len(), table.len()), (Rpc::ALL.len(), Rpc::ALL.len()), "an RPC is left out");
    let differences: Vec<_> =
        seen.0.iter().filter(|&(rpc, outcome)| table.get(rpc) != Some(outcome)).collect();
    assert!(
        differences.is_empty(),
        "docs/tools/compatibility.md should say, for {column}: {differences:?}"
    );
    Rpc::ALL.iter().copied().filter(|rpc| seen.0[rpc.name()] == "yes").collect()
}
