//! Attaching a client to a running container.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use cri_api::log::Stream;
use cri_api::v1::Signal;
use cri_api::{Error, Result, async_trait};
use tokio::io::AsyncWrite;

use super::console::STDIN_BUFFER;
use super::core::Core;
use super::entry::Live;
use crate::backend::{AttachSpec, Container, Exit, Process, Spawned, Stdio, Writer};

impl Core {
    /// Connects a client to a running container. Dropping the result detaches it, and its
    /// [`Process::wait`] returns when the container has exited.
    pub(crate) async fn attach(&self, container: &Container, stdin: bool) -> Result<Spawned> {
        let live = container.0.require_running()?;
        let stdin = stdin && container.config().stdin;
        let once = container.config().stdin_once;
        let mut stdio = Stdio::new();
        if let Some(console) = &live.console {
            stdio.stdout = Some(console.listeners(Stream::Stdout).add());
            stdio.stderr =
                (!container.config().tty).then(|| console.listeners(Stream::Stderr).add());
            stdio.stdin = stdin.then(|| self.share_stdin(live.clone(), once));
        } else {
            stdio = self.backend.attach(container, &AttachSpec::new().with_stdin(stdin)).await?;
            if !once {
                stdio.stdin = stdio.stdin.map(|stdin| Box::new(KeepOpen(stdin)) as Writer);
            }
        }
        Ok(Spawned::new(Attachment { container: container.clone(), live }).with_stdio(stdio))
    }

    fn share_stdin(&self, live: Arc<Live>, close_after: bool) -> Writer {
        let (writer, reader) = tokio::io::duplex(STDIN_BUFFER);
        self.spawn(async move {
            if let Some(console) = &live.console {
                live.exited.run_until_cancelled(console.feed(reader, close_after)).await;
            }
        });
        Box::new(writer)
    }
}

struct Attachment {
    container: Container,
    live: Arc<Live>,
}

#[async_trait]
impl Process for Attachment {
    async fn wait(&self) -> Result<Exit> {
        self.live.exited.cancelled().await;
        Ok(Exit::code(self.container.0.lifecycle().exit_code))
    }

    async fn signal(&self, _signal: Signal) -> Result<()> {
        Err(Error::failed_precondition("an attached client cannot signal the container"))
    }

    async fn resize(&self, columns: u16, rows: u16) -> Result<()> {
        self.live.process.resize(columns, rows).await
    }
}

/// Turns a shutdown into a flush, so that one client's end of input does not close the container's
/// stdin.
struct KeepOpen(Writer);

impl AsyncWrite for KeepOpen {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
