//! A complete image service, which a backend can return in place of writing the image hooks.

use cri_api::v1::{ImageFsInfoResponse, PullImageRequest};
use cri_api::{ImageId, Result, async_trait};

use super::image::ImageInfo;

/// The five image hooks of a [`Backend`](super::Backend) as one value, which it returns from
/// [`images`](super::Backend::images). With the feature `images`, `cri_images::ImageStore` is one.
#[async_trait]
pub trait Images: Send + Sync {
    /// See [`Backend::pull_image`](super::Backend::pull_image).
    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId>;

    /// See [`Backend::find_image`](super::Backend::find_image).
    async fn find_image(&self, reference: &str) -> Result<Option<ImageInfo>>;

    /// See [`Backend::list_images`](super::Backend::list_images).
    async fn list_images(&self) -> Result<Vec<ImageInfo>>;

    /// See [`Backend::remove_image`](super::Backend::remove_image).
    async fn remove_image(&self, image: &ImageInfo) -> Result<()>;

    /// See [`Backend::image_fs_info`](super::Backend::image_fs_info).
    async fn image_fs_info(&self) -> Result<ImageFsInfoResponse>;
}

#[cfg(all(feature = "images", target_os = "linux"))]
#[async_trait]
impl Images for cri_images::ImageStore {
    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        Ok(self.pull(&request.image().image).auth(request.auth().clone()).await?.id)
    }

    async fn find_image(&self, reference: &str) -> Result<Option<ImageInfo>> {
        Ok(self.find(reference)?.map(ImageInfo::from))
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        Ok(self.list().into_iter().map(ImageInfo::from).collect())
    }

    async fn remove_image(&self, image: &ImageInfo) -> Result<()> {
        self.remove(&image.id).await
    }

    async fn image_fs_info(&self) -> Result<ImageFsInfoResponse> {
        Ok(ImageFsInfoResponse::new().with_image_filesystems([self.usage()]))
    }
}

#[cfg(all(feature = "images", target_os = "linux"))]
impl From<cri_images::Image> for ImageInfo {
    fn from(image: cri_images::Image) -> Self {
        Self::new(image.id, image.size)
            .with_repo_tags(image.repo_tags)
            .with_repo_digests(image.repo_digests)
            .with_pinned(image.pinned)
            .with_defaults(image.config.into())
    }
}

#[cfg(all(feature = "images", target_os = "linux"))]
impl From<cri_images::ImageConfig> for super::image::ImageDefaults {
    fn from(config: cri_images::ImageConfig) -> Self {
        Self::new()
            .with_entrypoint(config.entrypoint)
            .with_cmd(config.cmd)
            .with_env(config.env)
            .with_working_dir(config.working_dir)
            .with_user(config.user)
            .with_stop_signal(config.stop_signal.parse().ok())
    }
}
