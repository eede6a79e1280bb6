//! The controller behind the `jobs` program, apart from it so that tests can run it on a paused clock.

use std::path::PathBuf;
use std::time::Duration;

use cri_api::v1::ContainerState;
use cri_client::{Client, Error, PodUid, Result};
use futures::{Stream, StreamExt};
use pleg::{Options, Pleg};
use syncloop_core::{Ending, Handle, Handler, Outcome, Step, SyncLoop, Update};

/// The controller owns every pod in this namespace.
pub const NAMESPACE: &str = "jobs";
/// How often a job may fail before it is given up.
pub const MAX_FAILURES: u32 = 3;

/// A command to run until it succeeds.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub image: String,
    pub command: Vec<String>,
}

/// Runs each job in a pod whose name and uid are the job's key.
pub struct Jobs {
    cri: Client,
    pleg: Pleg,
    logs: Option<PathBuf>,
}

/// A handler, and a loop that wakes it when a pod changes and holds it back while the runtime is down.
pub fn controller(
    cri: Client,
    logs: Option<PathBuf>,
    wanted: impl Stream<Item = Update<PodUid, Job>> + Send + 'static,
) -> (SyncLoop<Jobs>, Jobs) {
    let pleg = Pleg::spawn(cri.clone());
    let sync_loop = SyncLoop::new()
        .source("jobs", wanted)
        .trigger(pleg.subscribe(Options::new().namespace(NAMESPACE)).pod_uids())
        .gate("runtime", pleg.watch_health().map(|health| health.is_healthy()));
    (sync_loop, Jobs { cri, pleg, logs })
}

impl Jobs {
    async fn remove_pod(&self, uid: &PodUid) -> Result<()> {
        for sandbox in &self.pleg.cache().fresh(uid).await?.sandboxes {
            self.cri.stop_sandbox(&sandbox.id).await?;
            self.cri.remove_sandbox(&sandbox.id).await?;
        }
        Ok(())
    }
}

impl Handler for Jobs {
    type Key = PodUid;
    type Spec = Job;
    type State = u32; // failures so far
    type Error = Error;

    async fn sync(&self, step: &Step<Self>, failures: &mut u32) -> Result<Outcome> {
        let (uid, job) = (step.key(), step.spec());
        let pod = self.pleg.cache().fresh(uid).await?;
        let container = pod.container(uid);
        if container.is_some_and(|container| container.state() == ContainerState::Running) {
            return Ok(Outcome::done());
        }
        self.remove_pod(uid).await?;
        if let Some(exit) = container.and_then(|container| container.exit()) {
            println!("{uid} exited with {}", exit.code);
            *failures += u32::from(exit.code != 0);
            if exit.code == 0 || *failures == MAX_FAILURES {
                return Ok(Outcome::finished());
            }
        }
        let run = self
            .cri
            .run(job.image.as_str())
            .namespace(NAMESPACE)
            .name(uid)
            .uid(uid)
            .command(&job.command);
        match &self.logs {
            Some(logs) => run.log_directory(logs.join(uid.as_str())).await?,
            None => run.discard_output().await?,
        };
        Ok(Outcome::done())
    }

    async fn terminate(&self, ending: &Ending<Self>, _: &mut u32) -> Result<()> {
        for container in &self.pleg.cache().fresh(ending.key()).await?.containers {
            self.cri.stop_container(&container.id, ending.grace().remaining()).await?;
        }
        Ok(())
    }

    async fn clean_up(&self, ending: &Ending<Self>, _: &mut u32) -> Result<()> {
        self.remove_pod(ending.key()).await
    }

    async fn housekeep(&self, handle: &Handle<PodUid, Job>) -> Result<()> {
        for status in
            self.pleg.cache().snapshot().iter().filter(|status| status.pod.namespace == NAMESPACE)
        {
            handle.terminate_orphan(status.uid().clone(), Duration::from_secs(1));
        }
        Ok(())
    }
}
