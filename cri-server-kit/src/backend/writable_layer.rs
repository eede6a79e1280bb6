//! Measuring what a container has written, without holding up its other stats.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use cri_api::v1::{FilesystemIdentifier, FilesystemUsage, UInt64Value};

use super::Container;

/// Walking a writable layer can take long, so it is done this often at most.
const WALK_PERIOD: Duration = Duration::from_secs(10);
const WALK_WAIT: Duration = Duration::from_millis(100);

/// The last measure, and when the next may begin. There is no such time while a walk runs.
struct Sample {
    usage: Option<FilesystemUsage>,
    next: Option<Instant>,
}

impl Container {
    /// The disk space that the `trees` take on `filesystem`, for the `writable_layer` of its stats.
    /// A tree that does not exist counts as empty.
    ///
    /// They are walked every 10 s at most. A walk is waited for only briefly, so a slow one serves
    /// a later call, and until the first has ended the answer is `None`. Cancel safe.
    pub async fn writable_layer_usage(
        &self,
        trees: Vec<PathBuf>,
        filesystem: Option<FilesystemIdentifier>,
    ) -> Option<FilesystemUsage> {
        let last = self.local::<Sample>();
        if last.as_ref().is_none_or(|last| last.next.is_some_and(|next| next <= Instant::now())) {
            self.set_local(Sample { usage: last.and_then(|last| last.usage.clone()), next: None });
            let container = self.clone();
            let walk = tokio::task::spawn_blocking(move || {
                let usage = measure(&trees, filesystem).inspect_err(|error| {
                    tracing::warn!(container = %container.id(), %error, "cannot measure its files");
                });
                let next = Some(Instant::now() + WALK_PERIOD);
                container.set_local(Sample { usage: usage.ok(), next });
            });
            let _ = tokio::time::timeout(WALK_WAIT, walk).await;
        }
        self.local::<Sample>()?.usage.clone()
    }
}

fn measure(
    trees: &[PathBuf],
    filesystem: Option<FilesystemIdentifier>,
) -> std::io::Result<FilesystemUsage> {
    let mut bytes = 0;
    let mut inodes = 0;
    for tree in trees {
        let used = cri_fs::usage(tree)?;
        bytes += used.bytes;
        inodes += used.inodes;
    }
    let mut usage = FilesystemUsage::new()
        .with_timestamp(cri_api::time::now_nanos())
        .with_used_bytes(UInt64Value::new().with_value(bytes))
        .with_inodes_used(UInt64Value::new().with_value(inodes));
    usage.fs_id = filesystem;
    Ok(usage)
}
