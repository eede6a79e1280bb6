use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use cri_api::rpc::Rpc;
use cri_api::v1::Signal;
use cri_api::{ContainerId, Context, Endpoint, Error, ErrorKind, ImageId, time};

#[test]
fn endpoints_parse_and_display_back() {
    for (text, path) in [
        ("/run/x.sock", "/run/x.sock"),
        (" unix:///run/x.sock\n", "/run/x.sock"),
        ("UNIX:/run/x.sock", "/run/x.sock"),
        ("run/x.sock", "run/x.sock"),
        ("unix://./x.sock", "./x.sock"),
        ("/run/a://b c%20", "/run/a://b c%20"),
    ] {
        let endpoint: Endpoint = text.parse().unwrap();
        assert_eq!(endpoint.path(), Path::new(path));
        assert_eq!(endpoint.to_string().parse::<Endpoint>().unwrap(), endpoint);
    }
}

#[test]
fn bad_endpoints_say_what_to_write() {
    for (text, advice) in [
        ("", "names no socket"),
        ("unix://", "names no socket"),
        ("unix://run/x.sock", "write unix:///run/x.sock"),
        ("tcp://localhost:1", "not a Unix socket"),
        ("/a\0b", "NUL"),
    ] {
        let error = text.parse::<Endpoint>().unwrap_err();
        assert!(error.message().contains(advice), "{error}");
    }
}

#[test]
fn signals_map_by_name_not_by_schema_number() {
    assert_eq!((Signal::Sigkill.number(), Signal::Sigkill.to_os()), (13, Some(9)));
    assert_eq!(Signal::from_os(15), Some(Signal::Sigterm));
    assert_eq!(Signal::from_os(6), Some(Signal::Sigabrt));
    for number in [i32::MIN, 0, 66, i32::MAX] {
        assert_eq!(Signal::from_number(number).to_os(), None);
    }
    for text in ["SIGTERM", "SIGNAL_SIGTERM", "term", " 15 "] {
        assert_eq!(text.parse::<Signal>().unwrap(), Signal::Sigterm);
    }
    assert_eq!("RTMIN+3".parse::<Signal>().unwrap(), Signal::SigrtminPlus3);
    assert_eq!("SIGRTMAX-1".parse::<Signal>().unwrap(), Signal::SigrtmaxMinus1);
    for text in ["", "0", "-9", "SIGNOPE", "2147483647"] {
        assert!(text.parse::<Signal>().is_err(), "{text}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn every_linux_signal_maps_both_ways() {
    for number in (1..=31).chain(34..=64) {
        assert_eq!(Signal::from_os(number).and_then(Signal::to_os), Some(number));
    }
    assert!((1..=65).all(|number| Signal::from_number(number).to_os().is_some()));
    assert_eq!(Signal::SigrtminPlus3.to_os(), Some(37));
    assert_eq!(Signal::SigrtmaxMinus14.to_os(), Some(50));
    assert_eq!(Signal::from_os(32), None);
}

#[test]
fn times_round_safely_and_saturate() {
    let time = UNIX_EPOCH + Duration::new(1_700_000_000, 5);
    assert_eq!(time::from_nanos(time::to_nanos(time)), Some(time));
    assert_eq!(time::to_nanos(UNIX_EPOCH + Duration::from_secs(1 << 40)), i64::MAX);
    assert_eq!(time::from_nanos(0), None);
    assert_eq!(time::from_nanos(-6_795_364_578_871_345_152), None);
    assert_eq!(time::to_seconds(Duration::ZERO), 0);
    assert_eq!(time::to_seconds(Duration::from_millis(1)), 1);
    assert_eq!(time::to_seconds(Duration::MAX), 4_294_967_295);
    assert_eq!(time::from_seconds(-1), Duration::ZERO);
    let deadline = Context::new().with_timeout(Duration::MAX).deadline().unwrap();
    assert!(deadline > std::time::Instant::now() + Duration::from_secs(1 << 31));
}

#[test]
fn ids_shorten_on_character_boundaries() {
    assert_eq!(ImageId::from("sha256:0123456789abcdef").short(), "0123456789abc");
    assert_eq!(ContainerId::from("é".repeat(20)).short(), "é".repeat(13));
    assert_eq!(ContainerId::from("ab").short(), "ab");
}

#[test]
fn an_error_names_the_call_and_each_cause_once() {
    let missing = std::io::Error::new(std::io::ErrorKind::NotFound, "no such file");
    let inner = Error::from(missing).context("reading a.json");
    assert_eq!(inner.kind(), ErrorKind::Internal);
    let error = Error::caused_by(ErrorKind::DataLoss, "cannot load", inner)
        .with_rpc(Rpc::Status)
        .with_endpoint(Path::new("/x.sock"));
    assert_eq!(
        error.to_string(),
        "Status on unix:///x.sock: cannot load: reading a.json: no such file"
    );
    assert!(std::error::Error::source(&error).is_none());
    assert!(error.cause().unwrap().is::<Error>());
}

#[test]
fn an_error_holds_no_control_characters() {
    let cause = std::io::Error::other("cause\x1b[2J\n");
    let error = Error::caused_by(ErrorKind::Internal, "what\r: cause\x1b[2J\n", cause)
        .context("doing\u{9b}")
        .with_endpoint(Path::new("/\x07.sock"));
    assert_eq!(error.message(), r"doing\u{9b}: what\r: cause\u{1b}[2J\n");
    assert_eq!(error.to_string(), format!(r"unix:///\u{{7}}.sock: {}", error.message()));
    assert_eq!(format!("{:?}", Error::not_found("a\tb")), r"a\tb (NotFound)");
}

#[test]
fn a_host_and_port_is_not_taken_for_a_path() {
    for address in ["localhost:3735", "10.0.0.1:80", "[::1]:80", ":80", " node.example:1/ "] {
        let error = address.parse::<cri_api::Endpoint>().unwrap_err();
        assert!(error.message().contains("is a TCP address"), "{error}");
    }
    for path in ["./cri:1", "/run/cri:1", "unix:cri:1", "cri:a.sock"] {
        path.parse::<cri_api::Endpoint>().unwrap();
    }
}
