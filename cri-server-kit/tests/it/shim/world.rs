//! A backend over a pretend machine, which keeps its sandboxes and processes when a shim dies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use cri_api::v1::{
    LinuxContainerUser, PullImageRequest, Signal, UpdateContainerResourcesRequest,
    UpdatePodSandboxResourcesRequest,
};
use cri_api::{Error, ImageId, Result, async_trait};
use cri_server_kit::backend::*;
use tokio::io::DuplexStream;
use tokio::sync::watch;

/// What a hook does once, after its side effect if it makes something and before if it destroys.
#[derive(Clone)]
pub(super) enum Trouble {
    Fail,
    Refuse,
    Panic,
    Hang,
}

#[derive(Clone, Default)]
pub(super) struct World {
    state: Arc<Mutex<State>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
pub(super) struct State {
    /// What must not leak: `net`, `dir`, `rootfs` and `process`, each with its owner's id.
    resources: BTreeSet<String>,
    exits: BTreeMap<String, Exit>,
    dead_sandboxes: BTreeSet<String>,
    trouble: BTreeMap<&'static str, Trouble>,
    held: BTreeSet<&'static str>,
    /// Every hook answers `Unavailable`.
    pub(super) down: bool,
    /// Offers exec, whose one process has the id `command` and runs until it is ended.
    pub(super) has_exec: bool,
    /// Offers `kill_sandbox`.
    pub(super) kills_sandboxes: bool,
    /// Asks for streaming when a shim next opens.
    pub(super) streams: bool,
    pub(super) hooks: Vec<&'static str>,
    pub(super) signals: Vec<Signal>,
    /// Broken promises of the kit.
    pub(super) violations: Vec<String>,
    pub(super) containers: BTreeMap<String, Container>,
    pub(super) stdout: BTreeMap<String, DuplexStream>,
    /// Makes hooks yield and fail at random.
    pub(super) chaos: Option<fastrand::Rng>,
}

impl World {
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let outcome = change(&mut self.state());
        self.changed.send_replace(());
        outcome
    }

    async fn until(&self, holds: impl Fn(&State) -> bool) {
        self.changed.subscribe().wait_for(|()| holds(&self.state())).await.unwrap();
    }

    pub(super) fn resources(&self) -> Vec<String> {
        self.state().resources.iter().cloned().collect()
    }

    pub(super) fn has(&self, kind: &str, id: &str) -> bool {
        self.state().resources.contains(&format!("{kind} {id}"))
    }

    pub(super) fn trouble(&self, hook: &'static str, trouble: Trouble) {
        self.state().trouble.insert(hook, trouble);
    }

    pub(super) async fn until_held(&self, hook: &'static str) {
        self.until(|state| state.held.contains(hook)).await;
    }

    pub(super) fn release(&self, hook: &'static str) {
        self.change(|state| state.held.remove(hook));
    }

    pub(super) fn end(&self, id: &str, exit: Exit) {
        self.change(|state| {
            if state.resources.remove(&format!("process {id}")) {
                state.exits.insert(id.to_owned(), exit);
                state.stdout.remove(id);
            }
        });
    }

    pub(super) fn kill_sandbox(&self, id: &str) {
        self.change(|state| state.dead_sandboxes.insert(id.to_owned()));
    }

    pub(super) fn make(&self, kind: &str, id: &str) {
        self.state().resources.insert(format!("{kind} {id}"));
    }

    fn destroy(&self, kind: &str, id: &str) {
        self.state().resources.remove(&format!("{kind} {id}"));
    }

    fn promise(&self, kept: bool, promise: &str) {
        self.state().violations.extend((!kept).then(|| promise.to_owned()));
    }

    async fn step(&self, hook: &'static str) -> Result<()> {
        let (mut trouble, dice) = self.change(|state| {
            state.hooks.push(hook);
            (state.trouble.remove(hook), state.chaos.as_mut().map(|dice| dice.u8(..40)))
        });
        if let Some(dice) = dice {
            for _ in 0..dice % 8 {
                tokio::task::yield_now().await;
            }
            trouble = (dice < 3).then_some(Trouble::Fail);
        }
        match trouble {
            Some(Trouble::Fail) => return Err(Error::internal(format!("{hook} broke"))),
            Some(Trouble::Refuse) => return Err(Error::invalid_argument("never")),
            Some(Trouble::Panic) => panic!("{hook} panics on purpose"),
            Some(Trouble::Hang) => {
                self.change(|state| state.held.insert(hook));
                self.until(|state| !state.held.contains(hook)).await;
            }
            None => {}
        }
        if self.state().down { Err(Error::unavailable("the daemon is down")) } else { Ok(()) }
    }

    fn process(&self, container: &Container) -> Spawned {
        Spawned::new(Task { world: self.clone(), id: container.id().to_string() })
    }
}

#[async_trait]
impl Backend for World {
    fn info(&self) -> RuntimeInfo {
        let handler = cri_api::v1::RuntimeHandler::new().with_name("vm");
        RuntimeInfo::new("world", "1.0.0")
            .with_handlers([handler])
            .with_streaming(self.state().streams)
    }

    async fn pull_image(&self, _: &PullImageRequest) -> Result<ImageId> {
        Ok("sha256:app".into())
    }

