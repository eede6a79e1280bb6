use cri_api::rpc::Rpc;
use cri_api::{Context, Result, v1};

use super::done_or_gone;
use crate::client::Client;
use crate::types::{Image, missing};

/// # Images
impl Client {
    /// The image with this name, digest or id, or `None` if it is not on the node.
    ///
    /// ```no_run
    /// # async fn example(cri: cri_client::Client) -> cri_client::Result<()> {
    /// if let Some(image) = cri.image_status("nginx:1.27").await? {
    ///     cri.remove_image(image.id.as_str()).await?;
    /// }
    /// # Ok(()) }
    /// ```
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
        let remove = async |spec: v1::ImageSpec| {
            let request = v1::RemoveImageRequest::new().with_image(spec);
            done_or_gone(self.raw().remove_image(&Context::new(), request).await)
        };
        let spec = image.into();
        let request = v1::ImageStatusRequest::new().with_image(spec.clone());
        let found = self.raw().image_status(&Context::new(), request).await;
        remove(spec.clone()).await?;
        // Asked to remove a name, CRI-O removes only that tag and cri-dockerd removes nothing. So
        // the image is removed by its id too.
        match found.ok().and_then(|found| found.image) {
            Some(image) if image.id != spec.image => remove(spec.with_image(image.id)).await,
            _ => Ok(()),
        }
    }

    /// How much of their filesystems images and containers use.
    pub async fn image_fs_info(&self) -> Result<v1::ImageFsInfoResponse> {
        self.raw().image_fs_info(&Context::new(), v1::ImageFsInfoRequest::new()).await
    }
}
