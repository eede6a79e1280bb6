//! kubectl and crictl against `process-shim`.

use std::fs;
use std::sync::atomic::{AtomicU16, Ordering};

use cri_client::Client;
use cri_e2e::{Daemon, NODE_NAME, SCRATCH, apply, eventually, have, run, sh, try_sh};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{check_terminal, random_file, start_forwarder};

/// `process-shim`'s pods share the lab's network, so the test can stand in for their server.
async fn start_echo() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut from, mut to) = socket.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        }
    });
    port
}

async fn check_exec(exec: &str, file: &str) {
    let outcome = try_sh(&format!("{exec} sh -c 'echo out; echo err >&2; exit 42'")).await;
    assert_eq!(outcome.stdout, "out\n", "{exec}: {outcome:?}");
    assert!(
        outcome.stderr.lines().any(|line| line == "err") && outcome.stderr.contains("exit code 42"),
        "{exec}: {outcome:?}"
    );
    assert_eq!(outcome.code, Some(if exec.contains("kubectl") { 42 } else { 1 }));

    let missing = try_sh(&format!("{exec} /no/such/program")).await;
    assert!(
        !missing.success() && missing.stderr.contains("/no/such/program"),
        "{exec}: {missing:?}"
    );

    sh(&format!("{exec} cat <{file} | cmp - {file}")).await;
}

/// The container answers with the length of its input, once that has ended.
async fn check_attach(attach: &str) {
    assert_eq!(sh(&format!("printf hello | {attach}")).await, "5", "{attach}");
}

async fn check_forward(program: &str, args: &[&str], echo: u16) {
    // Below the ephemeral range, and so free in the lab.
    static NEXT_PORT: AtomicU16 = AtomicU16::new(20_000);
    let dead_end = NEXT_PORT.fetch_add(1, Ordering::Relaxed);
    let ports = [format!(":{echo}"), format!("{dead_end}:1")];
    let (_forwarder, address) =
        start_forwarder(program, &[args, &[&ports[0], &ports[1]]].concat()).await;
    let mut bystander = TcpStream::connect(&address).await.unwrap();
    let mut still_flows = async || {
        bystander.write_all(b"!").await.unwrap();
        assert_eq!(bystander.read_u8().await.unwrap(), b'!', "{args:?}");
    };
    still_flows().await;

    // Nothing listens on the pod's port 1.
    let mut refused = eventually("the second listener", async || {
        TcpStream::connect(("127.0.0.1", dead_end)).await
    })
    .await;
    assert!(refused.read_u8().await.is_err());

    let round_trip = async |seed: u8| {
        let (mut from, mut to) = TcpStream::connect(&address).await.unwrap().into_split();
        let (sent, mut received) = ((seed..=250).collect::<Vec<_>>().repeat(1000), Vec::new());
        tokio::try_join!(
            async { to.write_all(&sent).await.and(to.shutdown().await) },
            from.read_to_end(&mut received)
        )
        .unwrap();
        assert!(received == sent, "{args:?}: {} of {} bytes", received.len(), sent.len());
    };
    join_all((0..8).map(round_trip)).await;
    still_flows().await;
}

