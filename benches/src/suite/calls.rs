//! Calls from the typed client to a kit server, against tonic on both ends.
//!
//! Both sides use the same messages over a Unix socket, with the server on a tokio runtime of its own in
//! the same process. tonic has its default settings, but for a message limit that fits the lists. It
//! sends no deadline and checks no reply; ours does both.
//!
//! - `unary`: `ContainerStatus`, which both servers answer by cloning a prepared reply. The round trip is
//!   the median of calls made one at a time; the throughput is that of 32 callers on one connection.
//! - `lists`: the median time to list every container. Ours builds each list from a `Shim`'s records,
//!   while tonic clones a prepared copy of that list.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, ensure};
use cri_api::grpc::prost::Message;
use cri_api::rpc::Rpc;
use cri_api::{
    ContainerId, Context, ImageService, Runtime, RuntimeService, async_trait, labels, v1,
};
use cri_client::Client;
use cri_server_kit::Server;
use cri_server_kit::fake::FakeRuntime;
use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::benchmark::{Benchmark, Figure, Side, Target, Trial, median};

pub const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "unary",
        peer: "bare tonic",
        needs_lab: false,
        figures: &[
            Figure { work: "Unary round trip", unit: "µs", target: Target::AtMost(1.05) },
            Figure { work: "Unary throughput", unit: "calls/s", target: Target::AtLeast(0.95) },
        ],
        measure: |trial| unary(trial).boxed_local(),
    },
    Benchmark {
        name: "lists",
        peer: "bare tonic, prepared reply",
        needs_lab: false,
        figures: &[
            Figure { work: "List of 1,000 containers", unit: "ms", target: Target::AtMost(0.7) },
            Figure { work: "List of 10,000 containers", unit: "ms", target: Target::AtMost(0.7) },
        ],
        measure: |trial| lists(trial).boxed_local(),
    },
];

const CALLERS: usize = 32;

/// Makes one call and confirms its reply.
type Caller = std::sync::Arc<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>;

fn caller<T: Clone + Send + Sync + 'static, F>(state: T, call: fn(T) -> F) -> Caller
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    std::sync::Arc::new(move || call(state.clone()).boxed())
}

async fn unary(trial: Trial) -> Result<Vec<f64>> {
    let fake = node(1).await;
    let id = Client::from_service(fake.clone()).containers().await?.remove(0).id;
    let reply = fake.container_status(&Context::new(), status_request(&id)).await?;
    let servers = Servers::new()?;
    let call = match trial.side {
        Side::Ours => caller((servers.kit(Prepared(reply)).await?, id), |(cri, id)| async move {
            ensure!(cri.container_status(&id).await?.id == id);
            Ok(())
        }),
        Side::Peer => {
            let channel = servers.tonic::<v1::ContainerStatusRequest, _>(reply).await?;
            caller((channel, id), |(channel, id)| async move {
                let reply: v1::ContainerStatusResponse =
                    tonic_call(channel, Rpc::ContainerStatus, status_request(&id)).await?;
                ensure!(reply.status().id == id.as_str());
                Ok(())
            })
        }
    };
    let round_trip = median_seconds(call.clone(), trial.size(20_000, 50)).await?;

    let each = trial.size(3_000, 10);
    let started = Instant::now();
    let callers = (0..CALLERS).map(|_| {
        let call = call.clone();
        tokio::spawn(async move {
            for _ in 0..each {
                call().await?;
            }
            anyhow::Ok(())
        })
    });
    try_join_all(callers).await?.into_iter().collect::<Result<()>>()?;
    Ok(vec![round_trip * 1e6, (CALLERS * each) as f64 / started.elapsed().as_secs_f64()])
}

async fn lists(trial: Trial) -> Result<Vec<f64>> {
    let mut milliseconds = Vec::new();
    for (count, calls) in trial.size([(1_000, 200), (10_000, 20)], [(10, 5), (100, 5)]) {
        let fake = node(count).await;
        let servers = Servers::new()?;
        let call = match trial.side {
            Side::Ours => caller((servers.kit(fake).await?, count), |(cri, count)| async move {
                ensure!(cri.containers().await?.len() == count);
                Ok(())
            }),
            Side::Peer => {
                let request = v1::ListContainersRequest::new;
                let reply = fake.list_containers(&Context::new(), request()).await?;
                let channel = servers.tonic::<v1::ListContainersRequest, _>(reply).await?;
                caller((channel, count), |(channel, count)| async move {
                    let request = v1::ListContainersRequest::new();
                    let reply: v1::ListContainersResponse =
                        tonic_call(channel, Rpc::ListContainers, request).await?;
                    ensure!(reply.containers.len() == count);
                    Ok(())
                })
            }
        };
        milliseconds.push(median_seconds(call, calls).await? * 1e3);
    }
    Ok(milliseconds)
}

