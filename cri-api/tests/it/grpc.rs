use cri_api::grpc::tonic::{Code, Status};
use cri_api::grpc::{from_metadata_map, from_status, to_metadata_map, to_status};
use cri_api::{Error, ErrorKind, Metadata};

#[test]
fn every_code_passes_through_a_proxy_unchanged() {
    for code in (1..=16).map(Code::from_i32) {
        let status = to_status(&from_status(Status::new(code, "why")));
        assert_eq!((status.code(), status.message()), (code, "why"));
    }
}

#[test]
fn timeouts_and_oversized_messages_get_their_own_kinds() {
    for (status, kind) in [
        (Status::cancelled("Timeout expired"), ErrorKind::TimedOut),
        (Status::out_of_range("decoded message length too large: found 9"), ErrorKind::TooLarge),
        (Status::resource_exhausted("message larger than max (9 vs. 8)"), ErrorKind::TooLarge),
        (Status::resource_exhausted("too many calls"), ErrorKind::ResourceExhausted),
    ] {
        assert_eq!(from_status(status).kind(), kind);
    }
}

#[test]
fn a_long_message_is_cut_to_fit_a_header() {
    assert_eq!(to_status(&Error::internal("€".repeat(9000))).message(), "€".repeat(1365));
}

#[test]
fn metadata_passes_through_headers_and_shows_no_value() {
    let metadata = Metadata::new().with("Token", " secret\n").unwrap();
    let metadata = metadata.with("token", "again").unwrap().with("key-bin", b"\0\xff ").unwrap();
    let mut headers = to_metadata_map(&metadata);
    let cx = cri_api::Context::new().with_outgoing_metadata(metadata);
    assert!(!format!("{cx:?} {headers:?}").contains("secret"));

    headers.insert("grpc-timeout", "1S".parse().unwrap());
    let received = from_metadata_map(&headers);
    assert_eq!(
        received.iter().collect::<Vec<_>>(),
        [("token", &b"secret"[..]), ("token", b"again"), ("key-bin", b"\0\xff ")]
    );
}

#[test]
fn metadata_that_grpc_cannot_carry_is_refused_without_being_quoted() {
    for (key, value) in [
        ("", "secret"),
        ("token: secret", ""),
        ("grpc-timeout", "secret"),
        ("Content-Type", "secret"),
        ("token", "secret\r\nother: x"),
        ("token", "secret é"),
    ] {
        let error = Metadata::new().with(key, value).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        assert!(!error.message().contains("secret"), "{error}");
    }
}
