//! A client for code that is not async.
//!
//! ```no_run
//! let cri = cri_client::blocking::Client::discover()?;
//! for container in cri.call(|cri| cri.containers().running())? {
//!     println!("{} is process {}", container.name, cri.container_pid(&container.id)?);
//!     for line in cri.logs(&container.id, |logs| logs.tail(10))? {
//!         println!("  {}", line?.text());
//!     }
//! }
//! # Ok::<(), cri_client::Error>(())
//! ```

mod driver;

use std::sync::Arc;
use std::time::Duration;

use cri_api::{ContainerId, Endpoint, Error, ImageId, Result, SandboxId, v1};
use futures::{Stream, StreamExt};

use self::driver::Driver;
use crate::builder::Builder;
use crate::events::Events;
use crate::logs::{LogStream, Logs};
use crate::types::{
    Container, ContainerStatus, Image, PodIdentity, RuntimeStatus, Sandbox, SandboxStatus,
};

/// A [`Client`](crate::Client) whose methods block. Clones share its connection and its one thread.
///
/// Any thread may call it, several at once. That includes the threads of a tokio runtime, though
/// their other tasks then wait. Errors and deadlines are those of the async client.
#[derive(Clone, Debug)]
pub struct Client {
    inner: crate::Client,
    driver: Arc<Driver>,
}

/// Declares methods that wait for the async ones of the same name.
macro_rules! waits {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`Client::", stringify!($name), "`](crate::Client::", stringify!($name), ").")]
        pub fn $name(&self, $($argument: $type),*) -> Result<$output> {
            self.driver.wait(self.inner.$name($($argument),*))
        }
    )*};
}

impl Client {
    /// See [`Client::connect`](crate::Client::connect).
    pub fn connect(endpoint: impl TryInto<Endpoint, Error: Into<Error>>) -> Result<Self> {
        Self::connect_with(crate::Client::builder(endpoint))
    }

    /// See [`Client::discover`](crate::Client::discover).
    pub fn discover() -> Result<Self> {
        Self::start(crate::Client::discover())
    }

    /// Connects with options. See [`Builder::connect`].
    pub fn connect_with(builder: Builder) -> Result<Self> {
        Self::start(builder.connect())
    }

    /// Wraps an async client, with its options and layers.
    ///
    /// # Errors
    ///
    /// `Internal` if no thread can be started.
    pub fn new(client: crate::Client) -> Result<Self> {
        Self::start(async { Ok(client) })
    }

    fn start(connect: impl Future<Output = Result<crate::Client>>) -> Result<Self> {
        let driver = Driver::start()?;
        Ok(Self { inner: driver.wait(connect)?, driver })
    }

    /// Waits for anything that the async client can do.
    ///
    /// ```no_run
    /// # fn example(cri: cri_client::blocking::Client) -> cri_client::Result<()> {
    /// let started = cri.call(|cri| cri.run("busybox:1.36").command(["date"]))?;
    /// let usage = cri.call(|cri| cri.image_fs_info())?;
    /// # Ok(()) }
    /// ```
    pub fn call<'a, F: IntoFuture>(
        &'a self,
        start: impl FnOnce(&'a crate::Client) -> F,
    ) -> F::Output {
        self.driver.wait(async { start(&self.inner).await })
    }

    /// Reads a container's log, with the options that `choose` sets. See
    /// [`Client::logs`](crate::Client::logs).
    pub fn logs(
        &self,
        id: impl Into<ContainerId>,
        choose: impl FnOnce(Logs) -> Logs,
    ) -> Result<Iter<LogStream>> {
        self.driver.wait(choose(self.inner.logs(id))).map(|lines| self.iter(lines))
    }

    /// See [`Client::events`](crate::Client::events).
    pub fn events(&self) -> Result<Iter<Events>> {
        self.driver.wait(self.inner.events()).map(|events| self.iter(events))
    }

    /// Iterates over a stream that came from [`call`](Self::call).
    pub fn iter<S: Stream + Unpin>(&self, stream: S) -> Iter<S> {
        Iter { stream, driver: self.driver.clone() }
    }

    waits! {
        version() -> v1::VersionResponse;
        status() -> RuntimeStatus;
        containers() -> Vec<Container>;
        sandboxes() -> Vec<Sandbox>;
        images() -> Vec<Image>;
        list_container_stats() -> Vec<v1::ContainerStats>;
        list_sandbox_stats() -> Vec<v1::PodSandboxStats>;
        run_sandbox(config: v1::PodSandboxConfig, runtime_handler: &str) -> SandboxId;
        stop_sandbox(id: impl Into<SandboxId>) -> ();
        remove_sandbox(id: impl Into<SandboxId>) -> ();
        sandbox_status(id: impl Into<SandboxId>) -> SandboxStatus;
        sandbox_stats(id: impl Into<SandboxId>) -> v1::PodSandboxStats;
        sandbox_pid(id: impl Into<SandboxId>) -> u32;
        create_container(
            sandbox: impl Into<SandboxId>,
            config: v1::ContainerConfig,
            sandbox_config: v1::PodSandboxConfig
        ) -> ContainerId;
        start_container(id: impl Into<ContainerId>) -> ();
        stop_container(id: impl Into<ContainerId>, grace: Duration) -> ();
        remove_container(id: impl Into<ContainerId>) -> ();
        container_status(id: impl Into<ContainerId>) -> ContainerStatus;
        container_stats(id: impl Into<ContainerId>) -> v1::ContainerStats;
        container_pid(id: impl Into<ContainerId>) -> u32;
        container_pod(id: impl Into<ContainerId>) -> PodIdentity;
        container_of_pid(pid: u32) -> Option<Container>;
        wait_for_exit(id: impl Into<ContainerId>) -> ContainerStatus;
        exec_sync(
            id: impl Into<ContainerId>,
            command: impl IntoIterator<Item = impl Into<String>>,
            timeout: Option<Duration>
        ) -> v1::ExecSyncResponse;
        pull(image: impl Into<v1::ImageSpec>) -> ImageId;
        image_status(image: impl Into<v1::ImageSpec>) -> Option<Image>;
        remove_image(image: impl Into<v1::ImageSpec>) -> ();
    }
}

/// A stream as an iterator. It keeps the client's thread running.
#[derive(Debug)]
pub struct Iter<S> {
    stream: S,
    driver: Arc<Driver>,
}

impl<S: Stream + Unpin> Iterator for Iter<S> {
    type Item = S::Item;

    fn next(&mut self) -> Option<S::Item> {
        self.driver.wait(self.stream.next())
    }
}
