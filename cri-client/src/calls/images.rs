use cri_api::rpc::Rpc;
use cri_api::{Context, Result, v1};

use crate::types::missing;
use crate::{Client, Image};

/// # Images
impl Client {
    /// The image with this name, digest or id, or `None` if it is not on the node.
    pub async fn image_status(&self, image: impl Into<v1::ImageSpec>) -> Result<Option<Image>> {
        let request = v1::ImageStatusRequest::new().with_image(image);
        let reply = self.raw().image_status(&Context::new(), request).await?;
        self.check(Rpc::ImageStatus, || match reply.image {
            Some(image) if image.size == 0 => Err(missing("image.size")),
            image => image.map(Image::try_from).transpose(),
        })
    }

    /// Removes an image with all its tags. Safe to repeat.
    pub async fn remove_image(&self, image: impl Into<v1::ImageSpec>) -> Result<()> {
        self.raw()
            .remove_image(&Context::new(), v1::RemoveImageRequest::new().with_image(image))
            .await
            .map(drop)
    }

    /// How much of their filesystems images and containers use.
    pub async fn image_fs_info(&self) -> Result<v1::ImageFsInfoResponse> {
        self.raw().image_fs_info(&Context::new(), v1::ImageFsInfoRequest::new()).await
    }
}
