//! The fake's two services: the call log, the faults and the switches, then the shim.

use cri_api::rpc::{Encoded, Request, Response, Rpc};
use cri_api::v1::{ContainerEventResponse, ListContainersRequest, ListPodSandboxRequest};
use cri_api::{
    ContainerBrief, Context, Error, ImageService, ResponseStream, Result, RuntimeService,
    SandboxBrief, async_trait,
};
use futures::StreamExt;
use futures::future::BoxFuture;

use super::fault::Stage;
use super::runtime::{FakeRuntime, Interceptor};
use crate::shim::with_deadline;
use crate::util::lock;

const CALL_LOG_LIMIT: usize = 100_000;

impl Interceptor {
    fn offers(&self, rpc: Rpc) -> bool {
        match rpc {
            Rpc::GetContainerEvents => !self.no_events,
            rpc => !(rpc.is_streaming() && self.no_streamed_lists),
        }
    }
}

impl FakeRuntime {
    async fn call(&self, cx: &Context, request: Request) -> Result<Response> {
        let answer = Box::pin(request.clone().call(&self.shim, cx));
        Ok(match self.intercept(cx, request, answer).await? {
            Response::GetContainerEvents(events) => {
                Response::GetContainerEvents(self.lossy(events))
            }
            response => response,
        })
    }

    async fn intercept<T: Send>(
        &self,
        cx: &Context,
        request: Request,
        answer: BoxFuture<'_, Result<T>>,
    ) -> Result<T> {
        self.log(&request);
        let Some(rpc) = request.rpc() else { return answer.await };
        if !lock(&self.interceptor).offers(rpc) {
            return Err(Error::unimplemented(format!("{rpc} is switched off")));
        }
        let ids: Vec<_> = request.container_id().into_iter().chain(request.sandbox_id()).collect();
        let faults = &self.shim.backend().faults;
        let call = async {
            faults.apply(Stage::Request, rpc, &ids).await?;
            let answer = answer.await;
            faults.apply(Stage::Reply, rpc, &ids).await?;
            answer
        };
        with_deadline(cx, call).await
    }

    fn log(&self, request: &Request) {
        let mut interceptor = lock(&self.interceptor);
        if interceptor.calls.len() == CALL_LOG_LIMIT {
            interceptor.calls.pop_front();
        }
        interceptor.calls.push_back(request.clone());
        if let Some(rpc) = request.rpc() {
            *interceptor.counts.entry(rpc).or_default() += 1;
        }
    }

    fn lossy(
        &self,
        events: ResponseStream<ContainerEventResponse>,
    ) -> ResponseStream<ContainerEventResponse> {
        let interceptor = self.interceptor.clone();
        let broken = lock(&self.interceptor).break_streams.clone();
        let events = events.filter(move |event| {
            let mut interceptor = lock(&interceptor);
            let lose = event.is_ok() && interceptor.events_to_drop > 0;
            interceptor.events_to_drop -= usize::from(lose);
            std::future::ready(!lose)
        });
        let broke = broken.clone();
        let ending = futures::stream::iter([Err(Error::unavailable("the event stream broke"))])
            .filter(move |_| std::future::ready(broke.is_cancelled()));
        Box::pin(events.take_until(broken.cancelled_owned()).chain(ending))
    }
}

#[async_trait]
impl RuntimeService for FakeRuntime {
    async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        self.call(cx, request).await
    }

    fn encoded_reply(&self, cx: &Context, request: &Request) -> Option<Encoded> {
        let rpc = request.rpc()?;
        if !lock(&self.interceptor).offers(rpc) || self.shim.backend().faults.any_on(rpc) {
            return None;
        }
        self.shim.encoded_reply(cx, request).inspect(|_| self.log(request))
    }

    async fn list_sandbox_briefs(
        &self,
        cx: &Context,
        request: ListPodSandboxRequest,
    ) -> Result<Vec<SandboxBrief>> {
        self.intercept(cx, request.clone().into(), self.shim.list_sandbox_briefs(cx, request)).await
    }

    async fn list_container_briefs(
        &self,
        cx: &Context,
        request: ListContainersRequest,
    ) -> Result<Vec<ContainerBrief>> {
        let logged = request.clone().into();
        self.intercept(cx, logged, self.shim.list_container_briefs(cx, request)).await
    }
}

#[async_trait]
impl ImageService for FakeRuntime {
    async fn image_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        self.call(cx, request).await
    }
}
