//! The calls behind each of the engine's commands.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use cri_api::v1::{
    ContainerFilter, ContainerStatusRequest, ListContainersRequest, ListPodSandboxRequest,
    PodSandboxFilter, PodSandboxStatusRequest,
};
use cri_api::{Context, Error, ErrorKind, Result, RuntimeService, SandboxId, labels};
use futures::FutureExt;

use crate::engine::{Inspection, Item, Key, Listing, Observation, Ownership, Phase, Unknown};
use crate::event::Subject;
use crate::status::{Container, Pod, Sandbox};
use crate::{clock, limits};

/// Lists every id and state.
pub(crate) async fn list(runtime: &dyn RuntimeService, deadline: Instant) -> Result<Listing> {
    let cx = Context::new().with_deadline(deadline);
    within(deadline, "the relist", async {
        // Containers are listed first. A sandbox is created before its containers, so the later
        // list has the sandbox of every container in the earlier one.
        let mut containers =
            runtime.list_container_briefs(&cx, ListContainersRequest::new()).await?;
        let mut sandboxes = runtime.list_sandbox_briefs(&cx, ListPodSandboxRequest::new()).await?;
        containers.retain(|container| !container.id.is_empty() && !container.sandbox_id.is_empty());
        sandboxes.retain(|sandbox| !sandbox.id.is_empty());
        let sandboxes = sandboxes.into_iter().map(Item::from);
        Ok(sandboxes.chain(containers.into_iter().map(Item::from)).collect())
    })
    .await
}

/// Finds the pods that sandboxes belong to. It uses lists, which one hung pod does not block.
pub(crate) async fn identify(
    runtime: &dyn RuntimeService,
    unknown: Unknown,
    deadline: Instant,
) -> Result<Vec<Ownership>> {
    let cx = Context::new().with_deadline(deadline);
    within(deadline, "the relist", async {
        let mut owners = Vec::new();
        for id in lookups(&unknown.listed) {
            let request = sandboxes_matching(PodSandboxFilter::new().with_id(id));
            for sandbox in runtime.list_pod_sandbox(&cx, request).await?.items {
                if unknown.listed.contains(sandbox.id.as_str()) {
                    let pod = Pod::of_sandbox(&sandbox.id, sandbox.metadata(), &sandbox.labels);
                    owners.push(Ownership::of_sandbox(sandbox.id.into(), pod));
                }
            }
        }
        for id in lookups(&unknown.unlisted) {
            for container in runtime.list_containers(&cx, containers_in(id)).await?.containers {
                if unknown.unlisted.contains(container.pod_sandbox_id.as_str()) {
                    let pod = Pod::of_orphan(&container);
                    let sandbox = container.pod_sandbox_id.into();
                    owners.push(Ownership { sandbox, pod, labelled: false });
                }
            }
        }
        Ok(owners)
    })
    .await
}

/// The id filters that cover `ids`; the empty one matches everything.
fn lookups(ids: &BTreeSet<SandboxId>) -> Vec<&str> {
    if ids.len() > limits::LOOKUPS_BY_ID { vec![""] } else { ids.iter().map(|id| &**id).collect() }
}

/// Reads what has changed in one pod, one call at a time. What was read survives a failure.
pub(crate) async fn inspect(
    runtime: &dyn RuntimeService,
    inspection: Inspection,
    timeout: Duration,
) -> Observation {
    let deadline = clock::now() + timeout;
    let cx = Context::new().with_deadline(deadline);
    let mut inspector = Inspector { runtime, cx, inspection, seen: Observation::default() };
    inspector.seen.error = within(deadline, "the inspection", inspector.run()).await.err();
    inspector.seen
}

struct Inspector<'a> {
    runtime: &'a dyn RuntimeService,
    cx: Context,
    inspection: Inspection,
    seen: Observation,
}

