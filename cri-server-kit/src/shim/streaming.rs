//! Exec, attach and port-forward for a [`Shim`](super::Shim): its hooks behind a
//! [`StreamingServer`].

use std::sync::{Arc, Weak};

use cri_api::v1::{
    AttachRequest, AttachResponse, ExecRequest, ExecResponse, PortForwardRequest,
    PortForwardResponse, Signal,
};
use cri_api::{Error, Result};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Builder;
use super::core::Core;
use super::error::shutting_down;
use super::task::catch_panic;
use crate::backend::{ExecSpec, Process, Spawned};
use crate::streaming::{Attachment, Execution, StreamingServer};
use crate::util::lock;

impl<B> Builder<B> {
    /// Serves exec, attach and port-forward on this server. By default the first such call starts
    /// one on a free port of 127.0.0.1.
    pub fn streaming(mut self, server: StreamingServer) -> Self {
        self.settings.streaming = Some(server).into();
        self
    }
}

impl Core {
    pub(super) async fn exec_url(self: &Arc<Self>, request: ExecRequest) -> Result<ExecResponse> {
        let container = self.running_container(&request.container_id)?;
        let core = Arc::downgrade(self);
        self.streaming().await?.exec(request, |request| async move {
            let spec = ExecSpec::new(request.cmd).with_stdin(request.stdin).with_tty(request.tty);
            let Spawned { process, stdio, .. } = upgrade(&core)?.exec(&container, spec).await?;
            let resize = resizer(process.clone());
            let to_kill = process.clone();
            // If this fails, dropping the process tries again.
            let kill = async move { drop(to_kill.signal(Signal::Sigkill).await) };
            let exit = async move { Ok(process.wait().await?.code) };
            Ok(Execution::new(stdio, exit).on_resize(resize).on_disconnect(kill))
        })
    }

    pub(super) async fn attach_url(
        self: &Arc<Self>,
        request: AttachRequest,
    ) -> Result<AttachResponse> {
        let container = self.running_container(&request.container_id)?;
        let core = Arc::downgrade(self);
        self.streaming().await?.attach(request, |request| async move {
            let Spawned { process, stdio, .. } =
                catch_panic(upgrade(&core)?.attach(&container, request.stdin).boxed()).await?;
            Ok(Attachment::new(stdio)
                .stdin_once(container.config().stdin_once)
                .on_resize(resizer(process)))
        })
    }

    pub(super) async fn port_forward_url(
        self: &Arc<Self>,
        request: PortForwardRequest,
    ) -> Result<PortForwardResponse> {
        let id = self.ready_sandbox(&request.pod_sandbox_id)?.id().clone();
        let core = Arc::downgrade(self);
        self.streaming().await?.port_forward(request, move |port| {
            let core = upgrade(&core);
            let id = id.clone();
            async move {
                let core = core?;
                catch_panic(core.backend.dial(&core.ready_sandbox(&id)?, port)).await
            }
        })
    }

    /// Ends every session, unless the server was given to the builder and is held elsewhere too.
    pub(super) fn stop_streaming(&self) {
        lock(&self.settings.streaming).take();
    }

    async fn streaming(&self) -> Result<StreamingServer> {
        if !self.info.streaming {
            return Err(Error::unimplemented(
                "this runtime does not stream: its backend has not set RuntimeInfo::with_streaming",
            ));
        }
        if let Some(server) = lock(&self.settings.streaming).clone() {
            return Ok(server);
        }
        let fresh = StreamingServer::bind().await?;
        let mut slot = lock(&self.settings.streaming);
        if self.closed.is_cancelled() {
            return Err(shutting_down());
        }
        Ok(slot.get_or_insert(fresh).clone())
    }
}

/// The core owns the streaming server, so the server's callbacks hold a `Weak` to avoid a reference
/// cycle.
fn upgrade(core: &Weak<Core>) -> Result<Arc<Core>> {
    core.upgrade().ok_or_else(shutting_down)
}

fn resizer(process: Arc<dyn Process>) -> impl FnMut(u16, u16) -> BoxFuture<'static, ()> {
    move |columns, rows| {
        let process = process.clone();
        async move {
            if let Err(error) = process.resize(columns, rows).await {
                tracing::debug!(%error, "cannot resize a terminal");
            }
        }
        .boxed()
    }
}
