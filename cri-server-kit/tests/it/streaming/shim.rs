//! Streaming through a `Shim`, which needs no set-up.

use cri_api::ErrorKind;
use cri_api::v1::{AttachRequest, ContainerState};
use cri_client::Client;
use cri_server_kit::fake::FakeRuntime;
use tokio::io::AsyncReadExt;
use tokio::runtime::Handle;

use super::{eventually, wire};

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

#[tokio::test]
async fn attaching_to_a_silent_container_leaks_nothing() {
    let fake = FakeRuntime::new();
    let client = Client::from_service(fake.clone());
    let container = fake.add_container(&fake.add_pod("pod").await, "app").await;
    let request = AttachRequest::new().with_container_id(container.as_str()).with_stdout(true);
    client.attach_url(request.clone()).await.unwrap();
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let baseline = tasks();
    for _ in 0..100 {
        let (mut socket, _) =
            wire::websocket(&client.attach_url(request.clone()).await.unwrap(), "").await;
        socket.get_mut().read_u8().await.unwrap();
    }
    eventually("the tasks to end", || tasks() <= baseline).await;
    assert_eq!(client.container_status(&container).await.unwrap().state, ContainerState::Running);
}
