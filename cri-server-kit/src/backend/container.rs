//! A backend's view of a container.

use std::any::Any;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use cri_api::log::{Record, Stream};
use cri_api::v1::{
    ContainerConfig, ContainerState, LinuxContainerResources, NamespaceMode, Signal,
};
use cri_api::{ContainerId, ImageId, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Container, ImageDefaults, Sandbox, Setting, setting};
use crate::util::lock;

impl Container {
    /// The id: 64 hex digits.
    pub fn id(&self) -> &ContainerId {
        &self.0.id
    }

    /// The sandbox that it belongs to.
    pub fn sandbox(&self) -> &Sandbox {
        &self.0.sandbox
    }

    /// The config as the client sent it. Prefer the methods that merge in the image's defaults.
    pub fn config(&self) -> &ContainerConfig {
        &self.0.config
    }

    /// The state that clients see.
    pub fn state(&self) -> ContainerState {
        lock(&self.0.state).phase.reported()
    }

    /// The id of its image.
    pub fn image_id(&self) -> &ImageId {
        &self.0.image.id
    }

    /// The defaults of its image, as they were when it was created.
    pub fn image_defaults(&self) -> &ImageDefaults {
        &self.0.image.defaults
    }

    /// The program and its arguments, from the config and the image. Never empty.
    pub fn command(&self) -> Vec<String> {
        self.image_defaults().command_of(self.config())
    }

    /// The environment, each name once: `HOSTNAME`, then the image's, then the config's, the later
    /// winning. `HOSTNAME` is the pod's, or the node's if the pod has none. Values are bytes and
    /// need not be UTF-8. Never log them.
    pub fn env(&self) -> Vec<(String, Vec<u8>)> {
        self.image_defaults().env_of(self.sandbox().config(), self.config())
    }

    /// The working directory, from the config or else the image.
    pub fn working_dir(&self) -> Option<&str> {
        self.image_defaults().working_dir_of(self.config())
    }

    /// Fails if the config asks for anything but the `honoured` settings. Call it in
    /// `create_container`, so that no container runs with less isolation than it asked for.
    ///
    /// ```
    /// # use cri_server_kit::backend::{Container, Setting};
    /// # fn example(container: &Container) -> cri_api::Result<()> {
    /// container.refuse_except(&[Setting::Mounts, Setting::MemoryLimit, Setting::Stdin])?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `Unimplemented`, naming each setting that is not honoured.
    pub fn refuse_except(&self, honoured: &[Setting]) -> Result<()> {
        setting::refuse_except(setting::of_container(self.config()), honoured)
    }

    /// The signal that asks it to stop: the config's, else the image's, else `SIGTERM`.
    pub fn stop_signal(&self) -> Signal {
        let choices = [Some(self.config().stop_signal), self.image_defaults().stop_signal];
        let chosen = choices.into_iter().flatten().find(|signal| *signal != Signal::RuntimeDefault);
        chosen.unwrap_or(Signal::Sigterm)
    }

    /// The current limits: the config's, with every update since.
    pub fn resources(&self) -> LinuxContainerResources {
        let updated = lock(&self.0.resources).as_deref().cloned();
        updated.unwrap_or_else(|| self.config().linux().resources().clone())
    }

    /// The host id of its process, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.0.process()?.pid()
    }

    /// The running container of the same sandbox whose PID namespace this one asks to join. The
    /// kit refuses to create a container whose `target_id` names none.
    pub fn pid_target(&self) -> Option<Container> {
        let namespaces = self.config().linux().security_context().namespace_options();
        let mut targets = self.sandbox().containers();
        targets.retain(|other| other.id().starts_with(&namespaces.target_id));
        let wanted = namespaces.pid == NamespaceMode::Target && !namespaces.target_id.is_empty();
        let [target] = <[Container; 1]>::try_from(targets).ok()?;
        (wanted && target.state() == ContainerState::Running).then_some(target)
    }

    /// A directory for the backend's own files, which lasts as long as the container's record.
    pub fn dir(&self) -> PathBuf {
        self.0.record.dir()
    }

    /// The absolute path of its log, or `None` if its output is to be discarded.
    pub fn log_path(&self) -> Option<&Path> {
        self.0.log.path()
    }

    /// Appends raw output, produced at `time`, to the log. Chunks need not be whole lines. The kit
    /// reopens the file when asked, and writes an unfinished last line when the container exits.
    ///
    /// Output that cannot be written is dropped with a warning, so that a full disk does not stall
    /// the container.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the chunk may or may not be written.
    pub async fn write_log(&self, stream: Stream, time: SystemTime, output: Bytes) {
        self.0.log.write(stream, time, output).await;
    }

    /// As [`write_log`](Self::write_log), for output that is already cut into lines with times of
    /// their own. The batch is one write, and no part of it is held back, so
    /// [`last_logged`](Self::last_logged) tells exactly how far a copy has come.
    ///
    /// Use one of the two methods for a container, not both.
    pub async fn write_log_records(&self, records: &[Record<'_>]) {
        self.0.log.write_records(records).await;
    }

    /// The time of the last record in the log, even if that file has been rotated away since. A
    /// backend that copies logs resumes from there after a restart.
    pub async fn last_logged(&self) -> Option<SystemTime> {
        self.0.log.last_time().await
    }

    /// Stores the backend's state, as JSON, in place of the last. Once this returns, the state
    /// survives the shim's death. Call it before the side effect that it describes.
    ///
    /// # Errors
    ///
    /// If the record cannot be written, as on a full disk. The previous state then stands.
    ///
    /// # Cancel safety
    ///
    /// If dropped, the state may be stored although `saved` still returns the previous one.
    pub async fn save<T: Serialize + Sync>(&self, state: &T) -> Result<()> {
        self.0.record.save_backend(serde_json::to_vec(state)).await
    }

    /// The state last given to [`save`](Self::save), if any. Reads no file.
    ///
    /// # Errors
    ///
    /// If the state is not a `T`.
    pub fn saved<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.0.record.backend()
    }

    /// Keeps a value in memory with the container, in place of any other of its type. The value
    /// must not hold this `Container`, or neither is ever freed.
    pub fn set_local<T: Any + Send + Sync>(&self, value: T) -> Arc<T> {
        self.0.locals.set(value)
    }

    /// The value of this type given to [`set_local`](Self::set_local) since the shim started.
    pub fn local<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.0.locals.get()
    }
}

impl fmt::Debug for Container {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Container")
            .field("id", self.id())
            .field("name", &self.config().metadata().name)
            .finish_non_exhaustive()
    }
}
