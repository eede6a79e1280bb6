use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;

use cri_api::{ContainerId, Error, ErrorKind, PodUid, Result, SandboxId, labels, v1};
use futures::future::BoxFuture;

use super::cgroup_parent;
use crate::calls::path_text;
use crate::client::Client;
use crate::helpers::pull::PullPolicy;
use crate::host::unblock;

/// # Running
impl Client {
    /// Runs one container in a sandbox of its own: pull, run the sandbox, create and start.
    ///
    /// If a step fails or the future is dropped, the sandbox is removed again. On a node with a
    /// kubelet, expect the kubelet to kill the pod, as it does any that it does not know.
    ///
    /// With the systemd cgroup driver, the sandbox's cgroup parent defaults to `/cri_client.slice`.
    ///
    /// ```no_run
    /// # async fn hello(cri: cri_client::Client) -> cri_client::Result<()> {
    /// let started = cri.run("busybox:1.36").command(["echo", "hello"]).await?;
    /// let status = cri.wait_for_exit(&started.container_id).await?;
    /// cri.stop_sandbox(&started.sandbox_id).await?;
    /// cri.remove_sandbox(&started.sandbox_id).await?;
    /// # Ok(()) }
    /// ```
    pub fn run(&self, image: impl Into<v1::ImageSpec>) -> Run {
        Run {
            client: self.clone(),
            container: v1::ContainerConfig::new().with_image(image),
            sandbox: v1::PodSandboxConfig::new(),
            runtime_handler: String::new(),
            log_directory: None,
            discard_output: false,
            policy: PullPolicy::IfNotPresent,
            auth: None,
        }
    }
}

/// Made by [`Client::run`].
#[derive(Clone, Debug)]
#[must_use = "nothing runs until this is awaited"]
pub struct Run {
    client: Client,
    container: v1::ContainerConfig,
    sandbox: v1::PodSandboxConfig,
    runtime_handler: String,
    log_directory: Option<PathBuf>,
    discard_output: bool,
    policy: PullPolicy,
    auth: Option<v1::AuthConfig>,
}

/// What [`Client::run`] started. It lasts until the sandbox is removed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Started {
    /// The container.
    pub container_id: ContainerId,
    /// Its sandbox.
    pub sandbox_id: SandboxId,
}

