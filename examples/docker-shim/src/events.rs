//! Docker's events, which tell waiters when to look again, and which images others have pulled.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bollard::query_parameters::EventsOptions;
use cri_api::{Error, Result};
use cri_server_kit::image_ref::ImageRef;
use futures::StreamExt;

use crate::engine::Engine;
use crate::error::OrFail;
use crate::pulled::Pulled;

const RECONNECT: Duration = Duration::from_millis(250);

pub async fn follow(engine: Arc<Engine>) {
    let mut was_up = true;
    loop {
        let Err(error) = follow_one_session(&engine, &mut was_up).await;
        if std::mem::take(&mut was_up) {
            tracing::warn!(%error, "lost Docker; waiting for it");
        }
        engine.end_session();
        tokio::time::sleep(RECONNECT).await;
    }
}

async fn follow_one_session(
    engine: &Engine,
    was_up: &mut bool,
) -> Result<std::convert::Infallible> {
    let api = engine.api().await?;
    tracing::info!(api = %api.client_version(), "connected to Docker");
    *was_up = true;
    // Events may have been missed while disconnected, so every waiter inspects again. `since` makes
    // Docker replay the events between now and the opening of the stream.
    let since = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    engine.waiters.wake_all();

    let mut filters = engine.own_filter();
    filters.insert("event".into(), ["die", "destroy", "exec_die"].map(String::from).into());
    let options =
        EventsOptions { since: Some(since.to_string()), until: None, filters: Some(filters) };
    let mut events = pin!(api.events(Some(options)));
    while let Some(event) = events.next().await {
        let actor = event.or_fail("cannot read events")?.actor;
        let attributes = actor.and_then(|actor| actor.attributes).unwrap_or_default();
        if let Some(key) = attributes.get("execID").or(attributes.get("name")) {
            engine.waiters.wake(key);
        }
    }
    Err(Error::unavailable("Docker ended its event stream"))
}

/// Reports every pull on the node. Docker first replays those among its last 256 events.
pub async fn pulls(engine: Arc<Engine>, pulled: Arc<Pulled>) {
    let filters = [("type", "image"), ("event", "pull")];
    let filters = filters.map(|(key, value)| (key.to_owned(), vec![value.to_owned()]));
    let options =
        EventsOptions { since: Some("1".into()), until: None, filters: Some(filters.into()) };
    loop {
        if let Ok(api) = engine.api().await {
            let mut events = pin!(api.events(Some(options.clone())));
            while let Some(Ok(event)) = events.next().await {
                let name = event.actor.and_then(|actor| actor.id?.parse::<ImageRef>().ok());
                if let Some(name) = name.and_then(|name| name.repo_digest().or(name.repo_tag())) {
                    pulled.reported(&name, event.time_nano.unwrap_or_default()).await;
                }
            }
        }
        tokio::time::sleep(RECONNECT).await;
    }
}
