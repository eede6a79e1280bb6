//! The node's own credentials: TLS bootstrap, rotation, and a kubeconfig that changes on disk.

pub(super) mod certificate;
pub(super) mod csr;
mod kubeconfig;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use http::Request;
use http_body_util::{BodyStream, StreamBody};
use kube::Client;
use kube::client::Body;
use syncloop_core::Manager;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tower::BoxError;

use self::certificate::{CertKeyPair, CertStore};
use self::csr::Purpose;
use self::kubeconfig::KubeconfigFile;
use super::api::TIMEOUT;
use crate::util::{fingerprint, lock, unblock, until_stopped};

/// How often the files are checked for changes. The wall clock is checked as often, because a
/// single long sleep would miss a step of the clock.
pub(super) const POLL_PERIOD: Duration = Duration::from_secs(5);

pub(super) struct Settings {
    pub node: String,
    pub kubeconfig: PathBuf,
    pub bootstrap_kubeconfig: Option<PathBuf>,
    pub cert_dir: PathBuf,
    pub rotates: bool,
    pub user_agent: String,
}

pub(super) struct Credentials {
    settings: Settings,
    store: CertStore,
    /// `None` until the bootstrap is done.
    current: watch::Sender<Option<Current>>,
    /// The fingerprint of the files that `current` was made from. Locked during a reload.
    loaded: Mutex<String>,
}

#[derive(Clone)]
struct Current {
    client: Client,
    identity: Option<CertKeyPair>,
}

impl Credentials {
    /// Makes no call, so that the agent can start while the API server is down.
    pub async fn open(settings: Settings) -> Result<Arc<Self>> {
        let store = CertStore { directory: settings.cert_dir.clone(), prefix: "kubelet-client" };
        let this = Arc::new(Self {
            settings,
            store,
            current: Default::default(),
            loaded: Mutex::default(),
        });
        unblock(move || {
            let Err(error) = this.reload() else { return Ok(this) };
            let Some(path) = &this.settings.bootstrap_kubeconfig else { return Err(error) };
            this.bootstrap_client(path).with_context(|| format!("{error:#}"))?;
            Ok(this)
        })
        .await
    }

    /// A client that always uses the newest credentials. Its watches end when those change.
    pub fn client(&self) -> Client {
        let current = self.current.subscribe();
        let send = tower::service_fn(move |request: Request<Body>| {
            let mut current = current.clone();
            async move {
                _ = timeout(TIMEOUT / 2, current.wait_for(Option::is_some)).await.map(drop);
                let client = current.borrow_and_update().as_ref().map(|it| it.client.clone());
                let is_watch = request.uri().query().is_some_and(|it| it.starts_with("watch="));
                let client = client.ok_or("the node has no client certificate yet")?;
                let response = client.send(request).await?;
                let replaced = async move {
                    if !is_watch || current.changed().await.is_err() {
                        std::future::pending().await
                    }
                };
                let body = |body| StreamBody::new(BodyStream::new(body).take_until(replaced));
                Ok::<_, BoxError>(response.map(body))
            }
        });
        Client::new(send, "default")
    }

    /// Reloads the credentials when their files change. If a file is unusable, the old ones stay.
    pub fn reload_manager(self: Arc<Self>) -> Manager {
        Manager::periodic(POLL_PERIOD, move || {
            let this = self.clone();
            unblock(move || if this.current.borrow().is_some() { this.reload() } else { Ok(()) })
        })
    }

    pub fn certificate_manager(self: Arc<Self>) -> Manager {
        let keep = move |stop| until_stopped(stop, self.clone().rotate());
        Manager::continuous(keep).backoff(csr::BACKOFF)
    }

    async fn rotate(self: Arc<Self>) -> Result<()> {
        let mut obtained = None;
        loop {
            let current = self.current.borrow().clone();
            let identity = current.as_ref().and_then(|it| it.identity.as_ref());
            let is_locked_out = current.is_none() || identity.is_some_and(CertKeyPair::has_expired);
            let is_due =
                identity.is_some_and(|it| it.rotation_deadline(obtained) <= SystemTime::now());
            match self.settings.bootstrap_kubeconfig.clone() {
                Some(path) if is_locked_out => {
                    let this = self.clone();
                    let (source, client) = unblock(move || this.bootstrap_client(&path)).await?;
                    self.renew(&client, Some(source)).await?;
                    obtained = Some(SystemTime::now());
                    sleep(POLL_PERIOD).await;
                }
                _ if is_due && self.settings.rotates => {
                    self.renew(&self.client(), None).await?;
                    obtained = Some(SystemTime::now());
                    sleep(POLL_PERIOD).await;
                }
                _ => pause(identity.map(|it| it.rotation_deadline(obtained))).await,
            }
        }
    }