    async fn find_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        let defaults = ImageDefaults::new().with_entrypoint(["entry"]).with_cmd(["cmd"]);
        let defaults = defaults.with_env(["A=image", "B=image"]).with_working_dir("/image");
        let defaults = defaults.with_user("7:8").with_stop_signal(Signal::Sigquit);
        Ok(match name {
            "app" | "sha256:app" => Some(
                ImageInfo::new("sha256:app", 0).with_repo_tags(["app"]).with_defaults(defaults),
            ),
            "bare" => Some(ImageInfo::new("sha256:bare", 1)),
            _ => None,
        })
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        Ok(self.find_image("app").await?.into_iter().collect())
    }

    async fn run_sandbox(&self, sandbox: &Sandbox) -> Result<SandboxInfo> {
        self.promise(sandbox.dir().is_dir(), "the directory exists first");
        sandbox.save(&"leased").await?;
        self.make("dir", sandbox.id());
        self.make("net", sandbox.id());
        self.step("run_sandbox").await?;
        Ok(SandboxInfo::new().with_ips([[10, 0, 0, 2].into(), [1, 0, 0, 0, 0, 0, 0, 2].into()]))
    }

    async fn wait_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.until(|state| state.dead_sandboxes.contains(sandbox.id().as_str())).await;
        Ok(())
    }

    async fn kill_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        if !self.state().kills_sandboxes {
            return Err(Error::unimplemented("no kill"));
        }
        self.step("kill_sandbox").await?;
        sandbox.containers().iter().for_each(|it| self.end(it.id(), Exit::signal(9)));
        self.change(|state| state.held.clear());
        Ok(())
    }

    async fn update_sandbox(
        &self,
        _: &Sandbox,
        _: &UpdatePodSandboxResourcesRequest,
    ) -> Result<()> {
        self.step("update_sandbox").await
    }

    async fn stop_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        let running = |it: &Container| it.state() == cri_api::v1::ContainerState::Running;
        self.promise(!sandbox.containers().iter().any(running), "containers exit first");
        self.step("stop_sandbox").await?;
        self.destroy("net", sandbox.id());
        Ok(())
    }

    async fn remove_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.promise(!self.has("net", sandbox.id()), "a sandbox is stopped first");
        self.promise(sandbox.containers().is_empty(), "containers are removed first");
        self.step("remove_sandbox").await?;
        self.destroy("dir", sandbox.id());
        Ok(())
    }

    async fn adopt_sandbox(&self, sandbox: &Sandbox) -> Result<bool> {
        self.step("adopt_sandbox").await?;
        self.promise(sandbox.saved::<String>()?.is_some(), "saved state survives");
        let dead = self.state().dead_sandboxes.contains(sandbox.id().as_str());
        Ok(!dead && self.has("net", sandbox.id()))
    }

    async fn create_container(&self, container: &Container) -> Result<ContainerInfo> {
        self.state().containers.insert(container.id().to_string(), container.clone());
        self.make("rootfs", container.id());
        self.step("create_container").await?;
        self.promise(self.has("net", container.sandbox().id()), "no stop during a create");
        Ok(ContainerInfo::new().with_user(LinuxContainerUser::new().with_uid(7).with_gid(8)))
    }

    async fn start_container(&self, container: &Container) -> Result<Spawned> {
        let id = container.id().as_str();
        let ran = self.state().exits.contains_key(id);
        self.promise(!ran && !self.has("process", id), "a container starts once");
        let (stdout, output) = tokio::io::duplex(1 << 20);
        self.state().stdout.insert(id.to_owned(), stdout);
        self.make("process", id);
        self.step("start_container").await?;
        self.promise(self.has("net", container.sandbox().id()), "no stop during a start");
        Ok(self.process(container).with_stdio(Stdio::new().with_stdout(output)))
    }

    async fn remove_container(&self, container: &Container) -> Result<()> {
        self.step("remove_container").await?;
        self.end(container.id(), Exit::signal(9));
        self.destroy("rootfs", container.id());
        Ok(())
    }

    async fn adopt_container(&self, container: &Container) -> Result<Adopted> {
        self.step("adopt_container").await?;
        self.state().containers.insert(container.id().to_string(), container.clone());
        let exit = self.state().exits.get(container.id().as_str()).cloned();
        Ok(match exit {
            Some(exit) => Adopted::Exited(exit),
            None if self.has("process", container.id()) => {
                Adopted::Running(self.process(container))
            }
            None if self.has("rootfs", container.id()) => Adopted::Created,
            None => Adopted::Exited(Exit::unknown()),
        })
    }

    async fn exec(&self, _: &Container, _: &ExecSpec) -> Result<Spawned> {
        if !self.state().has_exec {
            return Err(Error::unimplemented("no exec"));
        }
        self.make("process", "command");
        Ok(Spawned::new(Task { world: self.clone(), id: "command".into() }))
    }

    async fn update_container(
        &self,
        _: &Container,
        _: &UpdateContainerResourcesRequest,
    ) -> Result<()> {
        self.step("update_container").await
    }
}

struct Task {
    world: World,
    id: String,
}

#[async_trait]
impl Process for Task {
    async fn wait(&self) -> Result<Exit> {
        self.world.until(|state| state.exits.contains_key(&self.id)).await;
        let state = self.world.state();
        if state.down { Err(Error::unavailable("down")) } else { Ok(state.exits[&self.id].clone()) }
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.world.step("signal").await?;
        self.world.state().signals.push(signal);
        self.world.end(&self.id, Exit::signal(signal.to_os().unwrap()));
        Ok(())
    }
}
