//! serde on the client's own types.

use cri_client::Client;
use cri_server_kit::fake::FakeRuntime;
use futures::TryStreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

fn round_trip<T: Serialize + DeserializeOwned + PartialEq + std::fmt::Debug>(value: T) -> Value {
    let text = serde_json::to_string(&value).unwrap();
    assert_eq!(serde_json::from_str::<T>(&text).unwrap(), value);
    serde_json::from_str(&text).unwrap()
}

#[tokio::test]
async fn replies_and_lines_come_back_unchanged() {
    let fake = FakeRuntime::with_logs();
    let pod = fake.add_pod("web").await;
    let app = fake.add_container(&pod, "app").await;
    fake.write_stderr(&app, b"text\n\xff\n").await;
    let cri = Client::from_service(fake.clone());

    round_trip(cri.containers().await.unwrap());
    round_trip(cri.sandbox_status(&pod).await.unwrap());
    round_trip(cri.images().await.unwrap());
    round_trip(cri.status().await.unwrap());
    assert_eq!(round_trip(cri.sandboxes().await.unwrap())[0]["pod"]["name"], "web");
    let status = round_trip(cri.container_status(&app).await.unwrap());
    assert!(
        status["started_at"].as_str().unwrap().ends_with('Z') && status["finished_at"].is_null()
    );

    fake.exit(&app, 0).await;
    let lines = round_trip(cri.logs(&app).await.unwrap().try_collect::<Vec<_>>().await.unwrap());
    assert_eq!([&lines[0]["stream"], &lines[0]["content"]], ["stderr", "text"]);
    assert_eq!(lines[1]["content"], json!([255]));
}
