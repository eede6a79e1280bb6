//! Whatever a server sends gives a typed error and leaves the client usable.

use std::time::Duration;

use bytes::Bytes;
use cri_api::rpc::Rpc;
use cri_api::v1::{self, ContainerState};
use cri_client::ErrorKind::*;
use cri_client::{Builder, Client, Error, ErrorKind};
use h2::Reason;

use crate::support::*;

fn status_reply(status: v1::ContainerStatus) -> Vec<Step> {
    reply(v1::ContainerStatusResponse::new().with_status(status))
}

async fn expect(
    steps: Vec<Step>,
    rpc: Rpc,
    kind: ErrorKind,
    says: &str,
    call: impl AsyncFn(&Client) -> Option<Error>,
) {
    let server = Scripted::answering(steps);
    for cri in [server.client(), Builder::from_channel(server.channel()).connect_lazy().unwrap()] {
        let error = soon(call(&cri)).await;
        let error = error.unwrap_or_else(|| panic!("{rpc} succeeded in place of {says:?}"));
        assert_eq!((error.kind(), error.rpc()), (kind, Some(rpc)), "{error}");
        assert_eq!(error.endpoint(), cri.endpoint());
        assert!(
            error.message().contains(says) || kind == TimedOut && cri.endpoint().is_none(),
            "{error}"
        );
        cri.version().await.unwrap();
    }
}

#[tokio::test]
async fn broken_framing_and_statuses() {
    let raw = |bytes: &'static [u8]| Step::Data(Bytes::from_static(bytes));
    let good = || status_reply(container_status(ContainerState::Running)).remove(0);
    for (steps, kind, says) in [
        (vec![framed(b"\xff\xff\xff"), OK], MalformedReply, ""),
        (vec![raw(b"garbage"), OK], MalformedReply, "not a gRPC message"),
        (vec![raw(b"\0\0"), OK], MalformedReply, "middle of a message"),
        (vec![raw(b"\0\0\0\0\x09abc"), OK], MalformedReply, "middle of a message"),
        (vec![raw(b"\0\xff\xff\xff\xff"), Step::Hang], TooLarge, "max_message_size"),
        (vec![OK], MalformedReply, "without a reply"),
        (vec![good(), good(), OK], MalformedReply, "more than one"),
        (vec![good(), Step::End], MalformedReply, "without a status"),
        (vec![good(), Step::Status(13, "late")], Internal, "late"),
        (vec![Step::Http(404)], MalformedReply, "404"),
        (vec![Step::Http(503)], Unavailable, "503"),
        (vec![Step::Reset(Reason::INTERNAL_ERROR)], Internal, "broke off"),
        (vec![Step::Reset(Reason::CANCEL)], Cancelled, "cancelled the call"),
        (vec![Step::Reset(Reason::REFUSED_STREAM)], Unavailable, "refused the call"),
        (vec![good(), Step::Reset(Reason::NO_ERROR)], Internal, "broke off"),
        (vec![Step::BadDetails(5)], NotFound, "gave no reason"),
        (vec![good(), Step::BadDetails(5)], NotFound, "gave no reason"),
        (vec![Step::BadDetails(0)], MalformedReply, "without a reply"),
        (vec![Step::Status(5, "%ff%1b[2J")], NotFound, "\u{fffd}\\u{1b}[2J"),
        (vec![Step::Status(11, "past the end")], OutOfRange, "past the end"),
        (vec![Step::Disconnect], Unavailable, "connection"),
        (vec![Step::Status(5, "no caf%C3%A9")], NotFound, "no café"),
        (vec![Step::Status(4, "")], TimedOut, "gave no reason"),
        (vec![Step::Status(8, "trying to send message larger than max")], TooLarge, "larger"),
        (vec![Step::Status(8, "busy")], ResourceExhausted, "busy"),
        (vec![Step::Status(99, "new")], Unknown, "new"),
    ] {
        expect(steps, Rpc::ContainerStatus, kind, says, async |cri| {
            cri.container_status("c").await.err()
        })
        .await;
    }
    let hurried = async |cri: &Client| {
        cri.with_timeout(Duration::from_millis(20)).container_status("c").await.err()
    };
    expect(vec![Step::Hang], Rpc::ContainerStatus, TimedOut, "within 20.0ms", hurried).await;
}