    async fn renew(
        self: &Arc<Self>,
        client: &Client,
        bootstrap: Option<KubeconfigFile>,
    ) -> Result<()> {
        let pem = csr::obtain(client, &self.settings.node, Purpose::Client).await?;
        let this = self.clone();
        unblock(move || {
            this.store.save(&pem)?;
            if let Some(source) = bootstrap {
                source.write_with(&this.store.current(), &this.settings.kubeconfig)?;
            }
            tracing::info!("the node has a new client certificate");
            this.reload()
        })
        .await
    }

    /// Blocks.
    fn reload(&self) -> Result<()> {
        let path = &self.settings.kubeconfig;
        let mut loaded = lock(&self.loaded);
        let mut reload = || {
            let source = KubeconfigFile::read(path)?;
            let stored = self.stored(&source);
            let files =
                fingerprint(stored.as_ref().map_or(&[][..], |it| &it.0)) + &source.fingerprint;
            if *loaded == files {
                return Ok(());
            }
            let stored =
                stored.and_then(|(pem, written)| Some((CertKeyPair::parse(&pem).ok()?, written)));
            let own = source.identity()?.zip(source.pem.as_ref().map(|it| it.1));
            // The newer valid certificate wins, so an operator can replace a rotated one by editing
            // the kubeconfig.
            let best =
                own.into_iter().chain(stored).max_by_key(|(it, at)| (!it.has_expired(), *at));
            let identity = best.map(|(identity, _)| identity);
            let client = source.connect(identity.as_ref(), &self.settings.user_agent)?;
            self.current.send_replace(Some(Current { client, identity }));
            *loaded = files;
            anyhow::Ok(())
        };
        reload().with_context(|| format!("cannot use --kubeconfig {}", path.display()))
    }

    /// Blocks.
    fn bootstrap_client(&self, path: &Path) -> Result<(KubeconfigFile, Client)> {
        let connect = || {
            let source = KubeconfigFile::read(path)?;
            let client = source.connect(source.identity()?.as_ref(), &self.settings.user_agent)?;
            anyhow::Ok((source, client))
        };
        connect().map_err(|error| {
            anyhow!("cannot use --bootstrap-kubeconfig {}: {error:#}", path.display())
        })
    }

    /// The current certificate in the store, and when it was written.
    ///
    /// An empty store is seeded with the kubeconfig's own certificate, because `kubeadm init` waits
    /// for that file and then points the kubeconfig at it.
    fn stored(&self, source: &KubeconfigFile) -> Option<(Vec<u8>, SystemTime)> {
        let (own, _) = source.pem.as_ref().filter(|_| self.settings.rotates)?;
        let path = self.store.current();
        if !path.exists() && CertKeyPair::parse(own).is_ok() {
            self.store.save(own).unwrap_or_else(|error| tracing::warn!("{error:#}"));
        }
        fs::read(&path).ok().zip(fs::metadata(&path).and_then(|it| it.modified()).ok())
    }
}

/// Sleeps for [`POLL_PERIOD`], or until the rotation deadline if that is sooner.
pub(super) async fn pause(rotation_deadline: Option<SystemTime>) {
    let left = rotation_deadline.and_then(|time| time.duration_since(SystemTime::now()).ok());
    sleep(left.map_or(POLL_PERIOD, |left| left.min(POLL_PERIOD))).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bad_kubeconfig_is_named_but_not_quoted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (content, cause) in [
            ("users:\n- user: {token: hunter2\n  name: [", "it is not a valid kubeconfig"),
            ("users: [{name: a, user: {token: hunter2}}]", "current context"),
        ] {
            fs::write(&file, content).unwrap();
            let settings = Settings {
                node: "n".into(),
                kubeconfig: file.path().into(),
                bootstrap_kubeconfig: None,
                cert_dir: PathBuf::new(),
                rotates: false,
                user_agent: "test".into(),
            };
            let error = format!("{:#}", Credentials::open(settings).await.err().unwrap());
            assert!(
                error.contains(file.path().to_str().unwrap()) && error.contains(cause),
                "{error}"
            );
            assert!(!error.contains("hunter2"), "{error}");
        }
    }
}