impl Run {
    /// The name of the pod and of the container. The default is `run-` and eight random digits.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.sandbox.metadata.get_or_insert_default().name = name.into();
        self
    }

    /// The pod's namespace. The default is `default`.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.sandbox.metadata.get_or_insert_default().namespace = namespace.into();
        self
    }

    /// The pod's uid, by which to find it again. The default is random.
    pub fn uid(mut self, uid: impl Into<PodUid>) -> Self {
        self.sandbox.metadata.get_or_insert_default().uid = uid.into().into();
        self
    }

    /// The program and its arguments, in place of the image's.
    pub fn command(mut self, command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.container = self.container.with_command(command);
        self
    }

    /// Adds an environment variable.
    pub fn env(mut self, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.container.envs.push(v1::KeyValue::new().with_key(key).with_value(value));
        self
    }

    /// Adds a label to both the sandbox and the container.
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        let key = key.into();
        let value = value.into();
        self.sandbox.labels.insert(key.clone(), value.clone());
        self.container.labels.insert(key, value);
        self
    }

    /// Shares the node's network, so that no CNI plugin is needed.
    pub fn host_network(mut self) -> Self {
        let security =
            self.sandbox.linux.get_or_insert_default().security_context.get_or_insert_default();
        security.namespace_options.get_or_insert_default().network = v1::NamespaceMode::Node;
        self
    }

    /// The host directory for the log. The default is the kubelet's: `/var/log/pods/<namespace>_<name>_<uid>`.
    /// Removing the sandbox leaves the log there.
    ///
    /// A runtime that is not root, such as a fake in a test, cannot write to the default. Give it
    /// another directory, or [`discard_output`](Self::discard_output).
    pub fn log_directory(mut self, directory: impl Into<PathBuf>) -> Self {
        self.log_directory = Some(directory.into());
        self
    }

    /// Asks for no log file, whatever directory or path is set.
    pub fn discard_output(mut self) -> Self {
        self.discard_output = true;
        self
    }

    /// The runtime handler, in place of the default one.
    pub fn runtime_handler(mut self, handler: impl Into<String>) -> Self {
        self.runtime_handler = handler.into();
        self
    }

    /// The default is [`PullPolicy::IfNotPresent`].
    pub fn pull_policy(mut self, policy: PullPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// Credentials for the registry.
    pub fn auth(mut self, auth: v1::AuthConfig) -> Self {
        self.auth = Some(auth);
        self
    }

    /// Changes anything else about the container. Fields left empty get the defaults.
    ///
    /// `change` gets the config so far. A `with_` method replaces a whole field, so `with_envs`
    /// undoes an earlier [`env`](Self::env).
    pub fn container(
        mut self,
        change: impl FnOnce(v1::ContainerConfig) -> v1::ContainerConfig,
    ) -> Self {
        self.container = change(self.container);
        self
    }

    /// Changes anything else about the sandbox. Fields left empty get the defaults.
    ///
    /// `change` gets the config so far. A `with_` method replaces a whole field, so `with_metadata`
    /// undoes an earlier [`name`](Self::name), [`namespace`](Self::namespace) and [`uid`](Self::uid).
    pub fn sandbox(
        mut self,
        change: impl FnOnce(v1::PodSandboxConfig) -> v1::PodSandboxConfig,
    ) -> Self {
        self.sandbox = change(self.sandbox);
        self
    }

    fn fill_in_defaults(&mut self) -> Result<()> {
        fn default(field: &mut String, value: impl Into<String>) {
            if field.is_empty() {
                *field = value.into();
            }
        }
        // The standard library seeds its hashers from the operating system.
        let random = || RandomState::new().hash_one(());
        let pod = self.sandbox.metadata.get_or_insert_default();
        default(&mut pod.name, format!("run-{:08x}", random() as u32));
        default(&mut pod.namespace, "default");
        default(&mut pod.uid, format!("{:016x}{:016x}", random(), random()));
        let container = self.container.metadata.get_or_insert_default();
        default(&mut container.name, &pod.name);
        // These end up in the log's path.
        let names = [&pod.name, &pod.namespace, &pod.uid, &container.name];
        if let Some(name) = names.iter().find(|name| name.contains(['/', '\0'])) {
            return Err(Error::invalid_argument(format!(
                "the name {name:?} holds a slash or a NUL"
            )));
        }
        if let Some(directory) = &self.log_directory {
            self.sandbox.log_directory = path_text(&std::path::absolute(directory)?)?.to_owned();
        }
        // The layout of the kubelet's `BuildPodLogsDirectory`.
        default(
            &mut self.sandbox.log_directory,
            format!("/var/log/pods/{}_{}_{}", pod.namespace, pod.name, pod.uid),
        );
        default(
            &mut self.container.log_path,
            format!("{}_{}.log", container.name, container.attempt),
        );
        if self.discard_output {
            self.sandbox.log_directory.clear();
            self.container.log_path.clear();
        }
        let identity = [
            (labels::POD_NAME, &pod.name),
            (labels::POD_NAMESPACE, &pod.namespace),
            (labels::POD_UID, &pod.uid),
        ];
        for (key, value) in identity {
            default(self.sandbox.labels.entry(key.into()).or_default(), value);
            default(self.container.labels.entry(key.into()).or_default(), value);
        }
        default(
            self.container.labels.entry(labels::CONTAINER_NAME.into()).or_default(),
            &container.name,
        );

        // As in Kubernetes, the container gets a PID namespace of its own and shares the rest with its pod.
        let security =
            self.sandbox.linux.get_or_insert_default().security_context.get_or_insert_default();
        let namespaces = security.namespace_options.get_or_insert_default();
        if namespaces.pid == v1::NamespaceMode::Pod {
            namespaces.pid = v1::NamespaceMode::Container;
        }
        let security =
            self.container.linux.get_or_insert_default().security_context.get_or_insert_default();
        security.namespace_options.get_or_insert_with(|| namespaces.clone());
        Ok(())
    }

    async fn start(mut self) -> Result<Started> {
        self.fill_in_defaults()?;
        let Self { client, mut container, mut sandbox, runtime_handler, .. } = self;
        let parent = &mut sandbox.linux.get_or_insert_default().cgroup_parent;
        if parent.is_empty() {
            *parent = cgroup_parent::default_for(&client, &runtime_handler).await.into();
        }
        let image = container.image.get_or_insert_default();
        image.runtime_handler.clone_from(&runtime_handler);
        if image.user_specified_image.is_empty() {
            image.user_specified_image.clone_from(&image.image);
        }
        let mut pull =
            client.pull(image.clone()).policy(self.policy).sandbox_config(sandbox.clone());
        if let Some(auth) = self.auth {
            pull = pull.auth(auth);
        }
        image.image = pull.await?.into();
        create_log_directory(&client, &sandbox.log_directory).await?;

        // If this future is dropped during `RunPodSandbox`, the runtime may still create the
        // sandbox. A task sees the call through, so that its guard can then remove the sandbox.
        let owner = client.clone();
        let config = sandbox.clone();
        let guard = tokio::spawn(async move {
            let id = owner.run_sandbox(config, &runtime_handler).await?;
            Ok::<_, Error>(SandboxGuard { client: Some(owner.without_timeout()), id })
        });
        let mut guard = guard.await.map_err(|error| {
            Error::caused_by(ErrorKind::Internal, "cannot run the sandbox", error)
        })??;
        let started = async {
            let container_id = client.create_container(&guard.id, container, sandbox).await?;
            client.start_container(&container_id).await?;
            Ok(Started { container_id, sandbox_id: guard.id.clone() })
        }
        .await;
        if started.is_ok() {
            guard.client = None;
        } else if let Some(removal) = guard.remove() {
            let _ = removal.await;
        }
        started
    }
}

/// The kubelet makes the directory before it calls the runtime, and cri-dockerd relies on that.
/// Other runtimes make it themselves, so it is no error if this process may not.
async fn create_log_directory(client: &Client, directory: &str) -> Result<()> {
    if directory.is_empty() || client.endpoint().is_none() {
        return Ok(());
    }
    let host = client.host().clone();
    let directory = PathBuf::from(directory);
    unblock(move || std::fs::create_dir_all(host.resolve(&directory))).await.map(drop)
}

impl IntoFuture for Run {
    type Output = Result<Started>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.start())
    }
}

/// Removes a sandbox when dropped. Setting `client` to `None` disarms it.
struct SandboxGuard {
    client: Option<Client>,
    id: SandboxId,
}

impl SandboxGuard {
    fn remove(&mut self) -> Option<tokio::task::JoinHandle<()>> {
        let client = self.client.take()?;
        let id = self.id.clone();
        Some(tokio::runtime::Handle::try_current().ok()?.spawn(async move {
            // Removal also stops a sandbox on most runtimes, so it is worth trying after a failed stop.
            let _ = client.stop_sandbox(&id).await;
            if let Err(error) = client.remove_sandbox(&id).await {
                tracing::warn!(sandbox = %id, %error, "cannot remove the sandbox of a container that did not start");
            }
        }))
    }
}

impl Drop for SandboxGuard {
    fn drop(&mut self) {
        self.remove();
    }
}
