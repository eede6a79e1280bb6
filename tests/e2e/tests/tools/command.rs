//! What `cri` can show only with real processes. Its own tests cover the rest.

use cri_e2e::{Outcome, eventually, program, run};
use serde_json::Value;

use crate::{IMAGE, Node, container};

pub async fn does_each_job(node: &Node) {
    // containerd is on a usual socket, so `cri` has to find it.
    let endpoint = ["--endpoint", node.runtime.socket()];
    let endpoint = if node.runtime.name() == "containerd" { &[][..] } else { &endpoint };
    let cri = async |args: &[&str], input: &str| {
        run(program("cri"), &[endpoint, args].concat(), input.as_bytes()).await
    };
    let json = async |args: &[&str]| -> Value {
        let Outcome { stdout, stderr, .. } = cri(&[&["--json"], args].concat(), "").await;
        serde_json::from_str(&stdout).unwrap_or_else(|_| panic!("{args:?}: {stdout}{stderr}"))
    };

    let pod = node.pod("web").await;
    let script = "echo hello; while true; do i=0; while [ $i -lt 500 ]; do i=$((i + 1)); done; usleep 20000; done";
    let id = node.start(&pod, container("app", 0, script)).await;
    assert_eq!(json(&["ps", "-l", "app=web"]).await["id"], id.as_str());
    eventually("the line", async || {
        cri(&["logs", "web"], "").await.stdout == "test/web/app hello\n"
    })
    .await;

    let counted =
        cri(&["exec", "-i", "web", "--", "sh", "-c", "wc -c; echo oops >&2; exit 3"], "abcd").await;
    assert_eq!((counted.code, &*counted.stdout, &*counted.stderr), (Some(3), "4\n", "oops\n"));
    assert_eq!(json(&["exec", id.short(), "echo", "-n", "hi"]).await["stdout"], "hi");
    assert!(cri(&["exec", "-t", "web", "tty"], "").await.stdout.starts_with("/dev/"));

    let pid = node.cri.container_pid(&id).await.unwrap().to_string();
    let owner = json(&["whois", &pid]).await;
    assert_eq!([&owner["pod"]["name"], &owner["container"]["name"]], ["web", "app"]);
    assert_eq!(cri(&["whois", "1"], "").await.code, Some(1));

    eventually("some use of the CPU", async || {
        let usage = json(&["top", "--interval", "300ms"]).await;
        usage["cpu_cores"].as_f64() > Some(0.0) && usage["memory_bytes"].as_u64() > Some(0)
    })
    .await;

    let image = node.cri.image_status(IMAGE).await.unwrap().unwrap();
    assert_eq!(json(&["pull", IMAGE]).await["id"], image.id.as_str());
    let checked = cri(&["check", "--only", "status", "--only", "log_records"], "").await;
    assert!(checked.success() && checked.stdout.contains("2 passed, 0 failed"), "{checked:?}");
    assert_eq!(node.cri.sandboxes().await.unwrap().len(), 1);
}
