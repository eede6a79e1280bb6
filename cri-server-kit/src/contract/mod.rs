//! Checks any implementation of the CRI traits against the rules that the kubelet relies on.
//!
//! ```no_run
//! use cri_server_kit::contract;
//!
//! async fn obeys_the_contract(runtime: impl cri_api::Runtime) {
//!     let options = contract::Options::new("busybox:1.36");
//!     contract::check(&runtime, &options).await.assert_passed();
//! }
//! ```
//!
//! Each check makes its own pods and removes them afterwards. Other pods are left alone and do not
//! disturb it. The image is pulled, and stays. To check a server, pass a client of its socket.
//!
//! [`Options::skip`] leaves a check out. One that a later release adds runs only when an option
//! asks for it, so a test that passes keeps passing.

/// Fails the check with a message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::contract::probe::Stop::Failed(format!($($message)+)));
        }
    };
}

/// Fails the check unless the named value is the expected one.
macro_rules! ensure_eq {
    ($what:expr, $actual:expr, $expected:expr) => {
        let (actual, expected) = (&$actual, &$expected);
        ensure!(*actual == *expected, "{} is {actual:?}, not {expected:?}", $what);
    };
}

/// Lists a module's checks: each is an `async fn(&Probe) -> Verdict` and the rule that it tests.
macro_rules! checks {
    ($($check:ident: $rule:literal,)*) => {
        pub(super) const CHECKS: &[$crate::contract::Check] = &[$($crate::contract::Check {
            name: stringify!($check),
            rule: $rule,
            run: |probe| Box::pin($check(probe)),
        }),*];
    };
}

mod containers;
mod node;
mod probe;
mod processes;
mod report;
mod sandboxes;
mod streams;

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use cri_api::Runtime;
use cri_api::v1::PodSandboxConfig;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};

use self::probe::{Probe, Stop, Verdict};
pub use self::report::{Finding, Outcome, Report};

struct Check {
    name: &'static str,
    rule: &'static str,
    run: for<'a> fn(&'a Probe<'a>) -> BoxFuture<'a, Verdict>,
}

/// What the checks may assume about a runtime.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    image: String,
    command: Vec<String>,
    shell: bool,
    runtime_handler: String,
    pod: PodSandboxConfig,
    only: Vec<String>,
    skip: Vec<String>,
    timeout: Duration,
    concurrency: usize,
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

/// Runs the checks. An error, a hang or a panic of the runtime fails the check that met it.
///
/// Dropping the future leaves behind the pods in use, in the namespace `cri-contract`.
pub async fn check(runtime: &dyn Runtime, options: &Options) -> Report {
    let all =
        [node::CHECKS, sandboxes::CHECKS, containers::CHECKS, processes::CHECKS, streams::CHECKS];
    let all = || all.into_iter().flatten();
    let is_chosen =
        |c: &&Check| options.only.is_empty() || options.only.iter().any(|n| n == c.name);
    let runs: Vec<_> = all().filter(is_chosen).map(|c| run(c, runtime, options).boxed()).collect();
    let mut findings: Vec<_> =
        futures::stream::iter(runs).buffered(options.concurrency).collect().await;

    // A misspelt name would otherwise pass by checking nothing.
    let named = options.only.iter().chain(&options.skip);
    findings.extend(named.filter(|name| all().all(|check| check.name != *name)).map(|name| {
        Finding {
            name: "options",
            rule: "Options name only checks that exist",
            outcome: Outcome::Failed(format!("there is no check {name:?}")),
        }
    }));
    Report::new(findings)
}

async fn run(check: &Check, runtime: &dyn Runtime, options: &Options) -> Finding {
    let outcome = match attempt(check, runtime, options).await {
        Ok(()) => Outcome::Passed,
        Err(Stop::Failed(why)) => Outcome::Failed(why),
        Err(Stop::Skipped(why)) => Outcome::Skipped(why),
    };
    Finding { name: check.name, rule: check.rule, outcome }
}

async fn attempt(check: &Check, runtime: &dyn Runtime, options: &Options) -> Verdict {
    if options.skip.iter().any(|name| name == check.name) {
        return Err(Stop::Skipped("the options leave it out".into()));
    }
    let probe = Probe::new(runtime, options).await?;
    let verdict = contain(&probe, (check.run)(&probe)).await;
    let cleaned = contain(&probe, probe.clean_up().boxed()).await;
    verdict.and(cleaned)
}

async fn contain(probe: &Probe<'_>, work: BoxFuture<'_, Verdict>) -> Verdict {
    let limit = probe.options.timeout;
    let problem = match tokio::time::timeout(limit, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(verdict)) => return verdict,
        Ok(Err(_)) => "the runtime panicked".to_owned(),
        Err(_) => format!("it did not finish in {limit:?}"),
    };
    Err(Stop::Failed(format!("{problem}, while waiting for {}", probe.waiting_for())))
}
