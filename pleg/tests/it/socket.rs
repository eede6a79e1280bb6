//! The engine behind the real client, against the kit's fake on a socket.

use std::time::Duration;

use cri_api::ErrorKind;
use cri_api::v1::{PodSandboxConfig, PodSandboxMetadata};
use cri_client::Client;
use cri_server_kit::fake::FakeRuntime;
use futures::StreamExt;
use pleg::{Health, Options, Pleg, Subscription, Update};
use tokio::time::timeout;

use crate::support::*;

const PATIENCE: Duration = Duration::from_secs(60);

async fn next(events: &mut Subscription) -> String {
    match timeout(PATIENCE, events.next()).await.unwrap() {
        Some(Update::Event(event)) => brief(&event),
        other => panic!("expected an event, got {other:?}"),
    }
}

async fn until(pleg: &Pleg, holds: impl Fn(&Health) -> bool) {
    let reached = pleg.watch_health().any(|health| std::future::ready(holds(&health)));
    assert!(timeout(PATIENCE, reached).await.unwrap());
}

#[tokio::test]
async fn a_death_during_a_restart_is_reported_once_and_the_stream_returns() {
    for streams in [true, false] {
        let fake = FakeRuntime::new();
        fake.set_events(streams);
        let sandbox = fake.add_pod("web").await;
        let first = fake.add_container(&sandbox, "first").await;
        let second = fake.add_container(&sandbox, "second").await;
        let mut server = fake.serve().await;
        let client = Client::builder(server.endpoint().clone()).retry_reads_for(Duration::ZERO);
        let pleg = Pleg::builder(client.connect().await.unwrap()).relist_period(ms(50)).spawn();
        assert_eq!(pleg.cache().fresh_snapshot().await.unwrap().len(), 1);
        let mut events = pleg.subscribe(Options::new());
        until(&pleg, |health| health.streaming == streams).await;

        server.stop().await;
        until(&pleg, |health| !health.is_healthy()).await;
        fake.exit(&first, 3).await;
        server.start().await;
        assert_eq!(next(&mut events).await, format!("died {first} 3"));
        until(&pleg, |health| health.is_healthy() && health.streaming == streams).await;
        fake.exit(&second, 0).await;
        assert_eq!(next(&mut events).await, format!("died {second} 0"));
    }
}

#[tokio::test]
async fn a_list_that_outgrows_the_message_limit_removes_nothing() {
    let fake = FakeRuntime::new();
    let server = fake.serve().await;
    let client = Client::builder(server.endpoint().clone()).streamed_lists(false);
    let unary = Pleg::builder(client.connect().await.unwrap()).event_stream(false).spawn();
    let grow = async |pods: std::ops::Range<usize>| {
        for name in pods.map(|n| format!("pod-{n}")) {
            let metadata = PodSandboxMetadata::new().with_name(&name).with_namespace("ns");
            let config = PodSandboxConfig::new()
                .with_metadata(metadata.with_uid(name))
                .with_annotations([("padding", "x".repeat(1 << 20))]);
            fake.add_pod_with(config).await;
        }
    };
    grow(0..5).await;
    assert_eq!(unary.cache().fresh_snapshot().await.unwrap().len(), 5);
    grow(5..20).await;
    let error = unary.cache().fresh_snapshot().await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::TooLarge | ErrorKind::ResourceExhausted), "{error}");
    assert!(unary.cache().snapshot().len() >= 5 && !unary.health().is_healthy());

    let streamed = Pleg::spawn(Client::connect(server.endpoint().clone()).await.unwrap());
    assert_eq!(streamed.cache().fresh_snapshot().await.unwrap().len(), 20);
}
