//! The runtimes behind the proxy.
//!
//! A named runtime need not know the handler that selects it: it is asked for its own default, and
//! the name is put back into its replies.

use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context as _, ensure};
use cri_api::rpc::{Request, Response};
use cri_api::v1::{ContainerEventResponse, ImageSpec, StreamPodSandboxesResponse};
use cri_api::{Context, Endpoint, Result};
use cri_client::Client;
use futures::{StreamExt, TryStreamExt};

const DEFAULT: &str = "default";

#[derive(Clone, Debug)]
pub struct BackendFlag {
    handler: String,
    endpoint: Endpoint,
}

impl FromStr for BackendFlag {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let parts = text.split_once('=').filter(|(handler, _)| !handler.is_empty());
        let (handler, endpoint) = parts.context("expected HANDLER=SOCK")?;
        Ok(Self { handler: handler.to_owned(), endpoint: endpoint.parse()? })
    }
}

/// Never empty, with the default first.
pub struct Backends(Vec<Backend>);

impl Backends {
    /// Connects on first use, so the runtimes may start in any order.
    pub fn new(mut flags: Vec<BackendFlag>, listen: &Endpoint) -> anyhow::Result<Self> {
        flags.sort_by_key(|flag| flag.handler != DEFAULT);
        let has_default = flags.first().is_some_and(|flag| flag.handler == DEFAULT);
        ensure!(has_default, "--backend {DEFAULT}=SOCK is required");
        let mut backends = Vec::new();
        for (index, BackendFlag { handler, endpoint }) in flags.iter().enumerate() {
            let socket = real_path(endpoint);
            ensure!(socket != real_path(listen), "backend {handler} is the proxy's own socket");
            for earlier in &flags[..index] {
                ensure!(earlier.handler != *handler, "backend {handler} is given twice");
                ensure!(
                    real_path(&earlier.endpoint) != socket,
                    "backends {} and {handler} are one runtime, whose pods would be listed twice",
                    earlier.handler
                );
            }
            // The client must not turn a list into a `Stream*` RPC. The proxy forwards whichever
            // form its caller chose.
            let client = Client::builder(endpoint.clone()).streamed_lists(false).connect_lazy()?;
            backends.push(Backend { index, name: handler.clone(), client });
        }
        Ok(Self(backends))
    }

    pub fn all(&self) -> &[Backend] {
        &self.0
    }

    pub fn default(&self) -> &Backend {
        &self.0[0]
    }

    /// The default runtime gets every other handler as it is, to accept or refuse.
    pub fn for_handler(&self, handler: &str) -> &Backend {
        self.0.iter().find(|backend| backend.name == handler).unwrap_or(self.default())
    }

    /// Calls all at once. The replies are in the order of [`all`](Self::all).
    pub async fn call_all(&self, cx: &Context, request: &Request) -> Vec<Result<Response>> {
        let calls = self.0.iter().map(|backend| backend.call(cx, request.clone()));
        futures::future::join_all(calls).await
    }
}

/// The socket's path with links such as `/var/run` resolved, even if the socket does not exist yet.
fn real_path(endpoint: &Endpoint) -> PathBuf {
    let path = endpoint.path();
    let in_real_dir = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(in_real_dir).unwrap_or_else(|| path.to_owned())
}

pub struct Backend {
    pub index: usize,
    pub name: String,
    pub client: Client,
}

impl Backend {
    pub async fn call(&self, cx: &Context, mut request: Request) -> Result<Response> {
        if self.name == DEFAULT {
            return request.call(&self.client, cx).await;
        }
        if let Some(handler) = handler_in(&mut request).filter(|handler| **handler == self.name) {
            handler.clear();
        }
        Ok(with_handler(request.call(&self.client, cx).await?, self.name.clone()))
    }
}

fn handler_in(request: &mut Request) -> Option<&mut String> {
    let image: &mut Option<ImageSpec> = match request {
        Request::RunPodSandbox(run) => return Some(&mut run.runtime_handler),
        Request::CreateContainer(create) => &mut create.config.as_mut()?.image,
        Request::PullImage(pull) => &mut pull.image,
        Request::ImageStatus(status) => &mut status.image,
        Request::RemoveImage(remove) => &mut remove.image,
        _ => return None,
    };
    Some(&mut image.as_mut()?.runtime_handler)
}

fn with_handler(mut response: Response, handler: String) -> Response {
    match response {
        Response::PodSandboxStatus(ref mut reply) => {
            reply.status.iter_mut().for_each(|status| status.runtime_handler.clone_from(&handler));
        }
        Response::ListPodSandbox(ref mut list) => {
            list.items.iter_mut().for_each(|sandbox| sandbox.runtime_handler.clone_from(&handler));
        }
        Response::StreamPodSandboxes(batches) => {
            let label = move |mut batch: StreamPodSandboxesResponse| {
                batch.pod_sandboxes.iter_mut().for_each(|s| s.runtime_handler.clone_from(&handler));
                batch
            };
            return Response::StreamPodSandboxes(batches.map_ok(label).boxed());
        }
        Response::GetContainerEvents(events) => {
            let label = move |mut event: ContainerEventResponse| {
                event
                    .pod_sandbox_status
                    .iter_mut()
                    .for_each(|s| s.runtime_handler.clone_from(&handler));
                event
            };
            return Response::GetContainerEvents(events.map_ok(label).boxed());
        }
        _ => {}
    }
    response
}
