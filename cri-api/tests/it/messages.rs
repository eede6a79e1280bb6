use cri_api::rpc::{Encoded, Request, Response, Rpc};
use cri_api::v1::*;
use cri_api::{ContainerBrief, ErrorKind, Message, SandboxBrief};

fn container(id: &str, state: ContainerState) -> Container {
    Container::new()
        .with_id(id)
        .with_pod_sandbox_id("pod")
        .with_metadata(ContainerMetadata::new().with_name("web").with_attempt(3))
        .with_state(state)
        .with_created_at(-5)
        .with_labels([("a", "b"), ("", "")])
}

#[test]
fn encodes_as_protobuf_does() {
    let stop = StopContainerRequest::new().with_container_id("ab").with_timeout(300);
    assert_eq!(stop.to_bytes()[..], *b"\x0a\x02ab\x10\xac\x02");
    assert_eq!(stop.encoded_len(), 7);

    let forward = PortForwardRequest::new().with_port([80, 1]);
    assert_eq!(forward.to_bytes()[..], *b"\x12\x02\x50\x01");
    assert_eq!(PortForwardRequest::from_bytes(b"\x10\x50\x10\x01").unwrap(), forward);
}

#[test]
fn a_present_zero_state_differs_from_no_state() {
    let filter = PodSandboxFilter::new().with_state(PodSandboxState::Ready);
    assert_eq!(filter.to_bytes()[..], *b"\x12\x00");
    assert!(PodSandboxFilter::from_bytes(b"\x12\x00").unwrap().state.is_some());
    assert!(PodSandboxFilter::from_bytes(b"").unwrap().state.is_none());
}

#[test]
fn a_newer_enum_number_is_not_the_zero_value_and_is_sent_on() {
    let sandbox = PodSandbox::from_bytes(b"\x18\x07").unwrap();
    assert!(matches!(sandbox.state, PodSandboxState::Unrecognized(_)));
    assert_eq!((sandbox.state.number(), sandbox.state.name()), (7, None));
    assert_eq!(sandbox.state.to_string(), "7");
    assert_eq!(sandbox.to_bytes()[..], *b"\x18\x07");
}

#[test]
fn newer_fields_of_every_wire_type_survive_in_nested_messages() {
    let newer = b"\xa0\x06\x00\xa9\x0612345678\xb2\x06\x03new\xbd\x061234";
    let wire =
        [b"\x0a", &[newer.len() as u8 + 3][..], b"\x0a\x01x", newer, b"\xa0\x06\x09"].concat();
    let mut reply = ContainerStatusResponse::from_bytes(&wire).unwrap();
    assert_eq!(reply.to_bytes(), wire);

    reply.status.as_mut().unwrap().id = "y".into();
    let edited: Vec<_> = wire.iter().map(|&byte| if byte == b'x' { b'y' } else { byte }).collect();
    assert_eq!(reply.to_bytes(), edited);
    assert!(!format!("{:?}", reply.status()).contains("new"));
}

#[test]
fn an_environment_value_need_not_be_utf8() {
    let config = ContainerConfig::new().with_envs([("KEY", b"\x80\x81\xff")]);
    let decoded = ContainerConfig::from_bytes(&config.to_bytes()).unwrap();
    assert_eq!(decoded.envs[0].value, b"\x80\x81\xff");
}

#[test]
fn a_decoding_error_names_the_field() {
    let error = ContainerStatusResponse::from_bytes(b"\x0a\x03\x0a\x01\xff").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert!(error.message().contains("ContainerStatus.id"), "{error}");
}

#[test]
fn debug_hides_secrets_and_shows_the_rest() {
    let secret = "s3cret";
    let auth = AuthConfig::new()
        .with_username("visible")
        .with_password(secret)
        .with_auth(secret)
        .with_identity_token(secret)
        .with_registry_token(secret);
    let pod = PodSandboxConfig::new().with_annotations([
        ("kubectl.kubernetes.io/last-applied-configuration", secret),
        ("other", "visible"),
    ]);
    let config = ContainerConfig::new().with_envs([("visible", secret)]);
    let exec = ExecSyncResponse::new().with_stdout(secret).with_stderr(secret);
    let shown = [
        format!("{:?}", Request::from(PullImageRequest::new().with_auth(auth))),
        format!("{:#?}", RunPodSandboxRequest::new().with_config(pod)),
        format!("{:?}", CreateContainerRequest::new().with_config(config)),
        format!("{:?}", ContainerStatusResponse::new().with_info([("visible", secret)])),
        format!("visible {:?}", Response::from(ExecResponse::new().with_url(secret))),
        format!("visible {exec:?}"),
    ];
    for text in shown {
        assert!(text.contains("visible") && text.contains("<hidden>"), "{text}");
        // 115 is the secret's first byte, as a list of bytes would show it.
        assert!(!text.contains(secret) && !text.contains("115"), "{text}");
    }
    assert_eq!(
        format!("{:?}", PodSandbox::new().with_id("a")),
        r#"PodSandbox { id: "a", state: Ready }"#
    );
}

#[test]
fn brief_decoding_agrees_with_full_decoding() {
    let containers = [
        container("a", ContainerState::Created),
        container("b", ContainerState::Exited),
        container("c", ContainerState::from_number(-9)),
    ];
    let expected: Vec<ContainerBrief> = containers.iter().map(Into::into).collect();
    let listed = ListContainersResponse::new().with_containers(containers.clone()).to_bytes();
    let streamed = StreamContainersResponse::new().with_containers(containers).to_bytes();
    assert_eq!(ContainerBrief::decode_list(&listed).unwrap(), expected);
    assert_eq!(ContainerBrief::decode_list(&streamed).unwrap(), expected);

    let cut = ContainerBrief::decode_list(&listed[..listed.len() - 1]);
    assert_eq!(cut.unwrap_err().kind(), ErrorKind::MalformedReply);

    let sandbox = PodSandbox::new().with_id("s").with_state(PodSandboxState::NotReady);
    let listed = ListPodSandboxResponse::new().with_items([sandbox.with_created_at(1)]).to_bytes();
    let expected = [SandboxBrief::new("s", PodSandboxState::NotReady)];
    assert_eq!(SandboxBrief::decode_list(&listed).unwrap(), expected);
}

#[test]
fn damaged_messages_are_refused_or_reach_a_fixed_point() {
    let mut random = fastrand::Rng::with_seed(1);
    let whole = ListContainersResponse::new()
        .with_containers(["a", "b"].map(|id| container(id, ContainerState::Running)))
        .to_bytes();
    let mut accepted = 0;
    for _ in 0..500 {
        let mut damaged = whole.to_vec();
        for _ in 0..random.usize(1..4) {
            damaged[random.usize(..whole.len())] = random.u8(..);
        }
        let briefs = ContainerBrief::decode_list(&damaged);
        if let Ok(list) = ListContainersResponse::from_bytes(&damaged) {
            accepted += 1;
            assert_eq!(
                briefs.unwrap(),
                Vec::from_iter(list.containers.iter().map(ContainerBrief::from))
            );
        }
        for &rpc in Rpc::ALL {
            if let Ok(request) = Request::decode(rpc.path(), damaged.clone().into()) {
                let again = Request::decode(rpc.path(), request.encode()).unwrap();
                assert_eq!(again.encode(), request.encode());
            }
            if let Err(error) = Response::decode(Some(rpc), Encoded::Unary(damaged.clone().into()))
            {
                assert_eq!((error.kind(), error.rpc()), (ErrorKind::MalformedReply, Some(rpc)));
            }
        }
    }
    assert!((1..500).contains(&accepted));
}
