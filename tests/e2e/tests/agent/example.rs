//! The `greeter` example of `pod-runtime`, which has a source and a volume kind of its own.

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, SCRATCH, eventually, try_sh};

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_greeter_follows_its_file_of_names() {
    let containerd = Daemon::containerd(Containerd::V2).await;
    let root = format!("{SCRATCH}/greeter");
    let names = format!("{SCRATCH}/names.txt");
    std::fs::write(&names, "plum\n").unwrap();
    Daemon::start("examples/greeter", &[containerd.socket(), &root, &names]).await;
    eventually("the greeting", async || {
        try_sh("cat /var/log/pods/*plum*/main/0.log").await.stdout.contains("Hello, plum!")
    })
    .await;

    std::fs::write(&names, "").unwrap();
    let client = Client::connect(containerd.socket()).await.unwrap();
    eventually("the pod to go", async || client.sandboxes().await.unwrap().is_empty()).await;
}
