//! Container lifecycle events, as a stream that outlives the runtime's restarts.

use std::pin::Pin;
use std::task::{self, Poll};
use std::time::{Duration, SystemTime};

use cri_api::rpc::Rpc;
use cri_api::time::from_nanos;
use cri_api::v1::{self, ContainerEventType};
use cri_api::{ContainerId, Context, Error, ErrorKind, ResponseStream, Result, SandboxId};
use futures::stream::{BoxStream, Stream, StreamExt};
use tokio::time::{Instant, sleep};

use crate::client::Client;
use crate::types::PodIdentity;

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(3);

/// # Events
impl Client {
    /// Subscribes to container events. Whatever happens after this returns is reported, or else
    /// covered by an [`Event::Gap`].
    ///
    /// ```no_run
    /// # async fn watch(cri: cri_client::Client) -> cri_client::Result<()> {
    /// use cri_client::events::Event;
    /// use futures::TryStreamExt;
    ///
    /// let mut events = cri.events().await?;
    /// while let Some(event) = events.try_next().await? {
    ///     match event {
    ///         Event::Container(event) => println!("{} {:?}", event.id, event.kind),
    ///         _ => println!("missed some; {} run now", cri.containers().running().await?.len()),
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// `Unimplemented` if the runtime has no event stream, and `Unavailable` if it is down now.
    pub async fn events(&self) -> Result<Events> {
        let subscription = Subscription {
            stream: self.subscribe().await?,
            client: self.clone(),
            opened: Instant::now(),
            backoff: INITIAL_BACKOFF,
        };
        let events = futures::stream::try_unfold(subscription, |mut subscription| async move {
            Ok(Some((subscription.next().await?, subscription)))
        });
        Ok(Events(events.fuse().boxed()))
    }

    async fn subscribe(&self) -> Result<ResponseStream<v1::ContainerEventResponse>> {
        self.raw().get_container_events(&Context::new(), v1::GetEventsRequest::new()).await
    }
}

/// An item of [`Events`].
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
#[non_exhaustive]
#[allow(clippy::large_enum_variant, reason = "nearly every event is the large variant")]
pub enum Event {
    /// A container or a sandbox changed.
    Container(ContainerEvent),
    /// The stream broke and is open again. Events may be missing, so list what you track.
    #[non_exhaustive]
    Gap {
        /// Why it broke.
        #[cfg_attr(feature = "serde", serde(serialize_with = "as_text"))]
        cause: Error,
    },
}

#[cfg(feature = "serde")]
fn as_text<S: serde::Serializer>(error: &Error, output: S) -> Result<S::Ok, S::Error> {
    output.collect_str(error)
}

/// A change to a container or a sandbox.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct ContainerEvent {
    /// The container, or the sandbox if [`is_sandbox`](Self::is_sandbox).
    pub id: ContainerId,
    /// What happened.
    pub kind: ContainerEventType,
    /// When, if the runtime says.
    #[cfg_attr(feature = "serde", serde(default, with = "cri_api::time::rfc3339::option"))]
    pub time: Option<SystemTime>,
    /// The sandbox after the change. Runtimes leave it out once it is removed.
    pub sandbox: Option<v1::PodSandboxStatus>,
    /// The sandbox's containers after the change.
    pub containers: Vec<v1::ContainerStatus>,
}

impl ContainerEvent {
    /// Whether the event is about the sandbox itself. False if the runtime left the sandbox out.
    pub fn is_sandbox(&self) -> bool {
        self.sandbox.as_ref().is_some_and(|sandbox| sandbox.id == self.id.as_str())
    }

    /// The sandbox's id.
    pub fn sandbox_id(&self) -> Option<SandboxId> {
        self.sandbox.as_ref().map(|sandbox| sandbox.id.as_str().into())
    }

    /// The pod.
    pub fn pod(&self) -> Option<PodIdentity> {
        self.sandbox.as_ref()?.metadata.clone().map(PodIdentity::from_metadata)
    }

    /// The status of the container that changed.
    pub fn status(&self) -> Option<&v1::ContainerStatus> {
        self.containers.iter().find(|status| status.id == self.id.as_str())
    }
}

/// The stream of [`Client::events`].
///
/// When it breaks it subscribes again, after pauses that grow from 100 ms to 3 s. It ends only after
/// an error that waiting cannot mend: `Unimplemented`, `PermissionDenied` or `Unauthenticated`.
/// Waiting for the next item is cancel safe.
#[must_use = "a stream does nothing until it is polled"]
pub struct Events(BoxStream<'static, Result<Event>>);

impl Stream for Events {
    type Item = Result<Event>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx)
    }
}

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Events").finish_non_exhaustive()
    }
}

struct Subscription {
    client: Client,
    stream: ResponseStream<v1::ContainerEventResponse>,
    opened: Instant,
    backoff: Duration,
}

impl Subscription {
    async fn next(&mut self) -> Result<Event> {
        let cause = match self.stream.next().await {
            Some(Ok(event)) => {
                return Ok(Event::Container(ContainerEvent {
                    id: event.container_id.into(),
                    kind: event.container_event_type,
                    time: from_nanos(event.created_at),
                    sandbox: event.pod_sandbox_status,
                    containers: event.containers_statuses,
                }));
            }
            Some(Err(error)) => error,
            None => Error::unavailable("the runtime ended the event stream"),
        };
        let cause = self.client.annotate(Rpc::GetContainerEvents, cause);
        if is_permanent(&cause) {
            return Err(cause);
        }
        tracing::debug!(%cause, "subscribing to events again");
        // Drop the old stream now. containerd 1.7 sends each event to only one subscriber, and
        // would go on sending some to this one.
        self.stream = Box::pin(futures::stream::empty());
        if self.opened.elapsed() >= MAX_BACKOFF {
            self.backoff = INITIAL_BACKOFF;
        }
        self.stream = loop {
            sleep(self.backoff).await;
            self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
            match self.client.subscribe().await {
                Ok(stream) => break stream,
                Err(error) if is_permanent(&error) => return Err(error),
                Err(_) => {}
            }
        };
        self.opened = Instant::now();
        Ok(Event::Gap { cause })
    }
}

/// Whether subscribing again would fail in the same way.
fn is_permanent(error: &Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Unimplemented | ErrorKind::PermissionDenied | ErrorKind::Unauthenticated
    )
}
