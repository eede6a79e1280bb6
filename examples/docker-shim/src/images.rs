//! Docker's images.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::Arc;

use bollard::auth::DockerCredentials;
use bollard::models::{ImageInspect, ImageSummary};
use bollard::query_parameters::{
    CreateImageOptions, ListImagesOptions, RemoveImageOptions, TagImageOptions,
};
use cri_api::v1::AuthConfig;
use cri_api::{Error, ImageId, Result};
use cri_images::Credentials;
use cri_server_kit::backend::{ImageDefaults, ImageInfo};
use cri_server_kit::image_ref::ImageRef;
use futures::{StreamExt, TryStreamExt, stream};

use crate::engine::Engine;
use crate::error::{OrFail, optional};
use crate::names::{self, Mirror};
use crate::pulled::Pulled;

const CONCURRENT_INSPECTIONS: usize = 8;

pub struct Images {
    engine: Arc<Engine>,
    mirror: Option<Mirror>,
    pause: ImageRef,
    pulled: Arc<Pulled>,
}

impl Images {
    pub fn new(
        engine: Arc<Engine>,
        pulled: Arc<Pulled>,
        mirror: Option<Mirror>,
        pause: ImageRef,
    ) -> Self {
        Self { engine, mirror, pause, pulled }
    }

    /// The pause image, pulled if need be.
    pub async fn pause(&self) -> Result<ImageId> {
        match self.find(&self.pause.to_string()).await? {
            Some(image) => Ok(image.id),
            None => self.pull(&self.pause, None).await,
        }
    }

    pub async fn pull(&self, image: &ImageRef, auth: Option<&AuthConfig>) -> Result<ImageId> {
        let api = self.engine.api().await?;
        let mirror_name = self.mirror.as_ref().and_then(|mirror| mirror.name_of(image));
        let source = mirror_name.clone().unwrap_or_else(|| image.name());
        // Without a tag or a digest, Docker would pull every tag.
        let version = image.digest().or(image.tag()).unwrap_or("latest");
        let options = CreateImageOptions {
            from_image: Some(source.clone()),
            tag: Some(version.into()),
            ..Default::default()
        };
        let what = format!("cannot pull {image}");
        let separator = if image.digest().is_some() { '@' } else { ':' };
        let source_name = format!("{source}{separator}{version}");
        let pull = self.pulled.begin(source_name.clone());
        let before = self.summaries(true).await?;
        // Docker sends the credentials to whichever registry it pulls from, so they are checked
        // against `source`, which may be the mirror.
        let login = auth.map(|auth| credentials(auth, &source)).transpose()?.flatten();
        let mut progress = pin!(api.create_image(Some(options), None, login));
        let mut digest = image.digest().map(String::from);
        while let Some(step) = progress.try_next().await.or_fail(&what)? {
            let announced = step.status.as_deref().and_then(|it| it.strip_prefix("Digest: "));
            digest = digest.or(announced.map(String::from));
        }

        let id = api.inspect_image(&source_name).await.or_fail(&what)?.id.unwrap_or_default();
        if mirror_name.is_some() {
            let tag = image.digest().is_none().then(|| version.to_owned());
            for tag in digest.as_deref().and_then(names::digest_tag).into_iter().chain(tag) {
                let options = TagImageOptions { repo: Some(image.name()), tag: Some(tag) };
                api.tag_image(&id, Some(options)).await.or_fail(&what)?;
            }
        }

        let mut added = full_names(&api.inspect_image(&id).await.or_fail(&what)?);
        let known = before.iter().filter(|summary| summary.id == id);
        let known =
            names::in_full(known.flat_map(|it| it.repo_tags.iter().chain(&it.repo_digests)));
        let repositories = [source, image.name()];
        added.retain(|name| {
            let asked_for =
                name.parse().is_ok_and(|it: ImageRef| repositories.contains(&it.name()));
            asked_for && !known.contains(name)
        });
        let ids_before = before.into_iter().map(|summary| summary.id).collect();
        pull.finish(&ids_before, &id, added).await;
        Ok(id.into())
    }

    pub async fn find(&self, reference: &str) -> Result<Option<ImageInfo>> {
        let api = self.engine.api().await?;
        for name in candidate_names(reference)? {
            let found = api.inspect_image(&name).await.or_fail("cannot inspect the image");
            if let Some(image) = optional(found)? {
                return Ok(Some(self.describe(image)));
            }
        }
        Ok(None)
    }

