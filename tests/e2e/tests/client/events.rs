//! An event stream that its owner does not poll.

use std::time::Duration;

use cri_client::events::Event;
use cri_client::{Client, ErrorKind, v1};
use cri_e2e::{Containerd, Daemon, eventually};
use futures::TryStreamExt;

use crate::IMAGE;

#[tokio::test]
#[ignore = "needs the lab"]
async fn an_unpolled_stream_hangs_no_other_client_and_reports_a_gap() {
    let containerd = Daemon::containerd(Containerd::V2).await;
    let subscriber = eventually("CRI", async || Client::connect(containerd.socket()).await).await;
    let mut events = subscriber.events().await.unwrap();

    let other = Client::connect(containerd.socket()).await.unwrap();
    other.pull(IMAGE).await.unwrap();
    // Every event repeats its sandbox's annotations, so a few of them fill all buffers.
    let pod = v1::PodSandboxConfig::new()
        .with_metadata(
            v1::PodSandboxMetadata::new().with_name("p").with_namespace("n").with_uid("u"),
        )
        .with_annotations([("ballast", "x".repeat(1 << 20))]);
    let sandbox = other.run_sandbox(pod.clone(), "").await.unwrap();
    let container = v1::ContainerConfig::new()
        .with_metadata(v1::ContainerMetadata::new().with_name("c"))
        .with_image(IMAGE);
    let other = other.with_timeout(Duration::from_secs(30));
    for _ in 0..15 {
        let id = other.create_container(&sandbox, container.clone(), pod.clone()).await.unwrap();
        other.remove_container(&id).await.unwrap();
    }

    let read_to_the_gap = async {
        let mut kept = 0;
        loop {
            match events.try_next().await.unwrap().unwrap() {
                Event::Gap { cause, .. } => return (kept, cause.kind()),
                _ => kept += 1,
            }
        }
    };
    let gap = tokio::time::timeout(Duration::from_secs(30), read_to_the_gap).await;
    assert_eq!(gap.unwrap(), (7, ErrorKind::ResourceExhausted));
    other.remove_sandbox(&sandbox).await.unwrap();
}