/// The median of so many calls, after a tenth as many to warm up.
async fn median_seconds(call: Caller, calls: usize) -> Result<f64> {
    let timing = async move {
        let mut seconds = Vec::new();
        for _ in 0..calls + calls / 10 {
            let started = Instant::now();
            call().await?;
            seconds.push(started.elapsed().as_secs_f64());
        }
        Ok(median(&seconds[calls / 10..]))
    };
    tokio::spawn(timing).await?
}

/// Containers with the labels and annotations that a kubelet gives them, five to a pod.
async fn node(containers: usize) -> FakeRuntime {
    let fake = FakeRuntime::new();
    for pod in 0..containers.div_ceil(5) {
        let pod_name = format!("storefront-7d4b9c8f6d-{pod:05}");
        let sandbox = fake.add_pod(&pod_name).await;
        for index in 0..(containers - pod * 5).min(5) {
            let name = format!("app-{index}");
            let uid = format!("6f1c2a9e-3b7d-4e58-9a40-{pod:012}");
            let config = v1::ContainerConfig::new()
                .with_metadata(v1::ContainerMetadata::new().with_name(&name))
                .with_labels([
                    (labels::POD_NAME, pod_name.as_str()),
                    (labels::POD_NAMESPACE, "default"),
                    (labels::POD_UID, &uid),
                    (labels::CONTAINER_NAME, &name),
                ])
                .with_annotations([
                    ("io.kubernetes.container.hash", "5d3c8a1f"),
                    ("io.kubernetes.container.restartCount", "0"),
                    ("io.kubernetes.container.terminationMessagePath", "/dev/termination-log"),
                    ("io.kubernetes.container.terminationMessagePolicy", "File"),
                    ("io.kubernetes.pod.terminationGracePeriod", "30"),
                ]);
            fake.add_container_with(&sandbox, config).await;
        }
    }
    fake
}

fn status_request(id: &ContainerId) -> v1::ContainerStatusRequest {
    v1::ContainerStatusRequest::new().with_container_id(id.as_str())
}

struct Prepared(v1::ContainerStatusResponse);

#[async_trait]
impl RuntimeService for Prepared {
    async fn container_status(
        &self,
        _: &Context,
        _: v1::ContainerStatusRequest,
    ) -> cri_api::Result<v1::ContainerStatusResponse> {
        Ok(self.0.clone())
    }
}

impl ImageService for Prepared {}

/// A socket, and a runtime to serve it on.
struct Servers {
    directory: tempfile::TempDir,
    runtime: &'static tokio::runtime::Runtime,
}

impl Servers {
    fn new() -> Result<Self> {
        // The tokio runtime is leaked, because dropping it inside another panics. The process ends
        // with the trial.
        Ok(Self {
            directory: tempfile::tempdir()?,
            runtime: Box::leak(Box::new(tokio::runtime::Runtime::new()?)),
        })
    }

    fn socket(&self) -> PathBuf {
        self.directory.path().join("cri.sock")
    }

    async fn kit(&self, runtime: impl Runtime + 'static) -> Result<Client> {
        let server = self.runtime.spawn(Server::new(runtime).bind(self.socket())).await??;
        self.runtime.spawn(server.serve(std::future::pending()));
        Ok(Client::builder(self.socket()).connect_lazy()?)
    }

    /// Serves one reply to every request, as tonic's generated code would.
    async fn tonic<Q, R>(&self, reply: R) -> Result<Channel>
    where
        Q: Message + Default + 'static,
        R: Message + Clone + 'static,
    {
        let reply = std::sync::Arc::new(reply);
        let service = service_fn(move |request: http::Request<tonic::body::Body>| {
            let reply = reply.clone();
            let method = service_fn(move |_: tonic::Request<Q>| {
                std::future::ready(Ok(tonic::Response::new(R::clone(&reply))))
            });
            async move {
                Ok::<_, Infallible>(
                    tonic::server::Grpc::new(ProstCodec::<R, Q>::new())
                        .unary(method, request)
                        .await,
                )
            }
        });
        let listener = listen(self.runtime, &self.socket())?;
        let incoming = futures::stream::poll_fn(move |cx| {
            listener.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some)
        });
        self.runtime
            .spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
        Ok(Endpoint::try_from(format!("unix://{}", self.socket().display()))?.connect().await?)
    }
}

fn listen(runtime: &tokio::runtime::Runtime, socket: &Path) -> Result<tokio::net::UnixListener> {
    let _entered = runtime.enter();
    Ok(tokio::net::UnixListener::bind(socket)?)
}

async fn tonic_call<Q, R>(channel: Channel, rpc: Rpc, request: Q) -> Result<R>
where
    Q: Message + 'static,
    R: Message + Default + 'static,
{
    let mut grpc = tonic::client::Grpc::new(channel).max_decoding_message_size(16 << 20);
    grpc.ready().await?;
    let path = http::uri::PathAndQuery::from_static(rpc.path());
    Ok(grpc.unary(tonic::Request::new(request), path, ProstCodec::new()).await?.into_inner())
}
