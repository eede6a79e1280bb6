//! A scripted runtime. Unlike the kit's fake it can break the rules: lose, repeat and reorder
//! hints, answer late with old data, and list what it cannot inspect.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use cri_api::rpc::{Request, Response, Rpc};
use cri_api::v1::*;
use cri_api::{Context, Error, Result, RuntimeService, async_trait, labels, reasons};
use futures::channel::mpsc;
use tokio::time::{Instant, sleep};

/// What befalls one call.
pub enum Fate {
    Answer,
    /// The answer is taken after the first delay and arrives after the second.
    Delay(Duration, Duration),
    Fail(Error),
    Hang,
}

type Script = Box<dyn FnMut(Rpc, &str) -> Fate + Send>;

#[derive(Clone, Default)]
pub struct World(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    pub sandboxes: BTreeMap<String, PodSandboxStatus>,
    /// With the id of each one's sandbox.
    pub containers: BTreeMap<String, (String, ContainerStatus)>,
    pub has_stream: bool,
    /// While this is `Some`, hints collect here instead of being sent.
    pub held: Option<Vec<ContainerEventResponse>>,
    pub calls: Vec<(Instant, Rpc, String)>,
    pub most_in_flight: usize,
    pub most_in_flight_for: HashMap<String, usize>,
    in_flight: Vec<String>,
    stream: Option<mpsc::UnboundedSender<Result<ContainerEventResponse>>>,
    script: Option<Script>,
    clock: i64,
}

impl World {
    pub fn polling() -> Self {
        Self::default()
    }

    pub fn streaming() -> Self {
        let world = Self::default();
        world.state().has_stream = true;
        world
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Decides each call's fate from its RPC and the id that it names or filters by.
    pub fn script(&self, script: impl FnMut(Rpc, &str) -> Fate + Send + 'static) {
        self.state().script = Some(Box::new(script));
    }

    pub fn heal(&self) {
        self.state().script = None;
    }

    pub fn count(&self, rpc: Rpc) -> usize {
        self.state().calls.iter().filter(|call| call.1 == rpc).count()
    }

    pub fn hold_hints(&self) {
        self.state().held = Some(Vec::new());
    }

    pub fn take_hints(&self) -> Vec<ContainerEventResponse> {
        self.state().held.take().unwrap_or_default()
    }

    pub fn send(&self, hints: impl IntoIterator<Item = ContainerEventResponse>) {
        hints.into_iter().for_each(|hint| self.state().send(hint));
    }

    pub fn break_stream(&self) {
        self.state().stream = None;
    }

    /// Runs a sandbox whose id and pod are both named `uid`, labelled as by a kubelet.
    pub fn pod(&self, uid: &str) {
        self.sandbox(uid, uid, true);
    }

    pub fn sandbox(&self, id: &str, uid: &str, labelled: bool) {
        let mut state = self.state();
        state.clock += 1;
        let metadata = PodSandboxMetadata::new().with_uid(uid).with_name(uid).with_namespace("ns");
        let status = PodSandboxStatus::new()
            .with_id(id)
            .with_metadata(metadata)
            .with_created_at(state.clock)
            .with_network(PodSandboxNetworkStatus::new().with_ip("10.0.0.7"))
            .with_labels(labelled.then_some((labels::POD_UID, uid)));
        state.sandboxes.insert(id.into(), status);
        state.announce(id, id, ContainerEventType::Created);
        state.announce(id, id, ContainerEventType::Started);
    }

    pub fn stop_sandbox(&self, id: &str) {
        let mut state = self.state();
        let sandbox = state.sandboxes.get_mut(id).unwrap();
        sandbox.state = PodSandboxState::NotReady;
        sandbox.network = None;
        state.announce(id, id, ContainerEventType::Stopped);
    }

    pub fn remove_sandbox(&self, id: &str) {
        let mut inside = self.state().containers.clone();
        inside.retain(|_, (sandbox, _)| sandbox == id);
        inside.keys().for_each(|container| self.remove(container));
        let mut state = self.state();
        state.sandboxes.remove(id);
        state.announce(id, id, ContainerEventType::Deleted);
    }

    /// Creates a container. The id `app.2` gives the name `app` and the attempt 2.
    pub fn create(&self, sandbox: &str, id: &str) {
        let mut state = self.state();
        state.clock += 1;
        let (name, attempt) = id.split_once('.').unwrap_or((id, "0"));
        let metadata =
            ContainerMetadata::new().with_name(name).with_attempt(attempt.parse().unwrap());
        let status =
            ContainerStatus::new().with_id(id).with_metadata(metadata).with_created_at(state.clock);
        state.containers.insert(id.into(), (sandbox.into(), status));
        state.announce(sandbox, id, ContainerEventType::Created);
    }

    pub fn start(&self, id: &str) {
        let sandbox = self.edit(id, |status| status.state = ContainerState::Running);
        self.state().announce(&sandbox, id, ContainerEventType::Started);
    }

    pub fn run(&self, sandbox: &str, id: &str) {
        self.create(sandbox, id);
        self.start(id);
    }

    pub fn exit(&self, id: &str, code: i32) {
        let sandbox = self.edit(id, |status| {
            status.state = ContainerState::Exited;
            status.exit_code = code;
            status.reason = if code == 0 { reasons::COMPLETED } else { reasons::ERROR }.into();
        });
        self.state().announce(&sandbox, id, ContainerEventType::Stopped);
    }

    pub fn remove(&self, id: &str) {
        let mut state = self.state();
        let (sandbox, _) = state.containers.remove(id).unwrap();
        state.announce(&sandbox, id, ContainerEventType::Deleted);
    }

    /// Changes a container with no hint, and returns its sandbox.
    pub fn edit(&self, id: &str, change: impl FnOnce(&mut ContainerStatus)) -> String {
        let mut state = self.state();
        let (sandbox, status) = state.containers.get_mut(id).unwrap();
        change(status);
        sandbox.clone()
    }
}

impl State {
    fn announce(&mut self, sandbox: &str, id: &str, kind: ContainerEventType) {
        if !self.has_stream {
            return;
        }
        let inside = self.containers.values().filter(|(of, _)| of == sandbox);
        let mut hint = ContainerEventResponse::new()
            .with_container_id(id)
            .with_container_event_type(kind)
            .with_containers_statuses(inside.map(|(_, status)| status.clone()));
        hint.pod_sandbox_status = self.sandboxes.get(sandbox).cloned();
        match &mut self.held {
            Some(held) => held.push(hint),
            None => self.send(hint),
        }
    }

