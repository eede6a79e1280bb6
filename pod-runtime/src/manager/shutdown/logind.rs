//! Delays a shutdown through systemd-logind. It runs `busctl` and `systemd-inhibit`, which spares
//! the program a D-Bus library.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

use crate::util::run;

const OBJECT: [&str; 3] =
    ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];
const SIGNAL: &str = "type=signal,sender=org.freedesktop.login1,member=PrepareForShutdown";
const DROP_INS: &str = "/run/systemd/logind.conf.d";
/// `busctl monitor` does not say when it has begun to listen, so a signal just after its start
/// could be lost. The property is therefore read once more after this long.
const FIRST_RECHECK: Duration = Duration::from_secs(2);

/// Delays a shutdown until it is dropped. `systemd-inhibit` holds the lock while `cat` reads a pipe
/// from the agent, so the lock is also released if the agent dies.
pub(super) struct Inhibitor {
    holder: Child,
    /// Taken out of `holder`, because `Child::wait` would close it and so release the lock.
    _input: Option<ChildStdin>,
}

impl Inhibitor {
    pub(super) fn take() -> Result<Self> {
        let mut command = Command::new("systemd-inhibit");
        command.args(["--what=shutdown", "--mode=delay", "--who=pod-runtime"]);
        command.args(["--why=Pods need time to stop", "cat"]).stdin(Stdio::piped());
        let holder = command.stdout(Stdio::null()).kill_on_drop(true).spawn();
        let mut holder = holder.context("cannot run systemd-inhibit")?;
        Ok(Self { _input: holder.stdin.take(), holder })
    }

    /// Completes if the lock was refused or lost.
    pub(super) async fn lost(&mut self) {
        _ = self.holder.wait().await;
    }
}

pub(super) struct Logind {
    _monitor: Child,
    signals: Lines<BufReader<ChildStdout>>,
}

impl Logind {
    /// Makes sure that logind will wait for as long as `delay`, and begins to listen to it.
    pub(super) async fn connect(delay: Duration) -> Result<Self> {
        if max_delay().await? < delay {
            raise_max_delay(delay).await?;
        }
        let mut command = Command::new("busctl");
        command.args(["monitor", "--json=short", "--match", SIGNAL]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut monitor = command.kill_on_drop(true).spawn().context("cannot run busctl")?;
        let output = monitor.stdout.take().context("busctl has no output")?;
        Ok(Self { _monitor: monitor, signals: BufReader::new(output).lines() })
    }

    /// Waits until logind's `PreparingForShutdown` equals `preparing`. A signal only causes the
    /// property to be read again, so a forged or stale one cannot stop the pods.
    pub(super) async fn until(&mut self, preparing: bool) -> Result<()> {
        let mut wait = FIRST_RECHECK;
        while (property("PreparingForShutdown").await? == "true") != preparing {
            if let Ok(signal) = timeout(wait, self.signals.next_line()).await {
                ensure!(signal?.is_some(), "busctl monitor has ended");
            }
            wait = Duration::MAX;
        }
        Ok(())
    }
}

async fn property(name: &str) -> Result<String> {
    let typed = run("busctl", &[&["get-property"], &OBJECT[..], &[name]].concat()).await?;
    Ok(typed.rsplit(' ').next().unwrap_or_default().into())
}

async fn max_delay() -> Result<Duration> {
    Ok(Duration::from_micros(property("InhibitDelayMaxUSec").await?.parse()?))
}

/// As the kubelet's `OverrideInhibitDelay`, but only until the next boot.
async fn raise_max_delay(delay: Duration) -> Result<()> {
    let seconds = delay.as_secs() + 1;
    tokio::fs::create_dir_all(DROP_INS).await?;
    let setting = format!("[Login]\nInhibitDelayMaxSec={seconds}\n");
    // Drop-ins apply in the order of their names. `zz-` sorts after that of Debian's
    // `unattended-upgrades`, which sets the same key.
    tokio::fs::write(format!("{DROP_INS}/zz-pod-runtime.conf"), setting).await?;
    run("systemctl", &["kill", "--signal=HUP", "--kill-who=main", "systemd-logind.service"])
        .await?;
    for _ in 0..10 {
        if max_delay().await? >= delay {
            return Ok(());
        }
        sleep(Duration::from_millis(200)).await;
    }
    bail!("logind's InhibitDelayMaxSec stays below the {seconds} s that pods need")
}