/// Kills the client of a command that neither writes nor reads, whether or not input is piling up
/// for it.
async fn check_departure(exec: &str, input: &str, seconds: u32) {
    let sleeping = async || try_sh(&format!("pgrep -xf 'sleep {seconds}'")).await.success();
    let client = sh(&format!("{exec} sleep {seconds} <{input} &>/dev/null & echo $!")).await;
    eventually("the command to start", sleeping).await;
    sh(&format!("kill -9 {client}")).await;
    eventually(&format!("the command of {exec} to be killed"), async || !sleeping().await).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn kubectl_works_through_the_api_server_and_the_kubelet() {
    let (shim, _api, file) =
        tokio::join!(Daemon::shim("process-shim", &[]), Daemon::apiserver(), random_file());
    Daemon::kubelet(shim.socket(), &[]).await;
    let counter = |name| {
        format!("{{ name: {name}, image: host, command: [wc, -c], stdin: true, stdinOnce: true }}")
    };
    let containers = format!(
        "[{{ name: main, image: host, command: [sleep, '1000'] }}, {}, {}]",
        counter("true-counter"),
        counter("false-counter")
    );
    let spec = format!(
        "{{ nodeName: {NODE_NAME}, automountServiceAccountToken: false, dnsPolicy: Default, containers: {containers} }}"
    );
    apply(&format!("apiVersion: v1\nkind: Pod\nmetadata: {{ name: app }}\nspec: {spec}")).await;
    sh("kubectl wait --for=condition=Ready --timeout=90s pod/app").await;

    // With WebSocket the API server translates; with SPDY kubectl's own frames reach the shim.
    let check = async |websocket: bool| {
        let switches = ["REMOTE_COMMAND", "PORT_FORWARD"]
            .map(|what| format!("KUBECTL_{what}_WEBSOCKETS={websocket}"));
        let kubectl = format!("env {} kubectl", switches.join(" "));
        let exec = format!("{kubectl} exec -i -c main app --");
        check_exec(&exec, &file).await;
        check_terminal(&format!("{kubectl} exec -it -c main app --")).await;
        check_attach(&format!("{kubectl} attach -qi -c {websocket}-counter app")).await;
        let (there, back) =
            (format!("{SCRATCH}/there-{websocket}"), format!("{SCRATCH}/back-{websocket}"));
        sh(&format!("{kubectl} cp -c main {file} app:{there}; {kubectl} cp -c main app:{there} {back}; cmp {file} {back}")).await;
        check_forward("env", &[&switches[1], "kubectl", "port-forward", "app"], start_echo().await)
            .await;
        check_departure(&exec, "/dev/null", 2000 + u32::from(websocket)).await;
    };
    tokio::join!(check(true), check(false));

    let long = "x".repeat(100_000);
    assert!(
        run("kubectl", &["exec", "-c", "main", "app", "--", "printf", &long], b"").await.stdout
            == long
    );
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn crictl_works_on_both_transports_and_leaves_nothing_behind() {
    if !have("crictl") {
        return;
    }
    let (shim, file) = tokio::join!(Daemon::shim("process-shim", &[]), random_file());
    let (cri, endpoint) =
        (Client::connect(shim.socket()).await.unwrap(), format!("unix://{}", shim.socket()));
    let app = cri.run("host").command(["sleep", "1000"]).await.unwrap();
    let (container, pod) = (&app.container_id, app.sandbox_id.as_str());
    cri.exec(container, ["true"]).output().await.unwrap();
    let descriptors = || fs::read_dir(format!("/proc/{}/fd", shim.pid())).unwrap().count();
    let baseline = descriptors();

    let check = async |transport: &str, seconds: u32| {
        let crictl = format!("crictl -t 60s -r {endpoint}");
        let exec = format!("{crictl} exec --transport {transport} -i {container}");
        check_exec(&exec, &file).await;
        check_terminal(&format!("{crictl} exec --transport {transport} -it {container}")).await;

        let counter = cri
            .run("host")
            .command(["wc", "-c"])
            .container(|config| config.with_stdin(true).with_stdin_once(true))
            .await
            .unwrap();
        check_attach(&format!(
            "{crictl} attach --transport {transport} -i {}",
            counter.container_id
        ))
        .await;
        cri.remove_sandbox(&counter.sandbox_id).await.unwrap();

        check_forward(
            "crictl",
            &["-t", "60s", "-r", &endpoint, "port-forward", "--transport", transport, pod],
            start_echo().await,
        )
        .await;
        // The reader starts long after the command has ended and the client has begun to ping.
        let slow =
            format!("{exec} head -c 1000000 {file} | (sleep 6; cmp - <(head -c 1000000 {file}))");
        tokio::join!(sh(&slow), check_departure(&exec, "/dev/zero", seconds));
    };
    tokio::join!(check("spdy", 2000), check("websocket", 2001));

    for _ in 0..100 {
        cri.attach(container).await.unwrap();
    }
    eventually("the shim to close what it opened", async || descriptors() <= baseline).await;
    assert!(cri.exec(container, ["true"]).output().await.unwrap().status.success());
}
