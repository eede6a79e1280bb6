use cri_api::grpc::tonic::{Code, Status};
use cri_api::grpc::{from_status, to_status};
use cri_api::{Error, ErrorKind};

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
