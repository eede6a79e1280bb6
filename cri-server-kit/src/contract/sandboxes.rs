//! Checks of sandboxes.

use cri_api::ErrorKind;
use cri_api::v1::*;

use super::probe::{Probe, UNKNOWN_ID, Verdict, ensure_nanoseconds, refused, sorted};

checks! {
    sandbox_echo: "A new sandbox is ready, and status and list echo its config",
    host_network: "A sandbox on the host's network says so, or the kubelet keeps replacing it",
    sandbox_names: "A sandbox's name is taken until it is removed",
    bad_sandboxes: "A sandbox with no metadata or an unknown handler is refused, and leaves nothing",
    stop_sandbox: "Stopping a sandbox ends its containers, keeps all listed, and can be repeated",
    remove_sandbox: "Removing a running sandbox removes its containers, and can be repeated",
    unknown_sandbox: "An unknown sandbox can be stopped and removed, and its status is NotFound",
    sandbox_filters: "Sandbox filters by id, state and labels all have to match",
    id_prefixes: "A unique prefix stands for an id, and replies have the full id",
    verbose_info: "`info` is empty unless asked for, and its values are JSON",
}

async fn sandbox_echo(probe: &Probe<'_>) -> Verdict {
    let mut config = probe.pod_config("pod");
    config.metadata.get_or_insert_default().attempt = 3;
    let pod = probe.run_pod(config).await?;
    let status = probe.pod_status(&pod.id).await?;
    ensure_eq!("the id", status.id, pod.id);
    ensure_eq!("the state", status.state, PodSandboxState::Ready);
    ensure_eq!("the metadata", status.metadata, pod.config.metadata);
    ensure_eq!("the labels", status.labels, pod.config.labels);
    ensure_eq!("the annotations", status.annotations, pod.config.annotations);
    ensure_nanoseconds("created_at", status.created_at)?;
    if !probe.options.runtime_handler.is_empty() {
        ensure_eq!("the handler", status.runtime_handler, probe.options.runtime_handler);
    }
    let on_host = status.linux().namespaces().options().network == NamespaceMode::Node;
    if let Some(network) = status.network.filter(|_| !on_host) {
        let ip = network.ip;
        ensure!(ip.parse::<std::net::IpAddr>().is_ok(), "the pod's IP {ip:?} is no bare address");
    }

    let listed = probe.pods(PodSandboxFilter::new()).await?.into_iter().find(|s| s.id == pod.id);
    let listed = listed.unwrap_or_default();
    ensure_eq!("the listed metadata", listed.metadata, status.metadata);
    ensure_eq!("the listed labels", listed.labels, status.labels);
    ensure_eq!("the listed annotations", listed.annotations, status.annotations);
    ensure_eq!("the listed created_at", listed.created_at, status.created_at);
    Ok(())
}

async fn host_network(probe: &Probe<'_>) -> Verdict {
    let mut config = probe.pod_config("pod").with_hostname("");
    let security = config.linux.get_or_insert_default().security_context.get_or_insert_default();
    security.namespace_options.get_or_insert_default().network = NamespaceMode::Node;
    let status = probe.pod_status(&probe.run_pod(config).await?.id).await?;
    let mode = status.linux().namespaces().options().network;
    ensure_eq!("the reported network mode", mode, NamespaceMode::Node);
    Ok(())
}

async fn sandbox_names(probe: &Probe<'_>) -> Verdict {
    let first = probe.pod("pod").await?;
    refused("a second sandbox with the same metadata", probe.pod("pod").await)?;
    probe.stop_pod(&first.id).await?;
    refused("a sandbox with the metadata of a stopped one", probe.pod("pod").await)?;

    let mut next_attempt = probe.pod_config("pod");
    next_attempt.metadata.get_or_insert_default().attempt = 1;
    probe.run_pod(next_attempt).await?;
    probe.remove_pod(&first.id).await?;
    ensure!(probe.pod("pod").await?.id != first.id, "the id of a removed sandbox came back");
    Ok(())
}

async fn bad_sandboxes(probe: &Probe<'_>) -> Verdict {
    let mut nameless = probe.pod_config("pod");
    nameless.metadata = None;
    refused("a sandbox with no metadata", probe.run_pod(nameless).await)?;
    let unknown_handler = probe.run_pod_on(probe.pod_config("pod"), "no-such-handler").await;
    refused("a sandbox with an unknown handler", unknown_handler)?;
    let left = probe.pods(PodSandboxFilter::new().with_label_selector(probe.own_label())).await?;
    ensure_eq!("the number of sandboxes left", left.len(), 0);
    probe.pod("pod").await?;
    Ok(())
}

