use super::*;

const FOR_EVER: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn shutdown_ends_event_streams_and_lets_other_calls_finish() {
    let server = start(|server| server.shutdown_grace(FOR_EVER)).await;
    let client = Client::connect(&server.path).await;
    let events = client.send(Rpc::GetContainerEvents.path(), &[], &[]).await;
    let events = events.response.await.unwrap();
    let call = client.begin_version("wait", &[]).await;
    take(&server.puppet.waiting, 1).await;

    server.stop.send(()).unwrap();
    let (events, status) = read_reply(events).await;
    assert_eq!((events.len(), status.code()), (1, Code::Unavailable));
    assert!(!server.path.exists() && !server.task.is_finished());

    server.puppet.go.add_permits(1);
    assert_eq!(call.version().await.unwrap(), "waited");
    soon(server.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn clients_that_do_not_read_or_speak_cannot_hold_up_shutdown() {
    let server = start(|server| server.shutdown_grace(FOR_EVER)).await;
    let _silent = tokio::net::UnixStream::connect(&server.path).await.unwrap();
    let client = Client::connect(&server.path).await;
    let events = client.send(Rpc::GetContainerEvents.path(), &[], &[]).await;
    let _unread = events.response.await.unwrap();
    server.stop.send(()).unwrap();
    soon(server.task).await.unwrap().unwrap();
}

#[tokio::test]
async fn a_call_that_outlasts_the_grace_is_dropped() {
    let server = start(|server| server.shutdown_grace(Duration::from_millis(10))).await;
    let call = Client::connect(&server.path).await.begin_version("wait", &[]).await;
    take(&server.puppet.waiting, 1).await;
    server.stop.send(()).unwrap();
    soon(server.task).await.unwrap().unwrap();
    take(&server.puppet.ended, 1).await;
    call.response.await.unwrap_err();
}

#[tokio::test]
async fn dropping_the_future_cuts_everything() {
    let server = start(|server| server).await;
    let call = Client::connect(&server.path).await.begin_version("wait", &[]).await;
    take(&server.puppet.waiting, 1).await;
    server.task.abort();
    take(&server.puppet.ended, 1).await;
    soon(call.response).await.unwrap_err();
    assert!(!server.path.exists());
}

/// Runs itself again as a service that systemd would start: a socket at descriptor 3.
#[cfg(feature = "systemd")]
#[tokio::test]
async fn an_inherited_socket_is_served_and_readiness_reported() {
    use std::os::fd::OwnedFd;

    if let Some(path) = std::env::var_os("ACTIVATED_SOCKET") {
        let puppet = Puppet::new();
        let server = Server::new(puppet.clone()).systemd().bind(Path::new(&path)).await.unwrap();
        return server.serve(take(&puppet.ended, 1)).await.unwrap();
    }
    let dir = tempfile::tempdir().unwrap();
    let (path, notify_path) = (dir.path().join("cri.sock"), dir.path().join("notify"));
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let manager = tokio::net::UnixDatagram::bind(&notify_path).unwrap();
    let mut service = tokio::process::Command::new("sh")
        .args(["-c", r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" an_inherited_socket 3<&0 </dev/null"#])
        .arg(std::env::current_exe().unwrap())
        .envs([("ACTIVATED_SOCKET", &path), ("NOTIFY_SOCKET", &notify_path)])
        .stdin(OwnedFd::from(listener))
        .stdout(std::process::Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let notice = async || {
        let mut text = Vec::with_capacity(64);
        soon(manager.recv_buf(&mut text)).await.unwrap();
        String::from_utf8(text).unwrap()
    };

    let client = Client::connect(&path).await;
    assert_eq!(client.version("early").await.unwrap(), "early");
    assert_eq!(notice().await, "READY=1");
    let last_call = client.send(Rpc::GetContainerEvents.path(), &[], &[]).await;
    drop((last_call.response.await, last_call.request));
    assert_eq!(notice().await, "STOPPING=1");
    assert!(soon(service.wait()).await.unwrap().success());
    assert!(path.exists());
}

#[tokio::test]
async fn our_clients_first_change_reaches_a_successor_while_the_old_server_drains() {
    let old = start(|server| server.shutdown_grace(FOR_EVER)).await;
    let cri = cri_client::Client::connect(&old.path).await.unwrap();
    let cx = Context::new();
    let mut events = cri.raw().get_container_events(&cx, Default::default()).await.unwrap();
    let slow = cri.raw().version(&cx, VersionRequest::new().with_version("wait"));
    let hand_over = async {
        take(&old.puppet.waiting, 1).await;
        old.stop.send(()).unwrap();
        while events.next().await.is_some() {}
        let new = Server::new(Puppet::new()).bind(&old.path).await.unwrap();
        tokio::spawn(new.serve(std::future::pending()));
        // The puppet's answer, where a lost connection would give `Unavailable`.
        assert!(cri.stop_sandbox("s").await.unwrap_err().is_unimplemented());
        old.puppet.go.add_permits(1);
    };
    assert_eq!(tokio::join!(slow, hand_over).0.unwrap().version, "waited");
}
