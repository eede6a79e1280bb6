//! The manager on the fake runtime, with plugins that misbehave. The end-to-end tests use a real
//! one.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::rpc::Request as CriRequest;
use cri_api::v1::ContainerConfig;
use cri_api::{ImageService, PodUid, RuntimeService};
use cri_server_kit::Server;
use cri_server_kit::fake::FakeRuntime;
use futures::stream::{self, BoxStream, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use syncloop_core::{Feed, Update};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Code, Request, Response};

use super::DeviceManager;
use super::api::device_plugin::device_plugin_server::{DevicePlugin, DevicePluginServer};
use super::api::device_plugin::registration_client::RegistrationClient;
use super::api::device_plugin::*;
use crate::spec::{PodExt, container_statuses};
use crate::{DesiredPod, PodRuntime, Pods, StateDir, grpc};

#[derive(Clone, Default)]
struct Widgets {
    allocate_hangs: bool,
    pre_started: Arc<Mutex<Vec<String>>>,
}

#[tonic::async_trait]
impl DevicePlugin for Widgets {
    type ListAndWatchStream = BoxStream<'static, tonic::Result<ListAndWatchResponse>>;

    async fn get_device_plugin_options(
        &self,
        _: Request<Empty>,
    ) -> tonic::Result<Response<DevicePluginOptions>> {
        let options = DevicePluginOptions {
            pre_start_required: true,
            get_preferred_allocation_available: true,
        };
        Ok(Response::new(options))
    }

    async fn list_and_watch(
        &self,
        _: Request<Empty>,
    ) -> tonic::Result<Response<Self::ListAndWatchStream>> {
        let listed =
            [("a", "Healthy"), ("b", "Healthy"), ("b", "Healthy"), ("c", "?"), ("", "Healthy")];
        let devices = listed.map(|(id, health)| Device {
            id: id.into(),
            health: health.into(),
            topology: None,
        });
        let list = ListAndWatchResponse { devices: devices.into() };
        Ok(Response::new(stream::iter([Ok(list)]).chain(stream::pending()).boxed()))
    }

    async fn get_preferred_allocation(
        &self,
        _: Request<PreferredAllocationRequest>,
    ) -> tonic::Result<Response<PreferredAllocationResponse>> {
        // Whether or not they are on offer.
        let device_ids = ["c", "b"].map(String::from).into();
        let container_responses = vec![ContainerPreferredAllocationResponse { device_ids }];
        Ok(Response::new(PreferredAllocationResponse { container_responses }))
    }

    async fn allocate(
        &self,
        request: Request<AllocateRequest>,
    ) -> tonic::Result<Response<AllocateResponse>> {
        if self.allocate_hangs {
            std::future::pending::<()>().await;
        }
        let ids = request.into_inner().container_requests[0].device_ids.concat();
        let path = || format!("/dev/{ids}");
        let edits = ContainerAllocateResponse {
            envs: [("WIDGETS".into(), ids.clone()), ("OWN".into(), "plugin".into())].into(),
            mounts: vec![Mount {
                container_path: "/driver".into(),
                host_path: path(),
                read_only: true,
            }],
            devices: vec![DeviceSpec {
                container_path: path(),
                host_path: path(),
                permissions: "rw".into(),
            }],
            annotations: [("example.com/widgets".into(), ids.clone())].into(),
            cdi_devices: vec![CdiDevice { name: format!("example.com/widget={ids}") }],
        };
        Ok(Response::new(AllocateResponse { container_responses: vec![edits] }))
    }

    async fn pre_start_container(
        &self,
        request: Request<PreStartContainerRequest>,
    ) -> tonic::Result<Response<PreStartContainerResponse>> {
        self.pre_started.lock().unwrap().extend(request.into_inner().device_ids);
        Ok(Response::new(PreStartContainerResponse {}))
    }
}

struct NoRuntime;

impl RuntimeService for NoRuntime {}
impl ImageService for NoRuntime {}

