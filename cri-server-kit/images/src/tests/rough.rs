//! Registries that are busy, cut off or limited, and what a pull asks of them.

use futures::StreamExt;

use super::mock::{Auth, Fault, Mock, digest_of};
use super::*;
use crate::LayerState;

/// A node, and the digests of the two layers of `a/b:1`.
async fn setup() -> (Mock, Node, [String; 2]) {
    let registry = Mock::plain().await;
    let manifest = registry.push("a/b:1", &["first", "second"]);
    let node = Node::mirroring(&registry).await;
    (registry, node, [0, 1].map(|index| digest_of(&manifest["layers"][index])))
}

#[tokio::test]
async fn a_pull_gets_through_a_passing_fault() {
    let once = |fault| Fault::Once(Box::new(fault));
    for fault in
        [once(Fault::Status(429)), once(Fault::Status(503)), once(Fault::Cut), Fault::CutAfter(9)]
    {
        let (registry, node, [first, _]) = setup().await;
        registry.state().faults.insert("1".into(), once(Fault::Status(502)));
        registry.state().faults.insert(first.clone(), fault);
        node.pull("a/b:1").await.unwrap();
        assert_eq!(node.files("a/b:1").await, ["second", "first"]);
        assert!(registry.requests_for(&first) > 1);
    }
}

#[tokio::test]
async fn a_failed_pull_keeps_its_finished_layers_for_the_next() {
    let (registry, node, [first, second]) = setup().await;
    registry.state().faults.insert(second.clone(), Fault::Cut);
    // The failure takes a back-off's time, and the first layer a fraction of that. Should the
    // machine stall, it is kept by a later try.
    while names_in(&node.layers_dir()).is_empty() {
        let error = node.pull("a/b:1").await.unwrap_err();
        assert!(error.message().starts_with("RegistryUnavailable"), "{error}");
        assert!(node.store.list().is_empty() && registry.requests_for(&first) < 20);
    }
    let asked = registry.requests_for(&first);
    registry.state().faults.clear();
    node.pull("a/b:1").await.unwrap();
    assert_eq!(registry.requests_for(&first), asked);
    node.remove("a/b:1").await;
    assert!(names_in(&node.layers_dir()).is_empty());
}

#[tokio::test]
async fn an_unchanged_tag_costs_one_head_and_still_needs_a_login() {
    let (registry, node, _) = setup().await;
    let image = node.store.pull("a/b:1").await.unwrap();
    registry.state().requests.clear();
    node.pull("a/b:1").await.unwrap();
    node.pull(&image.repo_digests[0]).await.unwrap();
    assert_eq!((registry.requests_for("HEAD"), registry.requests_for("GET")), (2, 0));

    registry.state().refuses_head = true;
    node.pull("a/b:1").await.unwrap();
    assert_eq!(registry.requests_for("GET"), 1);
    registry.state().auth = Auth::Basic;
    assert_eq!(node.pull("a/b:1").await.unwrap_err().kind(), ErrorKind::Unauthenticated);
}

#[tokio::test]
async fn a_server_behind_a_redirect_gets_a_token_of_its_own() {
    let (registry, other) = (Mock::plain().await, Mock::plain().await);
    let blob = digest_of(&registry.push("public/app:1", &["a"])["layers"][0]);
    other.push("public/app:1", &["a"]);
    registry.state().auth = Auth::Basic;
    registry.state().faults.insert(blob, Fault::Redirect(other.url.clone()));
    other.state().auth = Auth::Token { uses: 1 };
    let auth = AuthConfig::new().with_auth(mock::BASIC);
    Node::mirroring(&registry).await.pull_as("public/app:1", auth).await.unwrap();
    let shown: Vec<_> = other.state().requests.iter().map(|(_, it)| it.clone()).collect();
    assert_eq!(shown, ["", "", "Bearer token-0"]);
}

#[tokio::test]
async fn progress_ends_with_every_layer_done() {
    let (registry, node, _) = setup().await;
    node.pull("a/b:1").await.unwrap();
    registry.push("a/b:2", &["first", "third"]);
    let pull = node.store.pull("a/b:2");
    let states = pull.progress().collect::<Vec<_>>();
    let (image, states) = tokio::join!(pull, states);
    assert!(states.is_sorted_by_key(|progress| progress.done()));
    let (first, last) = (&states[0], states.last().unwrap());
    assert!(first.done() < last.done() && last.done() == last.size());
    assert!(last.size() < image.unwrap().size);
    let layers: Vec<_> = last.layers.iter().map(|layer| layer.state).collect();
    assert_eq!(layers, [LayerState::Present, LayerState::Fetched]);
}
