//! Our client and its examples against containerd.

use cri_client::streaming::{ConnectOptions, Transport};
use cri_client::{Client, ContainerId, SandboxId};
use cri_e2e::{Containerd, Daemon, eventually, program, sh, try_sh};
use futures::future::join_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::{TERMINAL_SCRIPT, check_terminal, random_file, start_forwarder};

async fn get(mut web: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
    web.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
    let mut page = String::new();
    web.read_to_string(&mut page).await?;
    assert!(page.ends_with("hello from nginx\n"), "{page}");
    Ok(())
}

async fn check_exec(cri: &Client, container: &ContainerId, file: &str) {
    for transport in [Transport::Auto, Transport::WebSocket] {
        let exec = |script| {
            cri.exec(container, ["sh", "-c", script])
                .options(ConnectOptions::new().transport(transport))
        };
        let output = exec("echo out; echo err >&2; exit 42").output().await.unwrap();
        assert_eq!(
            (&*output.stdout, &*output.stderr, output.status.code()),
            (&b"out\n"[..], &b"err\n"[..], 42)
        );

        let mut child = exec(TERMINAL_SCRIPT).stdin(true).tty(true).await.unwrap();
        let _keyboard = child.stdin.take();
        child.terminal().unwrap().resize(123, 41).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        assert!(output.stdout.starts_with(b"/dev/pts/") && output.status.code() == 7, "{output:?}");
    }

    let error = cri.exec(container, ["/no/such/program"]).output().await.unwrap_err();
    assert!(error.message().contains("/no/such/program"), "{error}");

    let input = std::fs::read(file).unwrap();
    let mut child = cri.exec(container, ["cat"]).stdin(true).await.unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), &input);
    let (sent, output) =
        tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output());
    sent.unwrap();
    assert!(output.unwrap().stdout == *input);
}

async fn check_attach(cri: &Client) {
    let shell = cri
        .run("busybox:1.36")
        .host_network()
        .command(["sh"])
        .container(|config| config.with_stdin(true).with_stdin_once(true));
    let shell = shell.await.unwrap().container_id;
    let mut child = cri.attach(&shell).stdin(true).await.unwrap();
    child.stdin.as_mut().unwrap().write_all(b"echo $((6 * 7)); echo oops >&2\n").await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    assert_eq!((&*output.stdout, &*output.stderr), (&b"42\n"[..], &b"oops\n"[..]));
}

async fn check_forward(cri: &Client, pod: &SandboxId) {
    let forwarder = cri.port_forward(pod).await.unwrap();
    eventually("nginx", async || get(forwarder.connect(80).await.unwrap()).await).await;
    let error = forwarder.connect(81).await.unwrap().read_u8().await.unwrap_err();
    assert!(error.to_string().contains("connection refused"), "{error}");
    join_all((0..10).map(async |_| get(forwarder.connect(80).await.unwrap()).await.unwrap())).await;
}

async fn check_examples(socket: &str, container: &ContainerId, file: &str) {
    let endpoint = format!("CONTAINER_RUNTIME_ENDPOINT={socket}");
    let exec = format!("env {endpoint} {} {container}", program("examples/exec").display());
    sh(&format!("{exec} cat <{file} | cmp - {file}")).await;
    assert_eq!(try_sh(&format!("{exec} sh -c 'exit 42'")).await.code, Some(42));
    check_terminal(&exec).await;

    let port_forward = program("examples/port_forward");
    let (_forwarder, address) =
        start_forwarder("env", &[&endpoint, port_forward.to_str().unwrap(), "web", "0:80"]).await;
    get(TcpStream::connect(address).await.unwrap()).await.unwrap();
}

async fn check(release: Containerd) {
    let (containerd, file) = tokio::join!(Daemon::containerd(release), random_file());
    let cri = Client::connect(containerd.socket()).await.unwrap();
    let web = cri.run("nginx:1.22").name("web").await.unwrap();
    tokio::join!(
        check_exec(&cri, &web.container_id, &file),
        check_attach(&cri),
        check_forward(&cri, &web.sandbox_id)
    );
    check_examples(containerd.socket(), &web.container_id, &file).await;

    let mut child = cri.exec(&web.container_id, ["sh", "-c", "echo; sleep 1000"]).await.unwrap();
    child.stdout.as_mut().unwrap().read_u8().await.unwrap();
    containerd.kill().await;
    assert!(child.wait().await.unwrap_err().message().contains("no exit status"));
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn all_three_work_against_containerd_2() {
    check(Containerd::V2).await;
}

#[tokio::test]
#[ignore = "needs the lab"]
async fn all_three_work_against_containerd_1_6() {
    check(Containerd::V1_6).await;
}
