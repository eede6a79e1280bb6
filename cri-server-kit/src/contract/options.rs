//! The options of a run of the checks.

use std::time::Duration;

use cri_api::v1::PodSandboxConfig;

/// What the checks may assume about a runtime.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) image: String,
    pub(super) command: Vec<String>,
    pub(super) shell: bool,
    pub(super) runtime_handler: String,
    pub(super) pod: PodSandboxConfig,
    pub(super) only: Vec<String>,
    pub(super) skip: Vec<String>,
    pub(super) timeout: Duration,
    pub(super) concurrency: usize,
}

impl Options {
    /// Containers use `image`, which the runtime must be able to pull without credentials.
    pub fn new(image: impl Into<String>) -> Self {
        Self {
            image: image.into(),
            command: vec!["sleep".into(), "3600".into()],
            shell: true,
            runtime_handler: String::new(),
            pod: PodSandboxConfig::new(),
            only: Vec::new(),
            skip: Vec::new(),
            timeout: Duration::from_secs(60),
            concurrency: 4,
        }
    }

    /// Sets the command of a container that runs until it is stopped. Default: `sleep 3600`.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.command = words.into_iter().map(Into::into).collect();
        self
    }

    /// Says whether containers can run `sh` and `sleep`, as by default. If not, as with a Wasm
    /// runtime or a fake, the checks of exits, signals, logs and exec are skipped.
    pub fn shell(mut self, available: bool) -> Self {
        self.shell = available;
        self
    }

    /// Runs the pods with this handler instead of the default one.
    pub fn runtime_handler(mut self, handler: impl Into<String>) -> Self {
        self.runtime_handler = handler.into();
        self
    }

    /// Bases each pod on `template`, for example to set a cgroup parent or the host's network. Its
    /// metadata and log directory are replaced.
    pub fn pod_template(mut self, template: PodSandboxConfig) -> Self {
        self.pod = template;
        self
    }

    /// Runs only the check of this name. Repeat it to choose several.
    pub fn only(mut self, check: impl Into<String>) -> Self {
        self.only.push(check.into());
        self
    }

    /// Reports the check of this name as skipped. Repeat it to skip several.
    pub fn skip(mut self, check: impl Into<String>) -> Self {
        self.skip.push(check.into());
        self
    }

    /// Fails a check that takes longer. Its clean-up gets as long again. Default: 60 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Sets how many checks run at once, at least one. Default: 4.
    pub fn concurrency(mut self, checks: usize) -> Self {
        self.concurrency = checks.max(1);
        self
    }
}