#[tokio::test]
async fn a_container_status_must_be_whole() {
    let good = || container_status(ContainerState::Running);
    for (status, says) in [
        (good().with_id(""), "status.id"),
        (good().with_metadata(v1::ContainerMetadata::new()), "metadata.name"),
        (good().with_created_at(0), "created_at"),
        (good().with_image(""), "image.image"),
        (good().with_image_ref(""), "image_ref"),
        (good().with_state(ContainerState::from_number(9)), "state number 9"),
    ] {
        let call = async |cri: &Client| cri.container_status("c").await.err();
        expect(status_reply(status), Rpc::ContainerStatus, MalformedReply, says, call).await;
    }
}

#[tokio::test]
async fn a_sandbox_status_must_be_whole() {
    let metadata =
        || v1::PodSandboxMetadata::new().with_name("n").with_namespace("ns").with_uid("u");
    let good =
        || v1::PodSandboxStatus::new().with_id("s").with_metadata(metadata()).with_created_at(1);
    for (status, says) in [
        (good().with_metadata(metadata().with_uid("")), "metadata.uid"),
        (good().with_created_at(0), "created_at"),
        (good().with_state(v1::PodSandboxState::from_number(2)), "state number 2"),
        (
            good().with_network(v1::PodSandboxNetworkStatus::new().with_ip("10.0.0.1/24")),
            "not an IP address",
        ),
    ] {
        let steps = reply(v1::PodSandboxStatusResponse::new().with_status(status));
        expect(steps, Rpc::PodSandboxStatus, MalformedReply, says, async |cri| {
            cri.sandbox_status("s").await.err()
        })
        .await;
    }
}

#[tokio::test]
async fn an_empty_reply_is_refused_where_something_must_be_there() {
    macro_rules! refused {
        ($($rpc:ident $says:literal $method:ident($($argument:expr),*),)*) => {$(
            let call = async |cri: &Client| cri.$method($($argument),*).await.err();
            expect(vec![framed(b""), OK], Rpc::$rpc, MalformedReply, $says, call).await;
        )*};
    }
    refused! {
        Status "conditions" status(),
        RunPodSandbox "pod_sandbox_id" run_sandbox(Default::default(), ""),
        PodSandboxStatus "status" sandbox_status("s"),
        PodSandboxStats "stats" sandbox_stats("s"),
        CreateContainer "container_id" create_container("s", Default::default(), Default::default()),
        ContainerStatus "status" container_status("c"),
        ContainerStatus "status" container_pid("c"),
        ContainerStats "stats" container_stats("c"),
        Exec "url" exec_url(Default::default()),
        Attach "url" attach_url(Default::default()),
        PortForward "url" port_forward_url(Default::default()),
        PullImage "image_ref" pull("busybox"),
    }
    let sizeless = reply(v1::ImageStatusResponse::new().with_image(v1::Image::new().with_id("i")));
    expect(sizeless, Rpc::ImageStatus, MalformedReply, "size", async |cri| {
        cri.image_status("i").await.err()
    })
    .await;
    let server = Scripted::start(|_, _| reply(version().with_runtime_name("")));
    assert!(server.client().version().await.unwrap_err().message().contains("runtime_name"));
}

#[tokio::test]
async fn a_reply_may_arrive_a_byte_at_a_time() {
    let Step::Data(frame) = message(version()) else { unreachable!() };
    let steps: Vec<_> =
        frame.iter().map(|&byte| Step::Data(vec![byte].into())).chain([OK]).collect();
    assert_eq!(
        Scripted::start(move |_, _| steps.clone()).client().version().await.unwrap(),
        version()
    );
}

#[tokio::test]
async fn damaged_replies_never_panic() {
    let server = Scripted::start(|rpc, earlier| {
        if rpc == Some(Rpc::Version) {
            return reply(version());
        }
        let mut random = fastrand::Rng::with_seed(earlier as u64);
        let Step::Data(frame) = status_reply(container_status(ContainerState::Exited)).remove(0)
        else {
            unreachable!()
        };
        let mut frame = frame.to_vec();
        let index = random.usize(..frame.len());
        frame[index] = random.u8(..);
        vec![Step::Data(frame.into()), OK]
    });
    let cri = server.client();
    let mut refused = 0;
    for _ in 0..300 {
        if let Err(error) = cri.container_status("c").await {
            assert!(matches!(error.kind(), MalformedReply | TooLarge), "{error:?}");
            refused += 1;
        }
    }
    assert!(refused > 100, "{refused}");
    cri.version().await.unwrap();
}
