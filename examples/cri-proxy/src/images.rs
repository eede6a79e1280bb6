//! Routes image calls. Each runtime has its own images, and a pod needs them in its own runtime.
//!
//! The kubelet names the handler in image calls only under the alpha feature gate
//! `RuntimeClassInImageCriApi`. But it creates a pod's sandbox before it pulls, so without a
//! handler the proxy looks for the runtime that has the pod's sandbox.

use cri_api::rpc::{Request, Response};
use cri_api::v1::{
    Image, ImageSpec, ImageStatusResponse, ListImagesResponse, ListPodSandboxRequest, PodSandbox,
};
use cri_api::{Context, Error, Result};

use crate::backends::{Backend, Backends};
use crate::merge;

/// The kubelet's `ConfigFirstSeenAnnotationKey`: the nanosecond at which it first saw a pod. Both
/// the sandbox and an `ImageStatus` request carry it, and it is all that links the two.
const FIRST_SEEN: &str = "kubernetes.io/config.seen";

pub async fn route(backends: &Backends, cx: &Context, request: Request) -> Result<Response> {
    if let Some(backend) = target(backends, cx, &request).await? {
        return backend.call(cx, request).await;
    }
    if let Request::StreamImages(_) = request {
        return Err(Error::unimplemented("the images of several runtimes come only as one list"));
    }
    let replies = backends.call_all(cx, &request).await;
    match request {
        Request::ImageStatus(_) => first_present(replies),
        Request::ListImages(_) => Ok(one_entry_per_id(merge::all(replies)?.try_into()?).into()),
        _ => merge::those_implemented(replies),
    }
}

/// The one runtime that `request` is for, or `None` if it is for all.
async fn target<'a>(
    backends: &'a Backends,
    cx: &Context,
    request: &Request,
) -> Result<Option<&'a Backend>> {
    let named = |image: &ImageSpec| {
        (!image.runtime_handler.is_empty()).then(|| backends.for_handler(&image.runtime_handler))
    };
    Ok(match request {
        Request::PullImage(pull) => match (named(pull.image()), &pull.sandbox_config().metadata) {
            (None, Some(pod)) => {
                let is_its = |sandbox: &PodSandbox| sandbox.metadata().uid == pod.uid;
                host_of(backends, cx, is_its).await?.or(Some(backends.default()))
            }
            (named, _) => named.or(Some(backends.default())),
        },
        Request::ImageStatus(status) => {
            match (named(status.image()), status.image().annotations.get(FIRST_SEEN)) {
                (None, seen @ Some(_)) => {
                    host_of(backends, cx, |sandbox| sandbox.annotations.get(FIRST_SEEN) == seen)
                        .await?
                }
                (named, _) => named,
            }
        }
        Request::RemoveImage(remove) => named(remove.image()),
        Request::Unrecognized(_) => Some(backends.default()),
        _ => None,
    })
}

async fn host_of<'a>(
    backends: &'a Backends,
    cx: &Context,
    is_wanted: impl Fn(&PodSandbox) -> bool,
) -> Result<Option<&'a Backend>> {
    for backend in backends.all() {
        let list = backend.client.raw().list_pod_sandbox(cx, ListPodSandboxRequest::new()).await?;
        if list.items.iter().any(&is_wanted) {
            return Ok(Some(backend));
        }
    }
    Ok(None)
}

fn first_present(replies: Vec<Result<Response>>) -> Result<Response> {
    for reply in replies {
        let status = ImageStatusResponse::try_from(reply?)?;
        if status.image.is_some() {
            return Ok(status.into());
        }
    }
    Ok(ImageStatusResponse::new().into())
}

fn one_entry_per_id(mut list: ListImagesResponse) -> ListImagesResponse {
    list.images.sort_by(|a, b| a.id.cmp(&b.id));
    list.images.dedup_by(|repeat: &mut Image, kept| {
        if repeat.id != kept.id {
            return false;
        }
        kept.pinned |= repeat.pinned;
        add_missing(&mut kept.repo_tags, &mut repeat.repo_tags);
        add_missing(&mut kept.repo_digests, &mut repeat.repo_digests);
        true
    });
    list
}

fn add_missing(names: &mut Vec<String>, more: &mut Vec<String>) {
    more.retain(|name| !names.contains(name));
    names.append(more);
}
