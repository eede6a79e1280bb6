//! Checks of what a runtime says about itself and its images.

use std::collections::HashSet;

use cri_api::v1::*;
use cri_api::{ErrorKind, conditions};

use super::probe::{Probe, UNKNOWN_IMAGE, Verdict, optional, refused};

checks! {
    version: "Version has all four strings, and `version` is 0.1.0",
    status: "Status has RuntimeReady and NetworkReady, and handlers with unique names",
    runtime_config: "RuntimeConfig never changes",
    image_fs_info: "ImageFsInfo names a filesystem and its used bytes",
    pulled_image: "A pulled image has a size, is found by name and by id, and is listed once",
    unknown_image: "An unknown image is absent from status, removable, and NotFound for a container",
}

async fn version(probe: &Probe<'_>) -> Verdict {
    let reply: VersionResponse = probe.call(VersionRequest::new()).await?;
    ensure_eq!("version", reply.version, "0.1.0");
    ensure!(!reply.runtime_name.is_empty(), "runtime_name is empty");
    ensure!(!reply.runtime_api_version.is_empty(), "runtime_api_version is empty");
    let mut numbers = reply.runtime_version.trim_start_matches('v').split('.');
    let mut has_number =
        || numbers.next().is_some_and(|n| n.starts_with(|c: char| c.is_ascii_digit()));
    ensure!(has_number() && has_number(), "{:?} is no dotted version", reply.runtime_version);
    Ok(())
}

async fn status(probe: &Probe<'_>) -> Verdict {
    let reply: StatusResponse = probe.call(StatusRequest::new()).await?;
    for name in [conditions::RUNTIME_READY, conditions::NETWORK_READY] {
        let count = reply.status().conditions.iter().filter(|c| c.r#type == name).count();
        ensure_eq!(format!("the number of {name} conditions"), count, 1);
    }
    let mut names = HashSet::new();
    for handler in &reply.runtime_handlers {
        ensure!(names.insert(&handler.name), "handler {:?} is listed twice", handler.name);
    }
    ensure!(reply.info.is_empty(), "info is set although the request is not verbose");
    Ok(())
}

async fn runtime_config(probe: &Probe<'_>) -> Verdict {
    let first: RuntimeConfigResponse = optional(probe.call(RuntimeConfigRequest::new()).await)?;
    let second: RuntimeConfigResponse = probe.call(RuntimeConfigRequest::new()).await?;
    ensure_eq!("the second reply", second, first);
    Ok(())
}

async fn image_fs_info(probe: &Probe<'_>) -> Verdict {
    let reply: ImageFsInfoResponse = probe.call(ImageFsInfoRequest::new()).await?;
    ensure!(!reply.image_filesystems.is_empty(), "image_filesystems is empty");
    for usage in &reply.image_filesystems {
        ensure!(usage.used_bytes.is_some(), "used_bytes is absent, which crashes the kubelet");
        let mountpoint = &usage.fs_id().mountpoint;
        ensure!(mountpoint.starts_with('/'), "the mountpoint {mountpoint:?} is not absolute");
    }
    Ok(())
}

async fn pulled_image(probe: &Probe<'_>) -> Verdict {
    let id = probe.pull().await?;
    ensure!(!id.is_empty(), "PullImage gave no image_ref");
    for name in [&probe.options.image, &id] {
        let image = probe.image_status(name).await?.unwrap_or_default();
        ensure_eq!(format!("the id of {name:?}"), image.id, id);
        ensure!(image.size > 0, "the size of {name:?} is 0");
    }
    let list: ListImagesResponse = probe.call(ListImagesRequest::new()).await?;
    let entries = list.images.iter().filter(|image| image.id == id).count();
    ensure_eq!("the number of its entries in ListImages", entries, 1);
    Ok(())
}

async fn unknown_image(probe: &Probe<'_>) -> Verdict {
    ensure!(probe.image_status(UNKNOWN_IMAGE).await?.is_none(), "ImageStatus made up an image");
    probe
        .call_ignoring_reply(RemoveImageRequest::new().with_image(probe.image(UNKNOWN_IMAGE)))
        .await?;
    let pod = probe.pod("pod").await?;
    let config = probe.container_config(&pod, "app").with_image(probe.image(UNKNOWN_IMAGE));
    let kind = refused("CreateContainer", probe.create_with(&pod, config).await)?;
    ensure_eq!("the error of CreateContainer", kind, ErrorKind::NotFound);
    Ok(())
}
