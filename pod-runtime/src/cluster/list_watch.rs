//! Lists objects and then watches them, like client-go's `Reflector`.
//!
//! kube's own watcher is not used, because it reopens each watch at least every 290 s, which makes
//! more requests than a kubelet does.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ListParams, WatchEvent};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::api::{TIMEOUT, call, code, simplify};

/// Each watch asks for a random timeout between this and twice this, so that nodes spread out over
/// the API servers again in time. A dead connection is noticed by the transport's pings.
const MIN_SECONDS: u64 = 600;
/// The least time between two watch requests, in case a proxy closes each at once.
const MIN_GAP: Duration = Duration::from_secs(1);

pub(super) enum Change<T> {
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
}

pub(super) struct ListWatch<T> {
    api: Api<T>,
    what: &'static str,
    fields: String,
    /// The resource version to watch from. `None` means that a list is due.
    version: Option<String>,
    open: Option<Open<T>>,
    not_before: Instant,
}

struct Open<T> {
    events: BoxStream<'static, kube::Result<WatchEvent<T>>>,
    overdue: Instant,
}

impl<T: Resource + Clone + DeserializeOwned + Debug + Send + 'static> ListWatch<T> {
    /// `what` names the request in errors, as in "cannot watch pods". `fields` is a field selector.
    pub fn new(api: Api<T>, what: &'static str, fields: &str) -> Self {
        let not_before = Instant::now();
        Self { api, what, fields: fields.into(), version: None, open: None, not_before }
    }

    /// The first change is a whole list, and so is the first after an error.
    pub async fn next(&mut self) -> Result<Change<T>> {
        let mut change = self.advance().await;
        match &mut change {
            // `managedFields` is as large as the rest of an object, and of no use on a node.
            Ok(Change::Listed(all)) => {
                all.iter_mut().for_each(|it| it.meta_mut().managed_fields = None)
            }
            Ok(Change::Applied(one) | Change::Deleted(one)) => one.meta_mut().managed_fields = None,
            Err(_) => {
                self.version = None;
                self.open = None;
            }
        }
        change
    }

    async fn advance(&mut self) -> Result<Change<T>> {
        loop {
            let Some(version) = self.version.clone() else {
                let params = ListParams::default().fields(&self.fields);
                let list = call(self.what, self.api.list(&params)).await?;
                self.version = Some(list.metadata.resource_version.unwrap_or_default());
                return Ok(Change::Listed(list.items));
            };
            let Some(open) = &mut self.open else {
                match self.begin(&version).await {
                    Err(error) if code(&error) == Some(410) => self.version = None,
                    open => self.open = Some(open?),
                }
                continue;
            };
            let event = timeout_at(open.overdue, open.events.next()).await.unwrap_or_default();
            let event = event.transpose().map_err(simplify);
            match event.with_context(|| format!("cannot {}", self.what))? {
                None => self.open = None,
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    self.version.clone_from(&object.meta().resource_version);
                    return Ok(Change::Applied(object));
                }
                Some(WatchEvent::Deleted(object)) => {
                    self.version.clone_from(&object.meta().resource_version);
                    return Ok(Change::Deleted(object));
                }
                Some(WatchEvent::Bookmark(mark)) => {
                    self.version = Some(mark.metadata.resource_version)
                }
                // 410 Gone: the resource version is too old to watch from.
                Some(WatchEvent::Error(status)) if status.code == 410 => {
                    self.version = None;
                    self.open = None;
                }
                Some(WatchEvent::Error(status)) => {
                    bail!("cannot {}: {}", self.what, status.message)
                }
            }
        }
    }

    async fn begin(&mut self, version: &str) -> Result<Open<T>> {
        sleep_until(self.not_before).await;
        self.not_before = Instant::now() + MIN_GAP;
        let seconds = fastrand::u64(MIN_SECONDS..2 * MIN_SECONDS);
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("watch", "true")
            .append_pair("allowWatchBookmarks", "true")
            .append_pair("fieldSelector", &self.fields)
            .append_pair("resourceVersion", version)
            .append_pair("timeoutSeconds", &seconds.to_string())
            .finish();
        let request = http::Request::get(format!("{}?{query}", self.api.resource_url()));
        let request = request.body(Vec::new()).map_err(|error| anyhow!(error))?;
        let client = self.api.clone().into_client();
        let events = call(self.what, client.request_events(request)).await?.boxed();
        Ok(Open { events, overdue: Instant::now() + Duration::from_secs(seconds) + TIMEOUT })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;
    use crate::cluster::scripted::scripted;
    use crate::util::lock;

    #[tokio::test(start_paused = true)]
    async fn a_watch_goes_on_from_where_it_ended_and_lists_only_when_it_must() {
        const LIST: &str = r#"{"metadata": {"resourceVersion": "1"}, "items": []}"#;
        const ADDED: &str =
            r#"{"type": "ADDED", "object": {"metadata": {"resourceVersion": "2"}}}"#;
        const EXPIRED: &str = r#"{"type": "ERROR", "object": {"status": "Failure", "code": 410}}"#;
        let (client, asked) = scripted(&[LIST, "", ADDED, EXPIRED, LIST]);
        let mut watch = ListWatch::new(Api::<Pod>::all(client), "watch pods", "");
        assert!(matches!(watch.next().await.unwrap(), Change::Listed(_)));
        assert!(matches!(watch.next().await.unwrap(), Change::Applied(_)));
        assert!(matches!(watch.next().await.unwrap(), Change::Listed(_)));
        let versions = Vec::from_iter(lock(&asked).iter().map(|url| {
            url.split_once("resourceVersion=").map_or('-', |(_, rest)| rest.chars().next().unwrap())
        }));
        assert_eq!(versions, ['-', '1', '1', '2', '-']);
    }
}
