use std::os::unix::fs::MetadataExt;

use cri_api::ErrorKind;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

async fn bind(path: &Path) -> Result<cri_server_kit::server::BoundServer> {
    Server::new(Puppet::new()).bind(path).await
}

#[tokio::test]
async fn the_socket_is_private_unless_opened_up() {
    let mode = |server: &Running| server.path.metadata().unwrap().mode() & 0o7777;
    assert_eq!(mode(&start(|server| server).await), 0o600);
    let gid = rustix::process::getegid().as_raw();
    let shared = start(|server| server.socket_mode(0o660).socket_group(gid)).await;
    assert_eq!((mode(&shared), shared.path.metadata().unwrap().gid()), (0o660, gid));
}

#[tokio::test]
async fn a_live_socket_is_never_replaced() {
    let server = start(|server| server).await;
    let error = bind(&server.path).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AlreadyExists);
    assert!(error.message().ends_with("cri.sock: another server is listening there"), "{error}");
    Client::connect(&server.path).await.version("").await.unwrap();
}

#[tokio::test]
async fn of_servers_racing_for_a_stale_socket_one_wins() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("cri.sock");
    tokio::net::UnixSocket::new_stream().unwrap().bind(&path).unwrap();
    let outcomes = futures::future::join_all((0..4).map(|_| bind(&path))).await;
    assert_eq!(outcomes.iter().flatten().count(), 1);
    tokio::net::UnixStream::connect(&path).await.unwrap();
}

#[tokio::test]
async fn only_our_own_socket_is_ever_removed() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("new/directory/cri.sock");
    let server = bind(&path).await.unwrap();
    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, "precious").unwrap();
    drop(server);
    assert!(bind(&path).await.unwrap_err().message().ends_with("is not a socket"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");
}

#[tokio::test]
async fn a_path_that_is_too_long_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let error = bind(&dir.path().join("s".repeat(200))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.message().contains("sssss"));
}

#[tokio::test]
async fn an_endpoint_may_be_text_and_a_bad_one_binds_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let url = format!("unix://{}/cri.sock", dir.path().display());
    let error =
        Server::new(Puppet::new()).image_endpoint("tcp://a:1").bind(&*url).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    let server = Server::new(Puppet::new()).bind(&*url).await.unwrap();
    assert_eq!(server.endpoint().to_string(), url);
}

#[tokio::test]
async fn with_two_sockets_each_serves_its_own_service() {
    let dir = tempfile::tempdir().unwrap();
    let image_path = dir.path().join("images.sock");
    let server = start(|server| server.image_endpoint(&image_path)).await;
    let (runtime, images) =
        (Client::connect(&server.path).await, Client::connect(&image_path).await);
    assert_eq!(runtime.code(Rpc::Version.path()).await, Code::Ok);
    assert_eq!(runtime.code(Rpc::ListImages.path()).await, Code::Unimplemented);
    assert_eq!(images.code(Rpc::Version.path()).await, Code::Unimplemented);
    assert_eq!(images.code(Rpc::ListImages.path()).await, Code::Ok);
}

/// No Rust client can send this authority, so the frames are written by hand.
#[tokio::test]
async fn a_client_that_sends_the_socket_path_as_authority_is_served() {
    let server = start(|server| server).await;
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let field =
        |name: u8, value: &str| [&[0x40 | name, value.len() as u8], value.as_bytes()].concat();
    let spelled_out = [
        vec![0x83, 0x86],
        field(4, Rpc::Version.path()),
        field(1, "/run/containerd/containerd.sock"),
        field(31, "application/grpc"),
    ];
    let from_the_table = [0x83, 0x86, 0x80 | 64, 0x80 | 63, 0x80 | 62];

    let mut socket = tokio::net::UnixStream::connect(&server.path).await.unwrap();
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
    socket.write_all(&frame(4, 0, 0, &[])).await.unwrap();
    for (stream, headers) in [(1, &spelled_out.concat()[..]), (3, &from_the_table)] {
        let echoed =
            framed(&VersionRequest::new().with_version(format!("call {stream}")).to_bytes());
        let call = [frame(1, 4, stream, headers), frame(0, 1, stream, &echoed)].concat();
        socket.write_all(&call).await.unwrap();
        let mut received = Vec::new();
        while !received.windows(echoed.len()).any(|window| window == echoed) {
            assert_ne!(soon(socket.read_buf(&mut received)).await.unwrap(), 0);
        }
    }
}