impl Inspector<'_> {
    async fn run(&mut self) -> Result<()> {
        let known: HashMap<_, _> =
            self.inspection.known.subjects().map(|subject| (subject.key(), subject)).collect();
        let mut asked = HashSet::new();
        for _ in 0..limits::LISTS_PER_INSPECTION {
            let mut listing = match self.inspection.listing.take() {
                Some(listing) => listing,
                None => self.list().await?,
            };
            self.seen.listed = Some(listing.iter().map(|item| item.key.clone()).collect());
            listing.retain(|item| {
                known.get(&item.key).is_none_or(|old| {
                    old.phase() != item.phase
                        || old.awaits_address()
                        || (self.inspection.reread && old.can_change())
                }) && asked.insert(item.key.clone())
            });
            // Items that made earlier attempts fail are read last, so that the others get read.
            let failed_items = &self.inspection.failed_items;
            listing.sort_by_cached_key(|item| failed_items.iter().position(|key| *key == item.key));

            let mut vanished = false;
            for item in listing {
                self.seen.failed_item = Some(item.key.clone());
                match self.read(&item).await {
                    Ok(subject) => drop(self.seen.read.insert(item.key, subject)),
                    Err(error) if error.is_not_found() => vanished = true,
                    Err(error) => return Err(error),
                }
                self.seen.failed_item = None;
            }
            // A `NotFound` status is not taken as proof of removal. List again to confirm it.
            if !vanished {
                break;
            }
        }
        Ok(())
    }

    /// Lists this pod alone.
    async fn list(&mut self) -> Result<Listing> {
        let runtime = self.runtime;
        let cx = &self.cx;
        let uid = self.inspection.known.uid();
        let mut listing = Listing::new();
        if self.inspection.by_label {
            let label = [(labels::POD_UID, uid.as_str())];
            let request = sandboxes_matching(PodSandboxFilter::new().with_label_selector(label));
            for sandbox in runtime.list_pod_sandbox(cx, request).await?.items {
                let pod = Pod::of_sandbox(&sandbox.id, sandbox.metadata(), &sandbox.labels);
                if pod.uid == *uid && !sandbox.id.is_empty() {
                    let id = SandboxId::from(sandbox.id);
                    listing.push(Item::sandbox(id.clone(), Phase::of_sandbox(sandbox.state)));
                    if self.inspection.sandboxes.insert(id.clone()) {
                        self.seen.owners.push(Ownership::of_sandbox(id, pod));
                    }
                }
            }
        }
        for id in &self.inspection.sandboxes {
            if !listing.iter().any(|item| item.sandbox == *id) {
                let request = sandboxes_matching(PodSandboxFilter::new().with_id(id.as_str()));
                let found = runtime.list_sandbox_briefs(cx, request).await?;
                listing.extend(found.into_iter().filter(|found| found.id == *id).map(Item::from));
            }
        }
        for id in &self.inspection.sandboxes {
            let mut found = runtime.list_container_briefs(cx, containers_in(id)).await?;
            found.retain(|found| found.sandbox_id == *id && !found.id.is_empty());
            listing.extend(found.into_iter().map(Item::from));
        }
        Ok(listing)
    }

    async fn read(&self, item: &Item) -> Result<Subject> {
        let subject = match &item.key {
            Key::Sandbox(id) => {
                let request = PodSandboxStatusRequest::new().with_pod_sandbox_id(id.as_str());
                let status = self.runtime.pod_sandbox_status(&self.cx, request).await?.status;
                status.map(|status| Subject::Sandbox(Sandbox::new(status)))
            }
            Key::Container(id) => {
                let request = ContainerStatusRequest::new().with_container_id(id.as_str());
                let status = self.runtime.container_status(&self.cx, request).await?.status;
                status.map(|status| Subject::Container(Container::new(&item.sandbox, status)))
            }
        };
        subject.filter(|subject| subject.key() == item.key).ok_or_else(|| {
            let message = format!("the runtime answered without the status of {}", item.key);
            Error::new(ErrorKind::MalformedReply, message)
        })
    }
}

fn sandboxes_matching(filter: PodSandboxFilter) -> ListPodSandboxRequest {
    ListPodSandboxRequest::new().with_filter(filter)
}

fn containers_in(sandbox: &str) -> ListContainersRequest {
    ListContainersRequest::new().with_filter(ContainerFilter::new().with_pod_sandbox_id(sandbox))
}

/// Enforces the deadline, since a runtime in this process may ignore the one in the context. It
/// also turns that runtime's panic into an error.
async fn within<T>(
    deadline: Instant,
    what: &str,
    calls: impl Future<Output = Result<T>>,
) -> Result<T> {
    match tokio::time::timeout_at(deadline.into(), AssertUnwindSafe(calls).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(panicked()),
        Err(_) => Err(Error::new(ErrorKind::TimedOut, format!("{what} timed out"))),
    }
}

pub(crate) fn panicked() -> Error {
    Error::internal("the runtime service panicked")
}
