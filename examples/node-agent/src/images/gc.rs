//! Removes unused images when their disk fills up.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use cri_api::ImageId;
use cri_client::Image;

use crate::node::Node;
use crate::{lock, unblock};

const HIGH_PERCENT: u64 = 85;
const LOW_PERCENT: u64 = 80;
/// An image used this recently may be about to get its container.
const MIN_IDLE: Duration = Duration::from_secs(120);

/// One pass. Only images that this agent brought to the node are candidates.
pub(crate) async fn collect(node: &Node) -> Result<()> {
    if lock(&node.images.pulled).is_empty() {
        return Ok(());
    }
    let filesystems = node.client.image_fs_info().await?.image_filesystems;
    let Some(path) = filesystems.first().map(|usage| usage.fs_id().mountpoint.clone()) else {
        return Ok(());
    };
    let disk = unblock(move || rustix::fs::statvfs(path)).await?;
    free(node, excess(disk.f_blocks * disk.f_frsize, disk.f_bavail * disk.f_frsize)).await
}

/// How many bytes must go.
fn excess(capacity: u64, available: u64) -> u64 {
    let (used, percent) = (capacity.saturating_sub(available), capacity / 100);
    if used >= HIGH_PERCENT * percent { used - LOW_PERCENT * percent } else { 0 }
}

async fn free(node: &Node, bytes: u64) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let images = node.client.images().await?;
    let containers = node.client.containers().await?.into_iter();
    let used = containers
        .flat_map(|c| {
            [c.image_id.map(String::from).unwrap_or_default(), c.image_ref, c.image.image]
        })
        .collect();
    let idle = |id: &ImageId| lock(&node.images.pulled).get(id).map(|used| used.elapsed());
    for image in choose(&images, &used, idle, bytes) {
        // A pod may have asked for it during the removals before.
        if idle(&image.id) >= Some(MIN_IDLE) {
            tracing::info!(image = %image.id, size = image.size, "removing an unused image");
            node.client.remove_image(image.id.as_str()).await?;
            node.images.forget(&image.id).await?;
        }
    }
    Ok(())
}

/// The images to remove, longest idle first. `idle` is `None` for images of others.
fn choose<'a>(
    images: &'a [Image],
    used: &HashSet<String>,
    idle: impl Fn(&ImageId) -> Option<Duration>,
    mut bytes: u64,
) -> Vec<&'a Image> {
    let in_use = |image: &Image| {
        let mut names = image.repo_tags.iter().chain(&image.repo_digests);
        used.contains(image.id.as_str()) || names.any(|name| used.contains(name))
    };
    let spare =
        |image: &&Image| !image.pinned && !in_use(image) && idle(&image.id) >= Some(MIN_IDLE);
    let mut candidates: Vec<_> = images.iter().filter(spare).collect();
    candidates.sort_by_cached_key(|image| std::cmp::Reverse(idle(&image.id)));
    candidates.retain(|image| {
        let needed = bytes > 0;
        bytes = bytes.saturating_sub(image.size);
        needed
    });
    candidates
}

#[cfg(test)]
mod tests {
    use cri_api::v1;

    use super::*;

    #[test]
    fn frees_from_the_high_mark_down_to_the_low() {
        assert_eq!([excess(1000, 151), excess(1000, 150), excess(1000, 0)], [0, 50, 200]);
    }

    #[test]
    fn takes_the_longest_idle_of_its_own_and_no_more_than_needed() {
        let minutes =
            [("new", 1), ("old", 5), ("older", 6), ("oldest", 7), ("used", 9), ("pinned", 9)];
        let image =
            |id: &str| v1::Image::new().with_id(id).with_size(10).with_pinned(id == "pinned");
        let ids = minutes.iter().map(|(id, _)| *id).chain(["foreign"]);
        let images: Vec<Image> = ids.map(|id| image(id).try_into().unwrap()).collect();
        let idle = |id: &ImageId| {
            let found = minutes.iter().find(|(name, _)| *name == id.as_str());
            found.map(|(_, minutes)| Duration::from_secs(minutes * 60))
        };
        let chosen = |bytes| -> Vec<&str> {
            let chosen = choose(&images, &["used".into()].into(), idle, bytes);
            chosen.into_iter().map(|image| image.id.as_str()).collect()
        };
        assert_eq!(chosen(11), ["oldest", "older"]);
        assert_eq!(chosen(1000), ["oldest", "older", "old"]);
    }
}
