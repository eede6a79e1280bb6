//! The contract checks pass on the fake, and each fails on a runtime that breaks its rule.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cri_api::rpc::{Request, Response, Rpc};
use cri_api::v1::*;
use cri_api::{Context, Error, ImageService, Result, RuntimeService, async_trait};
use cri_server_kit::contract::{self, Options, Outcome};
use cri_server_kit::fake::{FakeRuntime, Fault};
use futures::{StreamExt, TryStreamExt};

fn options() -> Options {
    Options::new("busybox").shell(false)
}

type Edit = Box<dyn Fn(&mut Request) + Send + Sync>;
type Twist = Box<dyn Fn(Rpc, Result<Response>) -> Result<Response> + Send + Sync>;

/// The fake, with its requests or replies tampered with.
struct Broken {
    fake: FakeRuntime,
    before: Edit,
    after: Twist,
}

impl Broken {
    fn outcomes(
        after: impl Fn(Rpc, Result<Response>) -> Result<Response> + Send + Sync + 'static,
    ) -> Self {
        Self { fake: FakeRuntime::new(), before: Box::new(|_| {}), after: Box::new(after) }
    }

    fn requests(before: impl Fn(&mut Request) + Send + Sync + 'static) -> Self {
        Self { before: Box::new(before), ..Self::outcomes(|_, outcome| outcome) }
    }

    /// Turns each error of `rpc` into a success.
    fn lenient(rpc: Rpc, reply: fn() -> Response) -> Self {
        Self::outcomes(move |called, outcome| {
            outcome.or_else(|e| if called == rpc { Ok(reply()) } else { Err(e) })
        })
    }

    async fn call(&self, cx: &Context, mut request: Request) -> Result<Response> {
        (self.before)(&mut request);
        (self.after)(request.rpc().unwrap(), request.call(&self.fake, cx).await)
    }
}

#[async_trait]
impl RuntimeService for Broken {
    async fn runtime_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        self.call(cx, request).await
    }
}

#[async_trait]
impl ImageService for Broken {
    async fn image_fallback(&self, cx: &Context, request: Request) -> Result<Response> {
        self.call(cx, request).await
    }
}

macro_rules! request {
    ($rpc:ident, |$request:ident| $edit:expr) => {
        Broken::requests(|request| {
            if let Request::$rpc($request) = request {
                $edit;
            }
        })
    };
}

macro_rules! reply {
    ($rpc:ident, |$reply:ident| $edit:expr) => {
        Broken::outcomes(move |_, outcome| match outcome {
            Ok(Response::$rpc(mut $reply)) => {
                $edit;
                Ok(Response::$rpc($reply))
            }
            other => other,
        })
    };
}

fn some<T>(field: &mut Option<T>) -> &mut T {
    field.as_mut().unwrap()
}

fn broken_runtimes() -> Vec<(&'static str, Broken)> {
    let not_found_as_internal =
        || Broken::outcomes(|_, outcome| outcome.map_err(|e| Error::internal(e.message())));
    let (asked, subscribers) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    vec![
        ("version", reply!(Version, |r| r.version = "v1".into())),
        ("status", reply!(Status, |r| some(&mut r.status).conditions.truncate(1))),
        (
            "runtime_config",
            reply!(RuntimeConfig, |r| {
                r.linux = (asked.fetch_add(1, Ordering::Relaxed) == 0).then(Default::default)
            }),
        ),
        ("image_fs_info", reply!(ImageFsInfo, |r| r.image_filesystems[0].used_bytes = None)),
        ("pulled_image", reply!(PullImage, |r| r.image_ref = "busybox".into())),
        ("unknown_image", reply!(ImageStatus, |r| r.image.get_or_insert_default())),
        (
            "sandbox_echo",
            reply!(PodSandboxStatus, |r| some(&mut r.status).created_at /= 1_000_000_000),
        ),
        ("sandbox_echo", reply!(ListPodSandbox, |r| r.items[0].annotations.clear())),
        ("host_network", reply!(PodSandboxStatus, |r| some(&mut r.status).linux = None)),
        (
            "sandbox_names",
            Broken::lenient(Rpc::RunPodSandbox, || {
                RunPodSandboxResponse::new().with_pod_sandbox_id("twin").into()
            }),
        ),
        ("bad_sandboxes", request!(RunPodSandbox, |r| r.runtime_handler.clear())),
        ("stop_sandbox", request!(StopPodSandbox, |r| r.pod_sandbox_id = "another".into())),
        ("remove_sandbox", request!(RemovePodSandbox, |r| r.pod_sandbox_id = "another".into())),
        ("unknown_sandbox", not_found_as_internal()),
        (
            "sandbox_filters",
            request!(ListPodSandbox, |r| {
                some(&mut r.filter).state.take_if(|wanted| wanted.state == PodSandboxState::Ready)
            }),
        ),
        (
            "id_prefixes",
            request!(ContainerStatus, |r| r.container_id = format!("{:x<64}", r.container_id)),
        ),
        ("verbose_info", request!(ContainerStatus, |r| r.verbose = true)),
        ("container_echo", reply!(ContainerStatus, |r| some(&mut r.status).log_path.clear())),
        (
            "container_states",
            Broken::lenient(Rpc::StartContainer, || StartContainerResponse::new().into()),
        ),
        (
            "container_names",
            Broken::lenient(Rpc::CreateContainer, || CreateContainerResponse::new().into()),
        ),
        ("remove_container", request!(RemoveContainer, |r| r.container_id = "another".into())),
        ("unknown_container", not_found_as_internal()),
        (
            "container_filters",
            request!(ListContainers, |r| some(&mut r.filter).pod_sandbox_id.clear()),
        ),
        ("container_stats", reply!(ListContainerStats, |r| r.stats[0].attributes = None)),
        (
            "streamed_lists",
            reply!(StreamContainers, |batches| {
                batches = batches.chain(futures::stream::iter([Ok(Default::default())])).boxed()
            }),
        ),
        (
            "events",
            reply!(GetContainerEvents, |events| {
                let is_first = subscribers.fetch_add(1, Ordering::Relaxed) == 0;
                let is_its_share = move |event: &ContainerEventResponse| {
                    std::future::ready(
                        is_first || event.container_event_type != ContainerEventType::Started,
                    )
                };
                events = events.try_filter(is_its_share).boxed()
            }),
        ),
    ]
}

