//! Waiting for a condition in place of sleeping.

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Generous, because it only decides how soon a broken test gives up.
const PATIENCE: Duration = Duration::from_secs(60);

/// What one try of [`eventually`] gives: a `bool`, an `Option` or a `Result`.
pub(crate) trait Attempt {
    type Value;
    fn verdict(self) -> Result<Self::Value, String>;
}

impl Attempt for bool {
    type Value = ();
    fn verdict(self) -> Result<(), String> {
        self.then_some(()).verdict()
    }
}

impl<T> Attempt for Option<T> {
    type Value = T;
    fn verdict(self) -> Result<T, String> {
        self.ok_or_else(|| "not yet".into())
    }
}

impl<T, E: Debug> Attempt for Result<T, E> {
    type Value = T;
    fn verdict(self) -> Result<T, String> {
        self.map_err(|error| format!("{error:?}"))
    }
}

/// Repeats `check` until it gives `true`, `Some` or `Ok`, for up to a minute.
#[expect(private_bounds, reason = "callers only return bool, Option or Result")]
pub async fn eventually<T, A: Attempt<Value = T>>(what: &str, check: impl AsyncFnMut() -> A) -> T {
    eventually_within(PATIENCE, what, check).await
}

/// As [`eventually`], with a limit of the caller's.
#[expect(private_bounds, reason = "callers only return bool, Option or Result")]
pub async fn eventually_within<T, A: Attempt<Value = T>>(
    limit: Duration,
    what: &str,
    mut check: impl AsyncFnMut() -> A,
) -> T {
    let began = Instant::now();
    loop {
        match check().await.verdict() {
            Ok(value) => return value,
            Err(last) => assert!(began.elapsed() < limit, "waited {limit:?} for {what}: {last}"),
        }
        // Long waits poll less often, to leave the cores to what they wait for.
        sleep((began.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_secs(1))).await;
    }
}
