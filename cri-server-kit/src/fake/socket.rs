//! The fake on a temporary socket.

use cri_api::{Endpoint, Result};
use tempfile::TempDir;
use tokio::task::JoinHandle;

use super::runtime::{FakeRuntime, expect};
use crate::Server;

/// A [`FakeRuntime`] being served. Dropping it cuts every connection and removes the socket.
#[derive(Debug)]
#[must_use = "dropping it stops the server"]
pub struct FakeServer {
    runtime: FakeRuntime,
    endpoint: Endpoint,
    serving: Option<JoinHandle<Result<()>>>,
    _dir: TempDir,
}

impl FakeRuntime {
    /// Serves the fake on a socket in a new temporary directory.
    ///
    /// # Panics
    ///
    /// If the socket cannot be made.
    pub async fn serve(&self) -> FakeServer {
        let dir = expect(tempfile::tempdir().map_err(Into::into));
        let endpoint = Endpoint::from(dir.path().join("cri.sock"));
        let mut server = FakeServer { runtime: self.clone(), endpoint, serving: None, _dir: dir };
        server.start().await;
        server
    }
}

impl FakeServer {
    /// Where it listens.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Cuts every connection and stops listening, as a crash would. Pods and containers live on.
    pub async fn stop(&mut self) {
        if let Some(serving) = self.serving.take() {
            serving.abort();
            let _ = serving.await;
        }
    }

    /// Listens again on the same endpoint, after stopping if it has not.
    ///
    /// # Panics
    ///
    /// If the socket cannot be made.
    pub async fn start(&mut self) {
        self.stop().await;
        let bound = Server::new(self.runtime.clone()).bind(self.endpoint.clone()).await;
        self.serving = Some(tokio::spawn(expect(bound).serve(std::future::pending())));
    }
}

impl Drop for FakeServer {
    fn drop(&mut self) {
        if let Some(serving) = &self.serving {
            serving.abort();
        }
    }
}