    fn send(&mut self, hint: ContainerEventResponse) {
        self.stream.take_if(|stream| stream.unbounded_send(Ok(hint)).is_err());
    }

    fn answer(&mut self, request: &Request) -> Result<Response> {
        let missing = || Error::not_found("no such id");
        Ok(match request {
            Request::ListPodSandbox(request) => {
                let filter = request.filter();
                let matching = self.sandboxes.values().filter(|it| {
                    (filter.id.is_empty() || filter.id == it.id)
                        && filter.label_selector.iter().all(|(k, v)| it.labels.get(k) == Some(v))
                });
                let items = matching.map(|it| {
                    PodSandbox::new()
                        .with_id(&it.id)
                        .with_state(it.state)
                        .with_metadata(it.metadata().clone())
                        .with_labels(it.labels.clone())
                });
                ListPodSandboxResponse::new().with_items(items).into()
            }
            Request::ListContainers(request) => {
                let wanted = &request.filter().pod_sandbox_id;
                let matching =
                    self.containers.values().filter(|(of, _)| wanted.is_empty() || of == wanted);
                let items = matching.map(|(of, it)| {
                    Container::new()
                        .with_id(&it.id)
                        .with_pod_sandbox_id(of)
                        .with_state(it.state)
                        .with_labels(it.labels.clone())
                });
                ListContainersResponse::new().with_containers(items).into()
            }
            Request::PodSandboxStatus(request) => {
                let status = self.sandboxes.get(&request.pod_sandbox_id).ok_or_else(missing)?;
                PodSandboxStatusResponse::new().with_status(status.clone()).into()
            }
            Request::ContainerStatus(request) => {
                let (_, status) = self.containers.get(&request.container_id).ok_or_else(missing)?;
                ContainerStatusResponse::new().with_status(status.clone()).into()
            }
            Request::GetContainerEvents(_) if self.has_stream => {
                let (sender, hints) = mpsc::unbounded();
                self.stream = Some(sender);
                Response::GetContainerEvents(Box::pin(hints))
            }
            other => return Err(Error::unimplemented(other.name().to_owned())),
        })
    }
}

/// Counts a status call for as long as it lasts.
struct InFlight<'a>(&'a World, &'a str);

impl<'a> InFlight<'a> {
    fn new(world: &'a World, id: &'a str) -> Self {
        let mut state = world.state();
        state.in_flight.push(id.into());
        state.most_in_flight = state.most_in_flight.max(state.in_flight.len());
        let same = state.in_flight.iter().filter(|other| *other == id).count();
        let most = state.most_in_flight_for.entry(id.into()).or_default();
        *most = same.max(*most);
        Self(world, id)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let in_flight = &mut self.0.state().in_flight;
        let position = in_flight.iter().position(|other| other == self.1);
        in_flight.swap_remove(position.unwrap());
    }
}

#[async_trait]
impl RuntimeService for World {
    async fn runtime_fallback(&self, _: &Context, request: Request) -> Result<Response> {
        let rpc = request.rpc().unwrap();
        let (id, _counted) = match &request {
            Request::ListPodSandbox(request) => (&*request.filter().id, None),
            Request::ListContainers(request) => (&*request.filter().pod_sandbox_id, None),
            _ => match request.container_id().or(request.sandbox_id()) {
                Some(id) => (id, Some(InFlight::new(self, id))),
                None => ("", None),
            },
        };
        let fate = {
            let mut state = self.state();
            state.calls.push((Instant::now(), rpc, id.into()));
            state.script.as_mut().map_or(Fate::Answer, |script| script(rpc, id))
        };
        match fate {
            Fate::Answer => self.state().answer(&request),
            Fate::Fail(error) => Err(error),
            Fate::Hang => std::future::pending().await,
            Fate::Delay(before, after) => {
                sleep(before).await;
                let answer = self.state().answer(&request);
                sleep(after).await;
                answer
            }
        }
    }
}
