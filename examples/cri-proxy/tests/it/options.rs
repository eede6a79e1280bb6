use std::os::unix::fs::PermissionsExt;

use cri_server_kit::fake::Fault;
use futures::TryStreamExt;
use serde_json::Value;

use super::*;

#[tokio::test]
async fn read_only_lets_nothing_but_reads_reach_the_runtime() {
    let behind = Behind::new().await;
    let proxy = Proxy::start(&[("default", behind.server.endpoint())], &["--read-only"]).await;
    let is_a_read = |name: &str| {
        ["List", "Stream", "Get", "Version", "RuntimeConfig", "ImageFsInfo"]
            .iter()
            .any(|p| name.starts_with(p))
            || name.ends_with("Status")
            || name.ends_with("Stats")
    };
    for path in Rpc::ALL.iter().map(|rpc| rpc.path()).chain(["/runtime.v1.RuntimeService/Teleport"])
    {
        let request = Request::decode(path, Default::default()).unwrap();
        let should_pass = is_a_read(request.name());
        let outcome = match proxy.call(request).await {
            Ok(Response::Unrecognized(mut replies)) => replies.try_next().await.map(drop),
            outcome => outcome.map(drop),
        };
        let refused = outcome.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        assert_eq!(refused, !should_pass, "{path}");
    }
    assert!(behind.fake.calls().iter().all(|request| is_a_read(request.name())));
}

#[tokio::test]
async fn each_call_has_one_audit_line_without_secrets() {
    let behind = Behind::new().await;
    let mut proxy =
        Proxy::start(&[("default", behind.server.endpoint())], &["--audit=audit"]).await;
    let config = pod("line\nbreak").with_annotations([("a", "s3cret")]);
    let sandbox = proxy.run_pod(config.clone(), "").await;
    let auth = AuthConfig::new().with_username("s3cret").with_password("s3cret");
    proxy.call(PullImageRequest::new().with_image("app:1").with_auth(auth)).await.unwrap();
    let container = ContainerConfig::new()
        .with_metadata(ContainerMetadata::new().with_name("app"))
        .with_image("app:1")
        .with_command(["s3cret"])
        .with_envs([("KEY", "s3cret")]);
    let create = CreateContainerRequest::new().with_pod_sandbox_id(&sandbox).with_config(container);
    let container =
        proxy.ask::<CreateContainerResponse>(create.with_sandbox_config(config)).await.container_id;
    proxy.refusal(ExecSyncRequest::new().with_container_id(&container).with_cmd(["s3cret"])).await;
    proxy.call(ImageStatusRequest::new().with_image("https://u:s3cret@h/app")).await.unwrap();
    let hang = behind.fake.inject(Fault::hang(Rpc::Version));
    tokio::select! {
        _ = proxy.call(VersionRequest::new()) => panic!("it was to hang"),
        () = hang.until_hit(1) => {}
    }
    proxy.terminate().await;

    let path = proxy.dir.path().join("audit");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let text = std::fs::read_to_string(path).unwrap();
    assert!(!text.contains("s3cret"), "{text}");
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let summary = |line: &Value| format!("{} {}", line["rpc"], line["code"]).replace('"', "");
    let expected = [
        "RunPodSandbox Ok",
        "PullImage Ok",
        "CreateContainer Ok",
        "ExecSync FailedPrecondition",
        "ImageStatus Ok",
        "Version Cancelled",
    ];
    assert_eq!(lines.iter().map(summary).collect::<Vec<_>>(), expected);
    let created =
        ["pod", "sandbox", "container", "image"].map(|key| lines[2][key].as_str().unwrap());
    assert_eq!(created, ["ns/line\nbreak", &sandbox, &container, "app:1"]);
    assert_eq!(lines[2]["pid"], std::process::id());
}

#[tokio::test]
async fn bad_flags_give_one_clear_line() {
    let dir = tempfile::tempdir().unwrap();
    for (flags, cause) in [
        ("", "--backend <HANDLER=SOCK>"),
        ("--backend DIR/a", "expected HANDLER=SOCK"),
        ("--backend wasm=DIR/a", "default=SOCK is required"),
        ("--backend default=DIR/proxy", "own socket"),
        ("--backend default=DIR/a --backend default=DIR/b", "given twice"),
        ("--backend default=DIR/a --backend wasm=unix://DIR/a", "listed twice"),
        ("--backend default=DIR/a --audit DIR/no/file", "cannot open the audit file"),
    ] {
        let flags = format!("--listen DIR/proxy {flags}");
        let flags =
            flags.split_whitespace().map(|flag| flag.replace("DIR", dir.path().to_str().unwrap()));
        let output = program().args(flags).output().await.unwrap();
        let complaint = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success());
        assert!(complaint.contains(cause) && complaint.lines().count() == 1, "{complaint}");
    }
}
