//! The real program, in front of fake runtimes on sockets.

mod options;
mod passthrough;
mod routing;

use std::path::PathBuf;
use std::time::Duration;

use cri_api::rpc::{Request, Response, Rpc};
use cri_api::v1::*;
use cri_api::{Context, Endpoint, ErrorKind, Result};
use cri_client::Client;
use cri_server_kit::fake::{FakeRuntime, FakeServer};
use tokio::process::{Child, Command};

fn program() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cri-proxy"));
    command.env("RUST_LOG", "off").kill_on_drop(true);
    command
}

struct Proxy {
    client: Client,
    process: Child,
    dir: tempfile::TempDir,
}

impl Proxy {
    /// Runs in a directory of its own, where relative paths in `flags` end up.
    async fn start(backends: &[(&str, &Endpoint)], flags: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let socket: PathBuf = dir.path().join("proxy.sock");
        let backends = backends.iter().map(|(name, socket)| format!("--backend={name}={socket}"));
        let mut command = program();
        command.current_dir(&dir).arg("--listen").arg(&socket).args(backends).args(flags);
        let mut process = command.spawn().unwrap();
        while tokio::net::UnixStream::connect(&socket).await.is_err() {
            assert_eq!(process.try_wait().unwrap(), None);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let client = Client::builder(socket).streamed_lists(false).connect_lazy().unwrap();
        Self { client, process, dir }
    }

    async fn call(&self, request: impl Into<Request>) -> Result<Response> {
        request.into().call(&self.client, &Context::new()).await
    }

    async fn ask<T: TryFrom<Response, Error = cri_api::Error>>(
        &self,
        request: impl Into<Request>,
    ) -> T {
        self.call(request).await.unwrap().try_into().unwrap()
    }

    async fn refusal(&self, request: impl Into<Request>) -> ErrorKind {
        self.call(request).await.unwrap_err().kind()
    }

    async fn run_pod(&self, config: PodSandboxConfig, handler: &str) -> String {
        let request = RunPodSandboxRequest::new().with_config(config).with_runtime_handler(handler);
        self.ask::<RunPodSandboxResponse>(request).await.pod_sandbox_id
    }

    async fn terminate(&mut self) {
        let pid = rustix::process::Pid::from_raw(self.process.id().unwrap() as i32).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        assert!(self.process.wait().await.unwrap().success());
    }
}

struct Behind {
    fake: FakeRuntime,
    server: FakeServer,
}

impl Behind {
    async fn new() -> Self {
        let fake = FakeRuntime::new();
        Self { server: fake.serve().await, fake }
    }
}

async fn in_front_of(default: &Behind, wasm: &Behind) -> Proxy {
    Proxy::start(&[("wasm", wasm.server.endpoint()), ("default", default.server.endpoint())], &[])
        .await
}

fn pod(name: &str) -> PodSandboxConfig {
    let metadata = PodSandboxMetadata::new().with_name(name).with_namespace("ns").with_uid(name);
    PodSandboxConfig::new().with_metadata(metadata)
}
