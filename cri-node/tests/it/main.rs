//! The node's logs and the process index, on the kit's fake runtime and a made-up `/proc`.

mod index;
mod logs;

use std::time::Duration;

/// On a paused clock, this lets every task do what it has to.
async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
