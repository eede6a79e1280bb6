//! Finding the runtime's socket.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cri_api::{Endpoint, Error, ErrorKind, Result};

use crate::builder::Builder;
use crate::client::Client;
use crate::crictl_config::{self, Endpoints};
use crate::host::{Host, unblock};

/// The sockets of Kubernetes distributions come first. On a node that has one, the containerd in
/// `/run/containerd` usually belongs to Docker.
const USUAL_SOCKETS: [&str; 6] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
];

/// # Finding the runtime
impl Client {
    /// Finds this machine's runtime and connects to it. [`Discovery`] says where it looks.
    ///
    /// ```no_run
    /// # async fn example() -> cri_client::Result<()> {
    /// let cri = cri_client::Client::discover().await?;
    /// println!("{:?}", cri.endpoint());
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// See [`Discovery::find`] and [`Builder::connect`].
    pub async fn discover() -> Result<Self> {
        Discovery::new().find().await?.connect().await
    }
}

/// Where to look for the runtime. The first of these that applies wins:
///
/// 1. `CONTAINER_RUNTIME_ENDPOINT`.
/// 2. `runtime-endpoint` in crictl's config file: `CRI_CONFIG_FILE`, or else `/etc/crictl.yaml`.
/// 3. The first socket that answers `Version` among those of k3s (and RKE2), k0s, MicroK8s,
///    containerd, CRI-O and cri-dockerd.
///
/// An endpoint from the first two is taken even if it is down, so a restarting runtime is never
/// swapped for another. `IMAGE_SERVICE_ENDPOINT`, or `image-endpoint` beside the file's
/// `runtime-endpoint`, gives a separate image service.
///
/// ```no_run
/// # async fn daemon_set() -> cri_client::Result<()> {
/// let cri = cri_client::Discovery::new().host_root("/host").find().await?.connect().await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use = "discovery does nothing until `find` is awaited"]
pub struct Discovery {
    environment: bool,
    config_file: Option<PathBuf>,
    candidates: Vec<PathBuf>,
    host: Host,
    probe_timeout: Duration,
}

impl Default for Discovery {
    fn default() -> Self {
        Self::new()
    }
}

impl Discovery {
    /// Looks in all the usual places.
    pub fn new() -> Self {
        Self { environment: true, ..Self::empty() }
            .config_file("/etc/crictl.yaml")
            .candidates(USUAL_SOCKETS)
    }

    /// Looks nowhere, not even at the environment, until it is given a config file or candidates.
    pub fn empty() -> Self {
        Self {
            environment: false,
            config_file: None,
            candidates: Vec::new(),
            host: Host::default(),
            probe_timeout: Duration::from_secs(2),
        }
    }

