//! The thread that drives a blocking client's sockets and timers.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};

use cri_api::{Error, ErrorKind, Result};
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

#[derive(Debug)]
pub(super) struct Driver {
    runtime: Handle,
    /// Dropping it ends the thread.
    _running: oneshot::Sender<()>,
}

impl Driver {
    pub fn start() -> Result<Arc<Self>> {
        let failed = |error| {
            Error::caused_by(ErrorKind::Internal, "cannot start the client's thread", error)
        };
        let (running, dropped) = oneshot::channel::<()>();
        let (started, handle) = std::sync::mpsc::sync_channel(1);
        // The runtime is made and dropped on its own thread: tokio forbids dropping one inside another.
        let drive = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                let _ = runtime.block_on(dropped);
            }
            Err(error) => drop(started.send(Err(error))),
        };
        thread::Builder::new().name("cri-client".into()).spawn(drive).map_err(failed)?;
        let runtime = handle.recv().map_err(std::io::Error::other).flatten().map_err(failed)?;
        Ok(Arc::new(Self { runtime, _running: running }))
    }

    /// Polls `future` on the calling thread, so it may borrow and need not be `Send`. Unlike tokio's
    /// `block_on`, this does not panic on a thread of another runtime.
    pub fn wait<F: IntoFuture>(&self, future: F) -> F::Output {
        let _entered = self.runtime.enter();
        // When called from a task of another tokio runtime, we never yield to its scheduler. That
        // task's cooperative budget would run out and never be refilled, so it is switched off.
        let mut future = pin!(tokio::task::unconstrained(future.into_future()));
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        loop {
            match future.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => thread::park(),
            }
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
