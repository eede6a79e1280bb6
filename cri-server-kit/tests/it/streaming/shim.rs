//! Streaming through a `Shim`, which needs no set-up.

use cri_api::ErrorKind;
use cri_client::Client;
use cri_server_kit::fake::FakeRuntime;
use tokio::io::AsyncReadExt;

#[tokio::test]
async fn only_live_targets_get_a_url() {
    let fake = FakeRuntime::new();
    let (client, pod) = (Client::from_service(fake.clone()), fake.add_pod("pod").await);
    let container = fake.add_container(&pod, "app").await;
    assert!(client.exec(container.short(), ["true"]).output().await.unwrap().status.success());
    assert!(client.exec("ffff0000", ["true"]).await.unwrap_err().is_not_found());

    let forwarder = client.port_forward(&pod).await.unwrap();
    client.stop_sandbox(&pod).await.unwrap();
    assert_eq!(
        client.exec(&container, ["true"]).await.unwrap_err().kind(),
        ErrorKind::FailedPrecondition
    );
    assert_eq!(client.attach(&container).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    assert_eq!(client.port_forward(&pod).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    let error = forwarder.connect(80).await.unwrap().read_u8().await.unwrap_err();
    assert!(error.to_string().to_lowercase().contains("ready"), "{error}");
}
