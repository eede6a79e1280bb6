//! `hosts.toml` at work: fallback, credentials and certificates.

use std::fs;

use rcgen::{BasicConstraints, Certificate, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::mock::{Auth, BASIC, Fault, Mock, digest_of};
use super::*;

/// Pulls `r.example/app:1` on a new node, with these files in that registry's directory.
async fn pull(files: &[(&str, &str)], auth: AuthConfig) -> Result<ImageId> {
    let hosts = scratch();
    let dir = hosts.path().join("r.example");
    fs::create_dir(&dir).unwrap();
    files.iter().for_each(|(name, text)| fs::write(dir.join(name), text).unwrap());
    let node = Node::new(RegistryOptions::new().hosts_dir(hosts.path())).await;
    node.pull_as("r.example/app:1", auth).await
}

#[tokio::test]
async fn each_part_comes_from_the_first_host_that_has_it() {
    let (registry, mirror) = (Mock::plain().await, Mock::plain().await);
    let layers = registry.push("app:1", &["cached", "busy", "cut", "absent"])["layers"].clone();
    let [cached, busy, cut, absent] = [0, 1, 2, 3].map(|index| digest_of(&layers[index]));
    mirror.state().content = registry.state().content.clone();
    mirror.state().content.remove(&absent);
    mirror.state().faults.extend([(busy.clone(), Fault::Status(503)), (cut.clone(), Fault::Cut)]);
    let hosts =
        format!("server = '{}'\n[host.'{}']\ncapabilities = ['pull']", registry.url, mirror.url);

    pull(&[("hosts.toml", &hosts)], AuthConfig::new()).await.unwrap();
    assert_eq!([cached, busy, cut, absent].map(|it| registry.requests_for(&it)), [0, 1, 1, 1]);
    assert_eq!((mirror.requests_for("HEAD"), registry.requests_for("/manifests/")), (0, 1));
    assert_eq!(mirror.requests_for("?ns=r.example"), mirror.requests_for(""));
}

#[tokio::test]
async fn a_mirror_sees_only_credentials_that_are_meant_for_it() {
    let (registry, mirror) = (Mock::plain().await, Mock::plain().await);
    for server in [&registry, &mirror] {
        server.push("app:1", &["a"]);
        server.state().auth = Auth::Basic;
    }
    let header = format!("header.authorization = 'Basic {BASIC}'");
    for (setting, address, expected) in [
        ("", "", [true, false]),
        ("", "https://r.example", [true, false]),
        ("", &mirror.host, [false, true]),
        ("forward_credentials = true", "", [false, true]),
        (&header, "other.example", [false, true]),
    ] {
        let hosts = format!("server = '{}'\n[host.'{}']\n{setting}", registry.url, mirror.url);
        let auth = AuthConfig::new().with_auth(BASIC).with_server_address(address);
        pull(&[("hosts.toml", &hosts)], auth).await.unwrap();
        let saw_password = [&registry, &mirror]
            .map(|server| server.state().requests.drain(..).any(|(_, shown)| !shown.is_empty()));
        assert_eq!(saw_password, expected, "{setting} {address}");
    }
}

#[tokio::test]
async fn a_hosts_headers_reach_a_token_service_on_that_host_alone() {
    let (registry, other) = (Mock::plain().await, Mock::plain().await);
    registry.push("app:1", &["a"]);
    registry.state().auth = Auth::Token { uses: 100 };
    let hosts = format!("server = '{}'\nheader.authorization = 'Basic {BASIC}'", registry.url);
    pull(&[("hosts.toml", &hosts)], AuthConfig::new()).await.unwrap();

    let elsewhere = format!("{}/token", other.url);
    for realm in [format!("{}/goto/{elsewhere}", registry.url), elsewhere] {
        registry.state().realm = realm;
        pull(&[("hosts.toml", &hosts)], AuthConfig::new()).await.unwrap_err();
    }
    assert!(other.requests_for("/token") >= 2);
    assert!(other.state().requests.iter().all(|(_, shown)| shown.is_empty()));
}

struct Issued {
    certificate: Certificate,
    key: KeyPair,
    params: CertificateParams,
}

/// With `CA:TRUE`, as from `openssl req -x509`.
fn issue(
    subject: &str,
    issuer: Option<&Issued>,
    edit: impl FnOnce(&mut CertificateParams),
) -> Issued {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, subject);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    edit(&mut params);
    let key = KeyPair::generate().unwrap();
    let certificate = match issuer {
        Some(issuer) => params.signed_by(&key, &Issuer::from_params(&issuer.params, &issuer.key)),
        None => params.self_signed(&key),
    };
    Issued { certificate: certificate.unwrap(), key, params }
}

