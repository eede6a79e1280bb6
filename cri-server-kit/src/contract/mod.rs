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
        let actual = &$actual;
        let expected = &$expected;
        ensure!(*actual == *expected, "{} is {actual:?}, not {expected:?}", $what);
    };
}

/// Lists a module's checks: each is an `async fn(&Probe) -> Verdict` and the rule that it tests.
macro_rules! checks {
    ($($check:ident: $rule:literal,)*) => {
        use $crate::contract::probe::Check;

        pub(super) const CHECKS: &[Check] = &[$(Check {
            name: stringify!($check),
            rule: $rule,
            run: |probe| Box::pin($check(probe)),
        }),*];
    };
}

mod containers;
mod node;
mod options;
mod probe;
mod processes;
mod report;
mod sandboxes;
mod streams;

use std::panic::AssertUnwindSafe;

use cri_api::Runtime;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};

pub use self::options::Options;
use self::probe::{Check, Probe, Stop, Verdict};
pub use self::report::{Finding, Outcome, Report};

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
    let verdict = run_guarded(&probe, (check.run)(&probe)).await;
    let cleaned = run_guarded(&probe, probe.clean_up().boxed()).await;
    verdict.and(cleaned)
}

async fn run_guarded(probe: &Probe<'_>, work: BoxFuture<'_, Verdict>) -> Verdict {
    let limit = probe.options.timeout;
    let problem = match tokio::time::timeout(limit, AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(verdict)) => return verdict,
        Ok(Err(_)) => "the runtime panicked".to_owned(),
        Err(_) => format!("it did not finish in {limit:?}"),
    };
    Err(Stop::Failed(format!("{problem}, while waiting for {}", probe.waiting_for())))
}
