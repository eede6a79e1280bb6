//! Reaching a registry: TLS, mirrors and credentials.

use super::mock::{Auth, BASIC, Fault, Mock, digest_of};
use super::*;

fn password(password: &str) -> AuthConfig {
    AuthConfig::new().with_username("user").with_password(password)
}

#[tokio::test]
async fn tls_needs_a_trusted_certificate() {
    let registry = Mock::tls().await;
    registry.push("app:1", &["a"]);
    let name = format!("{}/app:1", registry.host);

    let error = Node::new(RegistryOptions::default()).await.pull(&name).await.unwrap_err();
    assert!(error.message().contains("certificate"), "{error}");
    assert_eq!(registry.requests_for(""), 0);

    let node = Node::new(registry.trust()).await;
    node.pull(&name).await.unwrap();
    assert_eq!(node.files(&name).await, ["a"]);
}

#[tokio::test]
async fn a_registry_on_the_node_itself_needs_no_tls() {
    let registry = Mock::plain().await;
    registry.push("app:1", &["a"]);
    let name = format!("{}/app:1", registry.host);
    let node = Node::new(RegistryOptions::default()).await;
    node.pull(&name).await.unwrap();
    node.pull(&name.replace("127.0.0.1", "localhost")).await.unwrap();
}

#[tokio::test]
async fn basic_and_token_auth_take_a_password_and_never_reuse_it() {
    for auth in [Auth::Basic, Auth::Token { uses: 100 }] {
        let registry = Mock::tls().await;
        registry.push("app:1", &["a"]);
        registry.state().auth = auth;
        let (node, name) = (Node::new(registry.trust()).await, format!("{}/app:1", registry.host));

        node.pull_as(&name, password("hunter2")).await.unwrap();
        let encoded = AuthConfig::new().with_auth(BASIC).with_server_address(&registry.url);
        node.pull_as(&name, encoded).await.unwrap();

        let for_another = password("hunter2").with_server_address("other.example");
        for refused in [AuthConfig::new(), password("hunter3"), for_another] {
            let error = node.pull_as(&name, refused).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unauthenticated);
            assert!(error.message().contains("401") && !format!("{error:?}").contains("hunter"));
        }
        let error = node.pull_as(&name, AuthConfig::new().with_auth("hunter2")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}

#[tokio::test]
async fn tokens_come_anonymously_by_exchange_or_ready_made() {
    let registry = Mock::plain().await;
    registry.push("public/app:1", &["a"]);
    registry.push("private/app:1", &["b"]);
    registry.state().auth = Auth::Token { uses: 100 };
    let node = Node::mirroring(&registry).await;

    node.pull("public/app:1").await.unwrap();
    assert_eq!(registry.requests_for("/token"), 1);
    node.pull_as("private/app:1", AuthConfig::new().with_identity_token("re&fresh")).await.unwrap();
    node.pull_as("private/app:1", AuthConfig::new().with_registry_token("token-1")).await.unwrap();
    assert_eq!(registry.requests_for("/token"), 2);
}

#[tokio::test]
async fn a_token_covers_the_repository_whatever_the_challenge_names() {
    let registry = Mock::plain().await;
    registry.push("public/app:1", &["a"]);
    registry.state().auth = Auth::Token { uses: 100 };
    registry.state().scope = Some("repository:other:pull".into());
    Node::mirroring(&registry).await.pull("public/app:1").await.unwrap();
    let both = "scope=repository%3Aother%3Apull&scope=repository%3Apublic%2Fapp%3Apull";
    assert_eq!(registry.requests_for(both), 1);
}

#[tokio::test]
async fn a_token_that_expires_during_a_pull_is_renewed() {
    let registry = Mock::plain().await;
    registry.push("public/app:1", &["a"]);
    registry.state().auth = Auth::Token { uses: 1 };
    Node::mirroring(&registry).await.pull("public/app:1").await.unwrap();
    assert_eq!(registry.requests_for("/token"), 4);
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect() {
    let (registry, storage) = (Mock::plain().await, Mock::plain().await);
    let blob = digest_of(&registry.push("app:1", &["a"])["layers"][0]);
    storage.push("app:1", &["a"]);
    registry.state().auth = Auth::Basic;
    registry.state().faults.insert(blob.clone(), Fault::Redirect(storage.url.clone()));
    let pull = async || {
        Node::mirroring(&registry).await.pull_as("x.example/app:1", password("hunter2")).await
    };

    pull().await.unwrap();
    storage.state().auth = Auth::Token { uses: 1 };
    assert_eq!(pull().await.unwrap_err().kind(), ErrorKind::Unauthenticated);
    assert_eq!(storage.requests_for("/token"), 1);
    storage.state().auth = Auth::Open;
    storage.state().faults.insert(blob, Fault::Cut);
    assert!(!format!("{:?}", pull().await.unwrap_err()).contains("s3cret"));
    assert!(storage.state().requests.iter().all(|(_, authorization)| authorization.is_empty()));
}

#[tokio::test]
async fn credentials_do_not_come_back_on_a_second_redirect() {
    let (registry, storage) = (Mock::plain().await, Mock::plain().await);
    let blob = digest_of(&registry.push("app:1", &["a"])["layers"][0]);
    storage.push("app:1", &["a"]);
    registry.state().auth = Auth::Basic;
    let pull = async |detour| {
        registry.state().faults.insert(blob.clone(), Fault::Redirect(detour));
        Node::mirroring(&registry).await.pull_as("x.example/app:1", password("hunter2")).await
    };

    pull(format!("{0}/goto/{0}", storage.url)).await.unwrap();
    let shown: Vec<_> = storage.state().requests.iter().map(|(_, it)| it.clone()).collect();
    assert_eq!(shown, ["", ""]);
    let error = pull(registry.url.clone()).await.unwrap_err();
    assert!(error.message().contains("redirects too often"), "{error}");
}

#[tokio::test]
async fn an_identity_token_follows_a_redirect_only_within_its_server() {
    let (registry, other) = (Mock::plain().await, Mock::plain().await);
    registry.push("app:1", &["a"]);
    registry.state().auth = Auth::Token { uses: 100 };
    let pull = async |server: &str| {
        registry.state().realm = format!("{}/goto/{server}/token", registry.url);
        let auth = AuthConfig::new().with_identity_token("re&fresh");
        Node::mirroring(&registry).await.pull_as("x.example/app:1", auth).await
    };

    pull(&registry.url).await.unwrap();
    let error = pull(&other.url).await.unwrap_err();
    assert_eq!(other.requests_for(""), 0);
    assert!(error.message().contains("another server"), "{error}");
}

#[tokio::test]
async fn a_tls_registry_cannot_send_us_to_plain_http() {
    let (registry, plain) = (Mock::tls().await, Mock::plain().await);
    let blob = digest_of(&registry.push("app:1", &["a"])["layers"][0]);
    let (node, name) = (Node::new(registry.trust()).await, format!("{}/app:1", registry.host));

    registry.state().faults.insert(blob, Fault::Redirect(plain.url.clone()));
    node.pull(&name).await.unwrap_err();
    registry.state().auth = Auth::Token { uses: 1 };
    registry.state().realm = format!("{}/token", plain.url);
    let error = node.pull_as(&name, password("hunter2")).await.unwrap_err();
    assert!(error.message().contains("does not use TLS"), "{error}");
    assert_eq!(plain.requests_for(""), 0);
}

#[tokio::test]
async fn failures_have_the_codes_that_the_kubelet_knows() {
    let registry = Mock::plain().await;
    registry.push("library/app:busy", &["a"]);
    registry.state().faults.insert("busy".into(), Fault::Status(503));
    let node = Node::mirroring(&registry).await;

    let error = node.pull("app:busy").await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unknown && error.message().starts_with("RegistryUnavailable")
    );
    let error = node.pull("app:absent").await.unwrap_err();
    assert!(error.is_not_found() && error.message().contains("says the mock"), "{error}");
    assert_eq!(node.pull("App").await.unwrap_err().kind(), ErrorKind::InvalidArgument);
}