#[tokio::test]
async fn a_server_certificate_may_say_that_it_is_an_authority() {
    let own = issue("own", None, |_| {});
    let signed = issue("signed", Some(&own), |_| {});
    let leaf = issue("leaf", Some(&own), |params| params.is_ca = IsCa::NoCa);
    let namesake = issue("own", None, |_| {});
    let expired = issue("own", None, |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1));
    let misnamed = issue("own", None, |params| params.subject_alt_names.clear());
    let cases = [
        (&own, &own, true),
        (&signed, &own, true),
        (&leaf, &own, true),
        (&leaf, &leaf, true),
        (&own, &namesake, false),
        (&signed, &namesake, false),
        (&leaf, &namesake, false),
        (&expired, &expired, false),
        (&misnamed, &misnamed, false),
    ];
    for (index, (shown, trusted, accepted)) in cases.into_iter().enumerate() {
        let registry =
            Mock::secured(&shown.certificate, &shown.key, &trusted.certificate, None).await;
        registry.push("a/b:1", &["a"]);
        match Node::mirroring(&registry).await.pull("a/b:1").await {
            Ok(_) => assert!(accepted, "case {index}"),
            Err(error) => {
                assert!(!accepted && error.message().contains("certificate"), "{index}: {error}")
            }
        }
    }
}

#[tokio::test]
async fn the_client_shows_the_certificate_that_the_server_asks_for() {
    let server = issue("server", None, |_| {});
    let authority = issue("authority", None, |_| {});
    let client = issue("client", Some(&authority), |params| params.is_ca = IsCa::NoCa);
    let demanded = Some(&authority.certificate);
    let registry =
        Mock::secured(&server.certificate, &server.key, &server.certificate, demanded).await;
    registry.push("app:1", &["a"]);
    let [wrong, right] =
        [&server, &client].map(|it| it.certificate.pem() + &it.key.serialize_pem());
    let trusted = server.certificate.pem();
    let from_windows = |pem: &str| format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    let [saved_ca, saved_certificate, saved_key] =
        [&trusted, &client.certificate.pem(), &client.key.serialize_pem()]
            .map(|it| from_windows(it));
    for (settings, works) in [
        ("ca = 'ca.pem'\nclient = ['wrong.pem', 'right.pem']", true),
        ("skip_verify = true\nclient = 'right.pem'", true),
        ("ca = 'saved-ca.pem'\nclient = [['saved.crt', 'saved.key']]", true),
        ("client = 'right.pem'", false),
        ("ca = 'ca.pem'", false),
    ] {
        let hosts = format!("server = '{}'\n{settings}", registry.url);
        let files = [
            ("hosts.toml", &*hosts),
            ("ca.pem", &trusted),
            ("wrong.pem", &wrong),
            ("right.pem", &right),
            ("saved-ca.pem", &saved_ca),
            ("saved.crt", &saved_certificate),
            ("saved.key", &saved_key),
        ];
        let outcome = pull(&files, AuthConfig::new()).await;
        assert_eq!(outcome.is_ok(), works, "{settings}: {outcome:?}");
    }
}

#[tokio::test]
async fn skip_verify_accepts_a_certificate_that_cannot_be_parsed() {
    // rcgen cannot make version 1. An unknown critical extension stops webpki's parser as well.
    let mut unknown = rcgen::CustomExtension::from_oid_content(&[2, 5, 29, 99], vec![5, 0]);
    unknown.set_criticality(true);
    let odd = issue("odd", None, |params| params.custom_extensions.push(unknown));
    let registry = Mock::secured(&odd.certificate, &odd.key, &odd.certificate, None).await;
    registry.push("app:1", &["a"]);
    for skip_verify in [true, false] {
        let hosts = format!("server = '{}'\nskip_verify = {skip_verify}", registry.url);
        let outcome = pull(&[("hosts.toml", &hosts)], AuthConfig::new()).await;
        assert_eq!(outcome.is_ok(), skip_verify, "{outcome:?}");
    }
}
