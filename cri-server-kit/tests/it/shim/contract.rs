//! The rules about ids, names, configs and replies.

use cri_api::v1::*;
use cri_api::{Context, ErrorKind, ImageService, RuntimeService};

use super::world::Trouble;
use super::{Calls, Node, app, pod};

fn secured(security: LinuxContainerSecurityContext) -> ContainerConfig {
    app("app").with_linux(LinuxContainerConfig::new().with_security_context(security))
}

fn sharing_pids_with(target: &str) -> ContainerConfig {
    let namespaces = NamespaceOption::new().with_pid(NamespaceMode::Target).with_target_id(target);
    let config = secured(LinuxContainerSecurityContext::new().with_namespace_options(namespaces));
    config.with_metadata(ContainerMetadata::new().with_name("debug"))
}

#[tokio::test]
async fn unknown_ids_are_fine_to_stop_and_remove_and_otherwise_not_found() {
    let Node { shim, dir: _dir, .. } = Node::new().await;
    shim.stop("abc", 0).await.unwrap();
    shim.remove("abc").await.unwrap();
    shim.stop_pod("abc").await.unwrap();
    shim.remove_pod("abc").await.unwrap();
    assert!(shim.start("abc").await.unwrap_err().is_not_found());
    assert!(shim.inspect("abc").await.unwrap_err().is_not_found());
    assert!(shim.pod_status("abc").await.unwrap_err().is_not_found());
    assert!(shim.create("abc", app("app")).await.unwrap_err().is_not_found());
}

#[tokio::test]
async fn a_prefix_works_only_if_it_is_unique() {
    let Node { shim, dir: _dir, .. } = Node::new().await;
    let mut ids = Vec::new();
    for number in 0..17 {
        ids.push(shim.run(pod(&format!("pod-{number}"))).await.unwrap());
    }
    assert_eq!(shim.pod_status(&ids[0][..20]).await.unwrap().id, ids[0]);
    ids.sort();
    // Seventeen ids, sixteen first digits.
    let shared = &ids.windows(2).find(|pair| pair[0][..1] == pair[1][..1]).unwrap()[0][..1];
    for prefix in [shared, ""] {
        assert_eq!(shim.remove_pod(prefix).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    }
    assert_eq!(shim.pods().await.len(), 17);
}

#[tokio::test]
async fn a_container_name_is_held_across_the_pod_until_removal() {
    let node = Node::new().await;
    let (first, container) = node.running("web").await;
    node.shim.stop_pod(&first).await.unwrap();
    let mut again = pod("web");
    again.metadata.as_mut().unwrap().attempt = 1;
    let second = node.shim.run(again).await.unwrap();

    let refused = node.shim.create(&second, app("app")).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::FailedPrecondition);
    assert!(refused.message().contains(&container));
    node.shim.remove(&container).await.unwrap();
    node.shim.create(&second, app("app")).await.unwrap();
}

