//! The kit's contract checks.

use cri_server_kit::contract::{self, Options};

use crate::node::{BUSYBOX, Node, PATIENCE};

#[tokio::test]
#[ignore = "needs the lab"]
async fn the_contract_checks_pass() {
    let node = Node::start(&[]).await;
    // A machine refuses the node's network, as `features` checks.
    let options = Options::new(BUSYBOX).skip("host_network").concurrency(2).timeout(PATIENCE);
    contract::check(&node.cri, &options).await.assert_passed();
    node.assert_removable().await;
}
