//! `Shim` over a backend whose every step a test can watch, fail or hold.

mod calls;
mod contract;
mod formats;
mod images;
mod lifecycle;
mod lists;
mod model;
mod output;
mod recovery;
mod world;

use std::path::PathBuf;
use std::time::Duration;

use cri_server_kit::Shim;
use tempfile::TempDir;

pub(crate) use self::calls::{Calls, app, pod};
use self::world::World;

/// A shim on a temporary root directory, and the world that outlives it.
struct Node {
    shim: Shim<World>,
    world: World,
    dir: TempDir,
    cancel_grace: Duration,
}

impl Node {
    async fn new() -> Self {
        Self::with_cancel_grace(Duration::from_secs(60)).await
    }

    async fn with_cancel_grace(cancel_grace: Duration) -> Self {
        let (world, dir) = (World::default(), tempfile::tempdir().unwrap());
        let builder = Shim::builder(world.clone(), dir.path().join("root"));
        let shim = builder.cancel_grace(cancel_grace).open().await.unwrap();
        Self { shim, world, dir, cancel_grace }
    }

    /// Closing stops every task wherever it is, as a kill would.
    async fn restart(&mut self) {
        self.shim.close().await;
        let builder = Shim::builder(self.world.clone(), self.shim.root());
        self.shim = builder.cancel_grace(self.cancel_grace).open().await.unwrap();
    }

    /// A pod whose container logs to [`log`](Self::log), and that container, running.
    async fn running(&self, name: &str) -> (String, String) {
        let config = pod(name).with_log_directory(self.dir.path().join(name).to_str().unwrap());
        let sandbox = self.shim.run(config).await.unwrap();
        let container = self.shim.create(&sandbox, app("app").with_log_path("app/0.log")).await;
        let container = container.unwrap();
        self.shim.start(&container).await.unwrap();
        (sandbox, container)
    }

    fn log(&self, pod: &str) -> PathBuf {
        self.dir.path().join(pod).join("app/0.log")
    }

    fn files(&self, directory: &str) -> Vec<PathBuf> {
        let entries = std::fs::read_dir(self.shim.root().join(directory)).unwrap();
        entries.map(|entry| entry.unwrap().path()).collect()
    }

    fn record(&self, id: &str) -> PathBuf {
        let named = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(id);
        self.files("records").into_iter().find(named).unwrap()
    }

    #[track_caller]
    fn assert_nothing_is_left(&self) {
        assert_eq!(self.world.resources(), Vec::<String>::new());
        for directory in ["records", "sandboxes", "containers"] {
            assert_eq!(self.files(directory), Vec::<PathBuf>::new());
        }
    }
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let began = std::time::Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(60), "the condition never held");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// Drives a call until `reached`, then drops it as a client that gives up would.
async fn abandon<T: std::fmt::Debug>(
    call: impl Future<Output = T>,
    reached: impl Future<Output = ()>,
) {
    tokio::select! {
        outcome = call => panic!("the call ended early: {outcome:?}"),
        () = reached => {}
    }
}
