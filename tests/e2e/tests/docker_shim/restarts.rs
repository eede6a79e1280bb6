//! The shim's death, and Docker's.

use std::path::Path;
use std::time::Duration;

use cri_api::ErrorKind;
use cri_api::log::Record;
use cri_api::v1::{ContainerState, PodSandboxState};
use cri_client::Client;
use cri_e2e::{SCRATCH, eventually, sh};

use crate::{Node, docker};

fn lines(log: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(log).unwrap();
    let whole = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let content = |line: &str| Record::parse(line.as_bytes()).unwrap().content.to_vec();
    whole.map(|line| String::from_utf8(content(line)).unwrap()).collect()
}

async fn until_gone(pid: u32) {
    eventually("the process to end", async || !Path::new(&format!("/proc/{pid}")).exists()).await;
}

async fn until_ready(cri: &Client, ready: bool) {
    eventually("the runtime's condition", async || {
        cri.status().await.is_ok_and(|status| status.is_runtime_ready() == ready)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn pods_and_their_output_survive_the_shim_and_docker_is_waited_for() {
    let mut node = Node::start().await;
    let cri = node.cri.clone();
    let count = "i=0; trap 'echo last; exit 5' TERM; while :; do echo $((i=i+1)); sleep 0.01; done";
    let counter = node.run(count).await;
    let quitter = node.run("trap 'echo bye; exit 42' TERM; echo hello; sleep 999 & wait").await;
    let log_of = async |id| cri.container_status(id).await.unwrap().log_path.unwrap();
    let (log, quitter_log) =
        (log_of(&counter.container_id).await, log_of(&quitter.container_id).await);
    let quitter_pid = cri.container_pid(&quitter.container_id).await.unwrap();

    // A stranger's container with a name like the shim's, and one of the shim's with no record.
    let image = cri.image_status(crate::IMAGE).await.unwrap().unwrap().id;
    let owner = format!(r#"{{"docker-shim.owner":"{SCRATCH}/docker-shim"}}"#);
    for (name, labels) in [("cri-stranger", "{}"), ("cri-stray", &*owner)] {
        let body = format!(r#"{{"Image":"{image}","Cmd":["true"],"Labels":{labels}}}"#);
        docker(&format!("containers/create?name={name} -d '{body}'"), ".Id").await;
    }

    // Rotate both logs, so that the files no longer say how far they had come.
    eventually("output", async || lines(&log).len() > 3 && !lines(&quitter_log).is_empty()).await;
    for (id, log) in [(&counter.container_id, &log), (&quitter.container_id, &quitter_log)] {
        std::fs::rename(log, log.with_extension("old")).unwrap();
        cri.reopen_container_log(id).await.unwrap();
    }
    node.shim.kill().await;
    sh(&format!("kill -TERM {quitter_pid}")).await;
    until_gone(quitter_pid).await;
    node.shim.start_again().await;

    let status = cri.wait_for_exit(&quitter.container_id).await.unwrap();
    assert_eq!((status.exit_code, lines(&quitter_log)), (Some(42), vec!["bye".into()]));
    let output = cri.exec_sync(&counter.container_id, ["echo", "alive"], None).await.unwrap();
    assert_eq!(output.stdout, b"alive\n");
    let names = docker("containers/json?all=1", ".[].Names[0]").await;
    assert!(names.contains("cri-stranger") && !names.contains("cri-stray"), "{names}");

    // Docker stops its containers as it goes. A shim that starts meanwhile still serves.
    node.docker.terminate().await;
    until_ready(&cri, false).await;
    let refused = cri.stop_container(&counter.container_id, Duration::ZERO).await;
    assert!(refused.is_ok() || refused.is_err_and(|it| it.kind() == ErrorKind::Unavailable));
    assert_eq!(node.shim.terminate().await, Some(0));
    node.shim.start_again().await;
    until_ready(&Client::connect(node.shim.socket()).await.unwrap(), false).await;
    assert_eq!(cri.containers().await.unwrap().len(), 2);
    node.docker.start_again().await;
    until_ready(&cri, true).await;

    let status = cri.wait_for_exit(&counter.container_id).await.unwrap();
    assert_eq!((status.state, status.exit_code), (ContainerState::Exited, Some(5)));
    let all = [lines(&log.with_extension("old")), lines(&log)].concat();
    let expected = (1..all.len()).map(|n| n.to_string()).chain(["last".into()]);
    assert_eq!(all, expected.collect::<Vec<_>>(), "each line is there once");
    eventually("the sandbox's death", async || {
        cri.sandbox_status(&counter.sandbox_id).await.unwrap().state == PodSandboxState::NotReady
    })
    .await;

    // Docker crashes under a running shim, and a container ends meanwhile.
    let orphan = node.run("sleep 999").await;
    let pid = cri.container_pid(&orphan.container_id).await.unwrap();
    node.docker.kill().await;
    until_ready(&cri, false).await;
    sh(&format!("kill -KILL {pid} || true")).await;
    node.docker.start_again().await;
    assert_ne!(cri.wait_for_exit(&orphan.container_id).await.unwrap().exit_code, Some(0));

    let fresh = node.run("exit 9").await;
    assert_eq!(cri.wait_for_exit(&fresh.container_id).await.unwrap().exit_code, Some(9));
    for pod in [counter, quitter, orphan, fresh] {
        cri.remove_sandbox(&pod.sandbox_id).await.unwrap();
    }
    assert_eq!(docker("containers/json?all=1", ".[].Names[0]").await, "/cri-stranger");
    assert_eq!(sh("find /var/lib/cni/networks -name '[0-9]*.*.*.*'").await, "", "no address leaks");
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn a_newer_shims_pod_is_left_running() {
    let mut node = Node::start().await;
    let pod = node.run("sleep 999").await;
    node.shim.kill().await;
    let file = format!("{SCRATCH}/docker-shim/records/{}.sandbox", pod.sandbox_id);
    let mut record = std::fs::read(&file).unwrap();
    record[6] = 2;
    std::fs::write(&file, record).unwrap();
    node.shim.start_again().await;
    assert!(eventually("the shim", async || node.cri.sandboxes().await).await.is_empty());
    assert_eq!(docker("containers/json", "length").await, "2");
}
