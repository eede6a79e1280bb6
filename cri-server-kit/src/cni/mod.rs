//! Pod networking through [CNI](https://www.cni.dev) plugins.
//!
//! A backend makes a network namespace and hands it to [`Cni::add`]. It calls [`Cni::del`] before
//! it destroys the namespace, whether or not `add` succeeded.
//!
//! ```no_run
//! # use cri_api::{Result, SandboxId, v1::PodSandboxConfig};
//! # async fn example(id: SandboxId, config: PodSandboxConfig) -> Result<()> {
//! use cri_server_kit::cni::Cni;
//!
//! let cni = Cni::new("/var/lib/my-shim/cni");
//! let addresses = cni.add(&id, &config, "/run/netns/my-pod".as_ref()).await?;
//! println!("the pod is at {}", addresses[0]);
//! cni.del(&id).await?;
//! # Ok(())
//! # }
//! ```

mod attachment;
mod config;
mod host_local;
mod plugin;
mod pod;
mod result;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use cri_api::v1::{PodSandboxConfig, RuntimeCondition};
use cri_api::{Error, ErrorKind, Result, SandboxId, conditions};
use weak_table::WeakValueHashMap;

use self::attachment::Attachment;
use self::config::{Network, Plugin};
use self::plugin::Plugins;
pub use self::result::{AddResult, Dns, Interface, IpConfig, Route};
use crate::util::{lock, unblock};

/// A plugin that is unlikely ever to succeed is skipped at this many failures of DEL, so that the
/// sandbox can be removed.
const MAX_DEL_ATTEMPTS: u32 = 3;

/// Attaches sandboxes to the node's network, and detaches them.
///
/// The configuration directory is read on every call, so a network add-on may arrive or change
/// while the runtime runs. Each attachment is recorded before the first plugin runs, and is undone
/// with the configuration that made it, also by a later process.
#[derive(Clone, Debug)]
pub struct Cni {
    state_dir: PathBuf,
    conf_dir: PathBuf,
    plugins: Plugins,
    sandbox_locks: Arc<Mutex<WeakValueHashMap<SandboxId, Weak<tokio::sync::Mutex<()>>>>>,
}

/// Whether a plugin that once set up a sandbox is still installed, and still in the node's config.
struct Presence {
    installed: bool,
    configured: bool,
}

