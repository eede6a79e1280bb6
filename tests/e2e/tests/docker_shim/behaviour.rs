//! What critest leaves unchecked.

use cri_api::ErrorKind;
use cri_api::log::{Record, Stream};
use cri_api::v1::*;
use cri_client::Client;
use cri_e2e::{SCRATCH, eventually, program, sh, try_sh};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{IMAGE, Node, docker};

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_translation_is_faithful_or_refuses() {
    let node = Node::start().await;
    node.cri.pull(IMAGE).await.unwrap();
    tokio::join!(
        logs_keep_every_byte(&node),
        terminals_keep_every_byte(&node.cri),
        limits_are_set_and_updated(&node),
        a_removal_behind_its_back_is_noticed(&node),
        an_oom_kill_is_named_however_soon_it_comes(&node.cri),
        the_default_seccomp_profile_denies_af_alg(&node.cri),
        what_docker_cannot_do_is_refused(&node.cri),
        credentials_reach_the_registry(),
    );
}

async fn logs_keep_every_byte(node: &Node) {
    let script =
        r"head -c 40960 /dev/zero | tr '\0' x; printf '\n\n\200\377\n'; echo oops >&2; printf tail";
    let id = node.run(script).await.container_id;
    let log = std::fs::read(node.cri.wait_for_exit(&id).await.unwrap().log_path.unwrap()).unwrap();
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    for line in log.split(|byte| *byte == b'\n').filter(|line| !line.is_empty()) {
        let record = Record::parse(line).unwrap();
        let stream = if record.stream == Stream::Stdout { &mut stdout } else { &mut stderr };
        stream.extend(record.content.iter().chain((!record.partial).then_some(&b'\n')));
    }
    assert_eq!(stdout.split_off(40960), b"\n\n\x80\xff\ntail");
    assert_eq!((stdout, stderr), (vec![b'x'; 40960], b"oops\n".to_vec()));
}

async fn terminals_keep_every_byte(cri: &Client) {
    let script = r"while read line; do sleep 0.2; printf '\001done'; done";
    let run = cri.run(IMAGE).command(["sh", "-c", script]);
    let id = run.container(|it| it.with_tty(true).with_stdin(true)).await.unwrap().container_id;
    let exec = cri.exec(&id, ["sh", "-c", r"test -t 1 && printf '\001\002'"]).tty(true);
    assert_eq!(exec.output().await.unwrap().stdout, b"\x01\x02");

    let mut attached = cri.attach(&id).stdin(true).tty(true).await.unwrap();
    attached.stdin.as_mut().unwrap().write_all(b"go\n").await.unwrap();
    let mut seen = [0; 9];
    attached.stdout.as_mut().unwrap().read_exact(&mut seen).await.unwrap();
    assert_eq!(&seen, b"go\r\n\x01done");
}

async fn limits_are_set_and_updated(node: &Node) {
    let id = node.run("sleep 999").await.container_id;
    node.cri.exec_sync(&id, ["sh", "-c", "head -c 1000000 /dev/zero >/file"], None).await.unwrap();
    let files = "/sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes";
    for limit in [32 << 20, 64 << 20] {
        let resources = LinuxContainerResources::new().with_memory_limit_in_bytes(limit);
        node.cri.update_container_resources(&id, resources).await.unwrap();
        let read = node.cri.exec_sync(&id, ["sh", "-c", &format!("cat {files}")], None).await;
        assert_eq!(read.unwrap().stdout, format!("{limit}\n").as_bytes());
    }
    // A busy Docker may miss the first measurement.
    eventually("the writable layer", async || {
        let stats = node.cri.container_stats(&id).await.unwrap();
        stats.writable_layer().used_bytes().value >= 1_000_000
    })
    .await;
}

async fn an_oom_kill_is_named_however_soon_it_comes(cri: &Client) {
    let hog = "exec dd if=/dev/zero of=/dev/null bs=64M";
    let cases =
        [(hog, "OOMKilled"), (&format!("sleep 2; {hog}"), "OOMKilled"), ("exit 137", "Error")];
    for (script, reason) in cases {
        let resources = LinuxContainerResources::new().with_memory_limit_in_bytes(16 << 20);
        let linux = LinuxContainerConfig::new().with_resources(resources);
        let run = cri.run(IMAGE).command(["sh", "-c", script]);
        let id = run.container(|it| it.with_linux(linux)).await.unwrap().container_id;
        let status = cri.wait_for_exit(&id).await.unwrap();
        assert_eq!((status.exit_code, &*status.reason), (Some(137), reason), "{script}");
    }
}

async fn a_removal_behind_its_back_is_noticed(node: &Node) {
    let pod = node.run("sleep 999").await;
    for id in [&*pod.container_id, &*pod.sandbox_id] {
        docker(&format!("containers/cri-{id}?force=1 -X DELETE"), ".").await;
    }
    assert_ne!(node.cri.wait_for_exit(&pod.container_id).await.unwrap().exit_code, Some(0));
    eventually("the sandbox's death", async || {
        node.cri.sandbox_status(&pod.sandbox_id).await.unwrap().state == PodSandboxState::NotReady
    })
    .await;
    node.cri.remove_sandbox(&pod.sandbox_id).await.unwrap();
}

