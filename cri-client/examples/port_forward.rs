//! Forwards a port of 127.0.0.1 into a pod: `port_forward POD LOCAL:REMOTE`, where POD is a sandbox
//! id or a pod name, and LOCAL may be 0. It reads `CONTAINER_RUNTIME_ENDPOINT`, or finds the
//! runtime.

use std::error::Error;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use cri_client::cri_api::labels::POD_NAME;
use cri_client::streaming::PortForwarder;
use cri_client::{Client, SandboxId};
use tokio::net::{TcpListener, TcpStream};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BUFFER_LEN: usize = 64 * 1024;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args_os().skip(1).map(|text| text.to_string_lossy().into_owned()).collect();
    let result = match arguments.as_slice() {
        [pod, ports] if let Some((local, remote)) = parse_ports(ports) => {
            run(pod, local, remote).await
        }
        _ => Err("usage: port_forward POD LOCAL:REMOTE".into()),
    };
    result
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn parse_ports(text: &str) -> Option<(u16, u16)> {
    let (local, remote) = text.split_once(':')?;
    Some((local.parse().ok()?, remote.parse().ok().filter(|port| *port > 0)?))
}

async fn run(pod: &str, local: u16, remote: u16) -> Result<()> {
    let cri = Client::discover().await?;
    let forwarder = cri.port_forward(find(&cri, pod).await?).await?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, local))
        .await
        .map_err(|error| format!("cannot listen on port {local}: {error}"))?;
    println!("forwarding {} to port {remote}", listener.local_addr()?);
    loop {
        let (socket, peer) = tokio::select! {
            accepted = listener.accept() => accepted?,
            () = forwarder.closed() => return Err("the runtime closed the connection".into()),
        };
        let forwarder = forwarder.clone();
        tokio::spawn(async move {
            if let Err(error) = forward(&forwarder, socket, remote).await {
                eprintln!("{peer}: {error}");
            }
        });
    }
}

async fn find(cri: &Client, pod: &str) -> Result<SandboxId> {
    match cri.sandboxes().ready().label(POD_NAME, pod).await?.as_slice() {
        [] => Ok(pod.into()),
        [sandbox] => Ok(sandbox.id.clone()),
        _ => Err(format!("several pods are named {pod}: give a sandbox id").into()),
    }
}

async fn forward(forwarder: &PortForwarder, mut socket: TcpStream, port: u16) -> Result<()> {
    socket.set_nodelay(true)?;
    let mut pod = forwarder.connect(port).await?;
    tokio::io::copy_bidirectional_with_sizes(&mut socket, &mut pod, BUFFER_LEN, BUFFER_LEN).await?;
    Ok(())
}
