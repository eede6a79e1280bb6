//! Resizing a container's terminal.

use std::sync::Arc;

use cri_api::v1::Signal;
use cri_api::{Result, async_trait};
use cri_server_kit::backend::{Exit, Process, Spawned};
use rustix::fs::{Mode, OFlags};
use rustix::termios::{Winsize, tcsetwinsize};

/// crun copies between the kit's terminal and a second one in the container, and crun 1.8 does not
/// pass on a change of size. So the size is set on the container's terminal too.
pub fn resizable(mut spawned: Spawned) -> Spawned {
    spawned.process = Arc::new(Resizable(spawned.process));
    spawned
}

struct Resizable(Arc<dyn Process>);

#[async_trait]
impl Process for Resizable {
    async fn wait(&self) -> Result<Exit> {
        self.0.wait().await
    }

    async fn signal(&self, signal: Signal) -> Result<()> {
        self.0.signal(signal).await
    }

    async fn resize(&self, ws_col: u16, ws_row: u16) -> Result<()> {
        self.0.resize(ws_col, ws_row).await?;
        let Some(pid) = self.pid() else { return Ok(()) };
        let flags = OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let size = Winsize { ws_col, ws_row, ws_xpixel: 0, ws_ypixel: 0 };
        let terminal = rustix::fs::open(format!("/proc/{pid}/fd/0"), flags, Mode::empty());
        Ok(terminal.and_then(|it| tcsetwinsize(it, size)).map_err(std::io::Error::from)?)
    }

    fn pid(&self) -> Option<u32> {
        self.0.pid()
    }
}
