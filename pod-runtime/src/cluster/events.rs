//! Publishes Events. As in client-go's `EventCorrelator`, repeats of one become a count, so a
//! flapping pod cannot flood the API server.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, Client};
use serde_json::json;
use syncloop_core::{Feed, Handler, Manager, Outcome, Step, SyncLoop, Update};
use tokio::time::Instant;

use super::api::{call, code};
use crate::event::PodEvent;
use crate::reason::Reason;
use crate::spec::{ParsedPod, PodExt, Role, text};
use crate::status::now;
use crate::util::lock;

/// How many different events are remembered. Beyond it, the least recently seen is dropped.
const MAX_SERIES: usize = 1024;
/// client-go's `defaultAggregateMaxEvents`. Beyond this many different messages for one container
/// and reason, further ones are combined into one Event.
const MAX_VARIANTS: usize = 10;
const MAX_MESSAGE_BYTES: usize = 1024;
/// The shortest time between two updates of one event.
const MIN_UPDATE_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Series {
    pod: String,
    container: Option<String>,
    reason: Reason,
    /// `None` gathers the messages beyond [`MAX_VARIANTS`].
    message: Option<String>,
}

/// Leaves out the message, which may quote a container's output.
impl std::fmt::Debug for Series {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} of {}", self.reason, self.pod)
    }
}

pub(super) struct EventRecorder {
    node: String,
    component: String,
    recent: Mutex<HashMap<Series, (Instant, Arc<Event>)>>,
    feed: Feed<Series, Arc<Event>>,
}

pub(super) fn recorder(
    mut events: SyncLoop<EventSender>,
    client: Client,
    node: &str,
    component: &str,
) -> (Arc<EventRecorder>, Manager) {
    let recorder = EventRecorder {
        node: node.into(),
        component: component.into(),
        recent: Mutex::default(),
        feed: events.feed("pods"),
    };
    (Arc::new(recorder), Manager::sub_loop(events, EventSender(client)))
}

impl EventRecorder {
    pub fn record(&self, pod: &ParsedPod, event: &PodEvent) {
        let message = &event.message[..event.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        let mut series = Series {
            pod: pod.uid().into(),
            container: event.container.clone(),
            reason: event.reason.clone(),
            message: Some(message.into()),
        };
        let mut recent = lock(&self.recent);
        let is_variant = |other: &&Series| {
            (&other.reason, &other.pod, &other.container)
                == (&series.reason, &series.pod, &series.container)
        };
        if !recent.contains_key(&series) && recent.keys().filter(is_variant).count() >= MAX_VARIANTS
        {
            series.message = None;
        }
        let mut next = match recent.remove(&series) {
            Some((_, last)) => Arc::unwrap_or_clone(last),
            None => self.first(pod, event),
        };
        next.count = Some(next.count.unwrap_or(0).saturating_add(1));
        next.last_timestamp = Some(now());
        let combined = || format!("(combined from similar events): {message}");
        next.message = Some(series.message.clone().unwrap_or_else(combined));

        if recent.len() >= MAX_SERIES
            && let Some((oldest, _)) = recent.iter().min_by_key(|(_, (seen, _))| *seen)
        {
            let oldest = oldest.clone();
            recent.remove(&oldest);
            self.feed.send(Update::remove(oldest));
        }
        let next = Arc::new(next);
        recent.insert(series.clone(), (Instant::now(), next.clone()));
        self.feed.send(Update::put(series, next));
    }

    fn first(&self, pod: &ParsedPod, event: &PodEvent) -> Event {
        let field_path = event.container.as_deref().map(|name| {
            let role = pod.containers().iter().find(|it| it.name() == name).map(|it| it.role);
            let list = match role {
                Some(Role::Init | Role::Sidecar) => "initContainers",
                Some(Role::Ephemeral) => "ephemeralContainers",
                Some(Role::Regular) | None => "containers",
            };
            format!("spec.{list}{{{name}}}")
        });
        // A timestamp is appended, so that a pod's Events list in order. The stem is cut so that
        // the whole is still a valid name.
        let stem = pod.name()[..pod.name().floor_char_boundary(230)].trim_end_matches(['.', '-']);
        Event {
            metadata: ObjectMeta {
                name: Some(format!("{stem}.{:x}", Timestamp::now().as_nanosecond())),
                namespace: Some(pod.namespace().into()),
                ..Default::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(pod.namespace().into()),
                name: Some(pod.name().into()),
                uid: Some(pod.uid().into()),
                field_path,
                ..Default::default()
            },
            type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(event.reason.to_string()),
            first_timestamp: Some(now()),
            source: Some(EventSource {
                component: Some(self.component.clone()),
                host: Some(self.node.clone()),
            }),
            reporting_component: Some(self.component.clone()),
            reporting_instance: Some(self.node.clone()),
            ..Default::default()
        }
    }
}

pub(super) struct EventSender(Client);

impl EventSender {
    async fn send(&self, event: &Event, was_sent: bool) -> Result<()> {
        let api = Api::<Event>::namespaced(self.0.clone(), text(&event.metadata.namespace));
        let create =
            async || call("create an Event", api.create(&PostParams::default(), event)).await;
        let update = async || {
            let Event { count, last_timestamp, message, metadata, .. } = event;
            let patch =
                json!({"count": count, "lastTimestamp": last_timestamp, "message": message});
            let params = PatchParams::default();
            let patch = Patch::Merge(patch);
            call("update an Event", api.patch(text(&metadata.name), &params, &patch)).await
        };
        // An update can find that the Event has expired on the server, and a create can find that
        // an earlier one which timed out has worked.
        match if was_sent { update().await } else { create().await } {
            Err(error) if was_sent && code(&error) == Some(404) => create().await,
            Err(error) if !was_sent && code(&error) == Some(409) => update().await,
            result => result,
        }
        .map(drop)
    }
}

impl Handler for EventSender {
    type Key = Series;
    type Spec = Arc<Event>;
    /// When it was last sent.
    type State = Option<Instant>;
    type Error = anyhow::Error;

