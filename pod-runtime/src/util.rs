//! Small helpers that several modules need.

/// Runs file system work off the executor.
pub(crate) async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// Locks a mutex whose data stays usable after a panic, which the loop treats as one failed step.
pub(crate) fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The notifications as a stream, to wake a manager with.
pub(crate) fn wakes(
    notify: std::sync::Arc<tokio::sync::Notify>,
) -> impl futures::Stream<Item = ()> + Send {
    futures::stream::unfold(notify, |notify| async {
        notify.notified().await;
        Some(((), notify))
    })
}

/// The changes of a watch channel as a stream, to wake a manager with.
pub(crate) fn changes<T: Send + Sync>(
    receiver: tokio::sync::watch::Receiver<T>,
) -> impl futures::Stream<Item = ()> + Send {
    futures::stream::unfold(receiver, |mut receiver| async {
        receiver.changed().await.ok().map(|()| ((), receiver))
    })
}

/// One run of a continuous manager whose work can be dropped at any await.
pub(crate) async fn until_stopped(
    stop: syncloop_core::Stop,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    tokio::select! {
        () = stop => Ok(()),
        outcome = work => outcome,
    }
}

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is what kube uses here")]
pub(crate) fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// 128-bit FNV-1a in hex. Its results are stored, so it must not vary between builds.
pub(crate) fn fingerprint(bytes: &[u8]) -> String {
    const OFFSET: u128 = 0x6c62_272e_07bb_0142_62b8_2175_6295_c58d;
    const PRIME: u128 = (1 << 88) + 0x13b;
    let hash = bytes.iter().fold(OFFSET, |hash, b| (hash ^ u128::from(*b)).wrapping_mul(PRIME));
    format!("{hash:032x}")
}

/// Runs one of the node's own programs, which must succeed within 30 s, and returns its output.
pub(crate) async fn run(program: &str, args: &[&str]) -> anyhow::Result<String> {
    use anyhow::Context;

    let mut command = tokio::process::Command::new(program);
    let output = command.args(args).stdin(std::process::Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(std::time::Duration::from_secs(30), output).await;
    let what = || format!("{program} {}", args.join(" "));
    let output = output.with_context(what)?.with_context(what)?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    anyhow::ensure!(output.status.success(), "{}: {}", what(), complaint.trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}
