//! Errors, delays and hangs that a test puts in the way of calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cri_api::rpc::Rpc;
use cri_api::{Error, Result};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::util::lock;

const BACKEND_RPCS: [Rpc; 7] = [
    Rpc::RunPodSandbox,
    Rpc::StopPodSandbox,
    Rpc::RemovePodSandbox,
    Rpc::CreateContainer,
    Rpc::StartContainer,
    Rpc::StopContainer,
    Rpc::RemoveContainer,
];

/// Something that goes wrong with an RPC. See [`FakeRuntime::inject`](super::FakeRuntime::inject).
///
/// By default it applies to every call of the RPC, before the runtime sees it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    rpc: Rpc,
    effect: Effect,
    stage: Stage,
    id: Option<String>,
    times: usize,
}

#[derive(Clone, Debug)]
enum Effect {
    Error(Error),
    Delay(Duration),
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Request,
    Backend,
    Reply,
}

impl Fault {
    fn new(rpc: Rpc, effect: Effect) -> Self {
        Self { rpc, effect, stage: Stage::Request, id: None, times: usize::MAX }
    }

    /// The call fails.
    pub fn error(rpc: Rpc, error: Error) -> Self {
        Self::new(rpc, Effect::Error(error))
    }

    /// The call waits, then goes on.
    pub fn delay(rpc: Rpc, delay: Duration) -> Self {
        Self::new(rpc, Effect::Delay(delay))
    }

    /// The call waits until the fault is cleared, then goes on.
    pub fn hang(rpc: Rpc) -> Self {
        Self::new(rpc, Effect::Hang)
    }

    /// Applies only to calls that name this container or sandbox, in full.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.id = Some(id.into());
        self
    }

    /// Applies only to this many calls.
    pub fn times(mut self, times: usize) -> Self {
        self.times = times;
        self
    }

    /// Applies inside the runtime, with the consequences that has: a slow `RunPodSandbox` holds its
    /// name and outlives its caller, and a failed `StartContainer` leaves the container exited.
    ///
    /// # Panics
    ///
    /// Unless the RPC runs, creates, starts, stops or removes a sandbox or container. The fault
    /// would never apply.
    #[track_caller]
    pub fn in_backend(mut self) -> Self {
        assert!(BACKEND_RPCS.contains(&self.rpc), "{} has no backend step to strike", self.rpc);
        self.stage = Stage::Backend;
        self
    }

    /// Applies after the call has taken effect, so that its reply is late, stale or lost.
    pub fn on_reply(mut self) -> Self {
        self.stage = Stage::Reply;
        self
    }
}

/// An injected [`Fault`].
#[derive(Clone, Debug)]
pub struct FaultHandle(Arc<Injected>);

#[derive(Debug)]
struct Injected {
    fault: Fault,
    hits: watch::Sender<usize>,
    cleared: CancellationToken,
}

impl FaultHandle {
    /// Ends the fault, and lets the calls that it holds go on.
    pub fn clear(&self) {
        self.0.cleared.cancel();
    }

    /// How many calls it has hit.
    pub fn hits(&self) -> usize {
        *self.0.hits.borrow()
    }

    /// Waits until it has hit at least `hits` calls.
    pub async fn until_hit(&self, hits: usize) {
        // Cannot fail: this handle keeps the sender alive.
        let _ = self.0.hits.subscribe().wait_for(|so_far| *so_far >= hits).await;
    }

    /// Counts a hit if the fault applies.
    fn applies(&self, stage: Stage, rpc: Rpc, ids: &[&str]) -> bool {
        let Injected { fault, hits, cleared } = &*self.0;
        let matches = (fault.stage, fault.rpc) == (stage, rpc)
            && fault.id.as_deref().is_none_or(|id| ids.contains(&id))
            && !cleared.is_cancelled();
        matches
            && hits.send_if_modified(|hits| {
                let has_hits_left = *hits < fault.times;
                *hits += usize::from(has_hits_left);
                has_hits_left
            })
    }
}

#[derive(Default)]
pub(super) struct Faults(Mutex<Vec<FaultHandle>>);

impl Faults {
    pub(super) fn add(&self, fault: Fault) -> FaultHandle {
        let hits = watch::Sender::new(0);
        let cleared = CancellationToken::new();
        let handle = FaultHandle(Arc::new(Injected { fault, hits, cleared }));
        let mut faults = lock(&self.0);
        faults.retain(|fault| !fault.0.cleared.is_cancelled());
        faults.push(handle.clone());
        handle
    }

    pub(super) fn clear(&self) {
        lock(&self.0).drain(..).for_each(|fault| fault.clear());
    }

    pub(super) fn any_on(&self, rpc: Rpc) -> bool {
        lock(&self.0).iter().any(|it| it.0.fault.rpc == rpc && !it.0.cleared.is_cancelled())
    }

    pub(super) async fn apply(&self, stage: Stage, rpc: Rpc, ids: &[&str]) -> Result<()> {
        let faults = lock(&self.0).clone();
        for handle in faults {
            if !handle.applies(stage, rpc, ids) {
                continue;
            }
            let Injected { fault, cleared, .. } = &*handle.0;
            match &fault.effect {
                Effect::Error(error) => return Err(error.clone()),
                Effect::Delay(delay) => {
                    cleared.run_until_cancelled(tokio::time::sleep(*delay)).await;
                }
                Effect::Hang => cleared.cancelled().await,
            }
        }
        Ok(())
    }
}
