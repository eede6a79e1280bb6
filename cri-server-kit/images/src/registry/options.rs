//! How a node reaches registries.

use std::path::PathBuf;

/// Mirrors, certificates and retries. By default each registry is reached directly, over TLS. One
/// on the loopback interface that does not speak TLS is reached over plain HTTP.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "clap", derive(clap::Args))]
#[must_use]
pub struct RegistryOptions {
    /// Read each registry's mirrors and certificates from DIR/HOST/hosts.toml, as containerd does
    #[cfg_attr(feature = "clap", arg(long = "hosts-dir", value_name = "DIR"))]
    pub(super) hosts_dir: Option<PathBuf>,
    /// Pull every image from this registry, whichever one its name gives
    #[cfg_attr(feature = "clap", arg(long = "registry-mirror", value_name = "URL"))]
    pub(super) mirror: Option<String>,
    /// Also trust the certificates in this PEM file (repeatable)
    #[cfg_attr(feature = "clap", arg(long = "registry-ca", value_name = "FILE"))]
    pub(super) ca_files: Vec<PathBuf>,
    /// Reach this registry over plain HTTP (repeatable)
    #[cfg_attr(feature = "clap", arg(long = "insecure-registry", value_name = "HOST[:PORT]"))]
    pub(super) insecure: Vec<String>,
    #[cfg_attr(feature = "clap", arg(skip))]
    pub(super) retries: Option<usize>,
}

impl RegistryOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads each registry's mirrors and certificates from `dir`, which is laid out like
    /// containerd's `certs.d`. It is read anew for each pull.
    pub fn hosts_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.hosts_dir = Some(dir.into());
        self
    }

    /// Puts one server in the place of every registry that has no `hosts.toml`. There is no
    /// fallback, and it is shown the credentials that name no server.
    pub fn mirror(mut self, url: impl Into<String>) -> Self {
        self.mirror = Some(url.into());
        self
    }

    /// Trusts the PEM certificates in `file` beside the system's. May be called more than once.
    pub fn ca_file(mut self, file: impl Into<PathBuf>) -> Self {
        self.ca_files.push(file.into());
        self
    }

    /// Reaches the registry `HOST[:PORT]` over plain HTTP. May be called more than once.
    pub fn insecure_registry(mut self, registry: impl Into<String>) -> Self {
        self.insecure.push(registry.into());
        self
    }

    /// How often a request is repeated while a registry is busy or makes no progress. The default
    /// of 5 waits 8 to 16 s in all.
    pub fn retries(mut self, retries: usize) -> Self {
        self.retries = Some(retries);
        self
    }
}