    /// Docker's list lacks each image's user, so each is inspected.
    pub async fn list(&self) -> Result<Vec<ImageInfo>> {
        let images = stream::iter(self.summaries(false).await?)
            .map(|summary| async move { self.find(&summary.id).await })
            .buffered(CONCURRENT_INSPECTIONS);
        Ok(images.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Refuses an image that another user of Docker built, pulled, named or made a container from.
    pub async fn remove(&self, id: &ImageId) -> Result<()> {
        let api = self.engine.api().await?;
        let image = api.inspect_image(id).await.or_fail("cannot inspect the image")?;
        if !self.pulled.is_ours(id, &full_names(&image)) || self.engine.others_use(id).await? {
            return Err(Error::failed_precondition(
                "other users of Docker may need this image; remove it with `docker rmi`",
            ));
        }
        // Forcing takes all its tags. Docker still refuses while a running container uses it.
        let options = RemoveImageOptions { force: true, noprune: true, ..Default::default() };
        api.remove_image(id, Some(options), None).await.or_fail("cannot remove the image")?;
        self.pulled.removed(id).await;
        Ok(())
    }

    /// `all` includes the intermediate images of builds.
    async fn summaries(&self, all: bool) -> Result<Vec<ImageSummary>> {
        let options = ListImagesOptions { all, ..Default::default() };
        self.engine.api().await?.list_images(Some(options)).await.or_fail("cannot list images")
    }

    fn describe(&self, image: ImageInspect) -> ImageInfo {
        let ours =
            self.pulled.is_ours(image.id.as_deref().unwrap_or_default(), &full_names(&image));
        let names = image.repo_tags.into_iter().chain(image.repo_digests).flatten();
        let (tags, digests) = names::for_cri(names, self.mirror.as_ref());
        let is_pause = match self.pause.repo_digest() {
            Some(digest) => digests.contains(&digest),
            None => self.pause.repo_tag().is_some_and(|tag| tags.contains(&tag)),
        };
        let config = image.config.unwrap_or_default();
        let defaults = ImageDefaults::new()
            .with_entrypoint(config.entrypoint.unwrap_or_default())
            .with_cmd(config.cmd.unwrap_or_default())
            .with_env(config.env.unwrap_or_default())
            .with_working_dir(config.working_dir.unwrap_or_default())
            .with_user(config.user.unwrap_or_default())
            .with_stop_signal(config.stop_signal.and_then(|signal| signal.parse().ok()));
        let size = image.size.and_then(|size| size.try_into().ok()).unwrap_or(0);
        ImageInfo::new(image.id.unwrap_or_default(), size)
            .with_repo_tags(tags)
            .with_repo_digests(digests)
            // The kubelet's garbage collector passes over pinned images.
            .with_pinned(is_pause || !ours)
            .with_defaults(defaults)
    }
}

fn full_names(image: &ImageInspect) -> BTreeSet<String> {
    names::in_full(image.repo_tags.iter().chain(&image.repo_digests).flatten())
}

/// The names under which Docker may have an image. Each is a valid id or reference, because it goes
/// into a URL.
fn candidate_names(reference: &str) -> Result<Vec<String>> {
    let hex = reference.strip_prefix("sha256:").unwrap_or(reference);
    // Docker would take a short name such as `db` for the start of another image's id.
    let fewest_digits = if hex == reference { 4 } else { 1 };
    if hex.len() >= fewest_digits
        && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    {
        return Ok(vec![reference.into()]);
    }
    let image: ImageRef = reference.parse()?;
    let as_tag = image.digest().and_then(names::digest_tag);
    let as_tag = as_tag.map(|tag| format!("{}:{tag}", image.name()));
    Ok(image.repo_digest().or(image.repo_tag()).into_iter().chain(as_tag).collect())
}

/// What the registry of the image `name` may be shown.
fn credentials(auth: &AuthConfig, name: &str) -> Result<Option<DockerCredentials>> {
    let serveraddress = Some(auth.server_address.clone()).filter(|address| !address.is_empty());
    let mut login = DockerCredentials { serveraddress, ..Default::default() };
    match Credentials::for_server(auth, name)? {
        Credentials::Password { username, password } => {
            login.username = Some(username);
            login.password = Some(password);
        }
        Credentials::IdentityToken(token) => login.identitytoken = Some(token),
        Credentials::RegistryToken(token) => login.registrytoken = Some(token),
        _ => return Ok(None),
    }
    Ok(Some(login))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_cannot_name_another_of_dockers_urls() {
        for bad in ["../containers/x", "a?b", "a#b", "sha256:../x", ""] {
            assert!(candidate_names(bad).is_err(), "{bad:?}");
        }
        assert_eq!(candidate_names("busybox").unwrap(), ["docker.io/library/busybox:latest"]);
        assert_eq!(candidate_names("db").unwrap(), ["docker.io/library/db:latest"]);
        assert_eq!(candidate_names("sha256:1f2e").unwrap(), ["sha256:1f2e"]);
    }

    #[test]
    fn credentials_are_decoded_and_go_only_to_the_server_that_they_name() {
        let auth = AuthConfig::new().with_auth("bWU6YTpi").with_server_address("index.docker.io");
        let login = credentials(&auth, "docker.io/library/app").unwrap().unwrap();
        assert_eq!((login.username.unwrap(), login.password.unwrap()), ("me".into(), "a:b".into()));
        assert!(credentials(&auth, "mirror.example/library/app").unwrap().is_none());
    }
}