#[tokio::test]
async fn bad_configs_are_refused_with_the_cause_before_the_backend_sees_them() {
    let node = Node::new().await;
    let sandbox = node.shim.run(pod("web").with_log_directory("/nonexistent")).await.unwrap();
    let security = LinuxContainerSecurityContext::new;
    let mount = || Mount::new().with_container_path("/data").with_host_path("/data");
    let containers = [
        (app(""), "metadata.name"),
        (app("app").with_image(""), "names no image"),
        (app("app").with_image("bare"), "has a command"),
        (app("app").with_log_path("../../bin/sh"), "log_path"),
        (app("app").with_log_path("./"), "log_path"),
        (app("app").with_stop_signal(Signal::from_number(999)), "stop_signal"),
        (secured(security().with_run_as_group(1)), "run_as_group"),
        (secured(security().with_privileged(true)), "privileged sandbox"),
        (app("app").with_mounts([mount().with_image("app")]), "exclude each other"),
        (app("app").with_mounts([mount().with_recursive_read_only(true)]), "needs readonly"),
        (app("app").with_mounts([mount().with_mount_options(["noexec"])]), "mount_options"),
        (sharing_pids_with("abc"), "target_id"),
    ];
    for (config, cause) in containers {
        let error = node.shim.create(&sandbox, config).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.message().contains(cause), "{error}");
    }
    let absent = node.shim.create(&sandbox, app("app").with_image("absent")).await;
    assert!(absent.unwrap_err().is_not_found());

    let run = |config, handler| {
        RunPodSandboxRequest::new().with_config(config).with_runtime_handler(handler)
    };
    let sandboxes = [
        (RunPodSandboxRequest::new(), "metadata.name"),
        (run(pod("other").with_log_directory("logs"), ""), "absolute"),
        (run(pod("other"), "wasm"), "unknown runtime handler \"wasm\""),
    ];
    for (request, cause) in sandboxes {
        let error = node.shim.run_pod_sandbox(&Context::new(), request).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument, "{error}");
        assert!(error.message().contains(cause), "{error}");
    }
    assert_eq!(node.world.state().hooks, ["run_sandbox"]);

    let id = node.shim.run_pod_sandbox(&Context::new(), run(pod("other"), "vm")).await.unwrap();
    assert_eq!(node.shim.pod_status(&id.pod_sandbox_id).await.unwrap().runtime_handler, "vm");
}

#[tokio::test]
async fn the_config_is_merged_over_the_image_also_after_a_restart() {
    let mut node = Node::new().await;
    let sandbox = node.shim.run(pod("web").with_hostname("host")).await.unwrap();
    let own = app("own").with_command(["run"]).with_args(["it"]).with_working_dir("/own");
    let own = own.with_envs([("B", [0x80, 0x81, 0xff])]).with_stop_signal(Signal::Sigint);
    let mut ids = Vec::new();
    for config in [app("plain"), app("args").with_args(["it"]), own] {
        ids.push(node.shim.create(&sandbox, config).await.unwrap());
    }
    for _ in 0..2 {
        let [plain, args, own] =
            [0, 1, 2].map(|at| node.world.state().containers[&ids[at]].clone());
        assert_eq!(plain.command(), ["entry", "cmd"]);
        assert_eq!(args.command(), ["entry", "it"]);
        assert_eq!(own.command(), ["run", "it"]);
        assert_eq!((plain.working_dir(), own.working_dir()), (Some("/image"), Some("/own")));
        assert_eq!((plain.stop_signal(), own.stop_signal()), (Signal::Sigquit, Signal::Sigint));
        let env = [("HOSTNAME", &b"host"[..]), ("A", b"image"), ("B", &[0x80, 0x81, 0xff])];
        assert_eq!(own.env(), env.map(|(name, value)| (name.to_owned(), value.to_vec())));
        node.restart().await;
    }
    node.shim.start(&ids[0]).await.unwrap();
    let debug = node.shim.create(&sandbox, sharing_pids_with(&ids[0][..20])).await.unwrap();
    let debug = node.world.state().containers[&debug].clone();
    assert_eq!(debug.pid_target().unwrap().id().as_str(), ids[0]);
    node.shim.stop(&ids[0], 30).await.unwrap();
    assert_eq!(node.world.state().signals, [Signal::Sigquit]);
}

#[tokio::test]
async fn host_network_is_echoed_and_has_no_address() {
    let mut node = Node::new().await;
    let namespaces = NamespaceOption::new().with_network(NamespaceMode::Node);
    let security = LinuxSandboxSecurityContext::new().with_namespace_options(namespaces.clone());
    let config =
        pod("host").with_linux(LinuxPodSandboxConfig::new().with_security_context(security));
    let (host, own) =
        (node.shim.run(config).await.unwrap(), node.shim.run(pod("own")).await.unwrap());
    for _ in 0..2 {
        let status = node.shim.pod_status(&host).await.unwrap();
        assert_eq!(status.linux().namespaces().options(), &namespaces);
        assert_eq!(status.network().ip, "");
        let network = node.shim.pod_status(&own).await.unwrap().network.unwrap();
        assert_eq!((&network.ip[..], &network.additional_ips[0].ip[..]), ("10.0.0.2", "1::2"));
        node.restart().await;
    }
}

