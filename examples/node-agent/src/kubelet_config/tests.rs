use std::fs;

use clap::Parser;

use super::files::{API_VERSION, KIND};
use super::*;

#[derive(Parser)]
struct Line {
    #[command(flatten)]
    flags: Flags,
}

fn flags(line: &str) -> Flags {
    Line::parse_from(["kubelet"].into_iter().chain(line.split_whitespace())).flags
}

fn with_head(settings: &str) -> String {
    format!("apiVersion: {API_VERSION}\nkind: {KIND}\n{settings}")
}

fn read(file: &str, drop_ins: &[(&str, &str)], line: &str) -> Result<KubeletConfig, String> {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("20")).unwrap();
    fs::write(dir.path().join("config.yaml"), file).unwrap();
    for (name, settings) in drop_ins {
        fs::write(dir.path().join(name), with_head(settings)).unwrap();
    }
    KubeletConfig::read(Some(&dir.path().join("config.yaml")), Some(dir.path()), &flags(line))
        .map_err(|error| format!("{error:#}"))
}

fn parse(settings: &str) -> Result<KubeletConfig, String> {
    read(&with_head(settings), &[], "")
}

#[test]
fn an_empty_file_has_the_kubelets_closed_defaults() {
    let general = parse("clusterDNS:\n").unwrap().general.unwrap();
    assert_eq!((general.max_pods, general.port, general.healthz_port), (110, 10250, 10248));
    assert!(!general.authentication.anonymous.enabled);
    assert!(general.authentication.webhook.enabled);
    assert_eq!(general.authorization.mode, AuthorizationMode::Webhook);
}

#[test]
fn zero_pods_means_the_default() {
    assert_eq!(parse("maxPods: 0").unwrap().general.unwrap().max_pods, 110);
}

#[test]
fn a_file_saved_on_windows_or_as_json_reads_the_same() {
    for file in [
        format!("\u{feff}---\r\nkind: {KIND}\r\napiVersion: {API_VERSION}\r\nmaxPods: 7\r\n"),
        format!(r#"{{"kind": "{KIND}", "apiVersion": "{API_VERSION}", "maxPods": 7}}"#),
    ] {
        assert_eq!(read(&file, &[], "").unwrap().general.unwrap().max_pods, 7);
    }
}

#[test]
fn drop_ins_merge_in_order_and_flags_come_last() {
    let file = with_head("maxPods: 1\nport: 1\ntlsCertFile: a.crt\ntlsPrivateKeyFile: /a.key");
    let drop_ins = [
        ("10-a.conf", "maxPods: 2\nclusterDNS: [10.0.0.1]\nkubeReserved: {cpu: 1}"),
        ("20/b.conf", "maxPods: 3\nclusterDNS: [10.0.0.2]\nkubeReserved: {memory: 1Gi}"),
        ("30-c.conf.bak", "maxPods: 4"),
    ];
    let line = "--port 2 --port=3 --anonymous-auth --enable-server=false --oom-score-adj -5 -v=2 \
        --eviction-hard=memory.available<1Gi --register-with-taints a=b:NoExecute,c:NoSchedule";
    let config = read(&file, &drop_ins, line).unwrap();
    let shown = config.in_effect();
    for (path, expected) in [
        ("/maxPods", json!(3)),
        ("/clusterDNS", json!(["10.0.0.2"])),
        ("/kubeReserved", json!({"cpu": 1, "memory": "1Gi"})),
        ("/port", json!(3)),
        ("/authentication/anonymous/enabled", json!(true)),
        ("/authorization/mode", json!("Webhook")),
        ("/enableServer", json!(false)),
        ("/oomScoreAdj", json!(-5)),
        ("/evictionHard", json!({"memory.available": "1Gi"})),
        ("/registerWithTaints/1/key", json!("c")),
    ] {
        assert_eq!(shown.pointer(path), Some(&expected), "{path}");
    }
    assert!(Path::new(&config.general.unwrap().tls_cert_file).is_absolute());
    assert_eq!(config.unhonoured, ["--v"]);
}

#[test]
fn only_some_flags_put_the_agent_in_the_kubelets_place() {
    let is_kubelets =
        |line| KubeletConfig::read(None, None, &flags(line)).unwrap().general.is_some();
    assert!(!is_kubelets("--provider-id a --register-with-taints a:NoSchedule"));
    assert!(is_kubelets("--pod-manifest-path /etc/kubernetes/manifests"));
}

#[test]
fn a_bad_setting_is_named() {
    for (settings, named) in [
        ("allowedUnsafeSysctls: [kernel.panic]", "allowedUnsafeSysctls"),
        ("maxPods: many", "maxPods"),
        ("clusterDNS: [dns.example]", "clusterDNS[0]"),
        ("authorization: {mode: Open}", "authorization.mode"),
        ("authentication: {anonymus: {enabled: false}}", "anonymus"),
        ("containerLogMaxSize: 10 MB", "containerLogMaxSize"),
        ("imageMinimumGCAge: soon", "imageMinimumGCAge"),
        ("registerWithTaints: [{key: a, effect: Never}]", "registerWithTaints"),
        ("tlsCertFile: a.crt", "tlsPrivateKeyFile"),
        ("tlsMinVersion: TLS13", "tlsMinVersion"),
        ("imagePullCredentialsVerificationPolicy: AlwaysVerify", "less protected"),
        ("staticPodURL: http://example.com/pods", "staticPodURL"),
        ("maxPods: 1\n---\nmaxPods: 2", "one KubeletConfiguration"),
    ] {
        let error = parse(settings).unwrap_err();
        assert!(error.contains(named), "{settings}: {error}");
    }
    assert!(read("kind: Pod", &[], "").unwrap_err().contains("kind must"));
    assert!(read(&with_head(""), &[("a.conf", "[")], "").unwrap_err().contains("a.conf"));
    assert!(read(&with_head(""), &[], "--port=x").unwrap_err().starts_with("--port"));
}

#[test]
fn settings_that_have_no_effect_are_listed_and_not_shown() {
    let config =
        parse("maxPods: 1\nhairpinMode: none\nsyncFrequency: 0s\nreadOnlyPort: 1").unwrap();
    assert_eq!(config.unhonoured, ["hairpinMode", "readOnlyPort"]);
    assert_eq!(config.in_effect()["readOnlyPort"], 0);
}