async fn until<T>(mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..6_000 {
        if let Some(found) = attempt().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the condition never held");
}

async fn register(dir: &Path, version: &str, endpoint: &str, resource: &str) -> Code {
    let request = RegisterRequest {
        version: version.into(),
        endpoint: endpoint.into(),
        resource_name: resource.into(),
        options: None,
    };
    until(async || {
        let channel = grpc::connect(&dir.join("device-plugins/kubelet.sock"));
        let reply = RegistrationClient::new(channel).register(request.clone()).await;
        Some(reply.map_or_else(|status| status.code(), |_| Code::Ok))
            .filter(|code| *code != Code::Unavailable)
    })
    .await
}

struct Agent {
    fake: FakeRuntime,
    pods: Pods,
    feed: Feed<PodUid, DesiredPod>,
    _task: AbortOnDropHandle<crate::Stopped>,
}

impl Agent {
    async fn start(dir: &Path) -> Self {
        let fake = FakeRuntime::new();
        let builder = PodRuntime::builder(fake.clone(), StateDir::open(dir.join("state")).unwrap());
        let builder = builder.host(|host| host.logs = dir.join("logs"));
        #[cfg(feature = "csi")]
        let builder = builder.volume(crate::volume::PersistentVolumes::new().with_csi());
        let mut runtime = builder.manager(DeviceManager::new(dir)).build().await.unwrap();
        let feed = runtime.sync_loop.feed("test");
        feed.send(Update::set([]));
        let pods = runtime.pods().clone();
        let task = tokio::spawn(runtime.run(std::future::pending::<()>()));
        Self { fake, pods, feed, _task: AbortOnDropHandle::new(task) }
    }

    async fn plug(
        &self,
        dir: &Path,
        name: &str,
        plugin: Widgets,
    ) -> AbortOnDropHandle<cri_api::Result<()>> {
        let server = Server::new(NoRuntime).add_service(DevicePluginServer::new(plugin));
        let server = server.bind(dir.join("device-plugins").join(name)).await.unwrap();
        let task = AbortOnDropHandle::new(tokio::spawn(server.serve(std::future::pending())));
        assert_eq!(register(dir, "v1beta1", name, &format!("example.com/{name}")).await, Code::Ok);
        self.offers(name, (3, 2)).await;
        task
    }

    async fn offers(&self, name: &str, capacity_and_allocatable: (i64, i64)) {
        let name = format!("example.com/{name}");
        until(async || {
            let status = self.pods.node_status();
            let offered =
                (status.capacity.get(&name).units(), status.allocatable().get(&name).units());
            (offered == capacity_and_allocatable).then_some(())
        })
        .await;
    }

    fn put(&self, name: &str, resource: &str) {
        let pod = format!(
            "{{metadata: {{name: {name}, uid: {name}, creationTimestamp: '2026-01-01T00:00:00Z'}},
              spec: {{containers: [{{name: {name}, image: 'i:1', env: [{{name: OWN, value: pod}}],
                resources: {{limits: {{example.com/{resource}: '1'}}}}}}]}}}}"
        );
        let pod = DesiredPod::new(serde_saphyr::from_str::<Pod>(&pod).unwrap());
        self.feed.send(Update::put(pod.uid(), pod));
    }

    async fn created(&self, name: &str) -> ContainerConfig {
        until(async || {
            self.fake.calls().into_iter().find_map(|call| match call {
                CriRequest::CreateContainer(it) => {
                    it.config.filter(|it| it.metadata().name == name)
                }
                _ => None,
            })
        })
        .await
    }
}

