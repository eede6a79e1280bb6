//! The image RPCs.

use cri_api::v1::{
    FilesystemIdentifier, FilesystemUsage, Image, ImageFilter, ImageFsInfoRequest,
    ImageFsInfoResponse, ImageSpec, ImageStatusRequest, ImageStatusResponse, ListImagesRequest,
    ListImagesResponse, PullImageRequest, PullImageResponse, RemoveImageRequest,
    RemoveImageResponse, StreamImagesRequest, StreamImagesResponse,
};
use cri_api::{Context, Error, ImageId, ImageService, ResponseStream, Result, async_trait, time};
use serde_json::json;

use super::core::Core;
use super::task::{Operation, with_deadline};
use super::{Shim, batch, validate, views};
use crate::backend::{Backend, ImageInfo};

impl Core {
    pub(super) async fn find_image(&self, name: &str) -> Result<Option<ImageInfo>> {
        self.removals.consistent_lookup(|| self.backend.find_image(name), Option::as_slice).await
    }

    async fn list_images(&self) -> Result<Vec<ImageInfo>> {
        self.removals.consistent_lookup(|| self.backend.list_images(), Vec::as_slice).await
    }

    /// Pulls a second time if a removal may have broken the first pull or taken its image.
    async fn pull_image(&self, request: &PullImageRequest) -> Result<ImageId> {
        let generation = self.removals.finished();
        match self.backend.pull_image(request).await {
            outcome if !self.removals.ran_since(generation) => return outcome,
            Ok(id) if self.find_image(&id).await?.is_some() => return Ok(id),
            _ => drop(self.removals.exclusive.lock().await),
        }
        self.backend.pull_image(request).await
    }

    async fn select_images(&self, filter: &ImageFilter) -> Result<Vec<Image>> {
        let images = match filter.image().image.as_str() {
            "" => self.list_images().await?,
            name => self.find_image(name).await?.into_iter().collect(),
        };
        Ok(images.into_iter().map(ImageInfo::into_message).collect())
    }
}

impl Operation {
    async fn remove_image(&self, name: &str) -> Result<()> {
        let _guard = self
            .with_cancel_grace("waiting for another removal", self.removals.exclusive.lock())
            .await?;
        let find = |name| self.hook("finding the image", self.backend.find_image(name));
        let Some(image) = find(name).await? else { return Ok(()) };
        let _in_progress = self.removals.begin(image.id.clone());
        match self.hook("removing the image", self.backend.remove_image(&image)).await {
            // Another user of the backend's image store may have removed it first.
            Err(_) if matches!(find(&image.id).await, Ok(None)) => Ok(()),
            outcome => outcome,
        }
    }
}

fn name(spec: &ImageSpec) -> Result<&str> {
    match spec.image.as_str() {
        "" => Err(Error::invalid_argument("the request names no image")),
        name => Ok(name),
    }
}

#[async_trait]
impl<B: Backend> ImageService for Shim<B> {
    async fn pull_image(
        &self,
        cx: &Context,
        request: PullImageRequest,
    ) -> Result<PullImageResponse> {
        name(request.image())?;
        validate::handler(&self.core.info, &request.image().runtime_handler)?;
        // No context is added to the error, because the kubelet matches the start of some messages,
        // such as `RegistryUnavailable`.
        let id = with_deadline(cx, self.core.pull_image(&request)).await?;
        Ok(PullImageResponse::new().with_image_ref(id.as_str()))
    }

    async fn image_status(
        &self,
        _: &Context,
        request: ImageStatusRequest,
    ) -> Result<ImageStatusResponse> {
        let mut response = ImageStatusResponse::new();
        if let Some(image) = self.core.find_image(name(request.image())?).await? {
            let defaults = &image.defaults;
            response.info = views::info(request.verbose, || {
                json!({
                    "entrypoint": defaults.entrypoint,
                    "cmd": defaults.cmd,
                    "workingDir": defaults.working_dir,
                    "user": defaults.user,
                })
            });
            response.image = Some(image.into_message());
        }
        Ok(response)
    }

    async fn list_images(
        &self,
        _: &Context,
        request: ListImagesRequest,
    ) -> Result<ListImagesResponse> {
        Ok(ListImagesResponse::new().with_images(self.core.select_images(request.filter()).await?))
    }

    async fn stream_images(
        &self,
        _: &Context,
        request: StreamImagesRequest,
    ) -> Result<ResponseStream<StreamImagesResponse>> {
        let images = self.core.select_images(request.filter()).await?;
        Ok(batch::stream(images.into_iter(), |batch| {
            StreamImagesResponse::new().with_images(batch)
        }))
    }

    async fn remove_image(
        &self,
        cx: &Context,
        request: RemoveImageRequest,
    ) -> Result<RemoveImageResponse> {
        let name = name(request.image())?.to_owned();
        self.core.mutate(cx, |op| async move { op.remove_image(&name).await }).await?;
        Ok(RemoveImageResponse::new())
    }

    async fn image_fs_info(
        &self,
        _: &Context,
        _: ImageFsInfoRequest,
    ) -> Result<ImageFsInfoResponse> {
        let mut response = self.backend.image_fs_info().await?;
        if response.image_filesystems.is_empty() {
            response.image_filesystems.push(FilesystemUsage::new());
        }
        // The kubelet dereferences these fields without checking that they are set.
        for usage in
            response.image_filesystems.iter_mut().chain(&mut response.container_filesystems)
        {
            if usage.timestamp == 0 {
                usage.timestamp = time::now_nanos();
            }
            usage.used_bytes.get_or_insert_default();
            usage.inodes_used.get_or_insert_default();
            usage.fs_id.get_or_insert_with(|| {
                let root = self.core.store.mountpoint().to_string_lossy();
                FilesystemIdentifier::new().with_mountpoint(root)
            });
        }
        Ok(response)
    }
}