impl Cni {
    /// Keeps its records in `state_dir`, which is created when needed.
    pub fn new(state_dir: impl Into<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.into(),
            conf_dir: "/etc/cni/net.d".into(),
            plugins: Plugins {
                dirs: vec!["/opt/cni/bin".into()],
                timeout: Duration::from_secs(120),
            },
            sandbox_locks: Arc::default(),
        }
    }

    /// Where the network is configured: `/etc/cni/net.d` by default. The first `*.conflist`,
    /// `*.conf` or `*.json` file in name order counts. The plugins in `NAME/*.conf`, where `NAME`
    /// is the network's, follow those that it lists.
    #[must_use]
    pub fn conf_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.conf_dir = dir.into();
        self
    }

    /// Where the plugins are: `/opt/cni/bin` by default. Separate several directories with colons.
    #[must_use]
    pub fn bin_dir(mut self, dirs: impl AsRef<Path>) -> Self {
        self.plugins.dirs = std::env::split_paths(dirs.as_ref()).collect();
        self
    }

    /// How long one plugin may run before it is killed with its children: two minutes by default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.plugins.timeout = timeout;
        self
    }

    /// Checks that pods can be attached, for the `NetworkReady` condition. Cancel safe.
    ///
    /// # Errors
    ///
    /// `Unavailable` if there is no valid configuration, a plugin is not installed, or, from CNI
    /// 1.1 on, a plugin fails its STATUS call.
    pub async fn status(&self) -> Result<()> {
        let network = self.network().await?;
        if network.version >= config::STATUS_SINCE {
            for plugin in &network.plugins {
                let input = network.input(plugin, &Default::default(), None);
                let status = self.plugins.call(plugin, "STATUS", &[], &input).await;
                status.map_err(|error| Error::unavailable(error.message()))?;
            }
        }
        Ok(())
    }

    /// The `NetworkReady` condition for [`Backend::conditions`](crate::Backend::conditions), if
    /// [`status`](Self::status) fails. Cancel safe.
    pub async fn condition(&self) -> Option<RuntimeCondition> {
        let error = self.status().await.err()?;
        let not_ready = RuntimeCondition::new().with_type(conditions::NETWORK_READY);
        Some(not_ready.with_reason("NetworkPluginNotReady").with_message(error.message()))
    }

    /// Runs every plugin's ADD on the network namespace at `netns` and returns the pod's
    /// addresses: at least one, with the first IPv4 address first.
    ///
    /// Plugins that declare the capability get the pod's `portMappings`, `bandwidth`, `dns`,
    /// `cgroupPath` and `io.kubernetes.cri.pod-annotations`. The loopback interface is left alone.
    ///
    /// If the future is dropped, the plugins run to their end and [`del`](Self::del) waits for
    /// them.
    ///
    /// # Errors
    ///
    /// `Unavailable` as for [`status`](Self::status), `InvalidArgument` for a name, port or rate
    /// that cannot be passed on, `AlreadyExists` if the sandbox is attached, or a plugin's failure.
    /// A failure is not undone: call [`del`](Self::del).
    pub async fn add(
        &self,
        id: &SandboxId,
        config: &PodSandboxConfig,
        netns: &Path,
    ) -> Result<Vec<IpAddr>> {
        let file = self.record_of(id)?;
        let args = pod::args(id, config)?;
        let capabilities = pod::capabilities(config)?;
        let cni = self.clone();
        let id = id.clone();
        let netns = netns.to_owned();
        self.with_sandbox_lock(&id.clone(), async move {
            if tokio::fs::try_exists(&file).await? {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    format!("sandbox {id} is already attached"),
                ));
            }
            let mut attachment = Attachment::new(cni.network().await?, args, capabilities);
            attachment.enter(netns).await?;
            attachment.save(&file).await?;
            let added = cni.add_all(&id, &mut attachment).await;
            attachment.save(&file).await?;
            added.and_then(|()| attachment.addresses())
        })
        .await
    }

    /// All that the plugins reported when [`add`](Self::add) attached a sandbox, also in an earlier
    /// process. It is for a backend that sets up the pod's interface itself, as in a virtual
    /// machine. Cancel safe.
    ///
    /// # Errors
    ///
    /// `NotFound` if the sandbox is not attached, and `Internal` if the result is malformed.
    pub async fn result(&self, id: &SandboxId) -> Result<AddResult> {
        let attachment = Attachment::load(&self.record_of(id)?).await?;
        let result = attachment.filter(|it| it.failed_at.is_none()).and_then(|it| it.result);
        let missing = || Error::not_found(format!("sandbox {id} is not attached"));
        AddResult::parse(&result.ok_or_else(missing)?)
    }

    /// Runs every plugin's DEL in reverse order and forgets the attachment. Does nothing for a
    /// sandbox that is not attached. If the future is dropped, the work carries on.
    ///
    /// A failing plugin is skipped at once if both its binary and its entry in the configuration are
    /// gone. It is skipped at the third try if only one of them is gone, or if its ADD never
    /// succeeded.
    ///
    /// After a reboot it also frees the addresses whose `host-local` lease files a power cut
    /// emptied.
    ///
    /// # Errors
    ///
    /// The first plugin's failure. The other plugins have still run, and the record is kept so that
    /// the next call tries again.
    pub async fn del(&self, id: &SandboxId) -> Result<()> {
        let file = self.record_of(id)?;
        let cni = self.clone();
        let id = id.clone();
        self.with_sandbox_lock(&id.clone(), async move {
            let mut attachment = match Attachment::load(&file).await {
                Ok(Some(attachment)) => attachment,
                Ok(None) => return Ok(()),
                // A power cut can leave the record empty. DEL then runs with the current config,
                // which works because plugins find their leases by the container id alone.
                Err(error) if error.kind() == ErrorKind::DataLoss => {
                    Attachment::new(cni.network().await?, String::new(), Default::default())
                }
                Err(error) => return Err(error),
            };
            if !attachment.is_from_this_boot() {
                let network = attachment.network.clone();
                let release = move || Ok(host_local::release_ownerless(&network)?);
                if let Err(error) = unblock(release).await {
                    tracing::warn!(%error, "cannot check host-local's leases");
                }
            }
            if let Err(error) = cni.del_all(&id, &attachment).await {
                attachment.failed_dels += 1;
                // If this save fails, the old record still serves the next try, and the plugin's
                // error is the more useful one to return.
                let _ = attachment.save(&file).await;
                return Err(error);
            }
            Ok(tokio::fs::remove_file(&file).await?)
        })
        .await
    }

    async fn add_all(&self, id: &SandboxId, attachment: &mut Attachment) -> Result<()> {
        for (index, plugin) in attachment.network.plugins.iter().enumerate() {
            let input = attachment.network.input(
                plugin,
                &attachment.capabilities,
                attachment.result.as_ref(),
            );
            let output =
                self.plugins.call(plugin, "ADD", &attachment.environment(id).await, &input).await;
            match output.and_then(|output| plugin::parse_result(plugin, &output)) {
                Ok(result) => attachment.result = Some(result),
                Err(error) => {
                    attachment.failed_at = Some(index);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    async fn del_all(&self, id: &SandboxId, attachment: &Attachment) -> Result<()> {
        let network = &attachment.network;
        let result =
            attachment.result.as_ref().filter(|_| network.version >= config::RESULT_IN_DEL_SINCE);
        let environment = attachment.environment(id).await;
        let mut outcome = Ok(());
        for (index, plugin) in network.plugins.iter().enumerate().rev() {
            let input = network.input(plugin, &attachment.capabilities, result);
            let Err(error) = self.plugins.call(plugin, "DEL", &environment, &input).await else {
                continue;
            };
            // A plugin that rejected its config at ADD rejects it at every DEL too.
            let never_added = attachment.failed_at.is_some_and(|failed| index >= failed);
            let Presence { installed, configured } = self.presence(plugin).await?;
            let unrecoverable = never_added || !installed || !configured;
            let uninstalled = !installed && !configured;
            if uninstalled || unrecoverable && attachment.failed_dels + 1 >= MAX_DEL_ATTEMPTS {
                tracing::warn!(sandbox = %id, %error, "passing over a CNI plugin");
            } else {
                outcome = outcome.and(Err(error));
            }
        }
        outcome
    }

    async fn presence(&self, plugin: &Plugin) -> Result<Presence> {
        let cni = self.clone();
        let plugin = plugin.clone();
        unblock(move || {
            let lists_it = |now: Network| now.plugins.iter().any(|it| it.program == plugin.program);
            Ok(Presence {
                installed: cni.plugins.find(&plugin).is_ok(),
                // Some add-ons remove their config while they restart, so with no readable config
                // the plugin counts as still configured.
                configured: Network::load(&cni.conf_dir).map_or(true, lists_it),
            })
        })
        .await
    }

    async fn network(&self) -> Result<Network> {
        let dir = self.conf_dir.clone();
        let plugins = self.plugins.clone();
        unblock(move || {
            let network = Network::load(&dir)?;
            network.plugins.iter().try_for_each(|plugin| plugins.find(plugin).map(drop))?;
            Ok(network)
        })
        .await
    }

    fn record_of(&self, id: &SandboxId) -> Result<PathBuf> {
        if !config::is_name(id) {
            return Err(Error::invalid_argument(format!(
                "CNI does not allow the sandbox id {:?}",
                id.as_str()
            )));
        }
        Ok(self.state_dir.join(format!("{id}.json")))
    }

    /// Runs `work` to its end in a task of its own, after all earlier work on the same sandbox.
    async fn with_sandbox_lock<T: Send + 'static>(
        &self,
        id: &SandboxId,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let mutex = lock(&self.sandbox_locks).entry(id.clone()).or_insert_with(Arc::default);
        let guard = mutex.lock_owned().await;
        let task = tokio::spawn(async move {
            let _guard = guard;
            work.await
        });
        task.await.map_err(|error| {
            Error::caused_by(ErrorKind::Internal, "the CNI task ended early", error)
        })?
    }
}
