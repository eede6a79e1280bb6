use std::path::Path;

use cri_api::v1::Image;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};

use super::*;
use crate::context::PodContext;
use crate::spec::test_pod;
use crate::{BoxError, ObjectSource};

struct Objects;

#[cri_api::async_trait]
impl ObjectSource for Objects {
    async fn config_map(&self, _: &str, name: &str) -> Result<Option<ConfigMap>, BoxError> {
        Ok((name == "c").then(|| serde_saphyr::from_str("data: {A: map, B: b}").unwrap()))
    }

    async fn secret(&self, _: &str, name: &str) -> Result<Option<Secret>, BoxError> {
        Ok((name == "s").then(|| serde_json::from_str(r#"{"data": {"raw": "gIH/"}}"#).unwrap()))
    }
}

async fn build(fields: &str, image: &Image) -> Result<ContainerConfig> {
    let pod = test_pod(&format!("containers: [{{name: app, image: i, {fields}}}]"));
    let host = Host::for_tests(Path::new("/state"));
    let context =
        PodContext { host: &host, pod: &pod, objects: &Objects, ips: &["10.0.0.7".into()] };
    let container = &pod.containers()[0];
    let env = &Environment::of(context, container.spec).await?;
    let image = &image.clone().with_id("id").with_size(1).try_into()?;
    let run = Run { container, attempt: 2, crashes: 1, image, env, mounts: vec![], target: None };
    super::container(&host, &pod, run)
}

#[tokio::test]
async fn variables_come_from_every_source_in_order() {
    let fields = "args: ['$(A)', '$(NONE)'], resources: {limits: {memory: 1500Ki}},
        envFrom: [{configMapRef: {name: c}}, {secretRef: {name: gone, optional: true}}],
        env: [{name: A, value: '$(A)+$(B)'},
              {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}},
              {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}},
              {name: MEM, valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}},
              {name: NONE, valueFrom: {secretKeyRef: {name: s, key: no-such, optional: true}}},
              {name: RAW, valueFrom: {secretKeyRef: {name: s, key: raw}}}]";
    let config = build(fields, &Image::new()).await.unwrap();
    let pairs = config.envs.iter().map(|env| format!("{}={}", env.key, env.value.escape_ascii()));
    let expected = ["A=map+b", "B=b", "CPU=2", "IP=10.0.0.7", "MEM=2", r"RAW=\x80\x81\xff"];
    assert_eq!(pairs.collect::<Vec<_>>(), expected);
    assert_eq!(config.args, ["map+b", "$(NONE)"]);
    assert_eq!(config.log_path, "app/2.log");
}

#[tokio::test]
async fn a_missing_key_is_named() {
    let fields = "env: [{name: X, valueFrom: {configMapKeyRef: {name: c, key: k}}}]";
    let error = build(fields, &Image::new()).await.unwrap_err();
    assert_eq!(format!("{error:#}"), r#"variable X: configmap "c" has no key "k""#);
}

#[tokio::test]
async fn non_root_needs_proof() {
    let named = Image::new().with_username("www");
    for (extra, image, allowed) in [
        ("", &Image::new(), false),
        ("", &named, false),
        ("", &Image::new().with_uid(1000_i64), true),
        ("runAsUser: 0", &Image::new().with_uid(1000_i64), false),
        ("runAsUser: 5", &named, true),
    ] {
        let fields = format!("securityContext: {{runAsNonRoot: true, {extra}}}");
        assert_eq!(build(&fields, image).await.is_ok(), allowed, "{extra} {image:?}");
    }
}

#[tokio::test]
async fn references_cannot_blow_a_small_pod_up() {
    let large = format!("{{name: A, value: {}}}", "x".repeat(100_000));
    for fields in [
        format!("env: [{large}, {}]", "{name: B, value: $(A)},".repeat(50)),
        format!("env: [{large}], args: [{}]", "$(A),".repeat(50)),
    ] {
        let error = build(&fields, &Image::new()).await.unwrap_err();
        assert!(format!("{error:#}").contains("over 4 MiB"), "{error:#}");
    }
}

#[test]
fn a_pod_cannot_forge_its_owner() {
    let mut pod = (*test_pod("containers: []")).clone();
    pod.metadata.labels = Some([(OWNER_LABEL.into(), "another".into())].into());
    let config =
        sandbox(&Host::for_tests(Path::new("/state")), &ParsedPod::new(pod), 0, None).unwrap();
    assert_eq!(config.labels[OWNER_LABEL], "owner");
    assert_eq!(config.log_directory, "/state/logs/shop_web_u1");
}

#[test]
fn resolver_policies() {
    let mut host = Host::for_tests(Path::new("/state"));
    host.cluster_dns = vec![[10, 96, 0, 10].into()];
    let node = "nameserver 192.0.2.53 # office\nsearch lan\noptions ndots:1 edns0\n";
    let extra = "dnsConfig: {nameservers: [192.0.2.9], options: [{name: ndots, value: '2'}]}";
    for (spec, expected) in [
        ("", "10.96.0.10|shop.svc.cluster.local svc.cluster.local cluster.local lan|ndots:5"),
        ("hostNetwork: true", "192.0.2.53|lan|ndots:1 edns0"),
        (&format!("dnsPolicy: Default, {extra}"), "192.0.2.53 192.0.2.9|lan|edns0 ndots:2"),
        (&format!("dnsPolicy: None, {extra}"), "192.0.2.9||ndots:2"),
    ] {
        let dns = dns::resolver(&host, &test_pod(&format!("{{{spec}}}")), node);
        assert_eq!(
            [dns.servers, dns.searches, dns.options].map(|l| l.join(" ")).join("|"),
            expected
        );
    }
}