async fn stop_sandbox(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let running = probe.running(&pod, "a").await?;
    let created = probe.create(&pod, "b").await?;
    for _ in 0..2 {
        probe.stop_pod(&pod.id).await?;
        ensure_eq!("its state", probe.pod_status(&pod.id).await?.state, PodSandboxState::NotReady);
        ensure_eq!("its container", probe.status(&running).await?.state, ContainerState::Exited);
    }
    refused("a start in a stopped sandbox", probe.start(&created).await)?;
    let pods = probe.pods(PodSandboxFilter::new()).await?;
    ensure!(pods.iter().any(|listed| listed.id == pod.id), "the stopped sandbox is not listed");
    let containers = probe.containers(ContainerFilter::new()).await?;
    ensure!(containers.iter().any(|listed| listed.id == running), "its container is not listed");
    Ok(())
}

async fn remove_sandbox(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let container = probe.running(&pod, "app").await?;
    for _ in 0..2 {
        probe.remove_pod(&pod.id).await?;
    }
    let pods = probe.pods(PodSandboxFilter::new()).await?;
    ensure!(pods.iter().all(|listed| listed.id != pod.id), "the sandbox is still listed");
    let containers = probe.containers(ContainerFilter::new()).await?;
    ensure!(
        containers.iter().all(|listed| listed.id != container),
        "its container is still listed"
    );
    Ok(())
}

async fn unknown_sandbox(probe: &Probe<'_>) -> Verdict {
    probe.stop_pod(UNKNOWN_ID).await?;
    probe.remove_pod(UNKNOWN_ID).await?;
    let kind = refused("PodSandboxStatus", probe.pod_status(UNKNOWN_ID).await)?;
    ensure_eq!("the error of PodSandboxStatus", kind, ErrorKind::NotFound);
    Ok(())
}

async fn sandbox_filters(probe: &Probe<'_>) -> Verdict {
    let ready = probe.pod("ready").await?.id;
    let stopped = probe.pod("stopped").await?.id;
    probe.stop_pod(&stopped).await?;
    let ours = || PodSandboxFilter::new().with_label_selector(probe.own_label());
    let named = |name| ours().with_label_selector([probe.own_label()[0], ("name", name)]);
    for (what, filter, expected) in [
        ("one label", ours(), vec![&ready, &stopped]),
        ("two labels", named("ready"), vec![&ready]),
        ("part of a label", named("read"), vec![]),
        ("the state READY", ours().with_state(PodSandboxState::Ready), vec![&ready]),
        ("the state NOTREADY", ours().with_state(PodSandboxState::NotReady), vec![&stopped]),
        ("an id", PodSandboxFilter::new().with_id(&stopped), vec![&stopped]),
        ("an id and another's label", named("ready").with_id(&stopped), vec![]),
        ("an unknown id", PodSandboxFilter::new().with_id(UNKNOWN_ID), vec![]),
    ] {
        let found = sorted(probe.pods(filter).await?.into_iter().map(|sandbox| sandbox.id));
        ensure_eq!(format!("the list for {what}"), found, sorted(expected));
    }
    Ok(())
}

async fn id_prefixes(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let container = probe.create(&pod, "app").await?;
    let prefix = |id: &str| id[..id.floor_char_boundary(id.len() * 3 / 4)].to_owned();
    ensure_eq!("the sandbox's id", probe.pod_status(&prefix(&pod.id)).await?.id, pod.id);
    ensure_eq!("the container's id", probe.status(&prefix(&container)).await?.id, container);
    let filter =
        ContainerFilter::new().with_id(prefix(&container)).with_pod_sandbox_id(prefix(&pod.id));
    let found = sorted(probe.containers(filter).await?.into_iter().map(|listed| listed.id));
    ensure_eq!("the list for both prefixes", found, [container.as_str()]);
    probe.remove(&prefix(&container)).await?;
    refused("the status of a container removed by prefix", probe.status(&container).await)?;
    Ok(())
}

async fn verbose_info(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let container = probe.running(&pod, "app").await?;
    for verbose in [false, true] {
        let request = PodSandboxStatusRequest::new().with_pod_sandbox_id(&pod.id);
        let of_pod: PodSandboxStatusResponse = probe.call(request.with_verbose(verbose)).await?;
        let request = ContainerStatusRequest::new().with_container_id(&container);
        let of_container: ContainerStatusResponse =
            probe.call(request.with_verbose(verbose)).await?;
        for (key, value) in of_pod.info.iter().chain(&of_container.info) {
            ensure!(verbose, "info has {key:?} although the request is not verbose");
            let parsed = serde_json::from_str::<serde::de::IgnoredAny>(value);
            ensure!(parsed.is_ok(), "the value of {key:?} is not JSON");
        }
    }
    Ok(())
}
