//! Serializes image removals, and keeps other calls from seeing a half-removed image.
//!
//! A backend may remove an image in several steps, and answer wrongly or fail in between. So
//! removals hold a lock. Lookups and pulls do not take it, so that a long pull and a removal never
//! wait for each other. Instead they are repeated if a removal ran at the same time.

use std::sync::Mutex;

use cri_api::{ImageId, Result};
use futures::future::BoxFuture;

use crate::backend::ImageInfo;
use crate::util::lock;

#[derive(Default)]
pub(super) struct Removals {
    /// Held by each removal, and by a lookup that is repeated because of one.
    pub(super) exclusive: tokio::sync::Mutex<()>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    finished: u64,
    current: Option<ImageId>,
}

impl Removals {
    /// Marks the removal of `image` as in progress. The caller holds `exclusive`.
    pub(super) fn begin(&self, image: ImageId) -> InProgress<'_> {
        lock(&self.progress).current = Some(image);
        InProgress(self)
    }

    /// How many removals have ended.
    pub(super) fn finished(&self) -> u64 {
        lock(&self.progress).finished
    }

    /// Whether a removal has been in progress since [`finished`](Self::finished) returned
    /// `generation`.
    pub(super) fn ran_since(&self, generation: u64) -> bool {
        let progress = lock(&self.progress);
        progress.current.is_some() || progress.finished != generation
    }

    /// Whether a lookup that began at `generation` and found `images` may have seen a half-removed
    /// image.
    fn may_have_touched(&self, generation: u64, images: &[ImageInfo]) -> bool {
        let progress = lock(&self.progress);
        progress.finished != generation
            || images.iter().any(|image| Some(&image.id) == progress.current.as_ref())
    }

    /// Calls `hook`, and calls it again with removals locked out if one may have disturbed it.
    pub(super) async fn consistent_lookup<'a, T>(
        &self,
        hook: impl Fn() -> BoxFuture<'a, Result<T>>,
        images: fn(&T) -> &[ImageInfo],
    ) -> Result<T> {
        let generation = self.finished();
        match hook().await {
            Ok(answer) if !self.may_have_touched(generation, images(&answer)) => Ok(answer),
            Err(error) if !self.ran_since(generation) => Err(error),
            _ => {
                let _guard = self.exclusive.lock().await;
                hook().await
            }
        }
    }
}

/// Marks a removal as in progress until it is dropped.
pub(super) struct InProgress<'a>(&'a Removals);

impl Drop for InProgress<'_> {
    fn drop(&mut self) {
        let mut progress = lock(&self.0.progress);
        *progress = Progress { finished: progress.finished + 1, current: None };
    }
}
