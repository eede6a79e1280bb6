//! The helpers, the examples, and errors that only a real peer can show.

use cri_client::{Client, ErrorKind, PullPolicy, v1};
use cri_e2e::{Daemon, SCRATCH, eventually, program, run, sh};

use crate::IMAGE;

pub async fn helpers_and_examples(cri: &Client, runtime: &Daemon) {
    assert!(cri.pull(IMAGE).policy(PullPolicy::Never).await.unwrap_err().is_not_found());
    let failure = cri.run(IMAGE).host_network().command(["/absent"]).await.unwrap_err();
    assert!(failure.message().contains("/absent"), "{failure}");
    assert_eq!(cri.sandboxes().await.unwrap(), []);

    let script = "echo $GREETING; echo problem >&2; sleep 1000 & wait";
    let started = cri
        .run(IMAGE)
        .name("tool")
        .env("GREETING", "hello")
        .command(["sh", "-c", script])
        .await
        .unwrap();
    let id = &started.container_id;
    assert_eq!(cri.container_pod(id).await.unwrap().to_string(), "default/tool");
    let pid = cri.container_pid(id).await.unwrap();
    assert!(std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap().contains(script));
    let child = eventually("the child", async || {
        run("pgrep", &["-P", &pid.to_string()], b"").await.stdout.trim().parse()
    })
    .await;
    assert_eq!(cri.container_of_pid(child).await.unwrap().unwrap().id, *id);
    match cri.sandbox_pid(&started.sandbox_id).await {
        Ok(pause) => assert_eq!(cri.container_of_pid(pause).await.unwrap(), None),
        // CRI-O runs no pause process here, and cri-dockerd does not tell.
        Err(error) => {
            assert!(error.is_unimplemented() && runtime.name() != "containerd", "{error}")
        }
    }
    assert_eq!(cri.container_of_pid(std::process::id()).await.unwrap(), None);

    let listed = run(program("examples/ps"), &[], b"").await.stdout;
    let row: Vec<_> = listed.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(
        [row[0], row[1], row[3], row[4], row[5]],
        [id.short(), "Running", &pid.to_string(), "tool", "default/tool"]
    );

    // As crictl makes it: with no labels.
    let own_pids = v1::NamespaceOption::new().with_pid(v1::NamespaceMode::Container);
    let security = v1::LinuxContainerSecurityContext::new().with_namespace_options(own_pids);
    let bare = v1::ContainerConfig::new()
        .with_metadata(v1::ContainerMetadata::new().with_name("bare"))
        .with_image(IMAGE)
        .with_linux(v1::LinuxContainerConfig::new().with_security_context(security));
    let pod = cri.container_pod(id).await.unwrap();
    let pod = v1::PodSandboxMetadata::new()
        .with_name(pod.name)
        .with_namespace(pod.namespace)
        .with_uid(pod.uid);
    let pod = v1::PodSandboxConfig::new().with_metadata(pod);
    cri.create_container(&started.sandbox_id, bare, pod).await.unwrap();
    let listed = run(program("examples/ps"), &["-a"], b"").await.stdout;
    assert_eq!(listed.matches("default/tool").count(), 2, "{listed}");

    let arguments = ["-f", id.short()];
    let follower = run(program("examples/logs"), &arguments, b"");
    let (followed, stopped) = tokio::join!(follower, cri.stop_container(id, Default::default()));
    stopped.unwrap();
    assert_eq!(
        (followed.code, &*followed.stdout, &*followed.stderr),
        (Some(0), "hello\n", "problem\n")
    );
    assert_eq!(cri.container_pid(id).await.unwrap_err().kind(), ErrorKind::FailedPrecondition);
    assert!(run(program("examples/ps"), &["-a"], b"").await.stdout.contains("Exited"));
    cri.stop_sandbox(&started.sandbox_id).await.unwrap();
    cri.remove_sandbox(&started.sandbox_id).await.unwrap();
}

pub async fn sockets_that_are_not_cri() {
    let directory = format!("{SCRATCH}/no-cri");
    sh(&format!(
        r#"mkdir {directory}; cd {directory}
        printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]\n' >config.toml
        containerd --config config.toml --root $PWD/root --state $PWD/state --address $PWD/sock >log 2>&1 &"#
    ))
    .await;
    let error = eventually("containerd without CRI", async || {
        Client::connect(format!("{directory}/sock"))
            .await
            .err()
            .filter(|error| error.kind() != ErrorKind::Unavailable)
    })
    .await;
    assert!(error.is_unimplemented() && error.message().contains("disabled_plugins"), "{error:?}");

    // The build directory may be closed to other users.
    let ps = program("examples/ps");
    let as_nobody = format!(
        "cp {} /run/ps; ! setpriv --reuid 65534 --regid 65534 --clear-groups /run/ps 2>&1",
        ps.display()
    );
    let report = sh(&as_nobody).await;
    assert!(
        report.contains("containerd.sock: this user may not open the socket; run as root"),
        "{report}"
    );
}
