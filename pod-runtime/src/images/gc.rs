//! Removes unused images when their disk fills up.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use cri_api::ImageId;
use cri_client::{Client, Image};
use tokio::time::Instant;

use super::puller::Images;
use crate::host::VOLUME_IMAGES_ANNOTATION;
use crate::util::{lock, unblock};

/// How far below the threshold a pass brings the disk, in percent. The kubelet's default
/// `imageGCLowThresholdPercent` is as far below its high one.
const MARGIN: u8 = 5;

/// When unused images are removed.
#[derive(Clone, Copy)]
pub(crate) struct Policy {
    /// The disk's use, in percent, from which a pass removes any.
    pub threshold: u8,
    /// How long an image is kept after a pod asked for it. Its container may not have been created
    /// yet.
    pub min_idle: Duration,
}

/// One pass. Only images that this agent brought to the node are candidates, unless it `owns_all`
/// as a kubelet does.
pub(crate) async fn collect(
    own: &Images,
    client: &Client,
    policy: Policy,
    owns_all: bool,
) -> Result<()> {
    if !owns_all && lock(&own.pulled).is_empty() {
        return Ok(());
    }
    let asked = Instant::now();
    let images = client.images().await?;
    for image in images.iter().filter(|_| owns_all) {
        lock(&own.pulled).entry(image.id.clone()).or_insert(asked);
    }
    // Forget the images that someone else has removed. If one is pulled again by them, it is not
    // this agent's to collect.
    let is_gone = |(id, used): &(&ImageId, &Instant)| {
        **used < asked && images.iter().all(|image| image.id != **id)
    };
    let gone: Vec<_> = lock(&own.pulled).iter().filter(is_gone).map(|(id, _)| id.clone()).collect();
    for id in &gone {
        own.forget(id).await?;
    }

    let filesystems = client.image_fs_info().await?.image_filesystems;
    let Some(path) = filesystems.first().map(|usage| usage.fs_id().mountpoint.clone()) else {
        return Ok(());
    };
    let disk = unblock(move || rustix::fs::statvfs(path)).await?;
    let capacity = disk.f_blocks * disk.f_frsize;
    let available = disk.f_bavail * disk.f_frsize;
    free(own, client, &images, excess(capacity, available, policy.threshold), policy.min_idle).await
}

/// How many bytes must go.
fn excess(capacity: u64, available: u64, threshold: u8) -> u64 {
    let used = capacity.saturating_sub(available);
    let percent = capacity / 100;
    let [high, low] = [threshold, threshold.saturating_sub(MARGIN)].map(u64::from);
    if threshold < 100 && used >= high * percent { used - low * percent } else { 0 }
}

pub(crate) async fn free(
    own: &Images,
    client: &Client,
    images: &[Image],
    bytes: u64,
    min_idle: Duration,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let containers = client.containers().await?.into_iter();
    let used = containers
        .flat_map(|c| {
            let mounted = c.annotations.get(VOLUME_IMAGES_ANNOTATION).into_iter();
            let mut used: Vec<_> =
                mounted.flat_map(|ids| ids.split(',')).map(String::from).collect();
            used.extend([
                c.image_id.map(String::from).unwrap_or_default(),
                c.image_ref,
                c.image.image,
            ]);
            used
        })
        .collect();
    let idle = |id: &ImageId| {
        lock(&own.pulled).get(id).map(Instant::elapsed).filter(|idle| *idle >= min_idle)
    };
    let mut outcome = Ok(());
    for image in choose(images, &used, idle, bytes) {
        // A pod may have asked for it during the removals before.
        if idle(&image.id).is_some() {
            tracing::info!(image = %image.id, size = image.size, "removing an unused image");
            // A failure is reported at the end, so that it does not stop the other removals.
            match client.remove_image(image.id.as_str()).await {
                Ok(()) => own.forget(&image.id).await?,
                Err(error) => outcome = Err(error.into()),
            }
        }
    }
    outcome
}

/// The images to remove, longest idle first. `idle` is `None` for those that must stay.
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
    let spare = |image: &&Image| !image.pinned && !in_use(image) && idle(&image.id).is_some();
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
        assert_eq!([151, 150, 0].map(|available| excess(1000, available, 85)), [0, 50, 200]);
        assert_eq!([0, 100].map(|threshold| excess(1000, 0, threshold)), [1000, 0]);
    }

    #[test]
    fn takes_the_longest_idle_of_its_own_and_no_more_than_needed() {
        let minutes = [("old", 5), ("older", 6), ("oldest", 7), ("used", 9), ("pinned", 9)];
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
