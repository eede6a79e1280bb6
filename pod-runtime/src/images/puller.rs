//! Pull policies, pull secrets, and the list of images that the agent has pulled.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::{Context, Result};
use cri_api::ImageId;
use cri_api::v1::{AuthConfig, ImageSpec, PodSandboxConfig};
use cri_client::{Client, Image};
use cri_images::{ImageRef, Keyring};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use weak_table::WeakValueHashMap;

use super::provider::CredentialProvider;
use crate::context::{Object, PodContext};
use crate::error::Error;
use crate::event::PodEvent;
use crate::reason::{Failure, Reason};
use crate::spec::{PodExt, list};
use crate::stored::{self, VERSION};
use crate::util::{lock, unblock};

#[derive(Deserialize, Serialize)]
struct Saved {
    pulled: Vec<String>,
}

pub(crate) struct Images {
    file: PathBuf,
    providers: Vec<CredentialProvider>,
    saving: tokio::sync::Mutex<()>,
    /// The images that this agent brought to the node, and when each was last asked for.
    pub(super) pulled: Mutex<HashMap<ImageId, Instant>>,
    /// A lock per image name, so that a hundred pods of one image download it once.
    turns: Mutex<WeakValueHashMap<String, Weak<tokio::sync::Mutex<()>>>>,
}

/// A request for a container's image, or for that of one of its volumes.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub client: &'a Client,
    pub context: PodContext<'a>,
    pub container: &'a str,
    pub image: &'a str,
    pub policy: Option<&'a str>,
    pub sandbox: &'a PodSandboxConfig,
    pub handler: &'a str,
    /// False while the pull is backing off.
    pub may_pull: bool,
    pub tell: &'a (dyn Fn(PodEvent) + Sync),
}

impl Images {
    pub(crate) async fn open(
        root: &Path,
        providers: Vec<CredentialProvider>,
    ) -> Result<Self, Error> {
        let file = root.join("images.json");
        let path = file.clone();
        let saved = unblock(move || stored::read::<Saved>(&path, VERSION)).await?;
        let ids = saved.into_iter().flat_map(|saved| saved.pulled);
        let pulled = Mutex::new(ids.map(|id| (id.into(), Instant::now())).collect());
        Ok(Self { file, providers, pulled, saving: Default::default(), turns: Mutex::default() })
    }

    /// Finds or pulls the image, as its pull policy says: the kubelet's `EnsureImageExists`.
    pub(crate) async fn ensure(&self, request: Request<'_>) -> Result<Image, Failure> {
        let name = request.image;
        let reference: ImageRef =
            name.parse().map_err(|e| Failure::new(Reason::InvalidImageName, e))?;
        let untagged = !name.rsplit('/').next().unwrap_or(name).contains([':', '@']);
        let tagged = if untagged { format!("{name}:latest") } else { name.into() };
        let can_change = tagged.ends_with(":latest") && request.context.host.isolates;
        let usual = if can_change { "Always" } else { "IfNotPresent" };
        let policy = request.policy.unwrap_or(usual);
        let spec = ImageSpec::from(tagged.as_str())
            .with_user_specified_image(name)
            .with_runtime_handler(request.handler);
        let find = async |spec: ImageSpec| {
            let found = request.client.image_status(spec).await;
            let found =
                found.map_err(|error| Failure::new(Reason::ImageInspectError, error.message()))?;
            if let Some(image) = &found {
                lock(&self.pulled)
                    .entry(image.id.clone())
                    .and_modify(|used| *used = Instant::now());
            }
            Ok::<_, Failure>(found)
        };

        match (policy, find(spec.clone()).await?) {
            ("Always", _) | ("IfNotPresent", None) if request.may_pull => {}
            ("Always", _) | ("IfNotPresent", None) => {
                let message = format!("waiting to pull the image {name:?} again");
                return Err(Failure::new(Reason::ImagePullBackOff, message));
            }
            (_, Some(image)) => return Ok(image),
            (_, None) => {
                let message = format!("the image {name:?} is absent and its pull policy is Never");
                return Err(Failure::new(Reason::ErrImageNeverPull, message));
            }
        }
        let _turn = self.turn(&tagged).lock_owned().await;
        let before = find(spec.clone()).await?;
        if let Some(image) = before.clone().filter(|_| policy != "Always") {
            return Ok(image);
        }
        let failed = |error| Failure::new(Reason::ErrImagePull, error);
        let credentials = credentials(&request, &reference, &self.providers).await;
        let id = pull(&request, &spec, credentials).await.map_err(failed)?;
        let image = find(spec.with_image(id.as_str())).await?;
        let image = image.context("the image was gone right after its pull").map_err(failed)?;
        if before.is_none_or(|before| before.id != image.id) {
            lock(&self.pulled).insert(image.id.clone(), Instant::now());
            if let Err(error) = self.save().await {
                tracing::warn!(%error, "cannot record a pulled image");
            }
        }
        Ok(image)
    }