#[tokio::test]
async fn status_names_the_image_the_user_and_a_log_path_even_with_no_log() {
    let node = Node::new().await;
    let sandbox = node.shim.run(pod("web")).await.unwrap();
    let id = node.shim.create(&sandbox, app("app").with_image("sha256:app")).await.unwrap();
    let status = node.shim.inspect(&id).await.unwrap();
    assert!(
        status
            .log_path
            .starts_with(node.shim.root().join("containers").join(&id).to_str().unwrap())
    );
    assert_eq!((&status.image().image[..], &status.image_id[..]), ("app", "sha256:app"));
    assert_eq!(status.user().linux().gid, 8);
}

#[tokio::test]
async fn an_update_is_merged_and_all_or_nothing() {
    let node = Node::new().await;
    let sandbox = node.shim.run(pod("web")).await.unwrap();
    let limits = LinuxContainerResources::new().with_cpu_shares(2).with_memory_limit_in_bytes(1);
    let config = app("app").with_linux(LinuxContainerConfig::new().with_resources(limits.clone()));
    let id = node.shim.create(&sandbox, config).await.unwrap();
    node.shim.limit_memory(&id, 5).await.unwrap();
    node.world.trouble("update_container", Trouble::Fail);
    node.shim.limit_memory(&id, 9).await.unwrap_err();
    let status = node.shim.inspect(&id).await.unwrap();
    assert_eq!(status.resources().linux(), &limits.with_memory_limit_in_bytes(5));
}

#[tokio::test]
async fn what_the_backend_lacks_is_unimplemented_even_with_nothing_to_list() {
    let (node, cx) = (Node::new().await, Context::new());
    let stats = node.shim.list_container_stats(&cx, Default::default()).await;
    assert!(stats.unwrap_err().is_unimplemented());
    let metrics = node.shim.list_metric_descriptors(&cx, Default::default()).await;
    assert!(metrics.unwrap_err().is_unimplemented());

    let (_, id) = node.running("web").await;
    assert!(node.shim.command(&id, 0).await.unwrap_err().is_unimplemented());
    let attach = AttachRequest::new().with_container_id(&id).with_stdout(true);
    assert!(node.shim.attach(&cx, attach).await.unwrap_err().is_unimplemented());
    let request = CheckpointContainerRequest::new().with_container_id(id).with_location("/a.tar");
    assert!(node.shim.checkpoint_container(&cx, request).await.unwrap_err().is_unimplemented());
}

#[tokio::test]
async fn the_replies_that_the_kubelet_starts_on_are_complete() {
    let (Node { shim, dir: _dir, .. }, cx) = (Node::new().await, Context::new());
    assert_eq!(shim.version(&cx, Default::default()).await.unwrap().version, "0.1.0");
    assert_eq!(shim.runtime_config(&cx, Default::default()).await.unwrap().linux, None);

    let status = shim.status(&cx, Default::default()).await.unwrap();
    let conditions = status.status().conditions.iter().map(|it| (it.r#type.as_str(), it.status));
    assert_eq!(conditions.collect::<Vec<_>>(), [("RuntimeReady", true), ("NetworkReady", true)]);
    let handlers: Vec<_> = status.runtime_handlers.iter().map(|it| it.name.as_str()).collect();
    assert_eq!(handlers, ["", "vm"]);
    assert!(status.info.is_empty());

    let usage = &shim.image_fs_info(&cx, Default::default()).await.unwrap().image_filesystems[0];
    assert!(usage.used_bytes.is_some() && usage.timestamp > 0);
    assert_eq!(usage.fs_id().mountpoint, shim.root().to_str().unwrap());

    let image =
        async |name| shim.image_status(&cx, ImageStatusRequest::new().with_image(name)).await;
    assert_eq!(image("absent").await.unwrap().image, None);
    let image = image("app").await.unwrap().image.unwrap();
    assert_eq!((image.size, image.uid().value, image.username.as_str()), (1, 7, ""));
    shim.remove_image(&cx, RemoveImageRequest::new().with_image("absent")).await.unwrap();
}