async fn the_default_seccomp_profile_denies_af_alg(cri: &Client) {
    // The image has no program that opens such a socket, so it borrows the node's perl.
    let script = "ln -s usr/lib usr/lib64 /node && chroot /node /usr/bin/perl -e \
        'socket(S, 2, 1, 0) or exit 9; exit(socket(S, 38, 5, 0) ? 0 : $! + 100)'";
    let usr =
        Mount::new().with_host_path("/usr").with_container_path("/node/usr").with_readonly(true);
    let confined = LinuxContainerSecurityContext::new().with_seccomp(SecurityProfile::new());
    let linux = LinuxContainerConfig::new().with_security_context(confined);
    let run = cri.run(IMAGE).command([
        "sh",
        "-c",
        &format!("mkdir /node/dev; touch /node/dev/null; {script}"),
    ]);
    let started = run.container(|it| it.with_mounts([usr]).with_linux(linux)).await.unwrap();
    const EPERM: i32 = 1;
    assert_eq!(
        cri.wait_for_exit(&started.container_id).await.unwrap().exit_code,
        Some(100 + EPERM)
    );
}

async fn what_docker_cannot_do_is_refused(cri: &Client) {
    let metadata = PodSandboxMetadata::new().with_name("p").with_namespace("n").with_uid("u");
    let pod = PodSandboxConfig::new().with_metadata(metadata);
    let sandbox = cri.run_sandbox(pod.clone(), "").await.unwrap();
    let base = ContainerConfig::new()
        .with_metadata(ContainerMetadata::new().with_name("c"))
        .with_image(IMAGE)
        .with_command(["true"]);
    let secured = |context| {
        base.clone().with_linux(LinuxContainerConfig::new().with_security_context(context))
    };
    let context = LinuxContainerSecurityContext::new;
    let ambient = Capability::new().with_add_ambient_capabilities(["NET_ADMIN"]);
    let volume = Mount::new().with_container_path("/v").with_image(IMAGE).with_readonly(true);
    let cases = [
        (secured(context().with_capabilities(ambient)), "ambient"),
        (
            secured(context().with_supplemental_groups_policy(SupplementalGroupsPolicy::Strict)),
            "Strict",
        ),
        (secured(context().with_selinux_options(SeLinuxOption::new().with_level("s0"))), "SELinux"),
        (base.clone().with_mounts([volume]), "image volume"),
        (base.clone().with_envs([("BINARY", vec![0x80, 0x81, 0xff])]), "BINARY"),
    ];
    for (config, cause) in cases {
        let error = cri.create_container(&sandbox, config, pod.clone()).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidArgument && error.message().contains(cause),
            "{error}"
        );
    }

    let both = Capability::new()
        .with_add_capabilities(["ALL", "KILL", "CHOWN"])
        .with_drop_capabilities(["ALL", "KILL"]);
    let config = secured(context().with_capabilities(both)).with_command(["sleep", "999"]);
    let id = cri.create_container(&sandbox, config, pod).await.unwrap();
    cri.start_container(&id).await.unwrap();
    let granted = cri.exec_sync(&id, ["grep", "CapEff", "/proc/self/status"], None).await.unwrap();
    assert_eq!(granted.stdout, b"CapEff:\t0000000000000001\n", "a drop beats an add");
}

/// Uses a second shim on the same Docker, whose mirror asks for a password.
async fn credentials_reach_the_registry() {
    let hunter2 = "$2b$04$I4am44IVgNWxV4mLVKP3Wu67txJ7NFjKR1khDaa.ospxnsxY2U8AW";
    let config = format!(
        "version: 0.1
storage: {{ filesystem: {{ rootdirectory: {} }} }}
http: {{ addr: '127.0.0.1:5001' }}
auth: {{ htpasswd: {{ realm: lab, path: {SCRATCH}/htpasswd }} }}",
        sh("echo $LAB_HOME/registry").await
    );
    std::fs::write(format!("{SCRATCH}/htpasswd"), format!("me:{hunter2}\n")).unwrap();
    std::fs::write(format!("{SCRATCH}/private.yml"), config).unwrap();
    sh(&format!("docker-registry serve {SCRATCH}/private.yml >/run/lab/private.log 2>&1 &")).await;
    let flags = format!("--root {SCRATCH}/second --registry-mirror http://127.0.0.1:5001");
    let shim = program("docker-shim");
    let shim = format!("RUST_LOG=trace {} --listen /run/second.sock {flags}", shim.display());
    sh(&format!("{shim} >{SCRATCH}/second.log 2>&1 &")).await;
    eventually("the registry", async || try_sh("curl -s 127.0.0.1:5001/v2/").await.success()).await;
    let cri = eventually("the shim", async || Client::connect("/run/second.sock").await).await;

    let image = "private.example/library/nginx:1.22";
    let login = |password| AuthConfig::new().with_username("me").with_password(password);
    assert!(cri.pull(image).await.is_err());
    assert!(cri.pull(image).auth(login("wrong")).await.is_err());
    let not_the_mirrors = login("hunter2").with_server_address("private.example");
    assert!(cri.pull(image).auth(not_the_mirrors).await.is_err());
    cri.pull(image).auth(login("hunter2")).await.unwrap();
    let pulled = cri.image_status(image).await.unwrap().unwrap();
    assert_eq!(pulled.repo_tags, [image]);
    assert_eq!(cri.image_status(&*pulled.repo_digests[0]).await.unwrap().unwrap().id, pulled.id);
    assert!(!std::fs::read_to_string(format!("{SCRATCH}/second.log")).unwrap().contains("hunter2"));
}