    fn turn(&self, name: &str) -> Arc<tokio::sync::Mutex<()>> {
        lock(&self.turns).entry(name.into()).or_insert_with(Arc::default)
    }

    pub(super) async fn forget(&self, id: &ImageId) -> Result<(), Error> {
        lock(&self.pulled).remove(id);
        self.save().await
    }

    async fn save(&self) -> Result<(), Error> {
        let _saving = self.saving.lock().await;
        let pulled = lock(&self.pulled).keys().map(ToString::to_string).collect();
        let file = self.file.clone();
        unblock(move || stored::write(&file, VERSION, &Saved { pulled })).await
    }
}

/// The credentials that cover the image: those in the pod's pull secrets, then the node's own, then
/// its plugins'.
async fn credentials(
    request: &Request<'_>,
    reference: &ImageRef,
    providers: &[CredentialProvider],
) -> Vec<AuthConfig> {
    let context = request.context;
    let mut keyring = Keyring::new();
    for secret in list(&context.pod.spec().image_pull_secrets) {
        let object = Object::Secret(&secret.name);
        let added = object.load(context, None).await.and_then(|data| {
            keyring.add_secret(|key| data.get(key)).with_context(|| object.to_string())
        });
        if let Err(error) = added {
            let message = format!("pulling without a pull secret: {error:#}");
            let event = PodEvent::warning(Reason::FailedToRetrieveImagePullSecret, message);
            (request.tell)(event.with_container(request.container));
        }
    }
    let root = context.host.root.clone();
    let of_node = unblock(move || Keyring::of_node(root)).await.unwrap_or_else(|error| {
        tracing::warn!(%error, "pulling without the node's own credentials");
        Keyring::new()
    });
    let mut found = [keyring.lookup(reference), of_node.lookup(reference)].concat();
    for provider in providers {
        match provider.lookup(reference).await {
            Ok(more) => found.extend(more),
            Err(error) => {
                tracing::warn!("pulling without {}: {error:#}", provider.program.display())
            }
        }
    }
    found
}

/// Tries each credential that covers the image, or none if there is none.
async fn pull(
    request: &Request<'_>,
    spec: &ImageSpec,
    credentials: Vec<AuthConfig>,
) -> Result<ImageId> {
    let name = request.image;
    let tell = |event: PodEvent| (request.tell)(event.with_container(request.container));
    tell(PodEvent::normal(Reason::Pulling, format!("pulling the image {name:?}")));
    let began = Instant::now();
    let mut credentials = credentials.into_iter();
    loop {
        let mut pull = request.client.pull(spec.clone()).sandbox_config(request.sandbox.clone());
        if let Some(auth) = credentials.next() {
            pull = pull.auth(auth);
        }
        match pull.await {
            Ok(id) => {
                let seconds = began.elapsed().as_secs_f32();
                tell(PodEvent::normal(Reason::Pulled, format!("pulled {name:?} in {seconds:.1}s")));
                return Ok(id);
            }
            Err(_) if credentials.len() > 0 => {}
            Err(error) => anyhow::bail!("cannot pull {name:?}: {}", error.message()),
        }
    }
}
