//! Exec, attach and port-forward: sessions with the guest's streaming server.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use cri_api::v1::Signal;
use cri_api::{Result, async_trait};
use cri_client::streaming::{Child, Terminal};
use cri_server_kit::backend::{
    AttachSpec, Connection, Container, ExecSpec, Exit, Process, Reader, Spawned, Stdio, Writer,
};
use futures::future::{BoxFuture, FutureExt, Shared};
use tokio::io::AsyncReadExt;
use tokio_util::io::{InspectReader, StreamReader};
use tokio_util::sync::CancellationToken;

use crate::link::{Link, shorten};

/// The exit code with which a shell reports a command that it cannot run.
const CANNOT_RUN: i32 = 126;

pub async fn exec(link: &Link, guest_id: &str, spec: &ExecSpec) -> Result<Spawned> {
    let hang_up = CancellationToken::new();
    let options = link.streaming(hang_up.clone());
    let command = spec.command.clone();
    let mut child = link
        .call(|cri| cri.exec(guest_id, command).stdin(spec.stdin).tty(spec.tty).options(options))
        .await?;
    let mut stdio = take_stdio(&mut child);
    let terminal = child.terminal();
    let killed = hang_up.clone();
    let exit = async move {
        match killed.run_until_cancelled(child.wait()).await {
            Some(Ok(status)) => Exit::code(status.code()),
            Some(Err(error)) => {
                Exit::code(CANNOT_RUN).with_message(shorten(error.message()) + "\n")
            }
            None => Signal::Sigkill.into(),
        }
    };
    let exit = exit.boxed().shared();

    // If the guest cannot run the command, it says so only in the session's final status. By then
    // the client can be told only through the output, so the message is appended there.
    let failure = exit.clone().map(|exit| std::io::Result::Ok(Bytes::from(exit.message)));
    let failure = StreamReader::new(failure.into_stream());
    let errors = if spec.tty { &mut stdio.stdout } else { &mut stdio.stderr };
    *errors = errors.take().map(|output| Box::new(output.chain(failure)) as Reader);
    Ok(Spawned::new(Exec { exit, terminal, hang_up }).with_stdio(stdio))
}

struct Exec {
    exit: Shared<BoxFuture<'static, Exit>>,
    terminal: Option<Terminal>,
    hang_up: CancellationToken,
}

#[async_trait]
impl Process for Exec {
    async fn wait(&self) -> Result<Exit> {
        Ok(self.exit.clone().await)
    }

    /// The kit sends only `SIGKILL` to an exec. Hanging up has that effect, because the guest kills
    /// an exec whose client has disconnected.
    async fn signal(&self, _: Signal) -> Result<()> {
        self.hang_up.cancel();
        Ok(())
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        let Some(terminal) = &self.terminal else { return Ok(()) };
        terminal.resize(columns, rows).await
    }
}

/// The terminal of the client that attached last, which is the one that resizes go through.
struct Attached(Weak<Terminal>);

pub async fn attach(
    link: &Link,
    guest_id: &str,
    container: &Container,
    spec: &AttachSpec,
) -> Result<Stdio> {
    let options = link.streaming(CancellationToken::new());
    let tty = container.config().tty;
    let mut child =
        link.call(|cri| cri.attach(guest_id).stdin(spec.stdin).tty(tty).options(options)).await?;
    let mut stdio = take_stdio(&mut child);
    if let Some(terminal) = child.terminal().map(Arc::new)
        && let Some(output) = stdio.stdout.take()
    {
        container.set_local(Attached(Arc::downgrade(&terminal)));
        // A `Terminal` keeps its session open. The closure owns it, so that it is dropped with
        // stdout.
        stdio = stdio.with_stdout(InspectReader::new(output, move |_| _ = &terminal));
    }
    Ok(stdio)
}

pub async fn resize_attached(container: &Container, columns: u16, rows: u16) -> Result<()> {
    let Some(terminal) = container.local::<Attached>().and_then(|it| it.0.upgrade()) else {
        return Ok(());
    };
    terminal.resize(columns, rows).await
}

/// Each connection has a session of its own, so that one that stalls holds up no other.
pub async fn dial(link: &Link, guest_id: &str, port: u16) -> Result<Box<dyn Connection>> {
    let options = link.streaming(CancellationToken::new());
    let forwarder = link.call(|cri| cri.port_forward(guest_id).options(options)).await?;
    Ok(Box::new(link.call(|_| forwarder.connect(port)).await?))
}

fn take_stdio(child: &mut Child) -> Stdio {
    let mut stdio = Stdio::new();
    stdio.stdin = child.stdin.take().map(|stdin| Box::new(stdin) as Writer);
    stdio.stdout = child.stdout.take().map(|stdout| Box::new(stdout) as Reader);
    stdio.stderr = child.stderr.take().map(|stderr| Box::new(stderr) as Reader);
    stdio
}
