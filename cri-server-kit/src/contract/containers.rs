//! Checks of containers that hold whatever they run.

use std::path::Path;

use cri_api::ErrorKind;
use cri_api::v1::*;

use super::probe::{Probe, UNKNOWN_ID, Verdict, ensure_nanoseconds, optional, refused, sorted};

checks! {
    container_echo: "Status and list echo a container's config, and name its image and log file",
    container_states: "A container goes from created to running to exited, and never back",
    container_names: "A container's name is taken within its pod until it is removed",
    remove_container: "A running container can be removed, and again",
    unknown_container: "An unknown container can be stopped and removed, and is otherwise NotFound",
    container_filters: "Container filters by id, sandbox, state and labels all have to match",
    container_stats: "Stats carry the container's id, metadata and timestamps",
}

async fn container_echo(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let mut config = probe.container_config(&pod, "app");
    config.metadata.get_or_insert_default().attempt = 3;
    let id = probe.create_with(&pod, config.clone()).await?;
    let status = probe.status(&id).await?;
    ensure_eq!("the id", status.id, id);
    ensure_eq!("the metadata", status.metadata, config.metadata);
    ensure_eq!("the labels", status.labels, config.labels);
    ensure_eq!("the annotations", status.annotations, config.annotations);
    ensure!(!status.image().image.is_empty(), "image.image is empty");
    ensure!(!status.image_ref.is_empty(), "image_ref is empty");
    // The kubelet deletes `<log_path>*` with a container. With an empty path that matches the files
    // in its own working directory.
    let log_path = Path::new(&pod.config.log_directory).join(&config.log_path);
    ensure_eq!("log_path", Path::new(&status.log_path), log_path);

    let listed = probe.containers(ContainerFilter::new()).await?.into_iter().find(|c| c.id == id);
    let listed = listed.unwrap_or_default();
    ensure_eq!("the listed sandbox", listed.pod_sandbox_id, pod.id);
    ensure_eq!("the listed metadata", listed.metadata, config.metadata);
    ensure_eq!("the listed labels", listed.labels, config.labels);
    ensure_eq!("the listed annotations", listed.annotations, config.annotations);
    ensure_eq!("the listed created_at", listed.created_at, status.created_at);
    Ok(())
}

async fn container_states(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let id = probe.create(&pod, "app").await?;
    let created = probe.status(&id).await?;
    ensure_eq!("the state after create", created.state, ContainerState::Created);
    ensure_nanoseconds("created_at", created.created_at)?;
    ensure_eq!("(started_at, finished_at)", (created.started_at, created.finished_at), (0, 0));

    probe.start(&id).await?;
    refused("a second start", probe.start(&id).await)?;
    let running = probe.status(&id).await?;
    ensure_eq!("the state after start", running.state, ContainerState::Running);
    ensure_nanoseconds("started_at", running.started_at)?;
    ensure_eq!("finished_at while running", running.finished_at, 0);

    probe.stop(&id, 0).await?;
    let exited = probe.status(&id).await?;
    ensure_eq!("the state when stop returns", exited.state, ContainerState::Exited);
    ensure_nanoseconds("finished_at", exited.finished_at)?;
    ensure_eq!("the exit code after a kill", exited.exit_code, 137);

    probe.stop(&id, 0).await?;
    refused("a start after the exit", probe.start(&id).await)?;
    let end = |status: ContainerStatus| (status.state, status.exit_code, status.finished_at);
    ensure_eq!("its end after another stop and start", end(probe.status(&id).await?), end(exited));
    Ok(())
}

async fn container_names(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let other = probe.pod("other").await?;
    let first = probe.create(&pod, "app").await?;
    refused("a second container with the same metadata", probe.create(&pod, "app").await)?;
    probe.create(&other, "app").await?;
    let mut next_attempt = probe.container_config(&pod, "app");
    next_attempt.metadata.get_or_insert_default().attempt = 1;
    probe.create_with(&pod, next_attempt).await?;
    probe.remove(&first).await?;
    ensure!(probe.create(&pod, "app").await? != first, "the id of a removed container came back");
    Ok(())
}

async fn remove_container(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let id = probe.running(&pod, "app").await?;
    for _ in 0..2 {
        probe.remove(&id).await?;
    }
    let containers = probe.containers(ContainerFilter::new()).await?;
    ensure!(containers.iter().all(|listed| listed.id != id), "it is still listed");
    ensure_eq!("its sandbox", probe.pod_status(&pod.id).await?.state, PodSandboxState::Ready);
    Ok(())
}

async fn unknown_container(probe: &Probe<'_>) -> Verdict {
    probe.stop(UNKNOWN_ID, 0).await?;
    probe.remove(UNKNOWN_ID).await?;
    let kind = refused("ContainerStatus", probe.status(UNKNOWN_ID).await)?;
    ensure_eq!("the error of ContainerStatus", kind, ErrorKind::NotFound);
    let kind = refused("StartContainer", probe.start(UNKNOWN_ID).await)?;
    ensure_eq!("the error of StartContainer", kind, ErrorKind::NotFound);
    Ok(())
}

async fn container_filters(probe: &Probe<'_>) -> Verdict {
    let here = probe.pod("here").await?;
    let there = probe.pod("there").await?;
    let created = probe.create(&here, "a").await?;
    let running = probe.running(&here, "b").await?;
    let elsewhere = probe.create(&there, "a").await?;
    let any = ContainerFilter::new;
    let ours = || any().with_label_selector(probe.own_label());
    let named = |name| any().with_label_selector([probe.own_label()[0], ("name", name)]);
    for (what, filter, expected) in [
        ("one label", ours(), vec![&created, &running, &elsewhere]),
        ("two labels", named("a"), vec![&created, &elsewhere]),
        (
            "the state CREATED",
            ours().with_state(ContainerState::Created),
            vec![&created, &elsewhere],
        ),
        ("the state RUNNING", ours().with_state(ContainerState::Running), vec![&running]),
        ("a sandbox", any().with_pod_sandbox_id(&here.id), vec![&created, &running]),
        ("an id", any().with_id(&running), vec![&running]),
        (
            "an id in another sandbox",
            any().with_id(&running).with_pod_sandbox_id(&there.id),
            vec![],
        ),
        ("an unknown sandbox", any().with_pod_sandbox_id(UNKNOWN_ID), vec![]),
    ] {
        let found = sorted(probe.containers(filter).await?.into_iter().map(|listed| listed.id));
        ensure_eq!(format!("the list for {what}"), found, sorted(expected));
    }
    Ok(())
}

async fn container_stats(probe: &Probe<'_>) -> Verdict {
    let pod = probe.pod("pod").await?;
    let id = probe.running(&pod, "a").await?;
    let _other = probe.running(&pod, "b").await?;
    let request =
        ListContainerStatsRequest::new().with_filter(ContainerStatsFilter::new().with_id(&id));
    let list: ListContainerStatsResponse = optional(probe.call(request).await)?;
    ensure_eq!("the number of entries for one id", list.stats.len(), 1);
    let one: ContainerStatsResponse =
        probe.call(ContainerStatsRequest::new().with_container_id(&id)).await?;
    for stats in list.stats.iter().chain([one.stats()]) {
        ensure_eq!("attributes.id", stats.attributes().id, id);
        ensure_eq!("attributes.metadata.name", stats.attributes().metadata().name, "a");
        ensure_nanoseconds("cpu.timestamp", stats.cpu().timestamp)?;
        ensure_nanoseconds("memory.timestamp", stats.memory().timestamp)?;
    }
    Ok(())
}
