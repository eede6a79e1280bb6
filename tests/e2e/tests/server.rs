//! The kit's `Server` with Go clients, and its contract checks on real runtimes.

use cri_client::Client;
use cri_e2e::{Containerd, Daemon, eventually, run};
use cri_server_kit::contract::{self, Options, Outcome, Report};
use serde_json::Value;

async fn check(runtime: &Daemon, options: Options) -> Report {
    let client = Client::builder(runtime.socket()).streamed_lists(false).connect().await.unwrap();
    let report = contract::check(&client, &options).await;
    println!("{report}");
    report
}

fn skipped(report: &Report) -> Vec<&str> {
    let skipped = report.findings().iter().filter(|f| matches!(f.outcome, Outcome::Skipped(_)));
    skipped.map(|finding| finding.name).collect()
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn grpcurl_is_served_whatever_authority_it_sends() {
    let shim = Daemon::shim("process-shim", &[]).await;
    let socket = shim.socket();
    let url = format!("unix://{socket}");
    let (escaped, long) = (socket.replace('/', "%2F"), "/a long path".repeat(200));
    for authority in ["localhost", socket, &escaped, &url, &long] {
        // Reflection comes first on the connection, so the call itself takes its authority from
        // the header table.
        let method = "runtime.v1.RuntimeService/Version";
        let args = ["-plaintext", "-authority", authority, &url, method];
        let outcome = run("grpcurl", &args, b"").await;
        assert!(outcome.success(), "{authority}: {outcome:?}");
        let reply: Value = serde_json::from_str(&outcome.stdout).unwrap();
        assert_eq!(reply["version"], "0.1.0");
    }

    let args = ["-plaintext", &url, "list", "runtime.v1.ImageService"];
    assert_eq!(run("grpcurl", &args, b"").await.stdout.lines().count(), 6);
    assert_eq!(shim.terminate().await, Some(0));
    assert!(!std::path::Path::new(socket).exists());
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn grpcurl_calls_a_service_beside_cri() {
    let url = "unix:///run/own-service.sock";
    let _server = Daemon::start("examples/own_service", &[url]).await;
    eventually("the socket", async || Client::connect(url).await).await;
    let call = async |method| -> Value {
        let outcome =
            run("grpcurl", &["-plaintext", "-H", "x-request-id: 7", url, method], b"").await;
        assert!(outcome.success(), "{method}: {outcome:?}");
        serde_json::from_str(&outcome.stdout).unwrap()
    };
    let count = call("example.v1.Inventory/Count").await;
    assert_eq!([&count["sandboxes"], &count["request_id"]], ["1", "7"]);
    assert!(count["caller_pid"].as_u64().unwrap() > 1, "{count}");
    assert_eq!(
        call("runtime.v1.RuntimeService/ListPodSandbox").await["items"][0]["metadata"]["name"],
        "web"
    );
    assert_eq!(call("grpc.health.v1.Health/Check").await["status"], "SERVING");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn containerd_keeps_the_contract() {
    let containerd = Daemon::containerd(Containerd::V2).await;
    let report = check(&containerd, Options::new("busybox:1.36")).await;
    report.assert_passed();
    assert_eq!(skipped(&report), ["streamed_lists"]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn process_shim_keeps_the_contract() {
    let report = check(&Daemon::shim("process-shim", &[]).await, Options::new("host")).await;
    report.assert_passed();
    assert_eq!(skipped(&report), [""; 0]);
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn oci_shim_keeps_the_contract() {
    let shim = Daemon::shim("oci-shim", &["--registry-mirror", cri_e2e::REGISTRY]).await;
    let report = check(&shim, Options::new("busybox:1.36")).await;
    report.assert_passed();
    assert_eq!(skipped(&report), [""; 0]);
}
