//! Keeping image removals apart, and keeping other calls from seeing half of one.
//!
//! A backend may take an image down in steps, and answer wrongly or fail in between. Removals
//! therefore take turns. Lookups and pulls take none, so that neither waits for the other, and are
//! repeated if a removal may have disturbed them.

use std::sync::Mutex;

use cri_api::v1::PullImageRequest;
use cri_api::{ImageId, Result};
use futures::future::BoxFuture;

use super::task::Operation;
use super::{Core, lock};
use crate::backend::ImageInfo;

#[derive(Default)]
pub(super) struct Removals {
    turn: tokio::sync::Mutex<()>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    finished: u64,
    current: Option<ImageId>,
}

impl Removals {
    fn finished(&self) -> u64 {
        lock(&self.progress).finished
    }

    /// Whether one has been under way since [`finished`](Self::finished) gave `mark`.
    fn ran_since(&self, mark: u64) -> bool {
        let progress = lock(&self.progress);
        progress.current.is_some() || progress.finished != mark
    }

    /// Whether an answer asked for at `mark` may show half an image.
    fn may_have_touched(&self, mark: u64, images: &[ImageInfo]) -> bool {
        let progress = lock(&self.progress);
        progress.finished != mark
            || images.iter().any(|image| Some(&image.id) == progress.current.as_ref())
    }

    async fn look<'a, T>(
        &self,
        hook: impl Fn() -> BoxFuture<'a, Result<T>>,
        images: fn(&T) -> &[ImageInfo],
    ) -> Result<T> {
        let mark = self.finished();
        match hook().await {
            Ok(answer) if !self.may_have_touched(mark, images(&answer)) => Ok(answer),
            Err(error) if !self.ran_since(mark) => Err(error),
            _ => {
                let _turn = self.turn.lock().await;
                hook().await
            }
        }
    }
}

/// Marks a removal as under way until it is dropped.
struct UnderWay<'a>(&'a Removals);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let mut progress = lock(&self.0.progress);
        *progress = Progress { finished: progress.finished + 1, current: None };
    }
}

impl Core {
    pub(super) async fn find_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        self.removals.look(|| self.backend.find_image(name), Option::as_slice).await
    }

    pub(super) async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        self.removals.look(|| self.backend.list_images(), Vec::as_slice).await
    }

    /// Pulls a second time if a removal may have broken the first pull or taken its image.
    pub(super) async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        let mark = self.removals.finished();
        match self.backend.pull_image(request).await {
            outcome if !self.removals.ran_since(mark) => return outcome,
            Ok(id) if self.find_image(&id).await?.is_some() => return Ok(id),
            _ => drop(self.removals.turn.lock().await),
        }
        self.backend.pull_image(request).await
    }
}

impl Operation {
    pub(super) async fn remove_image(&self, name: &str) -> Result<()> {
        let _turn =
            self.patiently("waiting for another removal", self.removals.turn.lock()).await?;
        let find = |name| self.hook("finding the image", self.backend.find_image(name));
        let Some(image) = find(name).await? else { return Ok(()) };
        lock(&self.removals.progress).current = Some(image.id.clone());
        let _under_way = UnderWay(&self.removals);
        match self.hook("removing the image", self.backend.remove_image(&image)).await {
            // Whoever else uses the backend's store may have got there first.
            Err(_) if matches!(find(&image.id).await, Ok(None)) => Ok(()),
            outcome => outcome,
        }
    }
}
