//! Decides which runtimes answer each call.
//!
//! Messages keep the fields that our schema lacks, so whatever is not changed here on purpose
//! passes through intact.

use cri_api::rpc::{RawRequest, Request, Response, Rpc};
use cri_api::v1::ContainerStatusRequest;
use cri_api::{Context, ImageService, Message, Result, RuntimeService, async_trait};

use crate::backends::{Backend, Backends};
use crate::locate::{Kind, Locator};
use crate::{images, merge};

pub struct Router {
    backends: Backends,
    locator: Locator,
}

impl Router {
    pub fn new(backends: Backends) -> Self {
        Self { backends, locator: Locator::default() }
    }

    fn only_backend(&self) -> Option<&Backend> {
        (self.backends.all().len() == 1).then(|| self.backends.default())
    }

    /// The one runtime that `request` is for, or `None` if it is for all.
    async fn target(&self, cx: &Context, request: &Request) -> Result<Option<&Backend>> {
        let container = request.container_id().map(|id| (Kind::Container, id));
        if let Some((kind, id)) = container.or(request.sandbox_id().map(|id| (Kind::Sandbox, id))) {
            let owner = self.locator.find(&self.backends, cx, kind, id).await?;
            // No runtime has the id. The default one gives the answer that this RPC requires: OK
            // for a stop, `NotFound` for a status.
            return Ok(Some(owner.unwrap_or(self.backends.default())));
        }
        Ok(match request {
            Request::RunPodSandbox(run) => Some(self.backends.for_handler(&run.runtime_handler)),
            Request::RestorePod(pod) => Some(self.backends.for_handler(&pod.runtime_handler)),
            Request::Version(_) | Request::RuntimeConfig(_) => Some(self.backends.default()),
            Request::Unrecognized(raw) => Some(self.guess_target(cx, raw).await),
            _ => None,
        })
    }

    /// Routes an RPC that is newer than our schema. CRI requests for a container or sandbox have
    /// its id in field 1, so the body is decoded as a `ContainerStatusRequest` to read that field.
    async fn guess_target(&self, cx: &Context, request: &RawRequest) -> &Backend {
        let id = ContainerStatusRequest::from_bytes(request.body()).map(|read| read.container_id);
        for kind in [Kind::Container, Kind::Sandbox] {
            if let Ok(id) = &id
                && let Ok(Some(owner)) = self.locator.find(&self.backends, cx, kind, id).await
            {
                return owner;
            }
        }
        self.backends.default()
    }

    async fn ask_all(&self, cx: &Context, request: Request) -> Result<Response> {
        let replies = self.backends.call_all(cx, &request).await;
        match request.rpc() {
            Some(Rpc::Status) => merge::status(self.backends.all(), replies),
            Some(Rpc::GetContainerEvents) => merge::events(replies),
            Some(Rpc::ListMetricDescriptors) => merge::metric_descriptors(replies),
            Some(rpc) if rpc.is_streaming() => merge::streamed_lists(rpc, replies).await,
            Some(Rpc::ListPodSandbox | Rpc::ListContainers) => merge::all(replies),
            _ => merge::those_implemented(replies),
        }
    }
}

#[async_trait]
impl RuntimeService for Router {
    async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        if let Some(backend) = self.only_backend() {
            return backend.call(cx, request).await;
        }
        let Some(backend) = self.target(cx, &request).await? else {
            return self.ask_all(cx, request).await;
        };
        let response = backend.call(cx, request).await?;
        match &response {
            Response::RunPodSandbox(ran) => {
                self.locator.remember(Kind::Sandbox, &ran.pod_sandbox_id, backend);
            }
            Response::RestorePod(restored) => {
                self.locator.remember(Kind::Sandbox, &restored.pod_sandbox_id, backend);
            }
            Response::CreateContainer(created) => {
                self.locator.remember(Kind::Container, &created.container_id, backend);
            }
            _ => {}
        }
        Ok(response)
    }
}

#[async_trait]
impl ImageService for Router {
    async fn image_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        match self.only_backend() {
            Some(backend) => backend.call(cx, request).await,
            None => images::route(&self.backends, cx, request).await,
        }
    }
}
