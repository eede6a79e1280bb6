//! serde on events and health.

use pleg::{Options, Update};

use crate::support::*;
use crate::world::World;

#[tokio::test(start_paused = true)]
async fn events_come_back_unchanged() {
    let (pleg, _) = settled(&with_app(World::polling())).await;
    let sent = updates(&mut pleg.subscribe(Options::new().replay(true)));
    let json = serde_json::to_value(&sent).unwrap();
    assert_eq!(json[1]["event"]["kind"], "started");
    assert_eq!(json[1]["event"]["subject"]["container"]["status"]["metadata"]["name"], "app");
    let read: Vec<Update> = serde_json::from_value(json).unwrap();
    assert_eq!(read[1].pods(), sent[1].pods());

    pleg.shutdown();
    let health = serde_json::to_value(pleg.health()).unwrap();
    assert_eq!(health["runtime"]["unreachable"], "the PLEG has stopped");
}