#[tokio::test]
async fn a_plugins_answer_reaches_the_container_and_a_hung_plugin_holds_only_its_own_pod() {
    let dir = tempfile::tempdir().unwrap();
    let agent = Agent::start(dir.path()).await;
    let widgets = Widgets::default();
    let plugin = agent.plug(dir.path(), "widget", widgets.clone()).await;
    let hung = Widgets { allocate_hangs: true, ..Widgets::default() };
    let _hung = agent.plug(dir.path(), "hung", hung).await;

    agent.put("stuck", "hung");
    agent.put("first", "widget");
    let config = agent.created("first").await;
    let variables = config.envs.iter().map(|it| (&*it.key, &it.value[..]));
    assert_eq!(Vec::from_iter(variables), [("OWN", &b"pod"[..]), ("WIDGETS", b"b")]);
    assert_eq!(config.devices[0].host_path, "/dev/b");
    assert!(config.mounts.iter().any(|it| it.container_path == "/driver" && it.readonly));
    assert_eq!(config.cdi_devices[0].name, "example.com/widget=b");
    assert_eq!(config.annotations["example.com/widgets"], "b");
    let stored = std::fs::read_to_string(dir.path().join("state/devices.json")).unwrap();
    assert!(stored.contains(r#""pod":"first""#), "{stored}");

    agent.put("second", "widget");
    assert_eq!(agent.created("second").await.devices[0].host_path, "/dev/a");
    assert_eq!(*widgets.pre_started.lock().unwrap(), ["b", "a"]);
    let (_, stuck) = agent.pods.list().into_iter().find(|(pod, _)| pod.name() == "stuck").unwrap();
    assert!(container_statuses(&stuck).all(|it| it.container_id.is_none()));

    drop(plugin);
    agent.offers("widget", (3, 0)).await;
    agent.offers("hung", (3, 2)).await;
}

#[tokio::test]
async fn a_bad_registration_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let _agent = Agent::start(dir.path()).await;
    for (version, endpoint, resource) in [
        ("v1alpha", "a.sock", "example.com/a"),
        ("v1beta1", "../a.sock", "example.com/a"),
        ("v1beta1", "", "example.com/a"),
        ("v1beta1", "a.sock", "memory"),
        ("v1beta1", "a.sock", "kubernetes.io/a"),
        ("v1beta1", "a.sock", "example.com/a b"),
    ] {
        let code = register(dir.path(), version, endpoint, resource).await;
        assert_eq!(code, Code::InvalidArgument, "{version} {endpoint} {resource}");
    }
}

#[tokio::test]
async fn a_damaged_state_file_stops_the_start() {
    let dir = tempfile::tempdir().unwrap();
    let state = StateDir::open(dir.path()).unwrap();
    std::fs::write(dir.path().join("devices.json"), "{\"version\":1,").unwrap();
    let builder = PodRuntime::builder(FakeRuntime::new(), state);
    let error = builder.manager(DeviceManager::new(dir.path())).build().await.unwrap_err();
    assert!(format!("{:#}", anyhow::Error::from(error)).contains("devices.json is damaged"));
}

#[cfg(feature = "csi")]
#[tokio::test]
async fn a_plugin_can_register_through_the_plugin_watcher() {
    use crate::plugin_watcher::api::registration_server::{Registration, RegistrationServer};
    use crate::plugin_watcher::api::{Empty, PluginInfo, RegistrationStatus};

    struct Registrar(PluginInfo, tokio::sync::watch::Sender<Option<RegistrationStatus>>);

    #[tonic::async_trait]
    impl Registration for Registrar {
        async fn get_info(&self, _: Request<Empty>) -> tonic::Result<Response<PluginInfo>> {
            Ok(Response::new(self.0.clone()))
        }

        async fn notify_registration_status(
            &self,
            status: Request<RegistrationStatus>,
        ) -> tonic::Result<Response<Empty>> {
            self.1.send_replace(Some(status.into_inner()));
            Ok(Response::new(Empty {}))
        }
    }

    let dir = tempfile::tempdir().unwrap();
    let agent = Agent::start(dir.path()).await;
    let mut plugins = Vec::new();
    for (name, kind, version, error) in [
        ("old", "DevicePlugin", "v1alpha", "only version v1beta1 is served"),
        ("other", "DRAPlugin", "v1", r#"this node takes no plugin of the type "DRAPlugin""#),
        ("widget", "DevicePlugin", "v1beta1", ""),
    ] {
        let info = PluginInfo {
            r#type: kind.into(),
            name: format!("example.com/{name}"),
            endpoint: String::new(),
            supported_versions: vec![version.into()],
        };
        let told = tokio::sync::watch::Sender::default();
        let server = Server::new(NoRuntime)
            .add_service(DevicePluginServer::new(Widgets::default()))
            .add_service(RegistrationServer::new(Registrar(info, told.clone())));
        let socket = dir.path().join("state/plugins_registry").join(name);
        let server = server.bind(socket).await.unwrap();
        plugins.push(AbortOnDropHandle::new(tokio::spawn(server.serve(std::future::pending()))));
        let status = until(async || told.borrow().clone()).await;
        assert_eq!((status.plugin_registered, &*status.error), (error.is_empty(), error));
    }
    agent.offers("widget", (3, 2)).await;
    agent.put("first", "widget");
    assert_eq!(agent.created("first").await.devices[0].host_path, "/dev/b");
    drop(plugins);
    agent.offers("widget", (3, 0)).await;
}