    /// Reads this crictl config file, if it exists.
    pub fn config_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.config_file = Some(path.into());
        self
    }

    /// Tries these sockets, in order, in place of the usual ones.
    pub fn candidates(mut self, sockets: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.candidates = sockets.into_iter().map(Into::into).collect();
        self
    }

    /// Where the host's root directory is mounted, as in a DaemonSet.
    ///
    /// The config file, the endpoints in it and the candidates are looked up below it, and it becomes
    /// the client's [`host_root`](Builder::host_root). Paths in the environment are used as given.
    pub fn host_root(mut self, root: impl Into<PathBuf>) -> Self {
        self.host = Host::at(root.into());
        self
    }

    /// How long each candidate gets to answer. The default is 2 seconds.
    pub fn probe_timeout(mut self, timeout: Duration) -> Self {
        self.probe_timeout = timeout;
        self
    }

    /// Finds the runtime, and returns a builder that points at it.
    ///
    /// # Errors
    ///
    /// `InvalidArgument` if a variable holds a bad endpoint, or the config file is not one. `PermissionDenied`
    /// if the file cannot be read, and `NotFound` if `CRI_CONFIG_FILE` names none. If no candidate
    /// answers, the error lists each with its reason; it is `PermissionDenied` if one refused this
    /// user, and otherwise `Unavailable`.
    pub async fn find(self) -> Result<Builder> {
        let environment = self.environment;
        self.find_with(move |name| std::env::var(name).ok().filter(|_| environment)).await
    }

    async fn find_with(
        self,
        variable: impl Fn(&str) -> Option<String> + Send + 'static,
    ) -> Result<Builder> {
        let this = self.clone();
        let configured =
            unblock(move || this.configured(&|name| variable(name).filter(|v| !v.is_empty())))
                .await??;
        let runtime = match configured.runtime {
            Some(endpoint) => endpoint,
            None => self.first_to_answer().await?,
        };
        tracing::debug!(endpoint = %runtime, "found the runtime");
        let mut builder = Client::builder(&runtime);
        if let Some(image) = configured.image.filter(|image| *image != runtime) {
            builder = builder.image_endpoint(image);
        }
        if let Some(root) = self.host.root() {
            builder = builder.host_root(root);
        }
        Ok(builder)
    }

    fn configured(&self, variable: &dyn Fn(&str) -> Option<String>) -> Result<Endpoints> {
        let endpoint = |name| {
            variable(name).map(|text| text.parse().map_err(|e: Error| e.context(name))).transpose()
        };
        let runtime = endpoint("CONTAINER_RUNTIME_ENDPOINT")?;
        let image = endpoint("IMAGE_SERVICE_ENDPOINT")?;
        if runtime.is_some() {
            return Ok(Endpoints { runtime, image });
        }
        let file = match (variable("CRI_CONFIG_FILE"), &self.config_file) {
            (Some(path), _) => self.read_config(Path::new(&path))?,
            (None, Some(path)) => match self.read_config(&self.on_host(path)) {
                Err(error) if error.is_not_found() => Endpoints::default(),
                file => file?,
            },
            (None, None) => Endpoints::default(),
        };
        Ok(Endpoints { runtime: file.runtime, image: image.or(file.image) })
    }

    fn read_config(&self, path: &Path) -> Result<Endpoints> {
        let Endpoints { runtime, image } = crictl_config::read(path)?;
        let on_host = |endpoint: Endpoint| self.on_host(endpoint.path()).into();
        Ok(Endpoints { runtime: runtime.map(on_host), image: image.map(on_host) })
    }

    /// With no host root the path is kept as given. A symlink's target can change when the runtime
    /// restarts, so resolving it now could leave the client on a dead socket.
    fn on_host(&self, path: &Path) -> PathBuf {
        if self.host.root().is_some() { self.host.resolve(path) } else { path.to_owned() }
    }

    async fn first_to_answer(&self) -> Result<Endpoint> {
        let this = self.clone();
        let sockets: Vec<_> =
            unblock(move || this.candidates.iter().map(|path| this.on_host(path)).collect())
                .await?;
        let mut kind = ErrorKind::Unavailable;
        let mut report =
            String::from("found no container runtime; start one or set CONTAINER_RUNTIME_ENDPOINT");
        for socket in sockets {
            let Err(error) =
                Client::builder(&socket).connect_timeout(self.probe_timeout).connect().await
            else {
                return Ok(socket.into());
            };
            if error.kind() == ErrorKind::PermissionDenied {
                kind = error.kind();
            }
            let cause = error.cause().and_then(|cause| cause.downcast_ref::<std::io::Error>());
            let absent = cause.is_some_and(|cause| cause.kind() == std::io::ErrorKind::NotFound);
            let _ = write!(
                report,
                "; {}: {}",
                socket.display(),
                if absent { "absent" } else { error.message() }
            );
        }
        Err(Error::new(kind, report))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn endpoints(
        discovery: Discovery,
        variables: &[(&'static str, &str)],
    ) -> Result<[PathBuf; 2]> {
        let variables: Vec<_> =
            variables.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        let lookup = move |name: &str| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.clone())
        };
        let client = discovery.find_with(lookup).await?.connect_lazy()?;
        Ok([client.endpoint(), client.image_endpoint()]
            .map(|endpoint| endpoint.unwrap().path().to_owned()))
    }

    #[tokio::test]
    async fn the_environment_comes_before_the_config_file() {
        let dir = tempfile::tempdir().unwrap();
        let at = |name: &str| dir.path().join(name);
        std::fs::write(
            at("crictl.yaml"),
            "runtime-endpoint: unix:///r.sock\nimage-endpoint: /i.sock\n",
        )
        .unwrap();
        std::fs::write(at("other.yaml"), "runtime-endpoint: /o.sock\n").unwrap();
        let discovery = || Discovery::empty().config_file("/crictl.yaml").host_root(dir.path());

        let unset = [("CONTAINER_RUNTIME_ENDPOINT", "")];
        assert_eq!(endpoints(discovery(), &unset).await.unwrap(), [at("r.sock"), at("i.sock")]);
        let socket = at("e.sock");
        let set = [("CONTAINER_RUNTIME_ENDPOINT", socket.to_str().unwrap())];
        assert_eq!(endpoints(discovery(), &set).await.unwrap(), [at("e.sock"), at("e.sock")]);
        let other = at("other.yaml");
        let moved = [
            ("CRI_CONFIG_FILE", other.to_str().unwrap()),
            ("IMAGE_SERVICE_ENDPOINT", socket.to_str().unwrap()),
        ];
        assert_eq!(endpoints(discovery(), &moved).await.unwrap(), [at("o.sock"), at("e.sock")]);

        let error = endpoints(discovery(), &[("CONTAINER_RUNTIME_ENDPOINT", "tcp://host:1")])
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(error.message().contains("CONTAINER_RUNTIME_ENDPOINT"), "{error}");
    }
}