#[tokio::test]
async fn the_fake_passes_beside_other_pods_and_is_left_as_it_was() {
    let fake = FakeRuntime::new();
    let bystander = fake.add_pod("bystander").await;
    let checked = fake.clone();
    let report =
        tokio::spawn(async move { contract::check(&checked, &options()).await }).await.unwrap();
    report.assert_passed();
    assert!(report.to_string().ends_with("25 passed, 0 failed, 9 skipped"), "{report}");
    let left = fake.list_pod_sandbox(&Context::new(), ListPodSandboxRequest::new()).await.unwrap();
    assert_eq!(left.items.iter().map(|sandbox| &*sandbox.id).collect::<Vec<_>>(), [&*bystander]);
}

#[tokio::test]
async fn each_check_fails_on_a_runtime_that_breaks_its_rule() {
    let broken = broken_runtimes();
    for finding in contract::check(&FakeRuntime::new(), &options()).await.findings() {
        let is_covered = broken.iter().any(|(name, _)| *name == finding.name);
        assert!(is_covered || finding.outcome != Outcome::Passed, "{} has no case", finding.name);
    }
    for (name, runtime) in broken {
        let report = contract::check(&runtime, &options().only(name)).await;
        assert_eq!(report.failures().map(|failed| failed.name).collect::<Vec<_>>(), [name]);
        assert!(!report.to_string().contains("panicked"), "{report}");
    }
}

/// The fake runs nothing, which is one way to break every rule about processes.
#[tokio::test(start_paused = true)]
async fn the_shell_checks_fail_on_a_runtime_that_only_pretends() {
    let options = Options::new("busybox").timeout(Duration::from_secs(1));
    assert_eq!(contract::check(&FakeRuntime::new(), &options).await.failures().count(), 9);
}

#[tokio::test(start_paused = true)]
async fn hangs_panics_and_misspelt_names_are_reported() {
    let runtime = reply!(Status, |r| r.runtime_handlers.remove(99));
    runtime.fake.inject(Fault::hang(Rpc::Version));
    runtime.fake.set_events(false);
    let options = options().only("version").only("status").only("events").only("image_fs_info");
    let report = contract::check(&runtime, &options.skip("image_fs_info").skip("vesrion")).await;
    let expected = "\
FAIL  version        Version has all four strings, and `version` is 0.1.0
      -> it did not finish in 60s, while waiting for Version
FAIL  status         Status has RuntimeReady and NetworkReady, and handlers with unique names
      -> the runtime panicked, while waiting for Status
skip  image_fs_info  (the options leave it out)
skip  events         (GetContainerEvents is not offered)
FAIL  options        Options name only checks that exist
      -> there is no check \"vesrion\"
0 passed, 3 failed, 2 skipped";
    assert_eq!(report.to_string(), expected);
}