    async fn sync(&self, step: &Step<Self>, sent: &mut Option<Instant>) -> Result<Outcome> {
        if let Some(wait) = sent.and_then(|sent| MIN_UPDATE_INTERVAL.checked_sub(sent.elapsed()))
            && !wait.is_zero()
        {
            return Ok(Outcome::after(wait));
        }
        match self.send(step.spec(), sent.is_some()).await {
            // A retry would get the same answer, as when the namespace is being deleted.
            Err(error) if matches!(code(&error), Some(400 | 403 | 404 | 422)) => {
                tracing::warn!("an Event is dropped: {error:#}");
            }
            result => result?,
        }
        *sent = Some(Instant::now());
        Ok(Outcome::done())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[test]
    fn repeats_are_counted_and_variety_is_bounded() {
        let mut events = SyncLoop::<EventSender>::new();
        let recorder = EventRecorder {
            node: "n".into(),
            component: "c".into(),
            recent: Mutex::default(),
            feed: events.feed(""),
        };
        let mut pod = (*test_pod("{containers: [], initContainers: [{name: setup}]}")).clone();
        for number in (0..30).chain([0, 0]) {
            let event = PodEvent::warning(Reason::Unhealthy, format!("try {number}"));
            recorder.record(&ParsedPod::new(pod.clone()), &event.with_container("setup"));
        }
        let workers = events.handle().workers();
        let find = |message: &str| {
            workers
                .iter()
                .filter_map(|it| it.spec())
                .find(|it| text(&it.message) == message)
                .unwrap()
        };
        assert_eq!(workers.len(), MAX_VARIANTS + 1);
        assert_eq!(find("try 0").count, Some(3));
        assert_eq!(text(&find("try 0").involved_object.field_path), "spec.initContainers{setup}");
        assert_eq!(find("(combined from similar events): try 29").count, Some(20));

        for number in 0..MAX_SERIES {
            pod.metadata.uid = Some(number.to_string());
            recorder.record(
                &ParsedPod::new(pod.clone()),
                &PodEvent::normal(Reason::Pulled, "€".repeat(1000)),
            );
        }
        let recent = lock(&recorder.recent);
        assert_eq!(recent.len(), MAX_SERIES);
        assert!(recent.values().all(|(_, event)| text(&event.message).len() == 1023));
    }
}
